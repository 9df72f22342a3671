use std::time::Duration;

use serde::Serialize;

/// The store's gauges, and its counters since the start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct StoreStats {
    /// Bytes on disk, or in memory in `memory` mode.
    pub size: u64,
    pub quota: u64,
    pub is_full: bool,
    pub commits: u64,
    /// Syncs of the journal.
    pub syncs: u64,
    /// The sum over all syncs.
    pub sync_time: Duration,
    /// The syncs that took at most each of [`Self::SYNC_BOUNDS`]; cumulative, as in Prometheus.
    pub sync_buckets: [u64; Self::SYNC_BOUNDS.len()],
    /// Entries that the store dropped because their message expired.
    pub expired_entries: u64,
}

impl StoreStats {
    pub const SYNC_BOUNDS: [Duration; 7] = [
        Duration::from_micros(250),
        Duration::from_millis(1),
        Duration::from_millis(4),
        Duration::from_millis(16),
        Duration::from_millis(64),
        Duration::from_millis(250),
        Duration::from_secs(1),
    ];

    pub(crate) fn count_sync(&mut self, took: Duration) {
        self.syncs += 1;
        self.sync_time += took;
        for (bucket, bound) in self.sync_buckets.iter_mut().zip(Self::SYNC_BOUNDS) {
            *bucket += u64::from(took <= bound);
        }
    }
}
