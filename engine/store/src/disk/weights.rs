//! Finds the weight of an entry that is dequeued after it has left the ledger.
//!
//! To keep them all in memory would let memory grow with the backlog. But most such entries were
//! in a page a moment ago, and the others are read from the index, many at a time.

use ahash::AHashMap;
use ringmq_model::QueueId;
use ringmq_model::storage::Entry;

use super::Disk;
use crate::error::Result;

/// They take about 6MB.
const CACHED_MAX: usize = 200_000;
const READ_AHEAD: usize = 256;

/// By queue and position. It holds no entry that has been dequeued.
#[derive(Default)]
pub struct WeightCache(AHashMap<(QueueId, u64), usize>);

impl WeightCache {
    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }

    fn extend(&mut self, queue: QueueId, weights: impl Iterator<Item = (u64, usize)>) {
        for (position, weight) in weights {
            if self.0.len() >= CACHED_MAX {
                self.0.clear();
            }
            self.0.insert((queue, position), weight);
        }
    }
}

impl Disk {
    pub(super) fn cache_weights(&mut self, id: QueueId, page: &[Entry]) {
        let Some(queue) = self.ledger.queues.get(&id) else { return };
        let indexed = page.iter().take_while(|entry| entry.position < queue.indexed.end);
        self.weights.extend(id, indexed.map(|entry| (entry.position, entry.weight())));
    }

    /// To be called just before the entry is dequeued. `None` if it is gone, or in the ledger.
    pub(super) fn take_weight(&mut self, id: QueueId, position: u64) -> Result<Option<u64>> {
        let queue = self.ledger.queues.get(&id);
        let Some(queue) = queue.filter(|it| it.indexed.contains(&position)) else {
            return Ok(None);
        };
        if let Some(weight) = self.weights.0.remove(&(id, position)) {
            return Ok(Some(weight as u64));
        }
        // A broadcast leaves one entry in each of very many queues.
        if queue.positions() == (position..position + 1) {
            return Ok(Some(queue.size.bytes));
        }
        let found = self.read(|layers| layers.weights(id, position, READ_AHEAD))?;
        let mut found = found.into_iter().peekable();
        let own = found.next_if(|(found_at, _)| *found_at == position);
        self.weights.extend(id, found);
        Ok(own.map(|(_, weight)| weight as u64))
    }
}
