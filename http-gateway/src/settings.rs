use std::num::{NonZeroU32, NonZeroUsize};

use ringmq_model::{ByteSize, Mqtt3Responder, Period};
use serde::{Deserialize, Serialize};

use crate::GatewayError;

/// The gateway's part of the `[http]` section.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    /// Bytes in a request line and its headers.
    pub max_header_size: ByteSize,
    /// Bytes in a request body.
    pub max_body_size: ByteSize,
    /// Bytes that one connection's requests, responses and buffers take.
    pub max_connection_memory: Option<ByteSize>,
    /// The same for all connections together. Each shard has an equal part.
    pub max_memory: Option<ByteSize>,
    /// Time to send the headers of a request, and then as long again for its body.
    pub read_timeout: Period,
    /// How long a connection stays open without a request.
    pub idle_timeout: Period,
    /// Requests under way on one HTTP/2 connection.
    pub max_concurrent_streams: NonZeroU32,
    /// How long a login token outlives its last use.
    pub token_lifetime: Period,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            max_header_size: ByteSize::kibibytes(16),
            max_body_size: ByteSize::mebibytes(4),
            max_connection_memory: None,
            max_memory: None,
            read_timeout: Period::seconds(10),
            // Longer than proxies and client pools keep theirs, so that they close first.
            idle_timeout: Period::seconds(15 * 60),
            max_concurrent_streams: const { NonZeroU32::new(4096).unwrap() },
            token_lifetime: Period::seconds(60 * 60),
        }
    }
}

impl HttpSettings {
    pub fn check(&self) -> Result<(), GatewayError> {
        let rules = [
            (
                (1 << 10..=1 << 18).contains(&self.max_header_size.0),
                "max_header_size must be from 1KB to 256KB",
            ),
            (self.max_body_size.0 > 0, "max_body_size must be above 0"),
            (!self.read_timeout.0.is_zero(), "read_timeout must be above 0"),
            (!self.idle_timeout.0.is_zero(), "idle_timeout must be above 0"),
            (!self.token_lifetime.0.is_zero(), "token_lifetime must be above 0"),
        ];
        check_rules("http", &rules)
    }

    /// Fails if a limit has no room for the largest request.
    pub fn memory_limits(&self, shard_count: usize) -> Result<MemoryLimits, GatewayError> {
        let body = self.max_body_size.bytes();
        let connection = self.max_connection_memory.map(ByteSize::bytes);
        let connection = connection.unwrap_or(body.saturating_mul(32).max(128 << 20));
        let shard = self.max_memory.map(|size| size.bytes() / shard_count);
        let shard = shard.unwrap_or(connection.saturating_mul(2).max((1 << 30) / shard_count));
        let least = body.saturating_mul(4).max(8 << 20);
        let rules = [
            (
                connection >= least,
                "max_connection_memory must be at least 8MB, and 4 times http.max_body_size",
            ),
            (
                shard >= least,
                "max_memory must be at least 8MB, and 4 times http.max_body_size, for each shard",
            ),
        ];
        check_rules("http", &rules).map(|()| MemoryLimits { connection, shard })
    }
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct MemoryLimits {
    pub connection: usize,
    pub shard: usize,
}

/// The `[sync_request]` section.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SyncRequestSettings {
    /// The wait of a call that names no `timeout`.
    pub default_timeout: Period,
    /// The longest `timeout` that a call may name.
    pub max_timeout: Period,
    /// Calls that wait at one time, in the whole process.
    pub max_inflight_requests: NonZeroUsize,
    /// Bytes in the payload of a request, and of a reply.
    pub max_payload_size: ByteSize,
    /// How long an MQTT 3 device's reply to an abandoned request is awaited, to be discarded.
    pub late_reply_grace: Period,
    pub mqtt3_responder: Mqtt3Responder,
}

impl Default for SyncRequestSettings {
    fn default() -> Self {
        Self {
            default_timeout: Period::seconds(10),
            max_timeout: Period::seconds(60),
            max_inflight_requests: const { NonZeroUsize::new(10_000).unwrap() },
            max_payload_size: ByteSize::kibibytes(64),
            late_reply_grace: Period::seconds(5),
            mqtt3_responder: Mqtt3Responder::default(),
        }
    }
}

impl SyncRequestSettings {
    /// The words in brackets are EMQX's, which its callers look for.
    pub fn check(&self) -> Result<(), GatewayError> {
        let rules = [
            (
                !self.default_timeout.0.is_zero(),
                "default_timeout must be above 0 (invalid_duration)",
            ),
            (!self.max_timeout.0.is_zero(), "max_timeout must be above 0 (invalid_duration)"),
            (self.max_payload_size.0 > 0, "max_payload_size must be above 0 (invalid_bytesize)"),
            (
                self.default_timeout <= self.max_timeout,
                "default_timeout must not be above max_timeout (default_timeout_exceeds_max_timeout)",
            ),
        ];
        check_rules("sync_request", &rules)
    }
}

/// Each rule comes with whether it holds.
fn check_rules(section: &'static str, rules: &[(bool, &'static str)]) -> Result<(), GatewayError> {
    let broken = rules.iter().find(|(holds, _)| !holds);
    broken.map_or(Ok(()), |&(_, rule)| Err(GatewayError::Setting { section, rule }))
}
