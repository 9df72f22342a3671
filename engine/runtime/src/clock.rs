//! The system's clocks, and how the broker's own carries on from one run to the next.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use ringmq_model::{Clocks, Timestamp, WallTime};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A machine without a battery starts long before this (2020), until it has been told the time.
const WALL_TIME_MIN: WallTime = WallTime(1_577_836_800_000);

/// Tells the [`Timestamp`] by the time since boot, which counts a suspend and cannot be set.
#[derive(Clone, Copy)]
pub struct Clock {
    start: Timestamp,
    since_boot_at_start: Duration,
}

/// What the clocks showed at one moment. The next run goes on from the latest that was kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClockReading {
    steady: Timestamp,
    wall: WallTime,
    since_boot: Duration,
    /// `None` if the kernel does not say.
    boot_id: Option<String>,
}

impl Clock {
    pub fn start(earlier: Option<&ClockReading>) -> Self {
        let now = ClockReading::new(|_| Timestamp(0));
        let start = earlier.map_or(Timestamp(now.wall.0), |it| it.steady + now.time_since(it));
        Self { start, since_boot_at_start: now.since_boot }
    }

    #[inline]
    pub fn now(self) -> Timestamp {
        self.at(since_boot())
    }

    #[inline]
    fn at(self, since_boot: Duration) -> Timestamp {
        self.start + since_boot.saturating_sub(self.since_boot_at_start)
    }

    pub fn read(self) -> ClockReading {
        ClockReading::new(|since_boot| self.at(since_boot))
    }

    pub(crate) fn clocks(self) -> Clocks {
        Clocks::start(self.now(), wall_time())
    }
}

impl ClockReading {
    fn new(steady: impl FnOnce(Duration) -> Timestamp) -> Self {
        static BOOT_ID: LazyLock<Option<String>> =
            LazyLock::new(|| std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
        let (wall, since_boot) = (wall_time(), since_boot());
        Self { steady: steady(since_boot), wall, since_boot, boot_id: BOOT_ID.clone() }
    }

    /// Only the wall clock spans a reboot. Where that is plainly wrong, no time has passed, so that
    /// nothing expires early.
    pub fn time_since(&self, earlier: &Self) -> Duration {
        if self.boot_id.is_some() && self.boot_id == earlier.boot_id {
            self.since_boot.saturating_sub(earlier.since_boot)
        } else if earlier.wall < WALL_TIME_MIN {
            Duration::ZERO
        } else {
            self.wall.since(earlier.wall)
        }
    }

    /// How far the wall clock has been set since `earlier` in this run, in either direction.
    pub fn step_since(&self, earlier: &Self) -> Duration {
        let unset = earlier.wall + self.steady.since(earlier.steady);
        Duration::from_millis(self.wall.0.abs_diff(unset.0))
    }
}

#[inline]
pub(crate) fn wall_time() -> WallTime {
    WallTime(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[inline]
fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3_600_000;
    const TODAY: u64 = 1_800_000_000_000;

    fn reading(boot: &str, since_boot: u64, wall: u64) -> ClockReading {
        let (wall, since_boot) = (WallTime(wall), Duration::from_millis(since_boot));
        ClockReading { steady: Timestamp(5), wall, since_boot, boot_id: Some(boot.into()) }
    }

    #[test]
    fn downtime_is_told_by_the_best_clock_that_spans_it() {
        for (case, earlier, later, downtime) in [
            ("set forward", reading("a", 0, TODAY), reading("a", HOUR, TODAY + 99 * HOUR), HOUR),
            ("set back", reading("a", 0, TODAY), reading("a", HOUR, 0), HOUR),
            ("rebooted", reading("a", 9, TODAY), reading("b", 1, TODAY + HOUR), HOUR),
            ("rebooted into 1970", reading("a", 9, TODAY), reading("b", 1, 1), 0),
            ("rebooted out of 1970", reading("a", 9, 9), reading("b", 1, TODAY), 0),
        ] {
            assert_eq!(later.time_since(&earlier), Duration::from_millis(downtime), "{case}");
        }
    }
}
