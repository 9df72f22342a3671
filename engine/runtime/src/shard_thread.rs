//! Setting up a shard's thread.

use std::{
    io, process,
    sync::{
        Arc,
        mpsc::{Receiver, Sender},
    },
    thread::{self, JoinHandle},
};

use glommio::{GlommioError, LocalExecutor, LocalExecutorBuilder, Placement};
use ringmq_broker::{Introduction, Introductions, Setup, Shard};
use ringmq_model::{ShardId, storage::Recovered};
use ringmq_ring::{Ring, RingConfig, RingError};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::{Control, HttpService, Local, StartError, event_loop::EventLoop};

// glommio's own rings carry no traffic, and what they get counts against the locked-memory limit.
const EXECUTOR_IO_MEMORY: usize = 0;
const EXECUTOR_RING_DEPTH: usize = 8;
/// glommio refuses a lower limit, even to a process that is exempt from it.
const EXECUTOR_LOCKED_BYTES_MIN: u64 = 512 << 10;

pub(crate) struct ShardThread {
    pub id: ShardId,
    pub core: usize,
    pub control: Control,
    pub setup: Setup,
    pub recovered: Arc<Recovered>,
    pub http: Arc<dyn HttpService>,
    /// Those of all shards, once each has made its own. It closes if one fails.
    pub introductions: Receiver<Arc<Introductions>>,
}

/// How a shard's start went.
pub(crate) type Started = Result<Introduction, StartError>;

impl ShardThread {
    /// `started` hears once, when the shard has read the store or has failed. It is dropped when the
    /// shard runs.
    pub fn spawn(self, started: Sender<Started>) -> io::Result<JoinHandle<()>> {
        thread::Builder::new().name(format!("shard-{}", self.id)).spawn(move || {
            let _abort = AbortOnPanic;
            self.run(started);
        })
    }

    fn run(self, started: Sender<Started>) {
        let Self { id, core, control, setup, recovered, http, introductions } = self;
        // Nobody listens if another shard has failed.
        let (ring, executor) = match prepare(id, core, &control) {
            Ok(both) => both,
            Err(error) => return drop(started.send(Err(error))),
        };
        let clocks = control.0.clock.clocks();
        let (mut shard, introduction) = Shard::new(id, setup, &recovered, clocks);
        drop(recovered);
        let _ = started.send(Ok(introduction));
        let Ok(all) = introductions.recv() else { return };
        shard.handle_introductions(&all);
        drop(all);
        executor.run(async move {
            let _abort = AbortOnPanic;
            let event_loop = EventLoop::new(shard, ring, Local::new(id, clocks, control), http);
            drop(started);
            event_loop.run();
        });
    }
}

fn prepare(
    id: ShardId,
    core: usize,
    control: &Control,
) -> Result<(Ring, LocalExecutor), StartError> {
    // First, so that the shard's memory is near its CPU.
    pin(core)?;
    // Before the executor, because this ring's errors say what to do.
    let doorbell = control.0.mailbox(id).doorbell.clone();
    let ring = Ring::with_doorbell(RingConfig::default(), doorbell)?;
    let executor = LocalExecutorBuilder::new(Placement::Fixed(core))
        .io_memory(EXECUTOR_IO_MEMORY)
        .ring_depth(EXECUTOR_RING_DEPTH)
        .make()
        .map_err(|error| explain(core, error))?;
    Ok((ring, executor))
}

fn explain(core: usize, error: GlommioError<()>) -> StartError {
    let is_limit_low =
        getrlimit(Resource::Memlock).current.is_some_and(|max| max < EXECUTOR_LOCKED_BYTES_MIN);
    match error {
        GlommioError::IoError(error)
            if is_limit_low || error.kind() == io::ErrorKind::OutOfMemory =>
        {
            RingError::LockedMemory.into()
        }
        error => StartError::Executor { core, cause: error.to_string() },
    }
}

fn pin(core: usize) -> Result<(), StartError> {
    let mut cpus = CpuSet::new();
    if core < CpuSet::MAX_CPU {
        cpus.set(core);
    }
    sched_setaffinity(None, &cpus).map_err(|_| StartError::Core(core))
}

/// A shard holds sessions that no other can serve, so the process must not outlive it.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            process::abort();
        }
    }
}
