//! What a shard tells an operator about its clients.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringmq_codec::Version;

use crate::WallTime;
use crate::storage::SubscriptionRecord;

/// Where a connection comes from and where it came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub listener_port: u16,
}

/// A session's counts since it began, or since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub messages_sent: u64,
    pub messages_received: u64,
    pub messages_dropped: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

/// How a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disconnection {
    pub at: WallTime,
    /// One word, EMQX's where it has one: `normal`, `keepalive_timeout`, `takenover`...
    pub reason: &'static str,
    /// The cause in a sentence.
    pub detail: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientInfo {
    pub client_id: Arc<str>,
    pub username: Option<Arc<str>>,
    pub is_connected: bool,
    /// Of the latest connection, as are the next four. `None` if there was none since the start.
    pub endpoint: Option<Endpoint>,
    pub version: Option<Version>,
    pub connected_at: Option<WallTime>,
    pub keep_alive_seconds: u16,
    pub clean_start: bool,
    pub expiry_seconds: u32,
    pub is_stored: bool,
    pub created_at: WallTime,
    /// The end of the latest connection that has ended.
    pub last_disconnect: Option<Disconnection>,
    pub subscription_count: usize,
    pub inflight_count: usize,
    pub inflight_max: usize,
    /// Messages that wait, in memory or in the store.
    pub queue_len: u64,
    /// Bytes that wait in memory.
    pub queue_bytes: usize,
    pub traffic: Traffic,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubscriptionInfo {
    pub client_id: Arc<str>,
    pub is_stored: bool,
    pub record: SubscriptionRecord,
}

/// A shared group and its queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupInfo {
    /// As its members subscribe to it: `$share/<name>/<topic filter>`, with any expression.
    pub subscription: Arc<str>,
    pub member_count: usize,
    pub online_count: usize,
    /// Messages that wait for a member, in memory or in the store.
    pub queue_len: u64,
    /// Messages that members have been given and have not acknowledged.
    pub inflight_count: usize,
    /// What the store holds for it, to within a few percent.
    pub stored_bytes: u64,
    /// How long the oldest message has waited. Zero if none waits.
    pub age: Duration,
    /// Set while it has no member: the time until its messages are dropped.
    pub ends_in: Option<Duration>,
}

/// A stored queue that holds at least half of `mqtt.max_mqueue_size`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LargeQueue {
    pub owner: QueueOwner,
    pub bytes: u64,
    /// The publishes that it subscribes to are refused.
    pub is_refusing: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueOwner {
    /// With its client id.
    Session(Arc<str>),
    /// With its [`GroupInfo::subscription`].
    Group(Arc<str>),
}

impl SubscriptionRecord {
    /// The filter, with any `$share/` prefix, and the expression.
    pub fn split(&self) -> (&str, Option<&str>) {
        match self.filter.split_once('?') {
            Some((filter, expression)) if self.has_expression => (filter, Some(expression)),
            _ => (&self.filter, None),
        }
    }
}
