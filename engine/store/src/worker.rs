//! The store's thread. Each turn takes every waiting commit, writes them as one, syncs once and
//! tells the shards. Then it gives a bounded time to fetches and housekeeping.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use ringmq_model::ShardId;
use ringmq_model::storage::{Commit, Fetch, StoreEvent};

use crate::backend::Backend;
use crate::deadline::earliest;
use crate::error::{Result, unless_fatal};
use crate::quota::Quota;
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

pub(crate) enum Input {
    Commit(ShardId, Commit),
    Stop,
}

pub(crate) type Notify = Box<dyn Fn(ShardId, StoreEvent) + Send>;

pub(crate) struct Worker {
    backend: Box<dyn Backend>,
    quota: Quota,
    mode: Mode,
    sync_delay: Duration,
    notify: Notify,
    /// By shard, the last commit that it has not been told of.
    untold: Vec<Option<u64>>,
    /// Set while something is written and not synced.
    sync_at: Option<Instant>,
    /// The journal has found no room. Until it does, nothing is reported as synced or fetched.
    is_stalled: bool,
    fetches: VecDeque<(ShardId, Fetch)>,
    sweeper: Sweeper,
    stats: StoreStats,
}

/// What a group of commits asks for.
#[derive(Default)]
struct Group {
    is_awaited: bool,
    is_last: bool,
}

impl Worker {
    pub fn new(
        backend: Box<dyn Backend>,
        quota: Quota,
        settings: &StoreSettings,
        stats: StoreStats,
        shard_count: usize,
        sweeper: Sweeper,
        notify: Notify,
    ) -> Self {
        let is_periodic = settings.mode == Mode::Periodic;
        Self {
            backend,
            quota,
            mode: settings.mode,
            sync_delay: if is_periodic { settings.sync_interval.0 } else { UNAWAITED_SYNC_DELAY },
            notify,
            untold: vec![None; shard_count],
            sync_at: None,
            is_stalled: false,
            fetches: VecDeque::new(),
            sweeper,
            stats,
        }
    }

    pub fn run(mut self, inputs: &Receiver<Input>, published: &Mutex<StoreStats>) -> Result<()> {
        let mut deadline = Some(Instant::now());
        loop {
            let first = match deadline {
                Some(at) => inputs.recv_timeout(at.saturating_duration_since(Instant::now())).ok(),
                None => inputs.recv().ok(),
            };
            let group = self.apply_group(first.into_iter().chain(inputs.try_iter()))?;
            self.stats.expired_entries += self.sweeper.step(&mut *self.backend)?;
            self.report_queue_sizes();
            let written = unless_fatal(self.write(&group))?;
            self.note_stall(written);
            // Before `Synced`, which lets the shards send more.
            self.check_quota()?;
            published.lock().expect("no holder panics").clone_from(&self.stats);
            if !self.is_stalled {
                self.tell_synced();
                self.answer_fetches(group.is_last)?;
            }
            if group.is_last {
                return self.backend.close();
            }
            deadline = self.backend.tend(&self.quota)?;
            deadline = earliest(deadline, self.own_deadline());
        }
    }

    fn apply_group(&mut self, inputs: impl Iterator<Item = Input>) -> Result<Group> {
        let (mut group, mut changes) = (Group::default(), 0);
        for input in inputs {
            let Input::Commit(shard, commit) = input else {
                group.is_last = true;
                break;
            };
            self.backend.ledger().writer = Some(shard);
            commit.changes.iter().try_for_each(|change| self.backend.apply(change))?;
            group.is_awaited |= commit.is_awaited || !commit.fetches.is_empty();
            self.fetches.extend(commit.fetches.into_iter().map(|fetch| (shard, fetch)));
            self.untold[shard.index()] = Some(commit.number);
            self.stats.commits += 1;
            changes += 1 + commit.changes.len();
            if changes >= GROUP_CHANGES_MAX || self.backend.is_write_due() {
                break;
            }
        }
        Ok(group)
    }

    fn report_queue_sizes(&mut self) {
        for (writer, size) in self.backend.ledger().take_queue_sizes() {
            let shards = writer.map_or(0..self.untold.len(), |it| it.index()..it.index() + 1);
            for shard in shards {
                (self.notify)(ShardId(shard as u8), StoreEvent::QueueSize(size.clone()));
            }
        }
    }

    fn write(&mut self, group: &Group) -> Result<()> {
        let has_written = self.backend.write()?;
        let now = Instant::now();
        if has_written {
            self.sync_at.get_or_insert(now + self.sync_delay);
        }
        let is_urgent = group.is_last || (group.is_awaited && self.mode == Mode::Sync);
        if self.sync_at.take_if(|at| is_urgent || *at <= now).is_some() {
            self.backend.sync()?;
            self.stats.count_sync(now.elapsed());
        }
        Ok(())
    }

    fn note_stall(&mut self, written: Result<()>) {
        match (&written, self.is_stalled) {
            (Err(error), false) => tracing::error!("stored sessions wait for the disk: {error}"),
            (Ok(()), true) => tracing::info!("the store writes its journal again"),
            _ => {}
        }
        self.is_stalled = written.is_err();
        if self.is_stalled {
            self.sync_at = Some(Instant::now());
        }
    }

    fn check_quota(&mut self) -> Result<()> {
        let usage = self.backend.usage()?;
        if self.quota.update(usage) {
            for shard in 0..self.untold.len() {
                (self.notify)(ShardId(shard as u8), StoreEvent::Full(self.quota.is_full));
            }
        }
        (self.stats.size, self.stats.is_full) = (usage.size, self.quota.is_full);
        Ok(())
    }

    fn tell_synced(&mut self) {
        if self.mode == Mode::Sync && self.sync_at.is_some() {
            return;
        }
        for (shard, untold) in self.untold.iter_mut().enumerate() {
            if let Some(number) = untold.take() {
                (self.notify)(ShardId(shard as u8), StoreEvent::Synced(number));
            }
        }
    }

    fn answer_fetches(&mut self, is_last: bool) -> Result<()> {
        let started = Instant::now();
        while let Some((shard, fetch)) = self.fetches.pop_front() {
            (self.notify)(shard, self.backend.fetch(&fetch)?);
            if !is_last && started.elapsed() >= FETCH_TIME {
                break;
            }
        }
        Ok(())
    }

    fn own_deadline(&mut self) -> Option<Instant> {
        if self.is_stalled {
            return Some(Instant::now() + WRITE_RETRY);
        }
        let fetch = (!self.fetches.is_empty()).then(Instant::now);
        let recheck = self.quota.is_full.then(|| Instant::now() + FULL_RECHECK);
        let sweep = self.sweeper.deadline(&mut *self.backend);
        [fetch, recheck, sweep, self.sync_at].into_iter().flatten().min()
    }
}
