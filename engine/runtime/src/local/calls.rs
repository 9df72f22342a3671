//! Calls on their way from tasks to the shard, and outcomes on their way back.

use std::{
    cell::RefCell,
    collections::hash_map::Entry,
    mem,
    pin::Pin,
    sync::atomic::{AtomicU64, Ordering},
    task::{Context, Poll, Waker},
};

use ringmq_broker::Shard;
use ringmq_model::{Call, CallId, CallMap, Outcome};

use crate::Local;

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

pub(super) struct Pending {
    local: Local,
    /// `None` once the outcome is taken.
    id: Option<CallId>,
}

impl Pending {
    pub fn submit(local: Local, call: Call) -> Self {
        let id = CallId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let Calls { unsent, open } = &local.0.calls;
        unsent.borrow_mut().push((id, Some(call)));
        open.borrow_mut().insert(id, Progress::Awaited(Waker::noop().clone()));
        Self { local, id: Some(id) }
    }
}

impl Future for Pending {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let Self { local, id } = self.get_mut();
        let mut open = local.0.calls.open.borrow_mut();
        let Some(Entry::Occupied(mut entry)) = id.map(|id| open.entry(id)) else {
            panic!("a call was polled after its outcome");
        };
        if let Progress::Awaited(waker) = entry.get_mut() {
            waker.clone_from(context.waker());
            return Poll::Pending;
        }
        *id = None;
        let Progress::Answered(outcome) = entry.remove() else { unreachable!() };
        Poll::Ready(outcome)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let Calls { unsent, open } = &self.local.0.calls;
        if let Some(id) = self.id
            && let Some(Progress::Awaited(_)) = open.borrow_mut().remove(&id)
        {
            unsent.borrow_mut().push((id, None));
        }
    }
}
