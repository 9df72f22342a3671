//! What tasks on a shard's thread work with. They never touch the shard or the ring: they leave
//! requests here, which the event loop takes up in the same turn.

mod calls;
mod stream;
mod tasks;
mod timers;
mod work_budget;

use std::{rc::Rc, sync::Arc, time::Duration};

use futures_channel::oneshot;
use futures_lite::future;
use ringmq_model::{Call, Clocks, ListeningTime, Outcome, ShardId};

use self::{calls::Calls, tasks::Tasks, timers::Timers};
pub use self::{
    stream::{BufferMeter, Stream},
    timers::Sleep,
};
use crate::control::Control;
pub(crate) use stream::{FlushList, StreamBuffers};

/// Serves the HTTP listener.
pub trait HttpService: Send + Sync + 'static {
    /// Called once on each shard. The closure gets each accepted stream and spawns its task.
    fn start(self: Arc<Self>, local: Local) -> Box<dyn Fn(Stream)>;
}

/// A task's handle to the shard whose thread it is on.
#[derive(Clone)]
pub struct Local(pub(crate) Rc<State>);

pub(crate) struct State {
    shard: ShardId,
    control: Control,
    pub tasks: Tasks,
    pub timers: Rc<Timers>,
    pub calls: Rc<Calls>,
}

impl Local {
    pub(crate) fn new(shard: ShardId, clocks: Clocks, control: Control) -> Self {
        Self(Rc::new(State {
            shard,
            tasks: Tasks::new(control.0.mailboxes[shard.index()].clone()),
            timers: Rc::new(Timers::new(clocks)),
            calls: Rc::default(),
            control,
        }))
    }

    pub fn shard(&self) -> ShardId {
        self.0.shard
    }

    /// The time at which this turn began.
    #[inline]
    pub fn clocks(&self) -> Clocks {
        self.0.timers.clocks()
    }

    pub fn control(&self) -> &Control {
        &self.0.control
    }

    /// Submits `call` to this shard at once. Dropping the future hangs up.
    pub fn call(&self, call: Call) -> impl Future<Output = Outcome> + use<> {
        calls::PendingCall::submit(self.0.calls.clone(), call)
    }

    /// Makes a call for another thread, which hangs up by dropping its receiver.
    pub(crate) fn call_for(&self, call: Call, mut caller: oneshot::Sender<Outcome>) {
        let outcome = self.call(call);
        self.spawn(async move {
            let hung_up = async {
                caller.cancellation().await;
                None
            };
            if let Some(outcome) = future::or(async { Some(outcome.await) }, hung_up).await {
                // The caller may have left at the last moment.
                let _ = caller.send(outcome);
            }
        });
    }

    /// The task is dropped when the broker stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.tasks.spawn(Box::pin(task));
    }

    /// Waits for a turn with room for so many microseconds of work, by the caller's estimate. A loop
    /// that can grow calls it in each round, so that the shard serves its clients in between.
    pub fn spend(&self, microseconds: usize) -> impl Future<Output = ()> {
        self.0.timers.work_budget.spend(microseconds)
    }

    pub fn sleep(&self, duration: Duration) -> Sleep {
        self.sleep_until(self.clocks().listening + duration)
    }

    pub fn sleep_until(&self, at: ListeningTime) -> Sleep {
        Sleep::new(self.0.timers.clone(), at)
    }
}
