use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ringmq_broker::Shard;
use ringmq_model::{Counter, Counters, Gauge, Gauges, Metric};
use ringmq_runtime::{RuntimeStats, Stopped};

use crate::gateway::Worker;
use crate::management::shards;
use crate::memory;
use crate::refusals::Refusal;
use crate::sync_request::Totals;

/// Values under EMQX's dotted names.
pub type Table = BTreeMap<String, u64>;

/// About the microseconds that it takes to word a snapshot.
const WORDING_WORK: usize = 256;

/// EMQX's totals, each with the start and the end of the names that it sums.
const SUMS: [(&str, &str, &str); 5] = [
    ("messages.received", "messages.qos", ".received"),
    ("messages.sent", "messages.qos", ".sent"),
    ("messages.delivered", "messages.qos", ".sent"),
    ("messages.dropped", "messages.dropped.", ""),
    ("delivery.dropped", "delivery.dropped.", ""),
];

/// EMQX's other names for a gauge. Its `connections` include offline sessions.
const SYNONYMS: [(&str, Gauge); 4] = [
    ("connections", Gauge::Sessions),
    ("channels", Gauge::Sessions),
    ("subscribers", Gauge::Subscriptions),
    ("suboptions", Gauge::Subscriptions),
];

/// The highest value of each gauge in any snapshot.
#[derive(Default)]
pub struct Peaks(Mutex<Gauges>);

impl Peaks {
    fn raise(&self, gauges: &Gauges) -> Gauges {
        let mut peaks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        gauges.iter().for_each(|(gauge, value)| peaks[gauge] = peaks[gauge].max(value));
        peaks.clone()
    }
}

pub struct Snapshot {
    counters: Counters,
    pub gauges: Gauges,
    peaks: Gauges,
    pub shards: Vec<(Counters, Gauges)>,
    pub runtime: RuntimeStats,
    pub requests: Totals,
    refusals: Vec<(Refusal, u64)>,
    pub uptime: Duration,
    pub state_bytes_max: u64,
    pub http_bytes: u64,
    pub http_bytes_max: u64,
}

impl Snapshot {
    pub async fn take(worker: &Worker) -> Result<Self, Stopped> {
        let (control, gateway) = (worker.local.control(), &worker.gateway);
        let (mut counters, mut gauges) = (Counters::default(), Gauges::default());
        let (mut each, mut http_bytes) = (Vec::new(), 0);
        for shard in shards(control) {
            let look = |shard: &mut Shard| {
                ((shard.counters(), shard.gauges()), memory::used_on_this_shard())
            };
            let (numbers, http_size) = control.visit(shard, look).await?;
            counters += &numbers.0;
            gauges += &numbers.1;
            http_bytes += http_size as u64;
            each.push(numbers);
        }
        worker.local.spend(WORDING_WORK).await;
        let runtime = control.runtime_stats();
        counters[Counter::DroppedExpired] += runtime.store.expired_entries;
        Ok(Self {
            peaks: gateway.peaks.raise(&gauges),
            counters,
            gauges,
            state_bytes_max: control.state_memory_max().0,
            http_bytes,
            http_bytes_max: gateway.memory_limits.shard.saturating_mul(each.len()) as u64,
            shards: each,
            runtime,
            requests: gateway.statistics.totals(),
            refusals: gateway.refusal_counts.read(),
            uptime: worker.local.clocks().steady.since(worker.started_at),
        })
    }

    /// The name, help and value of each counter of the shards, the runtime and the gateway.
    pub fn all_counters(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        fn describe<M: Metric>((metric, value): (M, u64)) -> (&'static str, &'static str, u64) {
            (metric.name(), metric.help(), value)
        }
        self.counters
            .iter()
            .map(describe)
            .chain(self.runtime.rejections.iter().map(describe))
            .chain(self.refusals.iter().copied().map(describe))
    }

    /// The counters of `GET /metrics`.
    pub fn metrics(&self) -> Table {
        let named = || self.all_counters().map(|(name, _, value)| (name, value));
        let sums = SUMS.map(|(sum, start, end)| {
            let parts = named().filter(|(name, _)| name.starts_with(start) && name.ends_with(end));
            (sum, parts.map(|(_, value)| value).sum())
        });
        let broker = named().chain(sums).map(|(name, value)| (name.into(), value));
        broker.chain(self.requests.counters()).collect()
    }

    /// The gauges of `GET /stats`.
    pub fn stats(&self) -> Table {
        let named = Gauge::ALL.iter().map(|&gauge| (gauge.name(), gauge)).chain(SYNONYMS);
        named
            .filter(|(_, gauge)| *gauge != Gauge::PendingResponses)
            .map(|(name, gauge)| (name, self.gauges[gauge], self.peaks[gauge]))
            .chain([("delayed", 0, 0)])
            .flat_map(|(name, now, peak)| {
                [(format!("{name}.count"), now), (format!("{name}.max"), peak)]
            })
            .chain([("state_bytes.limit".into(), self.state_bytes_max)])
            .collect()
    }

    /// EMQX's ten counters and two gauges.
    pub fn sync_request_status(&self) -> Table {
        let gauges = [
            ("sync_request.inflight_requests".into(), self.requests.inflight),
            (Gauge::PendingResponses.name().into(), self.gauges[Gauge::PendingResponses]),
        ];
        self.requests.counters().chain(gauges).collect()
    }
}
