//! The messages that wait for a group's members: the oldest in memory, and the rest in the store.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use ringmq_model::storage::{Arrival, Entry};
use ringmq_model::{MessageRef, QueueId, Timestamp};

use crate::budget::{Memory, SharedBody};
use crate::ids::{ClientHash, Publisher};
use crate::link::StoredAt;

/// A message of the group that is in memory.
pub struct Item {
    pub body: Rc<SharedBody>,
    pub position: u64,
    pub publisher: Publisher,
    pub arrived_at: Timestamp,
    pub stored_in: Option<QueueId>,
}

impl Item {
    /// Its place in a queue, and its share of a [`SharedBody`].
    const OVERHEAD_BYTES: usize = 256;

    pub fn message(&self) -> MessageRef<'_> {
        self.body.message.view()
    }

    pub fn bytes(&self) -> usize {
        self.body.message.size() + Self::OVERHEAD_BYTES
    }

    pub fn stored_at(&self) -> Option<StoredAt> {
        self.stored_in.map(|queue| StoredAt { queue, position: self.position })
    }
}

/// The part of a publisher that is stored with its message, and that `hash_clientid` goes by.
pub fn short_hash(publisher: &Publisher) -> u32 {
    publisher.client_hash.0 as u32
}

#[derive(Default)]
pub struct Queue {
    /// Set from its first stored message until the group ends.
    pub id: Option<QueueId>,
    next_position: u64,
    /// By position.
    items: BTreeMap<u64, Item>,
    item_bytes: usize,
    /// Covers the positions that only the store holds. No item among or after them may leave yet.
    unread: Range<u64>,
    /// How many those are. After a start, and after the store has swept some, it is too high.
    unread_count: u64,
    /// The end of the range that is being fetched.
    fetching_to: Option<u64>,
    /// The last page reached the end of its range, so that only newcomers are left to read.
    is_nearly_read: bool,
}

impl Queue {
    pub fn restore(id: QueueId, positions: Range<u64>) -> Self {
        let (next_position, unread_count) = (positions.end, positions.end - positions.start);
        Self { id: Some(id), next_position, unread: positions, unread_count, ..Self::default() }
    }

    pub fn len(&self) -> u64 {
        self.items.len() as u64 + self.unread_count
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.unread.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.item_bytes
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    pub fn is_fetching(&self) -> bool {
        self.fetching_to.is_some()
    }

    /// Whether a new message is worth keeping in memory. Behind a long backlog it would only take
    /// the room of the pages ahead of it. Behind a short one it lets the reading catch up.
    pub fn wants_newcomers(&self) -> bool {
        self.unread.is_empty() || self.is_nearly_read
    }

    /// Those at which the store may hold a message that waits.
    pub fn positions(&self) -> Range<u64> {
        let unread = self.has_unread().then_some(self.unread.start);
        let first = self.items.keys().next().copied().into_iter().chain(unread).min();
        first.unwrap_or(self.next_position)..self.next_position
    }

    pub fn take_position(&mut self) -> u64 {
        self.next_position += 1;
        self.next_position - 1
    }

    /// For a new message, or one that comes back. Returns whether its position was vacant.
    pub fn insert(&mut self, item: Item) -> bool {
        self.item_bytes += item.bytes();
        let old = self.items.insert(item.position, item);
        self.item_bytes -= old.as_ref().map_or(0, Item::bytes);
        old.is_none()
    }

    /// A message that is not in memory waits at this position.
    pub fn note_unread(&mut self, position: u64) {
        let Range { start, end } =
            if self.unread.is_empty() { position..position } else { self.unread.clone() };
        self.unread = start.min(position)..end.max(position + 1);
        self.unread_count += 1;
    }

    /// The oldest message, if it is in memory.
    pub fn head(&self) -> Option<&Item> {
        let first = self.items.values().next();
        first.filter(|item| self.unread.is_empty() || item.position < self.unread.start)
    }

    pub fn remove(&mut self, position: u64) -> Option<Item> {
        self.items.remove(&position).inspect(|item| self.item_bytes -= item.bytes())
    }

    /// Gives up the message at a position, before which nothing is unread. Returns whether it waited.
    pub fn discard(&mut self, position: u64) -> bool {
        let (is_loaded, is_unread) =
            (self.remove(position).is_some(), self.unread.contains(&position));
        if is_unread {
            self.mark_read(position + 1, u64::from(!is_loaded));
        }
        is_loaded || is_unread
    }

    /// Returns what to ask the store for, unless nothing is unread or a page is on its way.
    pub fn begin_fetch(&mut self) -> Option<(QueueId, Range<u64>)> {
        let id = self.id.filter(|_| self.has_unread() && !self.is_fetching())?;
        self.fetching_to = Some(self.unread.end);
        Some((id, self.unread.clone()))
    }

    pub fn load(&mut self, entries: Vec<Entry>, next: u64, now: Timestamp, memory: &Memory) {
        self.is_nearly_read = self.fetching_to.take() == Some(next);
        let mut count = 0;
        for Entry { position, id, message, options, .. } in entries {
            // Before format 3 the store kept no arrival.
            let Arrival { at, publisher_hash } =
                options.arrival.unwrap_or(Arrival { at: now, publisher_hash: 0 });
            let (body, publisher) =
                (memory.hold(message, id), Publisher::about(ClientHash(publisher_hash.into())));
            let item = Item { body, position, publisher, arrived_at: at, stored_in: self.id };
            count += u64::from(self.insert(item));
        }
        self.mark_read(next, count);
    }

    fn mark_read(&mut self, up_to: u64, count: u64) {
        self.unread.start = up_to;
        self.unread_count = self.unread_count.saturating_sub(count).min(self.unread.end - up_to);
        self.is_nearly_read &= self.has_unread();
    }

    /// Lets go of the stored messages behind the first. No member may hold one, and no page be due.
    pub fn unload(&mut self) {
        let stored = self
            .items
            .values()
            .skip(1)
            .filter(|it| it.stored_in.is_some_and(|id| Some(id) == self.id));
        for position in Vec::from_iter(stored.map(|item| item.position)) {
            self.remove(position);
            self.note_unread(position);
        }
        self.is_nearly_read = false;
    }

    /// Forgets all that waits, and its place in the store.
    pub fn clear(&mut self) {
        *self = Self { next_position: self.next_position, ..Self::default() };
    }
}
