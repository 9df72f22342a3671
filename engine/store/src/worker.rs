//! The work of the store's threads. Each turn takes every waiting commit, gives a bounded time to
//! fetches, writes the commits as one, syncs once and tells the shards. Then it does housekeeping.
//!
//! The thread that runs the turns holds the worker's lock except during a sync, when the
//! [`StandIn`] may take it.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use ringmq_model::ShardId;
use ringmq_model::storage::{Commit, Fetch, StoreEvent};

use crate::backend::Backend;
use crate::deadline::earliest;
use crate::error::{Result, run_or_exit, unless_fatal};
use crate::quota::Quota;
use crate::stand_in::StandIn;
use crate::sweep::Sweeper;
use crate::{Mode, StoreSettings, StoreStats};

/// In `sync` mode, how long a commit that nobody awaits may wait to share another's sync.
const UNAWAITED_SYNC_DELAY: Duration = Duration::from_millis(50);
/// The time that fetches get in a turn, so that a wave of resumes does not hold up commits.
const FETCH_TIME: Duration = Duration::from_millis(2);
/// Ends a group while commits keep arriving.
const GROUP_CHANGES_MAX: usize = 16_384;
/// How often a full store looks for space that others have freed.
const FULL_RECHECK: Duration = Duration::from_secs(1);
/// How often the journal is tried again while the disk has no room for it.
const WRITE_RETRY: Duration = Duration::from_millis(100);
/// How long after any work the memory that it needed is freed.
const SHRINK_DELAY: Duration = Duration::from_secs(2);

pub(crate) enum Input {
    Commit(ShardId, Commit),
    Stop,
}

pub(crate) type Notify = Box<dyn Fn(ShardId, StoreEvent) + Send>;

/// What the worker shares with the store's handles.
pub(crate) struct Shared {
    pub stand_in: StandIn,
    pub stats: Mutex<StoreStats>,
}

/// The worker's ends of its connections to the shards.
pub(crate) struct Shards {
    pub count: usize,
    pub inputs: Receiver<Input>,
    pub notify: Notify,
    pub shared: Arc<Shared>,
}

pub(crate) struct Worker {
    backend: Box<dyn Backend>,
    quota: Quota,
    mode: Mode,
    sync_delay: Duration,
    shards: Shards,
    /// By shard, the last commit that is applied and not written.
    unwritten: Vec<Option<u64>>,
    /// One of those is awaited.
    is_awaited: bool,
    /// By shard, the last commit that is written and that it has not been told of.
    untold: Vec<Option<u64>>,
    /// Set while something is written and not synced.
    sync_at: Option<Instant>,
    /// The journal has found no room. Until it does, nothing is reported as synced.
    is_stalled: bool,
    is_stopping: bool,
    /// The stand-in has served since the last turn began, and left its changes to be written.
    has_stood_in: bool,
    shrink_at: Option<Instant>,
    fetches: VecDeque<(ShardId, Fetch)>,
    sweeper: Sweeper,
    stats: StoreStats,
}

fn lock(worker: &Mutex<Worker>) -> MutexGuard<'_, Worker> {
    worker.lock().expect("no holder panics")
}

/// Returns once the store is closed. A failure ends the process.
pub(crate) fn run(worker: Worker) {
    let (shared, worker) = (worker.shards.shared.clone(), Mutex::new(worker));
    let stand_in = &shared.stand_in;
    let serve = || {
        // Held until the process has ended, so that half a commit is never written.
        let mut held = lock(&worker);
        run_or_exit(|| held.stand_in());
    };
    thread::scope(|scope| {
        run_or_exit(|| {
            let builder = thread::Builder::new().name("store-stand-in".into());
            let second = builder.spawn_scoped(scope, || stand_in.run(serve));
            stand_in.set_thread(second.expect("a thread of the store starts").thread());
            run_turns(&worker, stand_in)
        });
        stand_in.stop();
    });
}

