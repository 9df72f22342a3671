//! The store without a disk.

use std::convert::Infallible;

use ringmq_model::QueueId;
use ringmq_model::storage::{Change, Fetch, Lifetime, QueueSize, Recovered, StoreEvent};

use crate::backend::{Backend, lifetime_of};
use crate::error::Result;
use crate::ledger::Ledger;
use crate::page::fill_page;
use crate::quota::Usage;
use crate::retained::RetainedSet;

/// A store with no threads and no clock, for `memory` mode and the simulator.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    ledger: Ledger,
    retained: RetainedSet,
    /// The memory of all queues, without their entries.
    queue_weight: u64,
}

impl MemoryStore {
    pub fn apply(&mut self, change: &Change) {
        let queue = match *change {
            Change::PutQueue { queue, .. }
            | Change::DeleteQueue { queue }
            | Change::PutSubscription { queue, .. }
            | Change::DeleteSubscription { queue, .. }
            | Change::PutIncoming { queue, .. }
            | Change::DeleteIncoming { queue, .. } => Some(queue),
            _ => None,
        };
        let weight = |ledger: &Ledger| {
            queue.and_then(|id| ledger.queues.get(&id)).map_or(0, |queue| queue.weight())
        };
        self.queue_weight -= weight(&self.ledger);
        self.ledger.apply(change, &mut self.retained);
        self.queue_weight += weight(&self.ledger);
    }

    pub fn fetch(&self, fetch: &Fetch) -> StoreEvent {
        let entries = self.ledger.entries(fetch.queue, fetch.positions.start);
        let Ok(page) = fill_page::<Infallible>(fetch, entries.map(Ok));
        page
    }

    /// What the store's thread would send as [`StoreEvent::QueueSize`] for the changes since the
    /// last call, in the order in which they fell due.
    pub fn take_queue_sizes(&mut self) -> Vec<QueueSize> {
        self.ledger.take_queue_sizes().map(|(_, size)| size).collect()
    }

    /// Makes the sizes that [`recover`](Self::recover) gives count as reported, as a start does.
    pub fn mark_sizes_reported(&mut self) {
        self.ledger.mark_sizes_reported();
    }

    pub fn recover(&self) -> Recovered {
        self.ledger.recover(self.retained.by_topic.values().cloned().collect())
    }

    pub fn lifetimes_from(&self, queue: QueueId, from: u64) -> impl Iterator<Item = Lifetime> {
        self.ledger.entries(queue, from).map(lifetime_of)
    }

    /// An estimate of the bytes of memory held.
    pub fn size(&self) -> u64 {
        self.queue_weight + self.ledger.bodies.weight + self.retained.weight
    }
}

impl Backend for MemoryStore {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn apply(&mut self, change: &Change) -> Result<()> {
        Self::apply(self, change);
        Ok(())
    }

    fn fetch(&mut self, fetch: &Fetch) -> Result<StoreEvent> {
        Ok(Self::fetch(self, fetch))
    }

    fn lifetimes(&mut self, queue: QueueId, from: u64, count: usize) -> Result<Vec<Lifetime>> {
        Ok(self.lifetimes_from(queue, from).take(count).collect())
    }

    fn usage(&mut self) -> Result<Usage> {
        Ok(Usage { size: self.size(), workspace: 0, disk: None, lacks_room: false })
    }
}
