//! The store without a disk.

use std::collections::BTreeMap;
use std::convert::Infallible;

use ringmq_model::storage::{Change, Fetch, Recovered, StoreEvent};
use ringmq_model::{QueueId, Retained};

use crate::backend::{Backend, Lifetime};
use crate::error::Result;
use crate::ledger::{Archive, Ledger, MESSAGE_WEIGHT};
use crate::page::fill_page;
use crate::quota::Usage;

/// Bytes of memory that a queue takes, with its owner and a few subscriptions.
const QUEUE_WEIGHT: u64 = 512;

/// A store with no threads and no clock, for `memory` mode and the simulator.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    ledger: Ledger,
    retained: RetainedSet,
}

impl MemoryStore {
    pub fn apply(&mut self, change: &Change) {
        self.ledger.apply(change, &mut self.retained);
    }

    pub fn fetch(&self, fetch: &Fetch) -> StoreEvent {
        let entries = self.ledger.entries(fetch.queue, fetch.positions.start);
        let Ok(page) = fill_page::<Infallible>(fetch, entries.map(Ok));
        page
    }

    pub fn recover(&self) -> Recovered {
        self.ledger.recover(self.retained.by_topic.values().cloned().collect())
    }

    /// An estimate of the bytes of memory held.
    pub fn size(&self) -> u64 {
        let queues = self.ledger.queues.len() as u64 * QUEUE_WEIGHT;
        queues + self.ledger.bodies.weight + self.retained.weight
    }
}

impl Backend for MemoryStore {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn apply(&mut self, change: &Change) {
        Self::apply(self, change);
    }

    fn fetch(&mut self, fetch: &Fetch) -> Result<StoreEvent> {
        Ok(Self::fetch(self, fetch))
    }

    fn lifetimes(&mut self, queue: QueueId, from: u64, count: usize) -> Result<Vec<Lifetime>> {
        let entries = self.ledger.entries(queue, from).take(count);
        Ok(entries.map(|entry| (entry.position, entry.message.view().expires_at)).collect())
    }

    fn usage(&mut self) -> Result<Usage> {
        Ok(Usage { size: self.size(), workspace: 0, disk: None })
    }
}

/// The latest [`Change::Retain`] of each topic.
#[derive(Clone, Debug, Default)]
pub(crate) struct RetainedSet {
    pub by_topic: BTreeMap<Box<[u8]>, Retained>,
    /// The memory that they take.
    pub weight: u64,
}

impl RetainedSet {
    pub fn insert(&mut self, retained: &Retained) {
        let replaced = self.by_topic.insert(retained.message.view().topic.into(), retained.clone());
        self.weight = self.weight + weight_of(retained) - replaced.as_ref().map_or(0, weight_of);
    }
}

impl Archive for RetainedSet {
    fn retain(&mut self, retained: &Retained) {
        if !is_deletion(retained) {
            self.insert(retained);
        } else if let Some(removed) = self.by_topic.remove(retained.message.view().topic) {
            self.weight -= weight_of(&removed);
        }
    }
}

pub(crate) fn is_deletion(retained: &Retained) -> bool {
    retained.message.view().payload.is_empty()
}

fn weight_of(retained: &Retained) -> u64 {
    let message = retained.message.view();
    2 * MESSAGE_WEIGHT + (message.topic.len() + message.size()) as u64
}
