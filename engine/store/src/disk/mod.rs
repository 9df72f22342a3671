//! The store on disk.
//!
//! Every change is appended to the `journal`, and applied to the ledger in memory. Most entries
//! leave the ledger again within milliseconds. Now and then a checkpoint moves what has stayed to
//! the `index` and deletes the journal up to there; `upkeep` decides when. A start loads the index
//! and replays the rest of the journal (`recovery`). A full disk is met with room that is held in
//! advance (`spare`). A `snapshot` copies the store while it runs, and `restore` takes that copy.

mod changes;
mod encoding;
mod files;
mod head;
mod index;
mod job;
mod journal;
mod layers;
mod open_record;
mod pending;
mod pins;
mod recovery;
mod restore;
mod salt;
mod segment;
mod snapshot;
mod spare;
#[cfg(test)]
mod tests;
mod upkeep;
mod weights;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ringmq_model::QueueId;
use ringmq_model::storage::{Change, Fetch, Lifetime, StoreEvent};

use self::files::Directory;
use self::index::Index;
use self::journal::Journal;
use self::layers::Layers;
use self::open_record::OpenRecord;
use self::pending::Pending;
pub use self::restore::Restore;
pub(crate) use self::snapshot::SnapshotSource;
pub use self::snapshot::{Snapshot, SnapshotFile};
use self::spare::Spare;
use self::upkeep::Upkeep;
use self::weights::WeightCache;
use crate::backend::{Backend, SyncCall};
use crate::error::{Result, unless_fatal};
use crate::ledger::Ledger;
use crate::quota::{DiskSpace, Quota, Usage};

/// The disk's free space is asked for again after this long, or this much growth.
const SPACE_AGE_MAX: Duration = Duration::from_millis(100);
const SPACE_GROWTH_MAX: u64 = 256 << 10;

pub(crate) struct Disk {
    /// Locked.
    root: Directory,
    /// A sync holds it. So to apply a change or to read must not need it.
    journal: Arc<Mutex<Journal>>,
    record: OpenRecord,
    index: Arc<Index>,
    ledger: Ledger,
    pending: Pending,
    upkeep: Upkeep,
    weights: WeightCache,
    spare: Spare,
    space: Option<SpaceReading>,
}

#[derive(Clone, Copy)]
struct SpaceReading {
    disk: Option<DiskSpace>,
    taken_at: Instant,
    store_size: u64,
}

fn lock(journal: &Mutex<Journal>) -> MutexGuard<'_, Journal> {
    journal.lock().expect("no holder panics")
}

