//! Tasks that the event loop polls in the middle of its turn.
//!
//! On glommio's executor, requests from 10,000 callers cost about 5% more CPU, and each waker
//! still has to be wrapped, because glommio cannot end a sleep in the event loop's ring.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    pin::Pin,
    ptr,
    sync::Arc,
    task::{Context, Wake, Waker},
};

use ringmq_ring::prefetch;
use slab::Slab;

use crate::mailbox::{Mail, Mailbox};

/// Tasks that wake each other, as those of an HTTP/2 connection do, get this many rounds in a row.
const ROUNDS_MAX: usize = 8;

thread_local! {
    /// The mailbox of this thread's shard, only to be compared.
    static OWN_MAILBOX: Cell<*const Mailbox> = const { Cell::new(ptr::null()) };
    static WOKEN: RefCell<VecDeque<usize>> = const { RefCell::new(VecDeque::new()) };
}

/// One per thread.
pub(crate) struct Tasks {
    /// A task is taken out while it is polled, so that it can spawn others.
    tasks: RefCell<Slab<Option<Task>>>,
    round: Cell<u64>,
    mailbox: Arc<Mailbox>,
}

struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    waker: Waker,
    /// The round of the last poll, which answered every wake from before that round.
    round: u64,
}

/// A wake that outlives its task may poll the index's next task, which is harmless.
struct TaskWaker {
    index: usize,
    mailbox: Arc<Mailbox>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if OWN_MAILBOX.get() == Arc::as_ptr(&self.mailbox) {
            WOKEN.with_borrow_mut(|woken| woken.push_back(self.index));
        } else {
            self.mailbox.send(Mail::Wake(self.index));
        }
    }
}

impl Tasks {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        OWN_MAILBOX.set(Arc::as_ptr(&mailbox));
        Self { tasks: RefCell::default(), round: Cell::new(0), mailbox }
    }

    pub fn spawn(&self, future: Pin<Box<dyn Future<Output = ()>>>) {
        let mut tasks = self.tasks.borrow_mut();
        let index = tasks.vacant_key();
        let waker = Arc::new(TaskWaker { index, mailbox: self.mailbox.clone() }).into();
        tasks.insert(Some(Task { future, waker, round: self.round.get() }));
        self.wake(index);
    }

    pub fn wake(&self, index: usize) {
        WOKEN.with_borrow_mut(|woken| woken.push_back(index));
    }

    #[inline]
    pub fn are_runnable(&self) -> bool {
        WOKEN.with_borrow(|woken| !woken.is_empty())
    }

    #[inline]
    pub fn run(&self) {
        for _ in 0..ROUNDS_MAX {
            if !self.are_runnable() {
                return;
            }
            self.round.set(self.round.get() + 1);
            for _ in 0..WOKEN.with_borrow(VecDeque::len) {
                self.prefetch_upcoming();
                WOKEN.with_borrow_mut(VecDeque::pop_front).into_iter().for_each(|at| self.poll(at));
            }
        }
    }

    fn prefetch_upcoming(&self) {
        let (tasks, upcoming) =
            (self.tasks.borrow(), WOKEN.with_borrow(|woken| woken.get(2).copied()));
        if let Some(Some(task)) = upcoming.and_then(|index| tasks.get(index)) {
            prefetch(&*task.future);
        }
    }

    fn poll(&self, index: usize) {
        let round = self.round.get();
        let take = |slot: &mut Option<Task>| slot.take_if(|task| task.round < round);
        let Some(mut task) = self.tasks.borrow_mut().get_mut(index).and_then(take) else { return };
        task.round = round;
        if task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending() {
            self.tasks.borrow_mut()[index] = Some(task);
        } else {
            self.tasks.borrow_mut().remove(index);
        }
    }

    pub fn cancel_all(&self) {
        drop(self.tasks.take());
    }
}

#[cfg(test)]
mod tests {
    use std::{rc::Rc, thread};

    use futures_channel::oneshot;
    use futures_lite::future::yield_now;
    use ringmq_ring::Doorbell;

    use super::*;

    fn tasks() -> Tasks {
        Tasks::new(Arc::new(Mailbox::new(Doorbell::new().unwrap())))
    }

    #[test]
    fn a_task_that_never_rests_does_not_hold_the_event_loop() {
        let (tasks, polls) = (tasks(), Rc::new(Cell::new(0)));
        let counted = polls.clone();
        tasks.spawn(Box::pin(async move {
            loop {
                counted.set(counted.get() + 1);
                yield_now().await;
            }
        }));
        tasks.wake(0);
        tasks.run();
        assert_eq!(polls.get(), ROUNDS_MAX);
        assert!(tasks.are_runnable());
    }

    #[test]
    fn a_wake_from_another_thread_comes_by_mail() {
        let tasks = tasks();
        let (sender, receiver) = oneshot::channel();
        tasks.spawn(Box::pin(async { receiver.await.unwrap() }));
        tasks.run();
        thread::spawn(|| sender.send(())).join().unwrap().unwrap();
        assert!(!tasks.are_runnable());
        assert!(matches!(tasks.mailbox.pop(), Some(Mail::Wake(0))));
    }
}
