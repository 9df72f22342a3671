//! The links to the shards: one batch per link per turn, and cumulative confirmations.
//!
//! A link has a count for each [`Stage`]: the bytes that were ever put on it, and those among them
//! that are to be stored. The receiver sends a batch just to confirm a count only when it is asked,
//! so QoS 0 traffic wakes its sender once per quarter of the credit and no more.
//!
//! A shard also has a link to itself, for its own part of a turn that is in the common order.

mod announcement;
mod message;
mod packed;

use std::collections::VecDeque;

pub use announcement::*;
pub use message::*;
pub use packed::PackedMessage;
use ringmq_model::{Counter, Counters, ShardId, ShardSet};

use crate::commit::CommitBuffer;
use crate::ids::{CommitId, Stage, Staged};
use crate::message::RoutedMessage;
use crate::setup::Tuning;

/// What one shard sends another in one turn.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) items: Vec<LinkMessage>,
    /// The small messages among the items, end to end.
    pub(crate) bytes: Vec<u8>,
    /// The link's counts at the end of this batch.
    sent: Staged<u64>,
    asks: Staged<bool>,
    /// For the opposite link.
    confirms: Staged<u64>,
}

#[derive(Default)]
struct Link {
    open: Batch,
    /// Of the items and the bytes of the last batch that had messages.
    last_lens: (usize, usize),
    sent: Staged<u64>,
    asked: Staged<u64>,
    confirmed: Staged<u64>,
    /// The latest commit with changes that the opposite link has caused.
    commit: CommitId,
    /// Counts of the opposite link, each to be confirmed once its commit is synced.
    owed: VecDeque<(u64, CommitId)>,
    confirming: Staged<u64>,
}

pub struct Links {
    links: Box<[Link]>,
    /// All shards but this one.
    pub peers: ShardSet,
    /// Those with a batch to send.
    touched: ShardSet,
    /// Those with more under way than their credit.
    overdrawn: Staged<ShardSet>,
    owing: ShardSet,
    is_in_common_order: bool,
    tuning: Tuning,
    messages_sent: u64,
}

impl Links {
    pub fn new(own: ShardId, shard_count: usize, tuning: Tuning) -> Self {
        Self {
            links: (0..shard_count).map(|_| Link::default()).collect(),
            peers: ShardSet::first(shard_count) - own.into(),
            touched: ShardSet::EMPTY,
            overdrawn: Staged::default(),
            owing: ShardSet::EMPTY,
            is_in_common_order: false,
            tuning,
            messages_sent: 0,
        }
    }

    #[inline]
    pub fn send(&mut self, to: ShardId, item: LinkMessage) {
        self.links[to.index()].open.items.push(item);
        self.count(to, Stage::Handled, size_of::<LinkMessage>());
    }

    pub fn broadcast(&mut self, item: impl Fn() -> LinkMessage) {
        for peer in self.peers.iter() {
            self.send(peer, item());
        }
    }

    /// `stage` is `Synced` if the receiver is expected to store the message.
    #[inline]
    pub fn send_message(
        &mut self,
        to: ShardId,
        routed: &mut RoutedMessage<'_>,
        stage: Stage,
        item: impl FnOnce(PackedMessage) -> LinkMessage,
    ) {
        let Link { open, last_lens, .. } = &mut self.links[to.index()];
        if open.items.is_empty() {
            // The last batch tells what this one will need, which saves growing it step by step.
            open.items.reserve(last_lens.0);
            open.bytes.reserve(last_lens.1);
        }
        let shared_min = self.tuning.shared_payload_bytes_min;
        let packed = PackedMessage::pack(routed, &mut open.bytes, shared_min);
        open.items.push(item(packed));
        let bytes = size_of::<LinkMessage>() + routed.message.size();
        self.count(to, Stage::Handled, bytes);
        if stage == Stage::Synced {
            self.count(to, stage, bytes);
        }
        self.messages_sent += 1;
    }

    #[inline]
    fn count(&mut self, to: ShardId, stage: Stage, bytes: usize) {
        let link = &mut self.links[to.index()];
        link.sent[stage] += bytes as u64;
        self.touched |= to.into();
        if link.sent[stage] - link.confirmed[stage] > self.tuning.link_credit_bytes {
            self.overdrawn[stage] |= to.into();
        }
    }

    /// Has this turn's batches handed over in one step, as `Effect::OrderedBatches` describes.
    pub fn use_common_order(&mut self) {
        self.is_in_common_order = true;
    }

    #[inline]
    pub fn overdrawn(&self, stage: Stage) -> ShardSet {
        self.overdrawn[stage]
    }

    pub fn confirmed(&self, shard: ShardId, stage: Stage) -> u64 {
        self.links[shard.index()].confirmed[stage]
    }

    pub fn is_all_confirmed(&self) -> bool {
        self.links.iter().all(|link| link.confirmed == link.sent)
    }

    /// Returns the count that the shard will confirm, or has confirmed.
    pub fn ask(&mut self, shard: ShardId, stage: Stage) -> u64 {
        let link = &mut self.links[shard.index()];
        if link.asked[stage].max(link.confirmed[stage]) < link.sent[stage] {
            (link.asked[stage], link.open.asks[stage]) = (link.sent[stage], true);
            self.touched |= shard.into();
        }
        link.sent[stage]
    }

    /// Notes a batch whose items were handled. `commit` holds what they changed in the store.
    pub fn handle_batch(&mut self, from: ShardId, batch: &Batch, commit: Option<CommitId>) {
        let link = &mut self.links[from.index()];
        link.confirmed = batch.confirms;
        for stage in Stage::BOTH {
            let under_way = link.sent[stage] - link.confirmed[stage];
            self.overdrawn[stage].set(from, under_way > self.tuning.link_credit_bytes);
        }
        link.commit = commit.unwrap_or(link.commit);
        link.confirming[Stage::Handled] = batch.sent[Stage::Handled];
        if batch.asks[Stage::Handled] {
            self.touched |= from.into();
        }
        if batch.asks[Stage::Synced] {
            link.owed.push_back((batch.sent[Stage::Synced], link.commit));
            self.owing |= from.into();
        }
    }

    pub fn take_common_order(&mut self) -> bool {
        std::mem::take(&mut self.is_in_common_order)
    }

    pub fn flush(
        &mut self,
        commit: &CommitBuffer,
        counters: &mut Counters,
        mut send: impl FnMut(ShardId, Batch),
    ) {
        for shard in self.owing.iter() {
            let link = &mut self.links[shard.index()];
            while let Some((count, _)) = link.owed.pop_front_if(|it| commit.has_synced(it.1)) {
                link.confirming[Stage::Synced] = count;
                self.touched |= shard.into();
            }
            self.owing.set(shard, !link.owed.is_empty());
        }
        for shard in self.touched.iter() {
            for stage in Stage::BOTH {
                let link = &self.links[shard.index()];
                let known = link.asked[stage].max(link.confirmed[stage]);
                if link.sent[stage] - known > self.tuning.link_credit_bytes / 4 {
                    self.ask(shard, stage);
                }
            }
            let link = &mut self.links[shard.index()];
            if !link.open.bytes.is_empty() {
                link.last_lens = (link.open.items.len(), link.open.bytes.len());
            }
            let (sent, confirms) = (link.sent, link.confirming);
            send(shard, Batch { sent, confirms, ..std::mem::take(&mut link.open) });
            counters[Counter::LinkBatches] += 1;
        }
        self.touched = ShardSet::EMPTY;
        counters[Counter::LinkMessages] = self.messages_sent;
    }
}
