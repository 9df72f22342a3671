//! Calls on their way from tasks to the shard, and outcomes on their way back.

use std::{
    cell::RefCell,
    mem,
    pin::Pin,
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
    task::{Context, Poll, Waker},
};

use ringmq_broker::Shard;
use ringmq_model::{Call, CallId, CallMap, Outcome};

/// One counter for all shards, because ids also tell which of two calls is older.
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub(crate) struct Calls {
    /// `None` is a hang-up.
    unsent: RefCell<Vec<(CallId, Option<Call>)>>,
    open: RefCell<CallMap<Progress>>,
}

enum Progress {
    Awaited(Waker),
    Answered(Outcome),
}

impl Calls {
    pub fn has_unsent(&self) -> bool {
        !self.unsent.borrow().is_empty()
    }

    pub fn hand_to(&self, shard: &mut Shard) {
        for (id, call) in self.unsent.borrow_mut().drain(..) {
            match call {
                Some(call) => shard.handle_call(id, call),
                None => shard.handle_hangup(id),
            }
        }
    }

    pub fn answer(&self, id: CallId, outcome: Outcome) {
        if let Some(progress) = self.open.borrow_mut().get_mut(&id)
            && let Progress::Awaited(waker) = mem::replace(progress, Progress::Answered(outcome))
        {
            waker.wake();
        }
    }
}

pub(super) struct PendingCall {
    calls: Rc<Calls>,
    /// `None` once the outcome is taken.
    id: Option<CallId>,
}

impl PendingCall {
    pub fn submit(calls: Rc<Calls>, call: Call) -> Self {
        let id = CallId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let Calls { unsent, open } = &*calls;
        unsent.borrow_mut().push((id, Some(call)));
        open.borrow_mut().insert(id, Progress::Awaited(Waker::noop().clone()));
        Self { calls, id: Some(id) }
    }
}

impl Future for PendingCall {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let Self { calls, id } = self.get_mut();
        let mut open = calls.open.borrow_mut();
        match id.and_then(|id| open.get_mut(&id)) {
            Some(Progress::Awaited(waker)) => waker.clone_from(context.waker()),
            _ => {
                if let Some(Progress::Answered(outcome)) = id.take().and_then(|id| open.remove(&id))
                {
                    return Poll::Ready(outcome);
                }
            }
        }
        Poll::Pending
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        let Calls { unsent, open } = &*self.calls;
        if let Some(id) = self.id
            && let Some(Progress::Awaited(_)) = open.borrow_mut().remove(&id)
        {
            unsent.borrow_mut().push((id, None));
        }
    }
}
