//! Decides when to checkpoint and when to merge. One of each may be running, on its own thread.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ringmq_model::storage::Change;

use super::index::{BodyLocations, Merge};
use super::job::{Job, Retry};
use super::journal::ClosedSegments;
use super::pending::Frozen;
use super::{Disk, lock};
use crate::deadline::earliest;
use crate::error::{Result, unless_fatal};
use crate::quota::Quota;

/// The memory that brings on a checkpoint. As much again is held by the one being written.
const WEIGHT_MAX: u64 = 20 << 20;
/// The journal that brings on a checkpoint, and so bounds a replay.
const JOURNAL_MAX: u64 = 32 << 20;
/// A small store scales both down to this share of its capacity, but no further than the least.
const CAPACITY_SHARE: u64 = 32;
const LIMIT_MIN: u64 = 4 << 10;
/// A journal or an index below this is not worth any work, unless the store is full.
const SIZE_NEGLIGIBLE: u64 = 64 << 10;
/// A quiet spell after which the journal is checkpointed, to give its space back.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// The least pause between checkpoints, or reclaims, that a full store brings on.
const FULL_PAUSE: Duration = Duration::from_millis(200);
/// Each table takes a descriptor, and time from every fetch. While a long merge lets them pile
/// up, a checkpoint waits a little for each one past the usual, and at the most for the merge.
const TABLES_USUAL: usize = 32;
const TABLES_MAX: usize = 96;
const TABLE_DELAY: Duration = Duration::from_millis(25);
/// Roughly how fast tables are merged. The pause between reclaims is a multiple of their cost.
const MERGE_BYTES_PER_MILLISECOND: u64 = 100 << 10;
const CHECKPOINT_RETRY: Duration = Duration::from_millis(500);
const MERGE_RETRY: Duration = Duration::from_secs(5);
const JOB_POLL: Duration = Duration::from_millis(10);

pub struct Upkeep {
    checkpoint: Option<Checkpoint>,
    checkpoint_retry: Retry,
    merge: Option<(Merge, Job<bool>)>,
    merge_retry: Retry,
    /// Where the last checkpoint put its messages.
    bodies: Arc<BodyLocations>,
    pub written_at: Instant,
    checkpointed_at: Instant,
    /// The ledger's intake at that time.
    checkpointed_intake: u64,
    reclaimed_at: Instant,
    /// Whether the last reclaim left no slack in the packs.
    is_tight: bool,
    /// A reclaim is to begin once the index has reached this segment.
    reclaim_after: Option<u64>,
}

struct Checkpoint {
    frozen: Arc<Frozen>,
    closed: ClosedSegments,
    /// The journal's new segment is not durable yet.
    awaits_sync: bool,
    /// `None` while it waits for that, or for room.
    job: Option<Job<BodyLocations>>,
}

impl Upkeep {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            checkpoint: None,
            merge: None,
            merge_retry: Retry::default(),
            checkpoint_retry: Retry::default(),
            bodies: Arc::default(),
            written_at: now,
            checkpointed_at: now,
            checkpointed_intake: 0,
            reclaimed_at: now,
            is_tight: false,
            reclaim_after: None,
        }
    }

    pub fn frozen(&self) -> Option<&Frozen> {
        self.checkpoint.as_ref().map(|checkpoint| &*checkpoint.frozen)
    }

    pub fn closed_journal_size(&self) -> u64 {
        self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.closed.size)
    }

    /// Whether a checkpoint or a merge has found no room, and none has succeeded since.
    pub fn lacks_room(&self) -> bool {
        self.checkpoint_retry.at().or(self.merge_retry.at()).is_some()
    }

    pub fn awaits_sync(&self) -> bool {
        self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.awaits_sync)
    }

    fn is_checkpointing(&self) -> bool {
        self.awaits_sync() || self.checkpoint_job().is_some()
    }

    fn checkpoint_job(&self) -> Option<&Job<BodyLocations>> {
        self.checkpoint.as_ref()?.job.as_ref()
    }

    pub fn finish_checkpoint(&mut self) {
        let Some(job) = self.checkpoint.as_mut().and_then(|it| it.job.take()) else { return };
        match job.join() {
            Ok(bodies) => {
                (self.checkpoint, self.bodies) = (None, Arc::new(bodies));
                self.checkpoint_retry.clear();
            }
            Err(error) => self.checkpoint_retry.schedule(CHECKPOINT_RETRY, Some(&error)),
        }
    }

    pub fn finish_merge(&mut self) {
        let Some((merge, job)) = self.merge.take() else { return };
        let outcome = job.join();
        if !matches!(outcome, Ok(true)) {
            return self.merge_retry.schedule(MERGE_RETRY, outcome.err().as_ref());
        }
        self.merge_retry.clear();
        if let Merge::Reclaim { is_thorough } = merge {
            (self.reclaimed_at, self.is_tight) = (Instant::now(), is_thorough);
        }
    }

    fn give_way_to_merge(&mut self, table_count: usize) {
        if table_count >= TABLES_MAX {
            self.finish_merge();
        }
        for _ in TABLES_USUAL..table_count {
            if self.merge.as_ref().is_some_and(|(_, job)| !job.has_ended()) {
                thread::sleep(TABLE_DELAY);
            }
        }
    }

    /// Returns whether there was a job that had ended.
    fn collect_ended(&mut self) -> bool {
        let has_checkpointed = self.checkpoint_job().is_some_and(Job::has_ended);
        let has_merged = self.merge.as_ref().is_some_and(|(_, job)| job.has_ended());
        if has_checkpointed {
            self.finish_checkpoint();
        }
        if has_merged {
            self.finish_merge();
        }
        has_checkpointed || has_merged
    }
}

