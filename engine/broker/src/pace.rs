//! Spreads one shard's part of some work evenly over a time that all shards share.

use std::time::Duration;

use ringmq_model::{ShardId, Timestamp};

/// After a stall, no more than this is made up for.
const LAG_MICROSECONDS_MAX: u64 = 100_000;

pub struct Pace {
    /// Finer than a [`Timestamp`], since many steps may fall into one millisecond.
    next_microseconds: u64,
    interval_microseconds: u64,
}

impl Pace {
    /// Each shard starts a little later than the one before, so that they take turns at a slow pace.
    pub fn new(
        step_count: usize,
        duration: Duration,
        now: Timestamp,
        (shard, shard_count): (ShardId, usize),
    ) -> Self {
        let interval_microseconds = duration.as_micros().div_ceil(step_count.max(1) as u128) as u64;
        let offset = interval_microseconds * u64::from(shard.0) / shard_count as u64;
        Self { next_microseconds: now.0 * 1000 + offset, interval_microseconds }
    }

    pub fn next_at(&self) -> Timestamp {
        Timestamp(self.next_microseconds.div_ceil(1000))
    }

    pub fn note_step(&mut self, now: Timestamp) {
        let earliest = (now.0 * 1000).saturating_sub(LAG_MICROSECONDS_MAX);
        self.next_microseconds = self.next_microseconds.max(earliest) + self.interval_microseconds;
    }
}
