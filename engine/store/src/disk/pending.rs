//! What the journal has and the index lacks.

use std::collections::BTreeMap;

use ahash::AHashSet;
use ringmq_model::storage::Entry;
use ringmq_model::{QueueId, Retained};

use super::encoding::Stored;
use crate::ledger::{Archive, Ledger};
use crate::queue::Queue;
use crate::retained::RetainedSet;

/// Bytes of memory that a mark or a changed queue takes until it is checkpointed.
const NOTE_WEIGHT: u64 = 96;

/// What has become of an entry since it left the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Released,
    Gone,
}

#[derive(Debug, Default)]
pub struct Marks(pub BTreeMap<(QueueId, u64), Mark>);

impl Marks {
    /// Brings `is_released` up to date. False if the entry is gone.
    pub fn survives(&self, queue: QueueId, position: u64, is_released: &mut bool) -> bool {
        let mark = self.0.get(&(queue, position));
        *is_released |= mark == Some(&Mark::Released);
        mark != Some(&Mark::Gone)
    }
}

/// The changes since the last checkpoint, beside the entries in the ledger.
#[derive(Debug, Default)]
pub struct Pending {
    queues: AHashSet<QueueId>,
    /// Deletions too.
    pub retained: RetainedSet,
    pub marks: Marks,
    /// At most this many of the index's records are made obsolete.
    pub removals: u64,
}

impl Pending {
    pub fn weight(&self) -> u64 {
        (self.queues.len() + self.marks.0.len()) as u64 * NOTE_WEIGHT + self.retained.weight
    }

    /// Takes these changes and the ledger's entries that came before `intake_end`.
    pub fn freeze(&mut self, ledger: &mut Ledger, intake_end: u64, segment: u64) -> Frozen {
        let Self { queues, retained, marks, removals } = std::mem::take(self);
        let spell = |queue: &Queue| {
            let mut record = Vec::new();
            queue.put(&mut record);
            record
        };
        Frozen {
            segment,
            first_free_id: ledger.first_free_id,
            queues: queues
                .into_iter()
                .map(|id| (id, ledger.queues.get(&id).map(|it| spell(it))))
                .collect(),
            entries: ledger.take_old_entries(intake_end),
            retained,
            marks,
            removals,
        }
    }
}

impl Archive for Pending {
    fn retain(&mut self, retained: &Retained) {
        self.retained.insert(retained);
        self.removals += 1;
    }

    fn update_queue(&mut self, id: QueueId) {
        self.removals += u64::from(self.queues.insert(id));
    }

    fn delete_queue(&mut self, id: QueueId, queue: &Queue) {
        self.update_queue(id);
        // Only a measure of urgency, and during a replay the range is unbounded.
        self.removals += (queue.indexed.end - queue.indexed.start).min(u32::MAX.into());
    }

    fn release(&mut self, queue: QueueId, position: u64) {
        self.marks.0.entry((queue, position)).or_insert(Mark::Released);
    }

    fn dequeue(&mut self, queue: QueueId, position: u64) {
        self.marks.0.insert((queue, position), Mark::Gone);
        self.removals += 1;
    }
}

/// What one checkpoint adds to the index. Fetches read it until that is done.
#[derive(Debug)]
pub struct Frozen {
    /// The first segment that it does not cover.
    pub segment: u64,
    pub first_free_id: u64,
    /// `None` for a queue that was deleted.
    pub queues: BTreeMap<QueueId, Option<Vec<u8>>>,
    pub retained: RetainedSet,
    /// They concern the index, not `entries`.
    pub marks: Marks,
    /// By queue and position.
    pub entries: Vec<(QueueId, Entry)>,
    pub removals: u64,
}

impl Frozen {
    pub fn entries(&self, queue: QueueId, from: u64) -> impl Iterator<Item = &Entry> {
        let start =
            self.entries.partition_point(|(id, entry)| (*id, entry.position) < (queue, from));
        self.entries[start..].iter().take_while(move |(id, _)| *id == queue).map(|(_, entry)| entry)
    }
}
