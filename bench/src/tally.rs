//! The clock, and the counts that loads keep against it.

use std::time::Instant;

use hdrhistogram::Histogram;
use serde::Serialize;

/// Nanoseconds since the run began.
pub type Time = u64;

pub const SECOND: Time = 1_000_000_000;
const LATENCY_MAX: Time = 3600 * SECOND;

/// What makes a run not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Faults {
    pub lost: u64,
    pub repeated: u64,
    pub reordered: u64,
}

pub struct Tally {
    origin: Instant,
    /// The clock is read once for each read from a socket, not for each message.
    pub now: Time,
    pub completed: u64,
    pub faults: Faults,
    latencies: Histogram<u64>,
    /// Messages that were written together and read together share a latency, which is recorded
    /// once. This is that latency and their number.
    streak: (u64, u64),
}

impl Tally {
    pub fn new() -> Self {
        Self {
            origin: Instant::now(),
            now: 0,
            completed: 0,
            faults: Faults::default(),
            latencies: Histogram::new_with_max(LATENCY_MAX, 3).expect("the bounds are valid"),
            streak: (0, 0),
        }
    }

    #[inline]
    pub fn tick(&mut self) -> Time {
        self.now = self.origin.elapsed().as_nanos() as Time;
        self.now
    }

    /// Counts one unit of work that was due at `due`.
    #[inline]
    pub fn complete(&mut self, due: Time) {
        let latency = self.now.saturating_sub(due);
        if latency != self.streak.0 {
            self.end_streak();
            self.streak.0 = latency;
        }
        self.streak.1 += 1;
        self.completed += 1;
    }

    fn end_streak(&mut self) {
        let (latency, count) = std::mem::take(&mut self.streak);
        if count > 0 {
            self.latencies.saturating_record_n(latency, count);
        }
    }

    /// The latencies since the last call.
    pub fn take_latencies(&mut self) -> Histogram<u64> {
        self.end_streak();
        let empty = Histogram::new_from(&self.latencies);
        std::mem::replace(&mut self.latencies, empty)
    }
}
