use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use ringmq_model::{Clocks, ListeningTime};

use super::work_budget::WorkBudget;

pub(crate) struct Timers {
    /// Renewed whenever the timers fire, which is once in each turn.
    pub(super) work_budget: WorkBudget,
    clocks: Cell<Clocks>,
    waiting: RefCell<BTreeMap<(ListeningTime, u64), Waker>>,
    last_serial: Cell<u64>,
}

impl Timers {
    pub fn new(clocks: Clocks) -> Self {
        Self {
            work_budget: WorkBudget::default(),
            clocks: Cell::new(clocks),
            waiting: RefCell::default(),
            last_serial: Cell::new(0),
        }
    }

    #[inline]
    pub fn clocks(&self) -> Clocks {
        self.clocks.get()
    }

    pub fn set_clocks(&self, clocks: Clocks) {
        self.clocks.set(clocks);
    }

    pub fn deadline(&self) -> Option<ListeningTime> {
        if self.work_budget.is_awaited() {
            return Some(self.clocks().listening);
        }
        self.waiting.borrow().first_key_value().map(|((at, _), _)| *at)
    }

    pub fn fire(&self) {
        self.work_budget.start_turn();
        let (now, mut waiting) = (self.clocks().listening, self.waiting.borrow_mut());
        while let Some(due) = waiting.first_entry().filter(|entry| entry.key().0 <= now) {
            due.remove().wake();
        }
    }
}

/// Time in which the process is paused does not count, because the awaited input may have arrived
/// and be unread. It costs nothing until it is polled.
pub struct Sleep {
    timers: Rc<Timers>,
    at: ListeningTime,
    serial: Option<u64>,
}

impl Sleep {
    pub(super) fn new(timers: Rc<Timers>, at: ListeningTime) -> Self {
        Self { timers, at, serial: None }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { timers, at, serial } = self.get_mut();
        if timers.clocks().listening >= *at {
            return Poll::Ready(());
        }
        let Timers { waiting, last_serial, .. } = &**timers;
        let serial = serial.get_or_insert_with(|| last_serial.replace(last_serial.get() + 1));
        waiting.borrow_mut().insert((*at, *serial), context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(serial) = self.serial {
            self.timers.waiting.borrow_mut().remove(&(self.at, serial));
        }
    }
}