impl Disk {
    pub(super) fn keep_up(&mut self, quota: &Quota) -> Result<Option<Instant>> {
        let now = Instant::now();
        // The size has changed, so the quota is to be looked at again.
        let mut deadline = self.upkeep.collect_ended().then_some(now);
        // A full disk leaves no capacity, but the spare files have room for a fair checkpoint.
        let limit = LIMIT_MIN.max(quota.capacity / CAPACITY_SHARE).max(self.spare.unit() / 2);
        let weight_max = WEIGHT_MAX.min(limit);
        // The youngest entries are likely to leave in a moment, so they stay out of the index.
        let young_weight = weight_max / 4;

        // What was carried over last time is no reason for another checkpoint.
        let intake = self.ledger.bodies.intake - self.upkeep.checkpointed_intake;
        let is_heavy =
            self.weight() >= weight_max && intake + self.pending.weight() >= young_weight;
        if self.upkeep.checkpoint_retry.at().is_none()
            && (is_heavy || self.journal().growth() >= JOURNAL_MAX.min(limit))
        {
            self.begin_checkpoint(young_weight)?;
        }
        let due = self.upkeep.checkpoint_retry.at().or(self.tidying_due(quota.is_full, limit));
        match due.filter(|_| !self.upkeep.is_checkpointing()) {
            Some(due) if due <= now => self.begin_checkpoint(0)?,
            due => deadline = earliest(deadline, due),
        }
        match self.reclaim_due(quota.is_full) {
            Some(due) if due <= now => {
                if self.reclaimable_pending() > 0 && self.upkeep.checkpoint.is_none() {
                    self.begin_checkpoint(young_weight)?;
                }
                let frozen = self.upkeep.frozen().filter(|_| self.upkeep.is_checkpointing());
                let frozen = frozen.map(|frozen| frozen.segment);
                self.upkeep.reclaim_after = Some(frozen.unwrap_or(0));
            }
            due => deadline = earliest(deadline, due),
        }
        if let Some(merge) = self.next_merge(quota.is_full) {
            self.begin_merge(merge);
        }
        if self.upkeep.lacks_room() && !self.spare.is_given_up() {
            self.spare.give_up(&self.root);
            deadline = Some(now);
        }
        // A retry needs no deadline, as the store is full meanwhile and so wakes by itself.
        let is_busy = self.upkeep.is_checkpointing() || self.upkeep.merge.is_some();
        Ok(earliest(deadline, is_busy.then(|| now + JOB_POLL)))
    }

    /// When to checkpoint everything, only to be rid of the journal.
    fn tidying_due(&self, is_full: bool, limit: u64) -> Option<Instant> {
        // A journal that holds only its opening does not shrink by being written again.
        let can_shrink = self.journal().growth() > 0 || self.weight() > 0;
        let is_worthwhile = can_shrink && self.journal().size() >= SIZE_NEGLIGIBLE.min(limit / 4);
        (is_worthwhile && self.upkeep.checkpoint.is_none()).then(|| {
            if is_full {
                self.upkeep.checkpointed_at + FULL_PAUSE
            } else {
                self.upkeep.written_at + QUIET_TIME
            }
        })
    }

    /// The removals that a checkpoint can bring to the index.
    fn reclaimable_pending(&self) -> u64 {
        if self.upkeep.checkpoint_retry.at().is_some() { 0 } else { self.pending.removals }
    }

