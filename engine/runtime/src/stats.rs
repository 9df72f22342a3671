//! What the runtime counts. Nothing here is touched per message.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use crossbeam::utils::CachePadded;
use ringmq_model::{Metric, Tally, Timestamp};
use ringmq_store::StoreStats;

/// Each kind of delay is logged as a warning at most this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct RuntimeStats {
    pub shards: Vec<ShardLoad>,
    /// Connections that were refused or made to wait, by reason.
    pub rejections: Rejections,
    /// MQTT connections that are accepted and not yet authenticated.
    pub handshakes: usize,
    pub http_connections: usize,
    pub store: StoreStats,
}

/// Since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShardLoad {
    /// The thread's CPU time, in the kernel too.
    pub busy: Duration,
    pub turns: u64,
}

pub type Rejections = Tally<RejectReason, { RejectReason::ALL.len() }>;

/// Why a connection was closed or, for the last four, left waiting in the kernel's backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectReason {
    Transport,
    BadConnect,
    Timeout,
    Denied,
    Revoked,
    ConnectionLimit,
    HandshakeMemory,
    Descriptors,
    Rate,
    HandshakeLimit,
    HttpLimit,
}

impl RejectReason {
    #[rustfmt::skip]
    fn name_and_help(self) -> (&'static str, &'static str) {
        match self {
            Self::Transport => ("connection.refused.transport", "Connections closed for a fault in PROXY protocol, TLS or WebSocket."),
            Self::BadConnect => ("connection.refused.bad_connect", "Connections whose first packet was no acceptable CONNECT."),
            Self::Timeout => ("connection.refused.timeout", "Connections that took longer than mqtt.idle_timeout to connect."),
            Self::Denied => ("connection.refused.not_authenticated", "Logins that failed."),
            Self::Revoked => ("connection.refused.revoked", "Connections that a reload no longer admitted."),
            Self::ConnectionLimit => ("connection.refused.max_connections", "Clients refused at limits.max_connections."),
            Self::HandshakeMemory => ("connection.refused.max_handshake_memory", "Connections closed at limits.max_handshake_memory."),
            Self::Descriptors => ("connection.delayed.descriptors", "Times that accepting was put off for want of descriptors or memory."),
            Self::Rate => ("connection.delayed.max_conn_rate", "Times that accepting was put off at limits.max_conn_rate."),
            Self::HandshakeLimit => ("connection.delayed.max_handshakes", "Times that accepting was put off at limits.max_handshakes."),
            Self::HttpLimit => ("connection.delayed.max_http_connections", "Times that accepting was put off at limits.max_http_connections."),
        }
    }
}

impl Metric for RejectReason {
    const ALL: &'static [Self] = &[
        Self::Transport,
        Self::BadConnect,
        Self::Timeout,
        Self::Denied,
        Self::Revoked,
        Self::ConnectionLimit,
        Self::HandshakeMemory,
        Self::Descriptors,
        Self::Rate,
        Self::HandshakeLimit,
        Self::HttpLimit,
    ];

    fn index(self) -> usize {
        self as usize
    }

    fn name(self) -> &'static str {
        self.name_and_help().0
    }

    fn help(self) -> &'static str {
        self.name_and_help().1
    }
}

#[derive(Default)]
pub(crate) struct Meters {
    pub loads: Vec<CachePadded<LoadMeter>>,
    pub connections: AtomicUsize,
    pub handshakes: Permits,
    pub http_connections: Permits,
    rejections: [RejectionMeter; RejectReason::ALL.len()],
}

#[derive(Default)]
struct RejectionMeter {
    count: AtomicU64,
    silent_until: AtomicU64,
}

impl Meters {
    pub fn new(shard_count: usize) -> Self {
        Self {
            loads: (0..shard_count).map(|_| CachePadded::default()).collect(),
            ..Self::default()
        }
    }

    pub fn count(&self, reason: RejectReason) {
        self.rejections[reason.index()].count.fetch_add(1, Relaxed);
    }

    pub fn note_delay(&self, reason: RejectReason, now: Timestamp, cause: &dyn Display) {
        self.count(reason);
        let renew = |until| (until <= now.0).then_some((now + WARNING_INTERVAL).0);
        if self.rejections[reason.index()].silent_until.try_update(Relaxed, Relaxed, renew).is_ok()
        {
            tracing::warn!("new connections wait: {cause}");
        }
    }

    pub fn read(&self, store: StoreStats) -> RuntimeStats {
        let mut rejections = Rejections::default();
        for &reason in RejectReason::ALL {
            rejections[reason] = self.rejections[reason.index()].count.load(Relaxed);
        }
        RuntimeStats {
            shards: self.loads.iter().map(|load| load.read()).collect(),
            rejections,
            handshakes: self.handshakes.taken(),
            http_connections: self.http_connections.taken(),
            store,
        }
    }
}

#[derive(Default)]
pub(crate) struct LoadMeter {
    busy_micros: AtomicU64,
    turns: AtomicU64,
}

impl LoadMeter {
    pub fn write(&self, load: ShardLoad) {
        self.busy_micros.store(load.busy.as_micros() as u64, Relaxed);
        self.turns.store(load.turns, Relaxed);
    }

    fn read(&self) -> ShardLoad {
        let busy = Duration::from_micros(self.busy_micros.load(Relaxed));
        ShardLoad { busy, turns: self.turns.load(Relaxed) }
    }
}

/// Counts connections of one kind, on whichever thread they end.
#[derive(Default)]
pub(crate) struct Permits(Arc<()>);

/// Dropping it makes room for another connection.
pub(crate) struct Permit {
    _permits: Arc<()>,
}

impl Permits {
    pub fn take(&self) -> Permit {
        Permit { _permits: self.0.clone() }
    }

    pub fn taken(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}
