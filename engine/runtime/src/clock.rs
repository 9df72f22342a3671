use std::time::{Instant, SystemTime};

use ringmq_model::Timestamp;

/// The wall clock as it was at the start, carried on by the monotonic one. Setting the system's
/// time therefore fires no timer and delays none.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    epoch: Instant,
    at_epoch: Timestamp,
}

impl Clock {
    pub fn start() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { epoch: Instant::now(), at_epoch: Timestamp(0) + since_1970 }
    }

    pub fn at(self, instant: Instant) -> Timestamp {
        self.at_epoch + instant.saturating_duration_since(self.epoch)
    }

    pub fn now(self) -> Timestamp {
        self.at(Instant::now())
    }
}