impl Disk {
    fn journal(&self) -> MutexGuard<'_, Journal> {
        lock(&self.journal)
    }

    /// The memory that a checkpoint would free.
    fn weight(&self) -> u64 {
        self.ledger.bodies.weight + self.pending.weight()
    }

    fn read<T>(&self, read: impl FnOnce(Layers<'_>) -> T) -> T {
        // Held throughout, so that no file of the view is deleted meanwhile.
        let view = self.index.view();
        let frozen = self.upkeep.frozen().filter(|frozen| frozen.segment > view.segment);
        read(Layers { view: &view, frozen, marks: &self.pending.marks, ledger: &self.ledger })
    }

    fn disk_space(&mut self, store_size: u64) -> Option<DiskSpace> {
        let fresh = self.space.filter(|reading| {
            reading.taken_at.elapsed() < SPACE_AGE_MAX
                && reading.store_size.abs_diff(store_size) < SPACE_GROWTH_MAX
        });
        let reading = *self.space.insert(fresh.unwrap_or_else(|| SpaceReading {
            disk: self.root.space(),
            taken_at: Instant::now(),
            store_size,
        }));
        let disk = reading.disk?;
        let free = disk.free.saturating_add(reading.store_size).saturating_sub(store_size);
        Some(DiskSpace { free, ..disk })
    }

    /// From now on, holds room in advance for a store that is held to this size.
    pub fn begin_holding_room(&mut self, size_max: u64) -> Result<()> {
        self.spare = Spare::for_quota(&self.root, size_max);
        self.hold_room()
    }

    fn hold_room(&mut self) -> Result<()> {
        if self.spare.is_pausing() {
            return Ok(());
        }
        let headroom = self.spare.unit();
        let allocated = unless_fatal(self.on_journal(|journal, _| journal.allocate(headroom)))?;
        let may_take = self.spare.is_given_up() && !self.spare.is_pausing();
        if may_take && allocated.is_ok() && !self.upkeep.lacks_room() {
            self.spare.take(&self.root)?;
        }
        Ok(())
    }

    fn on_journal<T>(
        &mut self,
        step: impl Fn(&mut Journal, &mut OpenRecord) -> Result<T>,
    ) -> Result<T> {
        let outcome = step(&mut lock(&self.journal), &mut self.record);
        self.retry_with_spare(outcome, step)
    }

    /// If the step has found no room, the journal gets the first of the spare room, before another
    /// program can take it.
    fn retry_with_spare<T>(
        &mut self,
        outcome: Result<T>,
        step: impl Fn(&mut Journal, &mut OpenRecord) -> Result<T>,
    ) -> Result<T> {
        let error = match unless_fatal(outcome)? {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let had_spare = !self.spare.is_given_up();
        self.spare.give_up(&self.root);
        if !had_spare {
            return Err(error);
        }
        _ = self.journal().allocate(self.spare.unit());
        tracing::warn!("{error}");
        step(&mut lock(&self.journal), &mut self.record)
    }
}

impl Backend for Disk {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn apply(&mut self, change: &Change) -> Result<()> {
        let indexed = match *change {
            Change::Dequeue { queue, position } => {
                Some(queue).zip(self.take_weight(queue, position)?)
            }
            _ => None,
        };
        self.ledger.apply(change, &mut self.pending);
        if let Some((queue, weight)) = indexed {
            self.ledger.subtract_indexed(queue, weight);
        }
        self.record.push(change);
        Ok(())
    }

    fn fetch(&mut self, fetch: &Fetch) -> Result<StoreEvent> {
        let page = self.read(|layers| layers.fetch(fetch))?;
        if let StoreEvent::Page { entries, .. } = &page {
            self.cache_weights(fetch.queue, entries);
        }
        Ok(page)
    }

    fn lifetimes(&mut self, queue: QueueId, from: u64, count: usize) -> Result<Vec<Lifetime>> {
        self.read(|layers| layers.lifetimes(queue, from, count))
    }

    fn usage(&mut self) -> Result<Usage> {
        let index = self.index.view().totals;
        let journal = self.journal().size() + self.upkeep.closed_journal_size();
        let size = journal + index.size;
        // A checkpoint copies what is still alive of the journal, and a merge copies the tables and
        // then one pack at a time.
        let workspace = journal + index.table_size + index.pack_size_max;
        Ok(Usage {
            size,
            workspace,
            disk: self.disk_space(size),
            lacks_room: self.spare.is_given_up(),
        })
    }

    fn is_write_due(&self) -> bool {
        self.record.is_write_due()
    }

    fn write(&mut self) -> Result<bool> {
        if !self.record.is_empty() {
            self.upkeep.written_at = Instant::now();
        }
        let is_unsynced = self.on_journal(Journal::write)?;
        self.hold_room()?;
        Ok(is_unsynced)
    }

    fn begin_sync(&self) -> SyncCall {
        let journal = self.journal.clone();
        Box::new(move || lock(&journal).sync())
    }

    fn end_sync(&mut self, outcome: Result<()>) -> Result<()> {
        self.retry_with_spare(outcome, |journal, _| journal.sync())?;
        if self.awaits_sync() {
            self.spawn_checkpoint();
        }
        Ok(())
    }

    fn awaits_sync(&self) -> bool {
        self.upkeep.awaits_sync()
    }

    fn tend(&mut self, quota: &Quota) -> Result<Option<Instant>> {
        self.keep_up(quota)
    }

    fn shrink(&mut self) {
        self.ledger.shrink();
        self.weights.shrink();
        self.record.shrink();
        self.journal().shrink();
    }

    fn close(&mut self) -> Result<()> {
        if let Err(error) = unless_fatal(self.on_journal(Journal::settle))? {
            tracing::warn!("stopping without the changes that still wait for the disk: {error}");
        }
        self.index.abandon_merges();
        self.upkeep.finish_checkpoint();
        self.upkeep.finish_merge();
        self.root.unlock()
    }
}