    /// When to merge all tables, and so find out which messages nobody holds.
    fn reclaim_due(&self, is_full: bool) -> Option<Instant> {
        let Upkeep { merge, reclaim_after, reclaimed_at, is_tight, .. } = &self.upkeep;
        if merge.is_some() || reclaim_after.is_some() {
            return None;
        }
        let index = self.index.view().totals;
        let removals = index.removals + self.reclaimable_pending();
        let (pause_min, cost_factor) = if is_full && (removals > 0 || !is_tight) {
            (FULL_PAUSE, 2)
        } else if removals == 0 || index.size < SIZE_NEGLIGIBLE {
            return None;
        } else if removals >= index.records / 2 {
            (Duration::from_secs(1), 1)
        } else if removals >= index.records / 4 {
            (Duration::from_secs(1), 10)
        } else {
            (Duration::from_secs(60), 1000)
        };
        let cost = Duration::from_millis(index.table_size / MERGE_BYTES_PER_MILLISECOND);
        Some(*reclaimed_at + pause_min.max(cost * cost_factor))
    }

    fn next_merge(&mut self, is_full: bool) -> Option<Merge> {
        if self.upkeep.merge.is_some() {
            return None;
        }
        if let Some(at) = self.upkeep.merge_retry.at() {
            return (at <= Instant::now()).then_some(Merge::Reclaim { is_thorough: true });
        }
        let view = self.index.view();
        match self.upkeep.reclaim_after.take_if(|segment| *segment <= view.segment) {
            Some(_) => Some(Merge::Reclaim { is_thorough: is_full }),
            None => Merge::for_balance(&view),
        }
    }

    /// Leaves the latest `young_weight` of intake in the ledger. First waits for the checkpoint
    /// before, which is what slows the shards when the index cannot keep up. If that one found no
    /// room, it is tried again instead.
    pub(super) fn begin_checkpoint(&mut self, young_weight: u64) -> Result<()> {
        self.upkeep.finish_checkpoint();
        if let Err(error) = unless_fatal(self.try_checkpoint(young_weight))? {
            self.upkeep.checkpoint_retry.schedule(CHECKPOINT_RETRY, Some(&error));
        }
        Ok(())
    }

    fn try_checkpoint(&mut self, young_weight: u64) -> Result<()> {
        match &self.upkeep.checkpoint {
            None => self.upkeep.checkpoint = Some(self.freeze(young_weight)?),
            Some(waiting) if waiting.awaits_sync => {}
            Some(_) => self.spawn_checkpoint(),
        }
        Ok(())
    }

    /// It deletes the old segments, so the new one must be durable.
    pub(super) fn spawn_checkpoint(&mut self) {
        let Some(checkpoint) = &mut self.upkeep.checkpoint else { return };
        let (index, bodies) = (self.index.clone(), self.upkeep.bodies.clone());
        let (frozen, segments) = (checkpoint.frozen.clone(), checkpoint.closed.paths.clone());
        checkpoint.awaits_sync = false;
        checkpoint.job = Some(Job::spawn("store-checkpoint", move || {
            let bodies = index.add(&frozen, &bodies)?;
            segments.iter().for_each(|path| index.pins().discard(path));
            Ok(bodies)
        }));
    }

    /// Begins a segment, and sets aside what the earlier ones hold. A failure changes nothing.
    fn freeze(&mut self, young_weight: u64) -> Result<Checkpoint> {
        let table_count = self.index.view().tables.len();
        self.upkeep.give_way_to_merge(table_count);
        let ledger = &mut self.ledger;
        let intake_end = ledger.bodies.intake.saturating_sub(young_weight);
        let carried = ledger.young_entries(intake_end);
        let carried = carried.map(|(queue, entry)| Change::Enqueue { queue, entry });
        let (mut journal, headroom) = (lock(&self.journal), self.spare.unit());
        let closed = journal.rotate(&mut self.record, ledger.unrouted(), carried, headroom)?;
        let frozen = self.pending.freeze(ledger, intake_end, journal.segment_number());
        self.upkeep.checkpointed_at = Instant::now();
        self.upkeep.checkpointed_intake = ledger.bodies.intake;
        Ok(Checkpoint { frozen: Arc::new(frozen), closed, awaits_sync: true, job: None })
    }

    pub(super) fn begin_merge(&mut self, merge: Merge) {
        self.upkeep.finish_merge();
        // A merge can wait, so it never takes the disk's last blocks.
        let (index, free_min) = (self.index.clone(), self.spare.unit());
        let job = Job::spawn("store-merge", move || index.merge(merge, free_min));
        self.upkeep.merge = Some((merge, job));
    }
}
