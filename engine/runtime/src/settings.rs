use std::{
    fmt,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
};

use ringmq_model::ByteSize;
use ringmq_transport::TlsSettings;
use serde::{Deserialize, Serialize};

/// One `[[listeners]]` table: a port for MQTT.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListenerSettings {
    pub bind: SocketAddr,
    #[serde(default)]
    pub protocol: Protocol,
    /// Whether every connection starts with a PROXY header, of version 1 or 2.
    #[serde(default)]
    pub proxy_protocol: bool,
    /// Whether clients that prove nothing are admitted. Unset, they are only on loopback, and only
    /// while no authentication is configured.
    pub allow_anonymous: Option<bool>,
    pub tls: Option<TlsSettings>,
}

impl ListenerSettings {
    /// Plain MQTT, with every other setting at its default.
    pub fn tcp(bind: SocketAddr) -> Self {
        Self {
            bind,
            protocol: Protocol::Tcp,
            proxy_protocol: false,
            allow_anonymous: None,
            tls: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    Tcp,
    Tls,
    Ws,
    Wss,
}

impl fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// The port of the HTTP API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpListener {
    pub bind: SocketAddr,
    pub tls: Option<TlsSettings>,
}

/// The `[limits]` section. Each limit is for the whole process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitSettings {
    /// Connected MQTT clients. Further ones are refused, unless they replace a connection.
    pub max_connections: NonZeroUsize,
    /// New MQTT connections per second. Further ones wait.
    pub max_conn_rate: Option<NonZeroU32>,
    /// MQTT connections that are accepted and not yet authenticated. Further ones wait.
    pub max_handshakes: NonZeroUsize,
    /// Bytes held for those connections together. Past it, one with more than its share is closed.
    pub max_handshake_memory: ByteSize,
    /// Open HTTP connections. Further ones wait.
    pub max_http_connections: NonZeroUsize,
}

impl Default for LimitSettings {
    fn default() -> Self {
        Self {
            max_connections: const { NonZeroUsize::new(10_000_000).unwrap() },
            max_conn_rate: None,
            max_handshakes: const { NonZeroUsize::new(32_768).unwrap() },
            max_handshake_memory: ByteSize::mebibytes(256),
            max_http_connections: const { NonZeroUsize::new(100_000).unwrap() },
        }
    }
}
