use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use ringmq_codec::Strictness;
use serde::{Deserialize, Serialize};

use crate::{ByteSize, Period};

/// The `[mqtt]` section. Keys keep EMQX's names where it has one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MqttSettings {
    /// Whether `?` in an MQTT 5 subscription starts an expression.
    pub subscription_message_filter: Switch,
    /// Clauses in one expression.
    pub max_filter_clauses: usize,
    /// Bytes in one packet from a client.
    pub max_packet_size: ByteSize,
    /// Whether a message is refused if its text would choke common client libraries.
    pub strict_mode: bool,
    /// Whether the user name replaces the client id that a client sends.
    pub use_username_as_clientid: bool,
    /// Bytes in a client id.
    pub max_clientid_len: usize,
    /// Levels in a topic name or filter.
    pub max_topic_levels: usize,
    /// Topic aliases per connection, in each direction.
    pub max_topic_alias: u16,
    /// Subscriptions per session.
    pub max_subscriptions: usize,
    /// The memory that one session's subscriptions take on a shard, by an estimate.
    pub max_subscription_memory: ByteSize,
    /// Levels in one session's topic filters with a `+`. Filters of one shape count once.
    pub max_wildcard_levels: usize,
    /// Unacknowledged QoS 1 and 2 messages to one client, unless its Receive Maximum is lower.
    pub max_inflight: NonZeroU16,
    /// Unacknowledged QoS 1 and 2 messages from one client: the broker's Receive Maximum.
    pub receive_maximum: NonZeroU16,
    /// Bytes that wait in memory for one client.
    pub max_client_queue_size: ByteSize,
    /// Bytes that wait in memory for all clients together.
    pub max_total_queue_size: ByteSize,
    /// Bytes of unfinished packets and of topic aliases, for all clients together.
    pub max_total_input_size: ByteSize,
    /// Messages that wait for one persistent session; newer ones are dropped. Unset, none is.
    pub max_mqueue_len: Option<u64>,
    /// Bytes that the store holds for one session or shared group. Unset, half of its quota.
    pub max_mqueue_size: Option<ByteSize>,
    /// What happens at `max_mqueue_size`.
    pub full_queue: FullQueue,
    /// Client ids, and groups as `$share/<name>`, that `drop_oldest` does not apply to.
    pub never_drop: Vec<String>,
    /// How long a reader that fell behind may slow its publishers.
    pub slow_reader_grace: Period,
    /// Publishes per second from one client; a faster one is read more slowly.
    pub max_publish_rate: Option<NonZeroU32>,
    /// Time from accepting a socket to a complete CONNECT.
    pub idle_timeout: Period,
    /// The longest keep-alive, in seconds, for MQTT 5 clients. MQTT 3 has no way to be told.
    pub server_keepalive: Option<NonZeroU16>,
    /// How long an MQTT 3 session with Clean Session 0 outlives its connection. Unset, for ever.
    pub session_expiry_interval: Option<Period>,
    /// The longest that any session outlives its connection. Unset, there is no cap.
    pub max_session_expiry_interval: Option<Period>,
    pub shared_subscription_strategy: SharedStrategy,
    /// How long a shared group's stored messages outlive the session of its last member.
    pub shared_backlog_grace: Period,
    /// Time between the statistics under `$SYS`. At 0 there are none.
    pub sys_interval: Period,
}

impl MqttSettings {
    /// A session's expiry in seconds, within `max_session_expiry_interval`.
    pub fn cap_expiry(&self, seconds: u32) -> u32 {
        let cap = self.max_session_expiry_interval.map(|period| period.0.as_secs());
        cap.map_or(seconds, |cap| cap.min(seconds.into()) as u32)
    }

    #[inline]
    pub fn strictness(&self) -> Strictness {
        if self.strict_mode { Strictness::Strict } else { Strictness::Lenient }
    }
}

impl Default for MqttSettings {
    fn default() -> Self {
        const WINDOW: NonZeroU16 = NonZeroU16::new(1024).unwrap();
        Self {
            subscription_message_filter: Switch::Disable,
            max_filter_clauses: 32,
            max_packet_size: ByteSize::mebibytes(1),
            strict_mode: true,
            use_username_as_clientid: false,
            max_clientid_len: 65_535,
            max_topic_levels: 128,
            max_topic_alias: 1024,
            max_subscriptions: 10_000,
            max_subscription_memory: ByteSize::mebibytes(16),
            max_wildcard_levels: 4096,
            max_inflight: WINDOW,
            receive_maximum: WINDOW,
            max_client_queue_size: ByteSize::mebibytes(16),
            max_total_queue_size: ByteSize::mebibytes(1024),
            max_total_input_size: ByteSize::mebibytes(1024),
            max_mqueue_len: None,
            max_mqueue_size: None,
            full_queue: FullQueue::Refuse,
            never_drop: Vec::new(),
            slow_reader_grace: Period(Duration::from_millis(500)),
            max_publish_rate: None,
            idle_timeout: Period::seconds(15),
            server_keepalive: None,
            session_expiry_interval: None,
            max_session_expiry_interval: None,
            shared_subscription_strategy: SharedStrategy::RoundRobin,
            shared_backlog_grace: Period::seconds(600),
            sys_interval: Period::seconds(60),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "SwitchValue")]
pub enum Switch {
    Enable,
    Disable,
}

/// EMQX's words, or the boolean that TOML suggests.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected `enable` or `disable`")]
enum SwitchValue {
    Word(String),
    Boolean(bool),
}

impl TryFrom<SwitchValue> for Switch {
    type Error = &'static str;

    fn try_from(value: SwitchValue) -> Result<Self, Self::Error> {
        match value {
            SwitchValue::Boolean(true) => Ok(Self::Enable),
            SwitchValue::Boolean(false) => Ok(Self::Disable),
            SwitchValue::Word(word) if word == "enable" => Ok(Self::Enable),
            SwitchValue::Word(word) if word == "disable" => Ok(Self::Disable),
            SwitchValue::Word(_) => Err("expected `enable` or `disable`"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SharedStrategy {
    RoundRobin,
    /// One publisher's messages go to one member, and so keep their order.
    HashClientid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FullQueue {
    /// The publishes that the queue subscribes to are refused.
    Refuse,
    /// The queue loses its oldest messages, although they were acknowledged.
    DropOldest,
}
