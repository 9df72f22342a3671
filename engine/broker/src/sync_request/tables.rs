//! The requests that a shard knows of, and the indexes that find them.

use std::hash::Hash;
use std::sync::Arc;

use ahash::RandomState;
use hashbrown::hash_table::{HashTable, OccupiedEntry};
use ringmq_codec::{PropertyId, QoS, Value};
use ringmq_model::{
    CallId, CallMap, MessageRef, Mqtt3Responder, Progress, ShardId, ShardSet, SyncRequest,
    Timestamp,
};
use smallvec::SmallVec;

use super::watches::Watches;
use crate::fence::Fence;
use crate::ids::{ClientHash, ConnectionKey};
use crate::link::ReplyKind;

/// A request on its caller's shard.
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

/// A request on its device's shard.
pub struct DeviceRequest {
    pub origin: ShardId,
    pub request: Arc<SyncRequest>,
    /// The deadline, and then the end of the grace.
    pub ends_at: Timestamp,
    pub device: ClientHash,
    pub connection: ConnectionKey,
    pub is_v5: bool,
    pub qos: QoS,
    pub subscription_ids: SmallVec<u32, 2>,
    /// From then on, a reply on any shard reaches this one.
    pub visible_by: Fence,
    pub progress: Progress,
    /// Its caller is gone, and it only keeps its place for a late MQTT 3 reply.
    pub is_placeholder: bool,
}

impl DeviceRequest {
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

    /// The kinds of reply that may be published on another shard.
    pub fn open_kinds(&self) -> &'static [ReplyKind] {
        match (self.is_open_to_all(), self.is_v5) {
            (false, _) => &[],
            (true, true) => &[ReplyKind::Correlated],
            (true, false) => &[ReplyKind::Correlated, ReplyKind::InOrder],
        }
    }

    /// All that its reply can be recognised by.
    fn reply_keys(&self) -> impl Iterator<Item = (&[u8], ReplyKey<'_>)> {
        let (topic, correlation) = self.reply_address();
        let is_open = self.is_open_to_all();
        let reply_keys = [
            (self.is_v5 || is_open).then_some(ReplyKey::Correlation(correlation)),
            (!self.is_v5).then_some(ReplyKey::Device(self.device)),
            (!self.is_v5 && is_open).then_some(ReplyKey::Order),
        ];
        reply_keys.into_iter().flatten().map(move |key| (topic, key))
    }
}

/// What tells a reply from other messages on its topic.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum ReplyKey<'a> {
    Correlation(&'a [u8]),
    /// It is this MQTT 3 device's next message.
    Device(ClientHash),
    /// It is anyone's next message.
    Order,
}

/// Items by a key's hash, in the order in which they were added.
pub struct Index<T> {
    lists: HashTable<(u64, SmallVec<T, 1>)>,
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

    fn entry(&mut self, key: impl Hash) -> OccupiedEntry<'_, (u64, SmallVec<T, 1>)> {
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

#[derive(Default)]
pub struct RequestTables {
    pub(super) dispatches: CallMap<Dispatch>,
    pub(super) at_devices: CallMap<DeviceRequest>,
    pub(super) awaits: CallMap<(ShardId, Arc<SyncRequest>)>,
    pub(super) awaited: Index<CallId>,
    pub(super) watches: Watches,
    /// Requests that were sent, with their device, by response topic and [`ReplyKey`].
    answerable: Index<(CallId, ClientHash)>,
    /// Placeholders, by response topic and device.
    placeholders: Index<CallId>,
    pending_count: usize,
}

impl RequestTables {
    pub fn is_empty(&self) -> bool {
        self.dispatches.is_empty()
            && self.at_devices.is_empty()
            && self.awaits.is_empty()
            && self.watches.is_empty()
            && self.awaited.is_empty()
            && self.answerable.is_empty()
            && self.placeholders.is_empty()
    }

    /// Sent to a device, and not yet answered.
    pub fn pending_count(&self) -> usize {
        self.pending_count
    }

    #[inline]
    pub(super) fn awaits_replies(&self) -> bool {
        !self.answerable.is_empty()
    }

    pub(super) fn mark_sent(&mut self, call: CallId) {
        let Some(pending) = self.at_devices.get_mut(&call) else { return };
        pending.progress = Progress::Sent;
        pending.reply_keys().for_each(|key| self.answerable.add(key, (call, pending.device)));
        self.pending_count += 1;
    }

    pub(super) fn mark_placeholder(&mut self, call: CallId) {
        let Some(pending) = self.at_devices.get_mut(&call) else { return };
        pending.is_placeholder = true;
        self.placeholders.add((pending.response_topic(), pending.device), call);
        self.pending_count -= 1;
    }

    pub(super) fn remove_at_device(&mut self, call: CallId) -> Option<DeviceRequest> {
        let pending = self.at_devices.remove(&call)?;
        if pending.progress != Progress::NotSent {
            pending
                .reply_keys()
                .for_each(|key| self.answerable.remove(key, (call, pending.device)));
            if pending.is_placeholder {
                self.placeholders.remove((pending.response_topic(), pending.device), call);
            } else {
                self.pending_count -= 1;
            }
        }
        Some(pending)
    }

    /// Whether an MQTT 3 device's next reply might belong to an earlier request: one whose caller
    /// is gone, or one that an earlier connection may have lost.
    pub(super) fn is_order_in_doubt(&self, pending: &DeviceRequest) -> bool {
        if pending.is_v5 {
            return false;
        }
        let topic = pending.response_topic();
        !self.placeholders.get((topic, pending.device)).is_empty()
            || self
                .oldest((topic, ReplyKey::Device(pending.device)), Some(pending.device))
                .is_some_and(|oldest| self.at_devices[&oldest].connection != pending.connection)
    }

    /// The request of `device` itself that its message answers.
    pub(super) fn find_own(&self, message: &MessageRef<'_>, device: ClientHash) -> Option<CallId> {
        let correlation = message.properties.bytes(PropertyId::CorrelationData);
        let key = correlation.map_or(ReplyKey::Device(device), ReplyKey::Correlation);
        self.oldest((message.topic, key), Some(device))
    }

    /// The request that a message answers whoever sent it.
    pub(super) fn find_open(&self, message: &MessageRef<'_>) -> Option<CallId> {
        let correlation = message.properties.bytes(PropertyId::CorrelationData);
        self.oldest(
            (message.topic, correlation.map_or(ReplyKey::Order, ReplyKey::Correlation)),
            None,
        )
    }

    /// Among those sent to `device`, or with `None` among those that are open to all.
    fn oldest(&self, key: (&[u8], ReplyKey<'_>), device: Option<ClientHash>) -> Option<CallId> {
        let sent = self.answerable.get(key).iter();
        let own = sent.filter(|(_, receiver)| device.is_none_or(|device| device == *receiver));
        own.map(|(call, _)| *call).find(|call| {
            let pending = &self.at_devices[call];
            // The index goes by hash alone, and a wrong answer must not hang on a collision.
            (device.is_some() || pending.is_open_to_all())
                && pending.reply_keys().any(|other| other == key)
        })
    }
}
