//! A queue's entries in memory.

use std::collections::VecDeque;

use ringmq_codec::QoS;
use ringmq_model::storage::{DeliveryOptions, Entry};
use ringmq_model::{Message, MessageId};

/// An [`Entry`] that names its message by id.
#[derive(Clone, Debug)]
pub(crate) struct EntryRef {
    pub position: u64,
    pub id: MessageId,
    qos: QoS,
    retain: bool,
    /// Set if they hold more than those two, which few do.
    options: Option<Box<DeliveryOptions>>,
    pub is_released: bool,
    is_removed: bool,
    /// The bytes that the ledger had taken in when it came: an age that needs no clock.
    pub intake: u64,
}

impl EntryRef {
    pub fn new(entry: &Entry, intake: u64) -> Self {
        let Entry { position, id, is_released, .. } = *entry;
        let DeliveryOptions { qos, retain, ref subscription_ids, ref group, arrival } =
            entry.options;
        let has_more = !subscription_ids.is_empty() || group.is_some() || arrival.is_some();
        let options = has_more.then(|| Box::new(entry.options.clone()));
        Self { position, id, qos, retain, options, is_released, is_removed: false, intake }
    }

    pub fn with_message(&self, message: Message) -> Entry {
        let Self { position, id, qos, retain, is_released, .. } = *self;
        let plain = || DeliveryOptions { qos, retain, ..DeliveryOptions::default() };
        let options = self.options.as_deref().map_or_else(plain, Clone::clone);
        Entry { position, id, message, options, is_released }
    }
}

/// By position. Closing a gap in the middle takes as long as the queue is, so a removed entry is
/// only marked, until it is at either end or a quarter of all are marked.
#[derive(Clone, Debug, Default)]
pub(crate) struct EntryList {
    entries: VecDeque<EntryRef>,
    removed_count: usize,
}

impl EntryList {
    pub fn first(&self) -> Option<&EntryRef> {
        self.entries.front()
    }

    pub fn last(&self) -> Option<&EntryRef> {
        self.entries.back()
    }

    /// Those from a position on.
    pub fn iter_from(&self, position: u64) -> impl Iterator<Item = &EntryRef> {
        let start = self.entries.partition_point(|entry| entry.position < position);
        self.entries.range(start..).filter(|entry| !entry.is_removed)
    }

    pub fn push(&mut self, entry: EntryRef) {
        match self.last() {
            Some(last) => assert!(last.position < entry.position, "positions grow within a queue"),
            // A fleet's queues mostly hold a single entry.
            None => self.entries.reserve_exact(1),
        }
        self.entries.push_back(entry);
    }

    pub fn get_mut(&mut self, position: u64) -> Option<&mut EntryRef> {
        let index = if self.first()?.position == position {
            0
        } else {
            self.entries.binary_search_by_key(&position, |entry| entry.position).ok()?
        };
        Some(&mut self.entries[index]).filter(|entry| !entry.is_removed)
    }

    /// Returns the id of the entry's message.
    pub fn remove(&mut self, position: u64) -> Option<MessageId> {
        const CAPACITY_KEPT: usize = 256;
        let entry = self.get_mut(position)?;
        entry.is_removed = true;
        let id = entry.id;
        self.removed_count += 1;
        while self.entries.pop_front_if(|entry| entry.is_removed).is_some()
            || self.entries.pop_back_if(|entry| entry.is_removed).is_some()
        {
            self.removed_count -= 1;
        }
        if self.removed_count > self.entries.len() / 4 {
            self.entries.retain(|entry| !entry.is_removed);
            self.removed_count = 0;
        }
        if self.entries.capacity() > CAPACITY_KEPT.max(4 * self.entries.len()) {
            self.entries.shrink_to(2 * self.entries.len());
        }
        Some(id)
    }

    pub fn holds_memory(&self) -> bool {
        self.entries.capacity() > 0
    }

    pub fn shrink_to_fit(&mut self) {
        self.entries.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::tests::samples::{entry, message};

    #[test]
    fn entries_leave_in_any_order_and_few_marked_ones_stay() {
        let (mut entries, mut random) = (EntryList::default(), fastrand::Rng::with_seed(1));
        let mut left = BTreeSet::from_iter(0..300);
        left.iter().for_each(|&at| {
            entries.push(EntryRef::new(&entry(at, at, message("t", b"", None)), 0))
        });
        while !left.is_empty() {
            let at = random.u64(..300);
            assert_eq!(entries.remove(at), left.take(&at).map(MessageId));
            assert!(entries.iter_from(at).map(|entry| &entry.position).eq(left.range(at..)));
            let ends =
                [entries.first(), entries.last()].map(|end| end.map(|entry| &entry.position));
            assert_eq!(ends, [left.first(), left.last()]);
            assert!(3 * entries.entries.len() <= 4 * left.len());
        }
    }
}
