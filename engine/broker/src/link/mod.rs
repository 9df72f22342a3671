//! The links to other shards: one batch per link per turn, and cumulative confirmations.
//!
//! A link is measured in the bytes that were ever put on it. The receiver confirms a count only
//! when asked, so QoS 0 traffic wakes its sender once per quarter of the credit and no more.

mod message;
mod packed;

use std::collections::VecDeque;

pub use message::*;
pub use packed::PackedMessage;
use ringmq_model::{Counter, Counters, ShardId, ShardSet};

use crate::commit::CommitBuffer;
use crate::ids::{FenceId, Stage, Staged};
use crate::message::RoutedMessage;
use crate::setup::Tuning;

/// What one shard sends another in one turn.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) items: Vec<LinkMessage>,
    /// The small messages among the items, end to end.
    pub(crate) bytes: Vec<u8>,
    /// Confirm this count, once all that was sent up to here is handled.
    asks: Option<u64>,
    confirms: Staged<u64>,
}

/// A confirmation that another shard has asked for, and what must happen before it is sent.
#[derive(Clone, Copy, Default)]
struct Owed {
    count: u64,
    /// The retained shard passes retained messages on, and confirms them once they have arrived.
    /// No other shard waits for a third before it confirms, so two can never wait for each other.
    fence: FenceId,
    commit: u64,
}

#[derive(Default)]
struct Link {
    open: Batch,
    sent: u64,
    asked: u64,
    confirmed: Staged<u64>,
    /// What the next confirmation will have to wait for.
    accrued: Owed,
    has_relayed: bool,
    owed: Staged<VecDeque<Owed>>,
    confirming: Staged<u64>,
}

pub struct Links {
    links: Box<[Link]>,
    pub peers: ShardSet,
    /// Those with a batch to send.
    touched: ShardSet,
    /// Those with items that are not confirmed as synced.
    unconfirmed: ShardSet,
    owing: ShardSet,
    tuning: Tuning,
    messages_sent: u64,
}

impl Links {
    pub fn new(own: ShardId, shard_count: usize, tuning: Tuning) -> Self {
        Self {
            links: (0..shard_count).map(|_| Link::default()).collect(),
            peers: ShardSet::first(shard_count) - own.into(),
            touched: ShardSet::EMPTY,
            unconfirmed: ShardSet::EMPTY,
            owing: ShardSet::EMPTY,
            tuning,
            messages_sent: 0,
        }
    }

    #[inline]
    pub fn send(&mut self, to: ShardId, item: LinkMessage) {
        let link = &mut self.links[to.index()];
        link.sent += size_of::<LinkMessage>() as u64;
        link.open.items.push(item);
        self.touched |= to.into();
        self.unconfirmed |= to.into();
    }

    pub fn broadcast(&mut self, item: impl Fn() -> LinkMessage) {
        for peer in self.peers.iter() {
            self.send(peer, item());
        }
    }

    #[inline]
    pub fn send_message(
        &mut self,
        to: ShardId,
        routed: &mut RoutedMessage<'_>,
        item: impl FnOnce(PackedMessage) -> LinkMessage,
    ) {
        let link = &mut self.links[to.index()];
        let packed =
            PackedMessage::pack(routed, &mut link.open.bytes, self.tuning.shared_payload_bytes_min);
        link.sent += routed.message.size() as u64;
        self.messages_sent += 1;
        self.send(to, item(packed));
    }

    /// Whether any of `shards` has more under way than its credit.
    #[inline]
    pub fn is_overdrawn(&self, shards: ShardSet) -> bool {
        shards.iter().any(|shard| {
            let link = &self.links[shard.index()];
            link.sent - link.confirmed[Stage::Synced] > self.tuning.link_credit_bytes
        })
    }

    pub fn confirmed(&self, peer: ShardId, stage: Stage) -> u64 {
        self.links[peer.index()].confirmed[stage]
    }

    pub fn is_all_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// Returns the count that each link with something under way is to confirm.
    pub fn ask_for_confirmation(&mut self) -> Vec<(ShardId, u64)> {
        self.unconfirmed.iter().map(|peer| (peer, self.ask(peer))).collect()
    }

    fn ask(&mut self, peer: ShardId) -> u64 {
        let link = &mut self.links[peer.index()];
        if link.asked < link.sent {
            link.asked = link.sent;
            link.open.asks = Some(link.sent);
            self.touched |= peer.into();
        }
        link.sent
    }

    /// Notes a batch whose items were handled. `commit` holds what they changed in the store.
    pub fn handle_batch(
        &mut self,
        from: ShardId,
        batch: &Batch,
        commit: Option<u64>,
        want_fence: impl FnOnce() -> FenceId,
    ) {
        let link = &mut self.links[from.index()];
        link.confirmed = batch.confirms;
        self.unconfirmed.set(from, link.confirmed[Stage::Synced] < link.sent);
        link.accrued.commit = commit.unwrap_or(link.accrued.commit);
        if let Some(count) = batch.asks {
            link.accrued.count = count;
            if std::mem::take(&mut link.has_relayed) {
                link.accrued.fence = want_fence();
            }
            for stage in Stage::BOTH {
                link.owed[stage].push_back(link.accrued);
            }
            self.owing |= from.into();
        }
    }

    /// The next confirmation to `peer` must also cover what was sent on for it.
    pub fn note_relay(&mut self, peer: ShardId) {
        self.links[peer.index()].has_relayed = true;
    }

    pub fn flush(
        &mut self,
        passed: Staged<FenceId>,
        commit: &CommitBuffer,
        counters: &mut Counters,
        mut send: impl FnMut(ShardId, Batch),
    ) {
        for peer in self.owing.iter() {
            self.confirm_due(peer, passed, commit);
        }
        for peer in self.touched.iter() {
            let link = &self.links[peer.index()];
            if link.sent - link.asked > self.tuning.link_credit_bytes / 4 {
                self.ask(peer);
            }
            let link = &mut self.links[peer.index()];
            let batch = Batch { confirms: link.confirming, ..std::mem::take(&mut link.open) };
            send(peer, batch);
            counters[Counter::LinkBatches] += 1;
        }
        self.touched = ShardSet::EMPTY;
        counters[Counter::LinkMessages] = self.messages_sent;
    }

    fn confirm_due(&mut self, peer: ShardId, passed: Staged<FenceId>, commit: &CommitBuffer) {
        let link = &mut self.links[peer.index()];
        for stage in Stage::BOTH {
            let is_due = |owed: &mut Owed| {
                owed.fence <= passed[stage]
                    && (stage == Stage::Handled || commit.has_synced(owed.commit))
            };
            while let Some(owed) = link.owed[stage].pop_front_if(is_due) {
                link.confirming[stage] = owed.count;
                self.touched |= peer.into();
            }
        }
        self.owing.set(peer, !link.owed[Stage::Synced].is_empty());
    }
}
