//! A queue's entries in memory.

use std::collections::VecDeque;

use ringmq_model::storage::{DeliveryOptions, Entry};
use ringmq_model::{Message, MessageId};

/// An [`Entry`] without its message.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub position: u64,
    pub id: MessageId,
    options: DeliveryOptions,
    pub is_released: bool,
    is_removed: bool,
    /// The ledger's intake when it came: a measure of age that needs no clock.
    pub arrival: u64,
}

impl Slot {
    pub fn new(entry: &Entry, arrival: u64) -> Self {
        let Entry { position, id, is_released, .. } = *entry;
        Self {
            position,
            id,
            options: entry.options.clone(),
            is_released,
            is_removed: false,
            arrival,
        }
    }

    pub fn with_message(&self, message: Message) -> Entry {
        let Self { position, id, is_released, .. } = *self;
        Entry { position, id, message, options: self.options.clone(), is_released }
    }
}

/// By position. Closing a gap in the middle takes as long as the queue is, so a removed slot is
/// only marked, until it is at either end or a quarter of all are marked.
#[derive(Clone, Debug, Default)]
pub(crate) struct Slots {
    slots: VecDeque<Slot>,
    removed_count: usize,
}

impl Slots {
    pub fn first(&self) -> Option<&Slot> {
        self.slots.front()
    }

    pub fn last(&self) -> Option<&Slot> {
        self.slots.back()
    }

    /// Those from a position on.
    pub fn iter_from(&self, position: u64) -> impl Iterator<Item = &Slot> {
        let start = self.slots.partition_point(|slot| slot.position < position);
        self.slots.range(start..).filter(|slot| !slot.is_removed)
    }

    pub fn push(&mut self, slot: Slot) {
        match self.last() {
            Some(last) => assert!(last.position < slot.position, "positions grow within a queue"),
            // A fleet's queues mostly hold a single entry.
            None => self.slots.reserve_exact(1),
        }
        self.slots.push_back(slot);
    }

    pub fn get_mut(&mut self, position: u64) -> Option<&mut Slot> {
        let index = if self.first()?.position == position {
            0
        } else {
            self.slots.binary_search_by_key(&position, |slot| slot.position).ok()?
        };
        Some(&mut self.slots[index]).filter(|slot| !slot.is_removed)
    }

    /// Returns the id of the slot's message.
    pub fn remove(&mut self, position: u64) -> Option<MessageId> {
        const CAPACITY_KEPT: usize = 256;
        let slot = self.get_mut(position)?;
        slot.is_removed = true;
        let id = slot.id;
        self.removed_count += 1;
        while self.slots.pop_front_if(|slot| slot.is_removed).is_some()
            || self.slots.pop_back_if(|slot| slot.is_removed).is_some()
        {
            self.removed_count -= 1;
        }
        if self.removed_count > self.slots.len() / 4 {
            self.slots.retain(|slot| !slot.is_removed);
            self.removed_count = 0;
        }
        if self.slots.capacity() > CAPACITY_KEPT.max(4 * self.slots.len()) {
            self.slots.shrink_to(2 * self.slots.len());
        }
        Some(id)
    }

    pub fn holds_memory(&self) -> bool {
        self.slots.capacity() > 0
    }

    pub fn shrink_to_fit(&mut self) {
        self.slots.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::tests::samples::{entry, message};

    #[test]
    fn slots_leave_in_any_order_and_few_marked_ones_stay() {
        let (mut slots, mut random) = (Slots::default(), fastrand::Rng::with_seed(1));
        let mut left = BTreeSet::from_iter(0..300);
        left.iter()
            .for_each(|&at| slots.push(Slot::new(&entry(at, at, message("t", b"", None)), 0)));
        while !left.is_empty() {
            let at = random.u64(..300);
            assert_eq!(slots.remove(at), left.take(&at).map(MessageId));
            assert!(slots.iter_from(at).map(|slot| &slot.position).eq(left.range(at..)));
            let ends = [slots.first(), slots.last()].map(|end| end.map(|slot| &slot.position));
            assert_eq!(ends, [left.first(), left.last()]);
            assert!(3 * slots.slots.len() <= 4 * left.len());
        }
    }
}
