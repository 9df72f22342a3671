use std::{
    fmt,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
};

use ringmq_model::ByteSize;
use ringmq_transport::TlsSettings;
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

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
    /// Bytes that sessions, subscriptions and retained messages take in memory together.
    pub max_state_memory: Option<ByteSize>,
}

impl LimitSettings {
    /// `max_state_memory`, which unset is half of the memory that the process may use.
    pub(crate) fn state_memory(&self) -> ByteSize {
        self.max_state_memory.unwrap_or_else(|| match usable_memory() {
            Some(bytes) => ByteSize::mebibytes((bytes / 2) >> 20),
            None => {
                tracing::warn!("cannot read /proc/meminfo; set limits.max_state_memory");
                ByteSize::mebibytes(1024)
            }
        })
    }
}

/// The machine's memory, or the lowest limit of the process's cgroup and of those above it.
fn usable_memory() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, Pid::from_u32(std::process::id()));
    system.refresh_memory();
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    let cgroup = system.process(pid).and_then(Process::cgroup_limits);
    let sizes = cgroup.map(|limits| limits.total_memory).into_iter().chain([system.total_memory()]);
    sizes.filter(|&bytes| bytes > 0).min()
}

impl Default for LimitSettings {
    fn default() -> Self {
        Self {
            max_connections: const { NonZeroUsize::new(10_000_000).unwrap() },
            max_conn_rate: None,
            max_handshakes: const { NonZeroUsize::new(32_768).unwrap() },
            max_handshake_memory: ByteSize::mebibytes(256),
            max_http_connections: const { NonZeroUsize::new(100_000).unwrap() },
            max_state_memory: None,
        }
    }
}
