//! What the store's thread asks of the place where things are kept.

use std::time::Instant;

use ringmq_model::QueueId;
use ringmq_model::storage::{Change, Entry, Fetch, Lifetime, StoreEvent};

use crate::error::Result;
use crate::ledger::Ledger;
use crate::quota::{Quota, Usage};

pub(crate) fn lifetime_of(entry: Entry) -> Lifetime {
    (entry.position, entry.message.view().expires_at)
}

pub(crate) type SyncCall = Box<dyn FnOnce() -> Result<()>>;

/// The provided methods suit a backend without files.
pub(crate) trait Backend: Send + 'static {
    fn ledger(&mut self) -> &mut Ledger;

    fn apply(&mut self, change: &Change) -> Result<()>;

    fn fetch(&mut self, fetch: &Fetch) -> Result<StoreEvent>;

    /// Up to `count` entries of a queue, from a position on.
    fn lifetimes(&mut self, queue: QueueId, from: u64, count: usize) -> Result<Vec<Lifetime>>;

    fn usage(&mut self) -> Result<Usage>;

    /// Whether enough has been applied that it should be written before more is.
    fn is_write_due(&self) -> bool {
        false
    }

    /// Hands what was applied to the kernel, as one whole. Returns whether anything is unsynced.
    /// This and a sync may be tried again after a lack of room.
    fn write(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Returns the call that syncs what was written. Until its outcome goes to `end_sync`, the
    /// backend may be read and changes may be applied, and nothing else.
    fn begin_sync(&self) -> SyncCall {
        Box::new(|| Ok(()))
    }

    fn end_sync(&mut self, outcome: Result<()>) -> Result<()> {
        outcome
    }

    /// Whether `tend` has begun something that the next sync completes.
    fn awaits_sync(&self) -> bool {
        false
    }

    /// Housekeeping, after a write. Returns when to call again, should nothing happen until then.
    fn tend(&mut self, _quota: &Quota) -> Result<Option<Instant>> {
        Ok(None)
    }

    /// Frees the memory that it keeps only to be fast.
    fn shrink(&mut self) {
        self.ledger().shrink();
    }

    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
