//! Opening, starting and stopping the store.

use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use ringmq_model::storage::{Commit, Recovered, StoreEvent};
use ringmq_model::{ShardId, Timestamp};

use crate::backend::Backend;
use crate::disk::{Disk, Snapshot, SnapshotSource};
use crate::error::{Result, StoreError};
use crate::quota::Quota;
use crate::stand_in::StandIn;
use crate::sweep::Sweeper;
use crate::worker::{self, Input, Shards, Shared, Worker};
use crate::{MemoryStore, Mode, StoreSettings, StoreStats};

/// A store that is open, and holds its directory, but takes no commits yet.
pub struct Store {
    backend: Box<dyn Backend>,
    quota: Quota,
    settings: StoreSettings,
    stats: StoreStats,
    snapshots: Option<SnapshotSource>,
}

impl Store {
    /// Creates the store or recovers it. `memory` mode does not touch `directory`.
    pub fn open(directory: &Path, settings: &StoreSettings) -> Result<(Self, Recovered)> {
        settings.check()?;
        match settings.mode {
            Mode::Memory => Self::new(MemoryStore::default(), None, Recovered::default(), settings),
            Mode::Sync | Mode::Periodic => {
                let (mut disk, recovered) = Disk::open(directory)?;
                disk.begin_holding_room(settings.max_size.map_or(u64::MAX, |size| size.0))?;
                let snapshots = Some(disk.snapshot_source());
                Self::new(disk, snapshots, recovered, settings)
            }
        }
    }

    fn new(
        mut backend: impl Backend,
        snapshots: Option<SnapshotSource>,
        recovered: Recovered,
        settings: &StoreSettings,
    ) -> Result<(Self, Recovered)> {
        let usage = backend.usage()?;
        let quota = Quota::new(settings, usage);
        let is_full = quota.is_full;
        let stats =
            StoreStats { size: usage.size, quota: quota.size_max, is_full, ..Default::default() };
        let (backend, settings) = (Box::new(backend), settings.clone());
        let store = Self { backend, quota, settings, stats, snapshots };
        Ok((store, Recovered { is_full, ..recovered }))
    }

    /// Fills in the `lifetimes` of each queue, which takes a pass over all their entries.
    pub fn read_lifetimes(&mut self, recovered: &mut Recovered) -> Result<()> {
        for queue in &mut recovered.queues {
            queue.lifetimes = self.backend.lifetimes(queue.id, 0, usize::MAX)?;
        }
        Ok(())
    }

    /// Starts the store's threads, which call `notify`, one at a time, and judge expiry by `now`. If
    /// one fails it ends the process.
    pub fn start(
        self,
        shard_count: usize,
        now: impl Fn() -> Timestamp + Send + 'static,
        notify: impl Fn(ShardId, StoreEvent) + Send + Sync + 'static,
    ) -> StoreHandle {
        let Self { backend, quota, settings, stats, snapshots } = self;
        let shared = Shared { stand_in: StandIn::default(), stats: Mutex::new(stats.clone()) };
        let (shared, notify, (sender, inputs)) =
            (Arc::new(shared), Box::new(notify), mpsc::channel());
        let shards = Shards { count: shard_count, inputs, notify, shared: shared.clone() };
        let worker = Worker::new(backend, quota, &settings, stats, Sweeper::new(now), shards);
        let thread = thread::Builder::new().name("store".into()).spawn(|| worker::run(worker));
        let thread = Mutex::new(Some(thread.expect("the store's thread starts")));
        StoreHandle(Arc::new(Running { inputs: sender, shared, snapshots, thread }))
    }
}

/// Dropping the last one stops the store.
#[derive(Clone)]
pub struct StoreHandle(Arc<Running>);

struct Running {
    inputs: Sender<Input>,
    shared: Arc<Shared>,
    /// `None` in `memory` mode.
    snapshots: Option<SnapshotSource>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl StoreHandle {
    /// Never blocks. After [`stop`](Self::stop) a commit is neither stored nor reported as synced.
    pub fn submit(&self, from: ShardId, commit: Commit) {
        let has_fetch = !commit.fetches.is_empty();
        let _ = self.0.inputs.send(Input::Commit(from, commit));
        self.0.shared.stand_in.note_commit(has_fetch);
    }

    pub fn stats(&self) -> StoreStats {
        self.0.shared.stats.lock().expect("no holder panics").clone()
    }

    /// Waits for a sync that is running, so no shard's thread may call it.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.0.snapshots.as_ref().ok_or(StoreError::InMemory)?.take()
    }

    /// Syncs all that was submitted, ends the thread and lets go of the directory.
    pub fn stop(&self) {
        self.0.stop();
    }
}

impl Running {
    fn stop(&self) {
        let _ = self.inputs.send(Input::Stop);
        // Held while joining, so that a second caller waits too.
        let mut thread = self.thread.lock().expect("no holder panics");
        if let Some(thread) = thread.take_if(|it| it.thread().id() != thread::current().id()) {
            thread.join().expect("a failure of the store ends the process");
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}