fn run_turns(shared: &Mutex<Worker>, stand_in: &StandIn) -> Result<()> {
    let sync_unlocked = |worker: MutexGuard<'_, Worker>| {
        let call = worker.backend.begin_sync();
        drop(worker);
        let outcome = stand_in.during(call);
        let mut worker = lock(shared);
        unless_fatal(worker.backend.end_sync(outcome)).map(|synced| (worker, synced))
    };
    let (mut worker, mut deadline) = (lock(shared), Some(Instant::now()));
    loop {
        let first = worker.wait_for_input(deadline);
        worker.serve(first)?;
        let is_last = worker.is_stopping;
        let mut stored = unless_fatal(worker.write())?;
        if stored.is_ok() && worker.sync_at.take_if(|at| *at <= Instant::now()).is_some() {
            let started = Instant::now();
            (worker, stored) = sync_unlocked(worker)?;
            if stored.is_ok() {
                worker.stats.count_sync(started.elapsed());
            }
        }
        worker.report(stored)?;
        if is_last {
            return worker.backend.close();
        }
        deadline = worker.tend()?;
        if worker.backend.awaits_sync() && !worker.is_stalled {
            worker.sync_at = None;
            (worker, stored) = sync_unlocked(worker)?;
            worker.report(stored)?;
            deadline = Some(Instant::now());
        }
    }
}

impl Worker {
    pub fn new(
        backend: Box<dyn Backend>,
        quota: Quota,
        settings: &StoreSettings,
        stats: StoreStats,
        sweeper: Sweeper,
        shards: Shards,
    ) -> Self {
        let is_periodic = settings.mode == Mode::Periodic;
        Self {
            backend,
            quota,
            mode: settings.mode,
            sync_delay: if is_periodic { settings.sync_interval.0 } else { UNAWAITED_SYNC_DELAY },
            unwritten: vec![None; shards.count],
            is_awaited: false,
            untold: vec![None; shards.count],
            shards,
            sync_at: None,
            is_stalled: false,
            is_stopping: false,
            has_stood_in: false,
            shrink_at: None,
            fetches: VecDeque::new(),
            sweeper,
            stats,
        }
    }

    fn wait_for_input(&mut self, deadline: Option<Instant>) -> Option<Input> {
        let inputs = &self.shards.inputs;
        match deadline {
            _ if std::mem::take(&mut self.has_stood_in) => None,
            Some(at) => inputs.recv_timeout(at.saturating_duration_since(Instant::now())).ok(),
            None => inputs.recv().ok(),
        }
    }

    fn stand_in(&mut self) -> Result<()> {
        // It may have waited for the lock until the store closed.
        if !self.is_stopping {
            self.has_stood_in = true;
            self.serve(None)?;
        }
        Ok(())
    }

    /// The part of a turn that writes nothing.
    fn serve(&mut self, first: Option<Input>) -> Result<()> {
        self.shards.shared.stand_in.note_taking();
        let has_taken_all = self.apply_group(first)?;
        self.stats.expired_entries += self.sweeper.step(&mut *self.backend)?;
        self.report_queue_sizes();
        self.answer_fetches()?;
        if !has_taken_all || !self.fetches.is_empty() {
            self.shards.shared.stand_in.note_commit(true);
        }
        Ok(())
    }

