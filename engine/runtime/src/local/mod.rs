//! What tasks on a shard's thread work with. They never touch the shard or the ring: they leave
//! requests here, which the pump takes up in the same turn.

mod calls;
mod stream;
mod tasks;
mod timers;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use ringmq_model::{Call, Clocks, ListeningTime, Outcome, ShardId};
use ringmq_ring::SocketId;

use self::{calls::Calls, tasks::Tasks, timers::Timers};
pub use self::{stream::Stream, timers::Sleep};
use crate::Control;
pub(crate) use stream::Pipe;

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
    pub clocks: Cell<Clocks>,
    pub tasks: Tasks,
    pub timers: Timers,
    pub calls: Calls,
    /// Streams that want something of the ring.
    pub touched: RefCell<Vec<SocketId>>,
}

impl Local {
    pub(crate) fn new(shard: ShardId, clocks: Clocks, control: Control) -> Self {
        Self(Rc::new(State {
            shard,
            clocks: Cell::new(clocks),
            tasks: Tasks::new(control.0.mailboxes[shard.index()].clone()),
            timers: Timers::default(),
            calls: Calls::default(),
            touched: RefCell::default(),
            control,
        }))
    }

    pub fn shard(&self) -> ShardId {
        self.0.shard
    }

    /// The time at which this turn began.
    #[inline]
    pub fn clocks(&self) -> Clocks {
        self.0.clocks.get()
    }

    pub fn control(&self) -> &Control {
        &self.0.control
    }

    /// Submits `call` to this shard at once. Dropping the future hangs up.
    pub fn call(&self, call: Call) -> impl Future<Output = Outcome> + use<> {
        calls::Pending::submit(self.clone(), call)
    }

    /// The task is dropped when the broker stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.tasks.spawn(Box::pin(task));
    }

    pub fn sleep(&self, duration: Duration) -> Sleep {
        self.sleep_until(self.clocks().listening + duration)
    }

    pub fn sleep_until(&self, at: ListeningTime) -> Sleep {
        Sleep::new(self.clone(), at)
    }
}
