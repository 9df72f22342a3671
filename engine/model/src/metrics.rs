//! What each shard counts, in plain integers that only it touches. Names are EMQX's where it has one.

use std::marker::PhantomData;
use std::ops::{AddAssign, Index, IndexMut};

pub trait Metric: Copy + 'static {
    const ALL: &'static [Self];

    fn index(self) -> usize;
    fn name(self) -> &'static str;
    fn help(self) -> &'static str;
}

macro_rules! metrics {
    ($kind:ident { $($variant:ident $name:literal $help:literal)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $kind {
            $(#[doc = $help] $variant,)+
        }

        impl Metric for $kind {
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            #[inline]
            fn index(self) -> usize {
                self as usize
            }

            fn name(self) -> &'static str {
                [$($name),+][self.index()]
            }

            fn help(self) -> &'static str {
                [$($help),+][self.index()]
            }
        }
    };
}

metrics!(Counter {
    BytesReceived "bytes.received" "MQTT bytes received."
    BytesSent "bytes.sent" "MQTT bytes sent."
    Qos0Received "messages.qos0.received" "QoS 0 messages received from clients."
    Qos1Received "messages.qos1.received" "QoS 1 messages received from clients."
    Qos2Received "messages.qos2.received" "QoS 2 messages received from clients."
    Qos0Sent "messages.qos0.sent" "QoS 0 messages sent to clients."
    Qos1Sent "messages.qos1.sent" "QoS 1 messages sent to clients."
    Qos2Sent "messages.qos2.sent" "QoS 2 messages sent to clients."
    Published "messages.publish" "Messages routed, from clients, wills and the API."
    Acknowledged "messages.acked" "Messages that subscribers acknowledged."
    Retained "messages.retained" "Retained messages stored or cleared."
    NoSubscribers "messages.dropped.no_subscribers" "Messages that no subscription matched."
    RefusedNotAuthorized "messages.dropped.not_authorized" "Publishes that access control refused."
    RefusedStoreFull "messages.dropped.store_full" "Publishes refused because the store was full."
    RefusedQueueFull "messages.dropped.queue_full" "Publishes refused because a subscriber's stored queue was full."
    RefusedMemoryFull "messages.dropped.memory_full" "Retained publishes refused for limits.max_state_memory."
    DroppedFilter "delivery.dropped.filter" "Copies that a subscription's expression held back."
    DroppedNoLocal "delivery.dropped.no_local" "Copies held back by No Local."
    DroppedQueueFull "delivery.dropped.queue_full" "Copies dropped because the reader's queue was full."
    DroppedExpired "delivery.dropped.expired" "Copies that expired while they waited."
    DroppedTooLarge "delivery.dropped.too_large" "Copies above the reader's Maximum Packet Size."
    DroppedOffline "delivery.dropped.qos0_msg" "QoS 0 copies for a session without a connection."
    DroppedNotAuthorized "delivery.dropped.not_authorized" "Copies that access control held back."
    DroppedSessionEnded "delivery.dropped.session_ended" "Copies still waiting when their session or group ended."
    Connected "client.connected" "Connections accepted."
    WillsRefused "connection.refused.will_topic" "Clients refused because they may not publish their will."
    ClientIdsRefused "connection.refused.client_id_in_use" "Clients refused because another user owns their client id."
    SessionsRefused "connection.refused.store_full" "Clients refused because the store had no room for their session."
    SessionsRefusedMemory "connection.refused.memory_full" "Clients refused for limits.max_state_memory."
    RefusedDraining "connection.refused.draining" "Clients refused during a drain."
    Drained "client.drained" "Connections closed by a drain."
    Revoked "client.revoked" "Connections closed because a reload no longer admitted them."
    TokensExpired "client.token_expired" "Connections closed because their token expired."
    Disconnected "client.disconnected" "Connections ended."
    Subscribes "client.subscribe" "SUBSCRIBE packets received."
    Unsubscribes "client.unsubscribe" "UNSUBSCRIBE packets received."
    SubscriptionsRefused "client.subscribe.refused" "Subscriptions refused: invalid, denied or past a limit."
    Violations "client.violations" "Connections closed for a bad packet or a packet past a limit."
    KeepAliveTimeouts "client.keepalive_timeout" "Connections closed for silence."
    SlowReadersClosed "client.slow_reader_closed" "Connections closed because their queue was full."
    InputOverflows "client.input_overflow" "Connections closed for mqtt.max_total_input_size."
    PublishersSlowed "client.slowed" "Times that a publisher was paused for a slow reader."
    PublishersThrottled "client.rate_limited" "Times that a publisher was paused for its rate."
    SessionsResumed "session.resumed" "Sessions resumed."
    SessionsTakenOver "session.takenover" "Connections replaced by one with the same client id."
    SessionsExpired "session.expired" "Sessions that expired."
    LinkBatches "shard.link.batches" "Batches sent to other shards."
    LinkMessages "shard.link.messages" "Application messages sent to other shards."
});

metrics!(Gauge {
    Connections "live_connections" "Connected clients."
    Sessions "sessions" "Sessions, connected or not."
    Topics "topics" "Distinct topic filters with a subscriber, summed over shards."
    Subscriptions "subscriptions" "Subscriptions."
    SharedSubscriptions "subscriptions.shared" "Shared subscriptions."
    Retained "retained" "Retained messages."
    QueuedBytes "queued_bytes" "Bytes that wait in memory for readers."
    StateBytes "state_bytes" "Bytes of memory that count towards limits.max_state_memory."
    Draining "draining" "1 from the start of a drain until it is cancelled."
    HeldWills "held_wills" "Wills that are held for drained clients."
    PendingResponses "sync_request.pending_responses" "Sync requests sent to a device and not yet answered."
});

pub type Counters = Tally<Counter, { Counter::ALL.len() }>;
pub type Gauges = Tally<Gauge, { Gauge::ALL.len() }>;

/// A value for each metric of a kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally<M, const N: usize>([u64; N], PhantomData<M>);

impl<M: Metric, const N: usize> Tally<M, N> {
    pub fn iter(&self) -> impl Iterator<Item = (M, u64)> {
        M::ALL.iter().copied().zip(self.0)
    }
}

impl<M, const N: usize> Default for Tally<M, N> {
    fn default() -> Self {
        Self([0; N], PhantomData)
    }
}

impl<M: Metric, const N: usize> Index<M> for Tally<M, N> {
    type Output = u64;

    #[inline]
    fn index(&self, metric: M) -> &u64 {
        &self.0[metric.index()]
    }
}

impl<M: Metric, const N: usize> IndexMut<M> for Tally<M, N> {
    #[inline]
    fn index_mut(&mut self, metric: M) -> &mut u64 {
        &mut self.0[metric.index()]
    }
}

impl<M, const N: usize> AddAssign<&Self> for Tally<M, N> {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, value)| *sum += value);
    }
}
