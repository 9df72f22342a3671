//! A queue, as far as it is in memory.

use std::collections::BTreeSet;
use std::ops::Range;

use ringmq_codec::PacketId;
use ringmq_model::storage::{Owner, QueueSize, SessionRecord};
use ringmq_model::{QueueId, ShardId, Timestamp};

use crate::deadline::earliest;
use crate::entry_list::EntryList;
use crate::size_meter::SizeMeter;
use crate::subscriptions::Subscriptions;

/// Bytes of memory that a queue takes, with its place in the ledger, beyond what its owner names.
const QUEUE_WEIGHT: usize = 384;
const INCOMING_ID_WEIGHT: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub owner: Owner,
    pub subscriptions: Subscriptions,
    pub incoming: BTreeSet<PacketId>,
    /// They follow whatever the index holds.
    pub entries: EntryList,
    /// Covers the positions of the entries that have gone to the index.
    pub indexed: Range<u64>,
    /// No entry that the store may drop expires before this.
    pub sweep_at: Option<Timestamp>,
    pub has_held_expiring: bool,
    /// Of all its entries, wherever they lie.
    pub size: SizeMeter,
    /// The shard that last added to it.
    pub writer: Option<ShardId>,
    /// It is on the ledger's list of queues whose size may have to be reported.
    pub is_listed: bool,
}

impl Queue {
    pub fn new(owner: Owner) -> Self {
        Self {
            owner,
            subscriptions: Subscriptions::default(),
            incoming: BTreeSet::new(),
            entries: EntryList::default(),
            indexed: 0..0,
            sweep_at: None,
            has_held_expiring: false,
            size: SizeMeter::default(),
            writer: None,
            is_listed: false,
        }
    }

    pub fn set_owner(&mut self, owner: &Owner) {
        self.owner.clone_from(owner);
        if !matches!(owner, Owner::Session(_)) {
            self.subscriptions = Subscriptions::default();
            self.incoming = BTreeSet::new();
        }
        // Entries that the last sweep had to spare may be free to go now.
        if self.has_held_expiring {
            self.sweep_at = Some(Timestamp(0));
        }
    }

    /// The bytes of memory that it takes without its entries.
    pub fn weight(&self) -> u64 {
        let owner = match &self.owner {
            Owner::Session(SessionRecord { client_id, user, will, .. }) => {
                let will = will.as_ref().map_or(0, |will| will.message.size());
                client_id.len() + user.as_deref().map_or(0, str::len) + will
            }
            Owner::Group(name) => name.len(),
            Owner::Nobody => 0,
            Owner::Will(held) => held.size(),
        };
        let incoming = self.incoming.len() * INCOMING_ID_WEIGHT;
        (QUEUE_WEIGHT + owner + self.subscriptions.weight() + incoming) as u64
    }

    /// Puts its id on the list, once, if its size is to be reported.
    pub fn list_if_resized(&mut self, id: QueueId, list: &mut Vec<QueueId>) {
        if self.size.is_report_due() && !std::mem::replace(&mut self.is_listed, true) {
            list.push(id);
        }
    }

    /// Takes it off the list. Later changes may have undone the one that put it there.
    pub fn take_size_report(&mut self, id: QueueId) -> Option<QueueSize> {
        self.is_listed = false;
        let owner = match &self.owner {
            Owner::Session(session) => &session.client_id,
            Owner::Group(name) => name,
            Owner::Nobody | Owner::Will(_) => return None,
        };
        self.size.is_report_due().then(|| {
            self.size.mark_reported();
            QueueSize { queue: id, owner: owner.clone(), bytes: self.size.bytes }
        })
    }

    /// The position from which the store may drop expired entries by itself, if it may at all.
    pub fn sweepable_from(&self) -> Option<u64> {
        match &self.owner {
            Owner::Session(session) => session.disconnected_at.map(|_| session.unsent_from),
            Owner::Group(_) | Owner::Nobody | Owner::Will(_) => Some(0),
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
        match self.entries.first().zip(self.entries.last()) {
            None => self.indexed.clone(),
            Some((first, last)) if self.indexed.is_empty() => first.position..last.position + 1,
            Some((_, last)) => self.indexed.start..last.position + 1,
        }
    }
}
