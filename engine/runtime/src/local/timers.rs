use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use ringmq_model::ListeningTime;

use crate::Local;

#[derive(Default)]
pub(crate) struct Timers {
    waiting: RefCell<BTreeMap<(ListeningTime, u64), Waker>>,
    last_serial: Cell<u64>,
}

impl Timers {
    pub fn deadline(&self) -> Option<ListeningTime> {
        self.waiting.borrow().first_key_value().map(|((at, _), _)| *at)
    }

    pub fn fire(&self, now: ListeningTime) {
        let mut waiting = self.waiting.borrow_mut();
        while let Some(due) = waiting.first_entry().filter(|entry| entry.key().0 <= now) {
            due.remove().wake();
        }
    }
}

/// A pause of the process does not end it early, as what it waits for may lie unread. It costs nothing until it is polled.
pub struct Sleep {
    local: Local,
    at: ListeningTime,
    serial: Option<u64>,
}

impl Sleep {
    pub(super) fn new(local: Local, at: ListeningTime) -> Self {
        Self { local, at, serial: None }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { local, at, serial } = self.get_mut();
        if local.clocks().listening >= *at {
            return Poll::Ready(());
        }
        let Timers { waiting, last_serial } = &local.0.timers;
        let serial = serial.get_or_insert_with(|| last_serial.replace(last_serial.get() + 1));
        waiting.borrow_mut().insert((*at, *serial), context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(serial) = self.serial {
            self.local.0.timers.waiting.borrow_mut().remove(&(self.at, serial));
        }
    }
}
