//! The numbers in Prometheus's text format.

use std::fmt::{self, Display, Write};
use std::time::Duration;

use ringmq_model::{Counter, Gauge, GroupInfo, Metric};
use ringmq_store::StoreStats;

use super::Snapshot;
use super::queues::{LargeQueues, NAMED_MAX, short_name};
use crate::http::{Answer, Exchange, Headers, Reply, header};
use crate::management::queues::{Queue, deepest_groups};
use crate::sync_request::LATENCY_BOUNDS_MICROSECONDS;
use crate::{ApiError, VERSION};

static HEADERS: Headers<1> = [header("content-type", "text/plain; version=0.0.4; charset=utf-8")];

/// Counters that form one family: the start and end of their names, between which is the label's
/// value, and then the family's name, label and help.
#[rustfmt::skip]
const FAMILIES: [[&str; 5]; 7] = [
    ["messages.qos", ".received", "messages_received", "qos", "Messages received from clients."],
    ["messages.qos", ".sent", "messages_sent", "qos", "Messages sent to clients."],
    ["messages.dropped.", "", "messages_dropped", "reason", "Messages that went to nobody."],
    ["delivery.dropped.", "", "delivery_dropped", "reason", "Copies that a reader did not get."],
    ["connection.refused.", "", "connection_refused", "reason", "Connections refused."],
    ["connection.delayed.", "", "connection_delayed", "reason", "Times that accepting was put off."],
    ["http.refused.", "", "http_refused", "reason", "HTTP requests refused."],
];

pub async fn get(exchange: Exchange) -> Answer {
    let snapshot = Snapshot::take(&exchange.worker).await?;
    let mut page = Page::default();
    page.labelled("build_info", "The version that runs.", "version", [(VERSION, 1)]);
    page.single("uptime_seconds", "Time since the start.", snapshot.uptime.as_secs_f64());
    page.labelled(
        "certificate_expiry_timestamp_seconds",
        "When a listener's own certificate expires.",
        "listener",
        exchange.worker.local.control().certificate_expiries(),
    );
    write_broker(&mut page, &snapshot);
    write_shards(&mut page, &snapshot);
    write_store(&mut page, &snapshot.runtime.store);
    write_requests(&mut page, &snapshot);
    write_groups(&mut page, &exchange).await?;
    write_large_queues(&mut page, &LargeQueues::read(&exchange).await?);
    page.0.shrink_to_fit();
    Ok(Reply::new(&HEADERS, page.0))
}

async fn write_groups(page: &mut Page, exchange: &Exchange) -> Result<(), ApiError> {
    let (ranking, mut groups) = (deepest_groups(exchange, NAMED_MAX).await?, Vec::new());
    for group in ranking.leaders() {
        groups.push((short_name(exchange, &group.subscription).await, group));
    }
    page.single("shared_groups", "Shared groups.", ranking.offered_count());
    let mut write = |name, help, value: fn(&GroupInfo) -> f64| {
        page.labelled(name, help, "group", groups.iter().map(|(key, group)| (key, value(group))));
    };
    write("group_queued_messages", "Messages that wait for a member.", |it| it.queue_len as f64);
    write("group_age_seconds", "How long the oldest has waited.", |it| it.age.as_secs_f64());
    write("group_stored_bytes", "What the store holds for a group.", |it| it.stored_bytes as f64);
    write("group_online_members", "Members that are connected.", |it| it.online_count as f64);
    Ok(())
}

fn write_large_queues(page: &mut Page, queues: &LargeQueues) {
    page.single("large_queues", "Queues at half of mqtt.max_mqueue_size or more.", queues.count);
    let mut write = |family, help, value: fn(&Queue) -> u64| {
        page.head(family, help, None);
        for queue in &queues.named {
            let (kind, name) = (queue.kind, LabelValue(&queue.name));
            page.sample(format_args!("{family}{{kind=\"{kind}\",name={name}}}"), value(queue));
        }
    };
    write("large_queue_bytes", "What the store holds for a large queue.", |it| it.stored_bytes);
    write("large_queue_refusing", "1 while it refuses publishes.", |it| it.refusing.into());
}

