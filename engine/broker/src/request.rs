//! The tables behind sync requests.
//!
//! The caller's shard keeps a [`Dispatch`], which finds the device. The device's shard keeps an
//! [`Exchange`], which sends the request and waits for the reply. Whichever of the two has the
//! request also owns its deadline, so a request is never sent after its caller was told 504.

use std::hash::Hash;
use std::sync::Arc;

use ahash::{AHashMap, RandomState};
use hashbrown::hash_table::{HashTable, OccupiedEntry};
use ringmq_codec::{PropertyId, QoS, Value};
use ringmq_model::{
    CallId, CallMap, Message, MessageRef, Mqtt3Responder, Outcome, Progress, ShardId, ShardSet,
    SyncRequest, Timestamp,
};
use smallvec::SmallVec;

use crate::fence::FenceId;
use crate::session::ConnectionKey;
use crate::setup::ClientHash;

/// What shards say to each other about a request.
#[derive(Debug)]
pub enum Note {
    /// How many receivers do you have?
    Count(CallId, Arc<SyncRequest>),
    Counted(CallId, usize),
    /// Check again, then send it and answer with `Done`.
    Deliver(CallId, Arc<SyncRequest>, Timestamp),
    Done(CallId, Outcome),
    /// Answer with `Appeared` once you have a receiver.
    Await(CallId, Arc<SyncRequest>),
    Appeared(CallId),
    /// Forget an `Await` or a `Deliver`.
    Cancel(CallId),
    /// Whether the sender wants to see what is published on a response topic.
    Watch(Box<[u8]>, bool),
    Reply(Box<Tour>),
}

/// A message that may be a reply, on its way past the shards that watch its topic. It answers the
/// oldest request that it finds there, and no other.
#[derive(Debug)]
pub struct Tour {
    pub message: Message,
    pub remaining: ShardSet,
    pub oldest: Option<(CallId, ShardId)>,
}

pub struct Dispatch {
    pub request: Arc<SyncRequest>,
    pub deadline: Timestamp,
    pub step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Starting,
    Counting { unanswered: ShardSet, receivers: usize, at: ShardId },
    Awaiting,
    Delegated(ShardId),
}

pub struct Exchange {
    pub origin: ShardId,
    pub request: Arc<SyncRequest>,
    /// The deadline, and then the end of the grace.
    pub ends_at: Timestamp,
    pub device: ClientHash,
    pub connection: ConnectionKey,
    pub is_v5: bool,
    pub qos: QoS,
    pub subscription_ids: SmallVec<[u32; 2]>,
    /// Every shard watches the response topic once this is admitted.
    pub visible_by: FenceId,
    pub progress: Progress,
    /// Its caller is gone, and it only keeps its place for a late MQTT 3 reply.
    pub is_placeholder: bool,
}

impl Exchange {
    /// The Response Topic and the Correlation Data.
    fn reply_address(&self) -> (&[u8], &[u8]) {
        let (mut topic, mut correlation) = Default::default();
        for property in self.request.message.view().properties.iter() {
            match property {
                (PropertyId::ResponseTopic, Value::Bytes(bytes)) => topic = bytes,
                (PropertyId::CorrelationData, Value::Bytes(bytes)) => correlation = bytes,
                _ => {}
            }
        }
        (topic, correlation)
    }

    pub fn response_topic(&self) -> &[u8] {
        self.reply_address().0
    }

    /// Whether a client other than the device may reply. That client may be on any shard.
    pub fn is_open_to_all(&self) -> bool {
        self.request.client_id.is_none()
            && (self.is_v5 || self.request.mqtt3_responder == Mqtt3Responder::Any)
    }

    /// All that its reply can be recognised by.
    fn clues(&self) -> impl Iterator<Item = (&[u8], Clue<'_>)> {
        let (topic, correlation) = self.reply_address();
        let is_open = self.is_open_to_all();
        let clues = [
            (self.is_v5 || is_open).then_some(Clue::Correlation(correlation)),
            (!self.is_v5).then_some(Clue::Device(self.device)),
            (!self.is_v5 && is_open).then_some(Clue::Order),
        ];
        clues.into_iter().flatten().map(move |clue| (topic, clue))
    }
}

/// What tells a reply from other messages on its topic.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum Clue<'a> {
    Correlation(&'a [u8]),
    /// It is this MQTT 3 device's next message.
    Device(ClientHash),
    /// It is anyone's next message.
    Order,
}

/// Items by a key's hash, in the order in which they were added.
pub struct Index<T> {
    lists: HashTable<(u64, SmallVec<[T; 1]>)>,
    hasher: RandomState,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { lists: HashTable::new(), hasher: RandomState::new() }
    }
}

impl<T: PartialEq> Index<T> {
    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    pub fn get(&self, key: impl Hash) -> &[T] {
        let hash = self.hasher.hash_one(key);
        self.lists.find(hash, |list| list.0 == hash).map_or(&[], |list| &list.1)
    }