    /// Returns false if it leaves commits waiting.
    fn apply_group(&mut self, mut first: Option<Input>) -> Result<bool> {
        let mut changes = 0;
        while !self.is_stopping
            && let Some(input) = first.take().or_else(|| self.shards.inputs.try_recv().ok())
        {
            let Input::Commit(shard, commit) = input else {
                self.is_stopping = true;
                break;
            };
            self.backend.ledger().writer = Some(shard);
            commit.changes.iter().try_for_each(|change| self.backend.apply(change))?;
            self.is_awaited |= commit.is_awaited;
            self.fetches.extend(commit.fetches.into_iter().map(|fetch| (shard, fetch)));
            self.unwritten[shard.index()] = Some(commit.number);
            self.stats.commits += 1;
            changes += 1 + commit.changes.len();
            if changes >= GROUP_CHANGES_MAX || self.backend.is_write_due() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn report_queue_sizes(&mut self) {
        for (writer, size) in self.backend.ledger().take_queue_sizes() {
            for shard in writer.map_or(0..self.shards.count, |it| it.index()..it.index() + 1) {
                (self.shards.notify)(ShardId(shard as u8), StoreEvent::QueueSize(size.clone()));
            }
        }
    }

    fn answer_fetches(&mut self) -> Result<()> {
        let started = Instant::now();
        while let Some((shard, fetch)) = self.fetches.pop_front() {
            (self.shards.notify)(shard, self.backend.fetch(&fetch)?);
            if !self.is_stopping && started.elapsed() >= FETCH_TIME {
                break;
            }
        }
        Ok(())
    }

    /// Also sets when to sync.
    fn write(&mut self) -> Result<()> {
        for (untold, unwritten) in self.untold.iter_mut().zip(&mut self.unwritten) {
            *untold = unwritten.take().or(*untold);
        }
        let is_awaited = std::mem::take(&mut self.is_awaited) && self.mode == Mode::Sync;
        if self.backend.write()? {
            let delay =
                if is_awaited || self.is_stopping { Duration::ZERO } else { self.sync_delay };
            self.sync_at = earliest(self.sync_at, Some(Instant::now() + delay));
        }
        Ok(())
    }

    /// Tells everyone what has come of a write or a sync.
    fn report(&mut self, stored: Result<()>) -> Result<()> {
        self.note_stall(stored);
        // Before `Synced`, which lets the shards send more.
        self.check_quota()?;
        self.shards.shared.stats.lock().expect("no holder panics").clone_from(&self.stats);
        if !self.is_stalled && (self.mode != Mode::Sync || self.sync_at.is_none()) {
            for (shard, untold) in self.untold.iter_mut().enumerate() {
                if let Some(number) = untold.take() {
                    (self.shards.notify)(ShardId(shard as u8), StoreEvent::Synced(number));
                }
            }
        }
        Ok(())
    }

    fn note_stall(&mut self, stored: Result<()>) {
        match (&stored, self.is_stalled) {
            (Err(error), false) => tracing::error!("stored sessions wait for the disk: {error}"),
            (Ok(()), true) => tracing::info!("the store writes its journal again"),
            _ => {}
        }
        self.is_stalled = stored.is_err();
        if self.is_stalled {
            self.sync_at = Some(Instant::now());
        }
    }

    fn check_quota(&mut self) -> Result<()> {
        let usage = self.backend.usage()?;
        if self.quota.update(usage) {
            for shard in 0..self.shards.count {
                (self.shards.notify)(ShardId(shard as u8), StoreEvent::Full(self.quota.is_full));
            }
        }
        (self.stats.size, self.stats.is_full) = (usage.size, self.quota.is_full);
        self.stats.quota = self.quota.size_max;
        Ok(())
    }

    /// Returns when the next turn is due, should no commit come.
    fn tend(&mut self) -> Result<Option<Instant>> {
        let upkeep = self.backend.tend(&self.quota)?;
        let now = Instant::now();
        if self.shrink_at.take_if(|at| *at <= now).is_some() {
            self.backend.shrink();
            self.fetches.shrink_to_fit();
            // Only this thread can give up its pages that other threads have emptied.
            mimalloc::collect(false);
        } else {
            self.shrink_at.get_or_insert(now + SHRINK_DELAY);
        }
        let fetch = (!self.fetches.is_empty()).then_some(now);
        let sync = if self.is_stalled { Some(now + WRITE_RETRY) } else { self.sync_at };
        let recheck = self.quota.is_full.then(|| now + FULL_RECHECK);
        let sweep = self.sweeper.deadline(&mut *self.backend);
        Ok([upkeep, fetch, sync, recheck, sweep, self.shrink_at].into_iter().flatten().min())
    }
}
