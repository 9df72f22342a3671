//! The permits and counts of sync requests. Each shard writes only its own counts; the number of
//! permits taken is the one value that they all write.

use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use crossbeam::utils::CachePadded;
use hyper::StatusCode;
use ringmq_model::ShardId;

use crate::ApiError;

/// The upper ends of the latency buckets. One more bucket takes the rest.
pub const LATENCY_BOUNDS_MICROSECONDS: [u64; 18] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];
const BUCKET_COUNT: usize = LATENCY_BOUNDS_MICROSECONDS.len() + 1;

/// How a call ended. Every call ends in exactly one way.
#[derive(Clone, Copy)]
pub enum Ending {
    Succeeded,
    BadRequest,
    NoSubscribers,
    Conflict,
    TooManyRequests,
    DispatchFailed,
    Timeout,
    InternalError,
}

/// In the order of [`Ending`].
const ENDING_NAMES: [&str; 8] = [
    "succeeded",
    "bad_request",
    "no_subscribers",
    "conflict",
    "too_many_requests",
    "dispatch_failed",
    "timeout",
    "internal_error",
];

impl Ending {
    pub fn of(error: &ApiError) -> Self {
        match error.status {
            StatusCode::BAD_REQUEST | StatusCode::REQUEST_TIMEOUT => Self::BadRequest,
            StatusCode::NOT_FOUND => Self::NoSubscribers,
            StatusCode::CONFLICT => Self::Conflict,
            StatusCode::TOO_MANY_REQUESTS => Self::TooManyRequests,
            StatusCode::SERVICE_UNAVAILABLE => Self::DispatchFailed,
            StatusCode::GATEWAY_TIMEOUT => Self::Timeout,
            _ => Self::InternalError,
        }
    }
}

/// A count with one writer, which needs no locked instruction.
#[derive(Default)]
struct Count(AtomicU64);

impl Count {
    fn add(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed) + amount, Relaxed);
    }
}

#[derive(Default)]
struct ShardCounts {
    endings: [Count; ENDING_NAMES.len()],
    latency_buckets: [Count; BUCKET_COUNT],
    latency_microseconds: Count,
}

pub struct Statistics {
    inflight: CachePadded<AtomicUsize>,
    shards: [CachePadded<ShardCounts>; ShardId::COUNT_MAX],
}

impl Default for Statistics {
    fn default() -> Self {
        Self { inflight: Default::default(), shards: std::array::from_fn(|_| Default::default()) }
    }
}

impl Statistics {
    /// Only that shard may call this.
    pub fn count(&self, shard: ShardId, ending: Ending) {
        self.shards[shard.index()].endings[ending as usize].add(1);
    }

    pub fn take_permit(&self, shard: ShardId, permits_max: NonZeroUsize) -> Option<Permit<'_>> {
        let take = |taken| (taken < permits_max.get()).then(|| taken + 1);
        self.inflight.try_update(Relaxed, Relaxed, take).ok()?;
        Some(Permit { statistics: self, shard, taken_at: Instant::now(), ending: Ending::Timeout })
    }

    pub fn totals(&self) -> Totals {
        let sum = |pick: &dyn Fn(&ShardCounts) -> &Count| {
            self.shards.iter().map(|shard| pick(shard).0.load(Relaxed)).sum()
        };
        Totals {
            inflight: self.inflight.load(Relaxed) as u64,
            endings: std::array::from_fn(|index| sum(&|shard| &shard.endings[index])),
            latency_buckets: std::array::from_fn(|index| {
                sum(&|shard| &shard.latency_buckets[index])
            }),
            latency_microseconds: sum(&|shard| &shard.latency_microseconds),
        }
    }
}

/// A waiting call. Dropping it counts the call and frees its place.
pub struct Permit<'a> {
    statistics: &'a Statistics,
    shard: ShardId,
    taken_at: Instant,
    /// `Timeout` until there is an outcome, which is how a hang-up counts.
    pub ending: Ending,
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.statistics.count(self.shard, self.ending);
        if matches!(self.ending, Ending::Succeeded) {
            let counts = &self.statistics.shards[self.shard.index()];
            let latency = self.taken_at.elapsed().as_micros() as u64;
            let bucket = LATENCY_BOUNDS_MICROSECONDS.partition_point(|&bound| bound < latency);
            counts.latency_buckets[bucket].add(1);
            counts.latency_microseconds.add(latency);
        }
        self.statistics.inflight.fetch_sub(1, Relaxed);
    }
}

/// The counts of all shards together.
pub struct Totals {
    pub inflight: u64,
    endings: [u64; ENDING_NAMES.len()],
    /// Of the calls that got a reply. Not cumulative.
    pub latency_buckets: [u64; BUCKET_COUNT],
    pub latency_microseconds: u64,
}

impl Totals {
    pub fn endings(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ENDING_NAMES.into_iter().zip(self.endings)
    }

    /// EMQX's ten counters, in its order.
    pub fn counters(&self) -> impl Iterator<Item = (String, u64)> {
        let total = self.endings.iter().sum();
        let succeeded = self.endings[Ending::Succeeded as usize];
        [("total", total), ("succeeded", succeeded), ("failed", total - succeeded)]
            .into_iter()
            .chain(self.endings().skip(1))
            .map(|(name, count)| (format!("sync_request.requests.{name}"), count))
    }
}
