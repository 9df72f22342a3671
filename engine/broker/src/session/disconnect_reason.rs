use std::fmt;

use ringmq_codec::{ReasonCode, Violation};

/// Why a connection ends.
#[derive(Clone, Copy)]
pub struct DisconnectReason {
    /// One word, EMQX's where it has one.
    pub name: &'static str,
    pub detail: &'static str,
    /// For the DISCONNECT that an MQTT 5 client is sent.
    pub code: Option<ReasonCode>,
}

impl DisconnectReason {
    pub const NORMAL: Self =
        Self { name: "normal", detail: "the client sent DISCONNECT", code: None };
    pub const CLOSED: Self =
        Self { name: "tcp_closed", detail: "the connection closed without DISCONNECT", code: None };
    pub const KEEP_ALIVE: Self = Self::with_code(
        ReasonCode::KEEP_ALIVE_TIMEOUT,
        "keepalive_timeout",
        "nothing arrived for 1.5 keep-alive periods",
    );
    pub const TAKEN_OVER: Self = Self::with_code(
        ReasonCode::SESSION_TAKEN_OVER,
        "takenover",
        "another connection resumed the session",
    );
    pub const DISCARDED: Self = Self::with_code(
        ReasonCode::SESSION_TAKEN_OVER,
        "discarded",
        "another connection started a clean session",
    );
    pub const KICKED: Self = Self::with_code(
        ReasonCode::ADMINISTRATIVE_ACTION,
        "kicked",
        "an operator ended the session",
    );
    pub const SHUTDOWN: Self = Self::with_code(
        ReasonCode::SERVER_SHUTTING_DOWN,
        "server_shutting_down",
        "the broker is stopping",
    );
    pub const DRAINED: Self = Self::with_code(
        ReasonCode::USE_ANOTHER_SERVER,
        "use_another_server",
        "the broker is being drained",
    );
    pub const REVOKED: Self = Self::with_code(
        ReasonCode::NOT_AUTHORIZED,
        "not_authorized",
        "the credentials are no longer valid",
    );
    pub const TOKEN_EXPIRED: Self =
        Self::with_code(ReasonCode::MAXIMUM_CONNECT_TIME, "expired", "the token has expired");
    pub const QUEUE_FULL: Self = Self::with_code(
        ReasonCode::QUOTA_EXCEEDED,
        "queue_full",
        "more QoS 1 and 2 messages wait than the client's queue may hold",
    );
    pub const INPUT_OVERFLOW: Self = Self::with_code(
        ReasonCode::QUOTA_EXCEEDED,
        "quota_exceeded",
        "its unfinished packet and its aliases exceed its share of mqtt.max_total_input_size",
    );

    const fn with_code(code: ReasonCode, name: &'static str, detail: &'static str) -> Self {
        Self { name, detail, code: Some(code) }
    }
}

impl From<Violation> for DisconnectReason {
    fn from(violation: Violation) -> Self {
        let name = match violation.code {
            ReasonCode::MALFORMED_PACKET => "frame_error",
            ReasonCode::PACKET_TOO_LARGE => "frame_too_large",
            ReasonCode::NOT_AUTHORIZED => "not_authorized",
            ReasonCode::QUOTA_EXCEEDED => "quota_exceeded",
            _ => "protocol_error",
        };
        Self::with_code(violation.code, name, violation.reason)
    }
}

impl fmt::Display for DisconnectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "closed a connection: {}", self.detail)
    }
}
