//! The numbers as JSON.

use ringmq_model::Gauge;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Snapshot;
use super::queues::LargeQueues;
use super::snapshot::Table;
use crate::VERSION;
use crate::http::{Answer, Exchange, Reply};
use crate::management::queues::Queue;
use crate::sync_request::LATENCY_BOUNDS_MICROSECONDS;

#[derive(Deserialize, JsonSchema)]
pub struct AggregateQuery {
    /// Gives one object of numbers instead of a list with one for each node.
    aggregate: Option<bool>,
}

/// Numbers under dotted names.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Numbers<'a> {
    ByNode([NodeNumbers<'a>; 1]),
    Aggregated(Table),
}

#[derive(Serialize, JsonSchema)]
pub struct NodeNumbers<'a> {
    node: &'a str,
    #[serde(flatten)]
    numbers: Table,
}

/// All that the dashboard plots, read at one time.
#[derive(Serialize, JsonSchema)]
pub struct Overview<'a> {
    node: &'a str,
    version: &'static str,
    uptime_seconds: f64,
    metrics: Table,
    stats: Table,
    sync_request: Table,
    latency: Latency,
    shards: Vec<ShardLoad>,
    store: Store,
    /// The first 100 of `GET /large_queues`, with names cut after 256 bytes.
    large_queues: Vec<Queue>,
    large_queue_count: u64,
}

/// Sync requests that got a reply, by the time that it took.
#[derive(Serialize, JsonSchema)]
struct Latency {
    /// The upper end of each bucket but the last, which has none.
    bounds_microseconds: &'static [u64],
    /// Not cumulative.
    counts: Vec<u64>,
}

#[derive(Serialize, JsonSchema)]
struct ShardLoad {
    /// CPU time since the start.
    busy_seconds: f64,
    connections: u64,
}

#[derive(Serialize, JsonSchema)]
struct Store {
    size_bytes: u64,
    quota_bytes: u64,
    full: bool,
}

async fn numbers(exchange: Exchange, table: fn(&Snapshot) -> Table) -> Answer {
    let AggregateQuery { aggregate } = exchange.query()?;
    let numbers = table(&Snapshot::take(&exchange.worker).await?);
    Ok(Reply::json(&match aggregate {
        Some(true) => Numbers::Aggregated(numbers),
        _ => Numbers::ByNode([NodeNumbers { node: exchange.node_name(), numbers }]),
    }))
}

pub async fn metrics(exchange: Exchange) -> Answer {
    numbers(exchange, Snapshot::metrics).await
}

pub async fn stats(exchange: Exchange) -> Answer {
    numbers(exchange, Snapshot::stats).await
}

pub async fn sync_request_status(exchange: Exchange) -> Answer {
    Ok(Reply::json(&Snapshot::take(&exchange.worker).await?.sync_request_status()))
}

pub async fn overview(exchange: Exchange) -> Answer {
    let large_queues = LargeQueues::read(&exchange).await?;
    let snapshot = Snapshot::take(&exchange.worker).await?;
    let store = &snapshot.runtime.store;
    let shards = snapshot.shards.iter().zip(&snapshot.runtime.shards).map(|((_, gauges), load)| {
        ShardLoad { busy_seconds: load.busy.as_secs_f64(), connections: gauges[Gauge::Connections] }
    });
    Ok(Reply::json(&Overview {
        node: exchange.node_name(),
        version: VERSION,
        uptime_seconds: snapshot.uptime.as_secs_f64(),
        metrics: snapshot.metrics(),
        stats: snapshot.stats(),
        sync_request: snapshot.sync_request_status(),
        latency: Latency {
            bounds_microseconds: &LATENCY_BOUNDS_MICROSECONDS,
            counts: snapshot.requests.latency_buckets.into(),
        },
        shards: shards.collect(),
        store: Store { size_bytes: store.size, quota_bytes: store.quota, full: store.is_full },
        large_queues: large_queues.named,
        large_queue_count: large_queues.count,
    }))
}
