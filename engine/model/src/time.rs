//! The broker's three clocks, each in milliseconds, and each a type so that none is taken for another.
//!
//! | Clock | When the system's time is set | While the machine or the process stands still |
//! |---|---|---|
//! | [`Timestamp`] | Goes on as before | Goes on |
//! | [`WallTime`] | Follows | Goes on |
//! | [`ListeningTime`] | Goes on as before | Stands still too |

use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

macro_rules! clock {
    ($(#[$doc:meta])+ $name:ident) => {
        $(#[$doc])+
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub u64);

        impl $name {
            /// Zero if `earlier` is not earlier.
            #[inline]
            pub fn since(self, earlier: Self) -> Duration {
                Duration::from_millis(self.0.saturating_sub(earlier.0))
            }
        }

        impl Add<Duration> for $name {
            type Output = Self;

            #[inline]
            fn add(self, duration: Duration) -> Self {
                Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)))
            }
        }
    };
}

clock! {
    /// Time as it really passes, for expiry, delays and deadlines. It begins as the wall time of a
    /// data directory's first start, and carries on across restarts.
    Timestamp
}

clock! {
    /// The system's date and time since the Unix epoch, for tokens and for what people are shown.
    WallTime
}

clock! {
    /// Time in which a shard could have heard its peers, for timeouts on their silence.
    ListeningTime
}

impl Timestamp {
    #[inline]
    #[must_use]
    pub fn plus_seconds(self, seconds: u32) -> Self {
        Self(self.0 + u64::from(seconds) * 1000)
    }
}

/// The reading of each clock at the start of a turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clocks {
    pub steady: Timestamp,
    pub wall: WallTime,
    pub listening: ListeningTime,
}

impl Clocks {
    /// A turn that begins later than this after its sleep was due to end has met a pause.
    const LATENESS_MAX: Duration = Duration::from_millis(100);

    pub fn start(steady: Timestamp, wall: WallTime) -> Self {
        Self { steady, wall, listening: ListeningTime(0) }
    }

    /// Moves on to the next turn. `sleep_max` is the longest that the shard meant to sleep before it.
    #[inline]
    pub fn advance(&mut self, steady: Timestamp, wall: WallTime, sleep_max: Duration) {
        let elapsed = steady.since(self.steady);
        // Nothing tells when a pause began, so all of the gap is taken for it. A little is always
        // counted, or a shard that is late at every turn would never find anyone silent.
        let has_paused = elapsed > sleep_max.saturating_add(Self::LATENESS_MAX);
        let listening = self.listening + if has_paused { Self::LATENESS_MAX } else { elapsed };
        *self = Self { steady: self.steady + elapsed, wall, listening };
    }

    /// When the listening clock will show `time`, if there is no further pause.
    #[inline]
    pub fn when(&self, time: ListeningTime) -> Timestamp {
        self.steady + time.since(self.listening)
    }
}
