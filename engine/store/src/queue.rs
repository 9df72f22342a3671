//! A queue, as far as it is in memory.

use std::collections::VecDeque;
use std::ops::Range;

use ringmq_codec::PacketId;
use ringmq_model::storage::{Entry, Owner, SubscriptionRecord, Terms};
use ringmq_model::{Message, MessageId, Timestamp};

use crate::deadline::earliest;

/// An [`Entry`] without its message.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub position: u64,
    pub id: MessageId,
    pub terms: Terms,
    pub is_released: bool,
    /// The ledger's intake when it came: a measure of age that needs no clock.
    pub arrival: u64,
}

impl Slot {
    pub fn with_message(&self, message: Message) -> Entry {
        let Self { position, id, is_released, .. } = *self;
        Entry { position, id, message, terms: self.terms.clone(), is_released }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub owner: Box<Owner>,
    /// By filter.
    pub subscriptions: Vec<SubscriptionRecord>,
    /// Sorted.
    pub incoming: Vec<PacketId>,
    /// By position. They follow whatever the index holds.
    pub slots: VecDeque<Slot>,
    /// Covers the positions of the entries that have gone to the index.
    pub indexed: Range<u64>,
    /// No entry that the store may drop expires before this.
    pub sweep_at: Option<Timestamp>,
    pub has_held_expiring: bool,
}

impl Queue {
    pub fn new(owner: Box<Owner>) -> Self {
        Self {
            owner,
            subscriptions: Vec::new(),
            incoming: Vec::new(),
            slots: VecDeque::new(),
            indexed: 0..0,
            sweep_at: None,
            has_held_expiring: false,
        }
    }

    pub fn set_owner(&mut self, owner: &Owner) {
        self.owner.as_mut().clone_from(owner);
        if !matches!(owner, Owner::Session(_)) {
            self.subscriptions = Vec::new();
            self.incoming = Vec::new();
        }
        // Entries that the last sweep had to spare may be free to go now.
        if self.has_held_expiring {
            self.sweep_at = Some(Timestamp(0));
        }
    }

    pub fn put_subscription(&mut self, subscription: &SubscriptionRecord) {
        match self.find_subscription(&subscription.filter) {
            Ok(index) => self.subscriptions[index] = subscription.clone(),
            Err(index) => self.subscriptions.insert(index, subscription.clone()),
        }
    }

    pub fn delete_subscription(&mut self, filter: &str) {
        if let Ok(index) = self.find_subscription(filter) {
            self.subscriptions.remove(index);
        }
    }

    fn find_subscription(&self, filter: &str) -> Result<usize, usize> {
        self.subscriptions.binary_search_by(|subscription| (*subscription.filter).cmp(filter))
    }

    pub fn set_incoming(&mut self, id: PacketId, is_held: bool) {
        match self.incoming.binary_search(&id) {
            Err(index) if is_held => self.incoming.insert(index, id),
            Ok(index) if !is_held => _ = self.incoming.remove(index),
            _ => {}
        }
    }

    pub fn push(&mut self, slot: Slot) {
        match self.slots.back() {
            Some(last) => assert!(last.position < slot.position, "positions grow within a queue"),
            // A fleet's queues mostly hold a single entry.
            None => self.slots.reserve_exact(1),
        }
        self.slots.push_back(slot);
    }

    pub fn find(&self, position: u64) -> Option<usize> {
        if self.slots.front()?.position == position {
            return Some(0);
        }
        self.slots.binary_search_by_key(&position, |slot| slot.position).ok()
    }

    pub fn remove(&mut self, position: u64) -> Option<Slot> {
        const CAPACITY_KEPT: usize = 256;
        let slot = self.slots.remove(self.find(position)?);
        if self.slots.capacity() > CAPACITY_KEPT.max(4 * self.slots.len()) {
            self.slots.shrink_to(2 * self.slots.len());
        }
        slot
    }

    /// The position from which the store may drop expired entries by itself, if it may at all.
    pub fn sweepable_from(&self) -> Option<u64> {
        match &*self.owner {
            Owner::Session(session) => session.disconnected_at.map(|_| session.unsent_from),
            Owner::Group(_) | Owner::Nobody => Some(0),
        }
    }

    pub fn note_expiry(&mut self, expiry: Timestamp) {
        self.has_held_expiring = true;
        self.sweep_at = earliest(self.sweep_at, Some(expiry));
    }

    pub fn sweep_due(&self) -> Option<Timestamp> {
        self.sweep_at.filter(|_| self.sweepable_from().is_some())
    }

    pub fn note_indexed(&mut self, position: u64) {
        let Range { start, end } =
            if self.indexed.is_empty() { position..position } else { self.indexed.clone() };
        self.indexed = start.min(position)..end.max(position + 1);
    }

    /// From the first entry to just past the last, provided that `indexed` is tight.
    pub fn positions(&self) -> Range<u64> {
        match self.slots.front().zip(self.slots.back()) {
            None => self.indexed.clone(),
            Some((first, last)) if self.indexed.is_empty() => first.position..last.position + 1,
            Some((_, last)) => self.indexed.start..last.position + 1,
        }
    }
}