    fn entry(&mut self, key: impl Hash) -> OccupiedEntry<'_, (u64, SmallVec<[T; 1]>)> {
        let hash = self.hasher.hash_one(key);
        let entry = self.lists.entry(hash, |list| list.0 == hash, |list| list.0);
        entry.or_insert_with(|| (hash, SmallVec::new()))
    }

    pub fn add(&mut self, key: impl Hash, item: T) {
        self.entry(key).get_mut().1.push(item);
    }

    pub fn remove(&mut self, key: impl Hash, item: T) {
        let mut entry = self.entry(key);
        let items = &mut entry.get_mut().1;
        items.iter().position(|other| *other == item).map(|index| items.remove(index));
        if items.is_empty() {
            entry.remove();
        }
    }
}

/// What a request that waits for its device is woken by.
#[derive(Hash)]
pub enum Awaited<'a> {
    Client(&'a str),
    Topic(&'a [u8]),
}

impl<'a> Awaited<'a> {
    pub fn of(request: &'a SyncRequest) -> Self {
        request.client_id.as_deref().map_or(Self::Topic(request.message.view().topic), Self::Client)
    }
}

pub struct Watch {
    pub exchange_count: usize,
    pub visible_by: FenceId,
}

#[derive(Default)]
pub struct Requests {
    pub dispatches: CallMap<Dispatch>,
    pub exchanges: CallMap<Exchange>,
    pub awaits: CallMap<(ShardId, Arc<SyncRequest>)>,
    pub awaited: Index<CallId>,
    pub watches: AHashMap<Box<[u8]>, Watch>,
    /// Exchanges that were sent, with their device, by response topic and [`Clue`].
    answerable: Index<(CallId, ClientHash)>,
    /// Placeholders, by response topic and device.
    placeholders: Index<CallId>,
    pub pending_count: usize,
}

impl Requests {
    pub fn is_empty(&self) -> bool {
        self.dispatches.is_empty()
            && self.exchanges.is_empty()
            && self.awaits.is_empty()
            && self.watches.is_empty()
            && self.awaited.is_empty()
            && self.answerable.is_empty()
            && self.placeholders.is_empty()
    }

    #[inline]
    pub fn awaits_replies(&self) -> bool {
        !self.answerable.is_empty()
    }

    pub fn mark_sent(&mut self, call: CallId) {
        let Some(exchange) = self.exchanges.get_mut(&call) else { return };
        exchange.progress = Progress::Sent;
        exchange.clues().for_each(|clue| self.answerable.add(clue, (call, exchange.device)));
        self.pending_count += 1;
    }

    pub fn mark_placeholder(&mut self, call: CallId) {
        let Some(exchange) = self.exchanges.get_mut(&call) else { return };
        exchange.is_placeholder = true;
        self.placeholders.add((exchange.response_topic(), exchange.device), call);
        self.pending_count -= 1;
    }

    pub fn remove_exchange(&mut self, call: CallId) -> Option<Exchange> {
        let exchange = self.exchanges.remove(&call)?;
        if exchange.progress != Progress::NotSent {
            exchange.clues().for_each(|clue| self.answerable.remove(clue, (call, exchange.device)));
            if exchange.is_placeholder {
                self.placeholders.remove((exchange.response_topic(), exchange.device), call);
            } else {
                self.pending_count -= 1;
            }
        }
        Some(exchange)
    }

    /// Whether an MQTT 3 device's next reply might belong to an earlier request: one whose caller
    /// is gone, or one that an earlier connection may have lost.
    pub fn is_order_in_doubt(&self, exchange: &Exchange) -> bool {
        if exchange.is_v5 {
            return false;
        }
        let topic = exchange.response_topic();
        !self.placeholders.get((topic, exchange.device)).is_empty()
            || self
                .oldest((topic, Clue::Device(exchange.device)), Some(exchange.device))
                .is_some_and(|oldest| self.exchanges[&oldest].connection != exchange.connection)
    }

    /// The request of `device` itself that its message answers.
    pub fn find_own(&self, message: &MessageRef<'_>, device: ClientHash) -> Option<CallId> {
        let correlation = message.properties.bytes(PropertyId::CorrelationData);
        let clue = correlation.map_or(Clue::Device(device), Clue::Correlation);
        self.oldest((message.topic, clue), Some(device))
    }

    /// The request that a message answers whoever sent it.
    pub fn find_open(&self, message: &MessageRef<'_>) -> Option<CallId> {
        let correlation = message.properties.bytes(PropertyId::CorrelationData);
        self.oldest((message.topic, correlation.map_or(Clue::Order, Clue::Correlation)), None)
    }

    /// Among those sent to `device`, or with `None` among those that are open to all.
    fn oldest(&self, clue: (&[u8], Clue<'_>), device: Option<ClientHash>) -> Option<CallId> {
        let sent = self.answerable.get(clue).iter();
        let own = sent.filter(|(_, receiver)| device.is_none_or(|device| device == *receiver));
        own.map(|(call, _)| *call).find(|call| {
            let exchange = &self.exchanges[call];
            // The index goes by hash alone, and a wrong answer must not hang on a collision.
            (device.is_some() || exchange.is_open_to_all())
                && exchange.clues().any(|other| other == clue)
        })
    }
}