fn write_broker(page: &mut Page, snapshot: &Snapshot) {
    let label_in = |[start, end, ..]: [&str; 5], name: &'static str| {
        name.strip_prefix(start)?.strip_suffix(end)
    };
    for family @ [.., name, label, help] in FAMILIES {
        let members = snapshot.all_counters();
        let members = members.filter_map(|(name, _, value)| Some((label_in(family, name)?, value)));
        page.labelled(&format!("{name}_total"), help, label, members);
    }
    for (name, help, value) in snapshot.all_counters() {
        if FAMILIES.into_iter().all(|family| label_in(family, name).is_none()) {
            page.single(&(name.replace('.', "_") + "_total"), help, value);
        }
    }
    for (gauge, value) in snapshot.gauges.iter() {
        page.single(&gauge.name().replace('.', "_"), gauge.help(), value);
    }
    let runtime = &snapshot.runtime;
    page.single(
        "handshakes",
        "MQTT connections that are not yet authenticated.",
        runtime.handshakes,
    );
    page.single("http_connections", "Open HTTP connections.", runtime.http_connections);
    page.single("state_limit_bytes", "limits.max_state_memory.", snapshot.state_bytes_max);
    page.single("http_memory_bytes", "Memory that HTTP callers hold.", snapshot.http_bytes);
    page.single("http_memory_limit_bytes", "http.max_memory.", snapshot.http_bytes_max);
}

fn write_shards(page: &mut Page, snapshot: &Snapshot) {
    let loads = || snapshot.runtime.shards.iter().enumerate();
    let busy = loads().map(|(shard, load)| (shard, load.busy.as_secs_f64()));
    page.labelled("shard_busy_seconds_total", "CPU time of a shard's thread.", "shard", busy);
    let turns = loads().map(|(shard, load)| (shard, load.turns));
    page.labelled("shard_turns_total", "Turns of a shard's loop.", "shard", turns);
    let published = snapshot.shards.iter().map(|(counters, _)| counters[Counter::Published]);
    let help = Counter::Published.help();
    page.labelled("shard_messages_publish_total", help, "shard", published.enumerate());
    for gauge in [Gauge::Connections, Gauge::QueuedBytes] {
        let values = snapshot.shards.iter().map(|(_, gauges)| gauges[gauge]).enumerate();
        page.labelled(&format!("shard_{}", gauge.name()), gauge.help(), "shard", values);
    }
}

fn write_store(page: &mut Page, store: &StoreStats) {
    page.single("store_size_bytes", "The size of the store.", store.size);
    page.single("store_quota_bytes", "The size at which the store is full.", store.quota);
    page.single("store_full", "1 while the store refuses publishes.", u8::from(store.is_full));
    page.single("store_commits_total", "Commits from the shards.", store.commits);
    let buckets = StoreStats::SYNC_BOUNDS.into_iter().zip(store.sync_buckets);
    let help = "The time of each sync to disk.";
    page.histogram("store_sync_duration_seconds", help, buckets, store.syncs, store.sync_time);
}

fn write_requests(page: &mut Page, snapshot: &Snapshot) {
    let requests = &snapshot.requests;
    let help = "Sync requests that have ended.";
    page.labelled("sync_request_requests_total", help, "result", requests.endings());
    page.single("sync_request_inflight_requests", "Sync requests that wait.", requests.inflight);
    let cumulative = requests.latency_buckets.iter().scan(0, |sum, count| {
        *sum += count;
        Some(*sum)
    });
    page.histogram(
        "sync_request_duration_seconds",
        "The time from a sync request to its reply.",
        LATENCY_BOUNDS_MICROSECONDS.map(Duration::from_micros).into_iter().zip(cumulative),
        requests.latency_buckets.iter().sum(),
        Duration::from_micros(requests.latency_microseconds),
    );
}

/// Quoted, with the three escapes that the format has.
struct LabelValue<'a>(&'a str);

impl Display for LabelValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = self.0.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        write!(f, "\"{escaped}\"")
    }
}

/// A name that ends in `_total` is a counter's, and any other a gauge's.
#[derive(Default)]
struct Page(String);

impl Page {
    fn head(&mut self, name: &str, help: &str, kind: Option<&str>) {
        let kind = kind.unwrap_or(if name.ends_with("_total") { "counter" } else { "gauge" });
        let _ = writeln!(self.0, "# HELP ringmq_{name} {help}\n# TYPE ringmq_{name} {kind}");
    }

    fn sample(&mut self, series: impl Display, value: impl Display) {
        let _ = writeln!(self.0, "ringmq_{series} {value}");
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.head(name, help, None);
        self.sample(name, value);
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.head(name, help, None);
        for (key, value) in samples {
            self.sample(format_args!("{name}{{{label}={}}}", LabelValue(&key.to_string())), value);
        }
    }

    fn histogram(
        &mut self,
        name: &str,
        help: &str,
        cumulative: impl Iterator<Item = (Duration, u64)>,
        count: u64,
        sum: Duration,
    ) {
        self.head(name, help, Some("histogram"));
        for (bound, below) in cumulative {
            self.sample(format_args!("{name}_bucket{{le=\"{}\"}}", bound.as_secs_f64()), below);
        }
        self.sample(format_args!("{name}_bucket{{le=\"+Inf\"}}"), count);
        self.sample(format_args!("{name}_sum"), sum.as_secs_f64());
        self.sample(format_args!("{name}_count"), count);
    }
}
