use std::time::{Duration, Instant};

use crate::SocketId;

/// How long load is watched before the window is chosen again.
const PERIOD: Duration = Duration::from_millis(20);
/// Fewer active sockets than this may be a closed loop, where waiting only lowers the rate.
const SOCKETS_MIN: u32 = 256;
/// The window is at most this fraction of the time between two arrivals on one socket.
const SOCKET_INTERVAL_DIVISOR: u32 = 16;
/// A window that would collect fewer arrivals than this does not pay for its timer.
const ARRIVALS_PER_WINDOW_MIN: u32 = 2;

/// Chooses the gather window of [`Ring::wait`](crate::Ring::wait) from recent load.
///
/// Gathering trades a little latency for fewer wake-ups and larger sends. That pays when many
/// sockets each speak now and then, so only then is the window open.
#[derive(Debug)]
pub struct Gather {
    window_max: Duration,
    window: Duration,
    period_start: Instant,
    arrivals: u32,
    /// One bit for each socket that received in this period.
    active: Vec<u64>,
}

impl Gather {
    /// Twice this saves a further sixth of the CPU at a third of a shard's capacity and nothing
    /// near all of it, and raises the p99 by half.
    pub const DEFAULT_WINDOW_MAX: Duration = Duration::from_micros(100);

    /// A `window_max` of zero never gathers.
    pub fn new(window_max: Duration, now: Instant) -> Self {
        Self { window_max, window: Duration::ZERO, period_start: now, arrivals: 0, active: vec![] }
    }

    /// Call this for each [`Event::Received`](crate::Event).
    #[inline]
    pub fn record(&mut self, socket: SocketId) {
        let word = socket.index() / 64;
        if word >= self.active.len() {
            self.active.resize(word + 1, 0);
        }
        self.active[word] |= 1 << (socket.index() % 64);
        self.record_mail();
    }

    /// Call this for work from another thread, which ends a wait as a socket's input does.
    #[inline]
    pub fn record_mail(&mut self) {
        self.arrivals = self.arrivals.saturating_add(1);
    }

    /// The window for the next wait.
    #[inline]
    pub fn window(&mut self, now: Instant) -> Duration {
        let elapsed = now.saturating_duration_since(self.period_start);
        if elapsed >= PERIOD {
            self.window = self.choose(elapsed);
            self.period_start = now;
            self.arrivals = 0;
            self.active.fill(0);
        }
        self.window
    }

    fn choose(&self, elapsed: Duration) -> Duration {
        let sockets: u32 = self.active.iter().map(|word| word.count_ones()).sum();
        if sockets < SOCKETS_MIN {
            return Duration::ZERO;
        }
        let interval = elapsed / self.arrivals;
        let window = self.window_max.min(interval * sockets / SOCKET_INTERVAL_DIVISOR);
        if window >= interval * ARRIVALS_PER_WINDOW_MIN { window } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window_after(sockets: u32, arrivals: u32, elapsed: Duration) -> Duration {
        let start = Instant::now();
        let mut gather = Gather::new(Gather::DEFAULT_WINDOW_MAX, start);
        (0..arrivals).for_each(|arrival| gather.record(SocketId(arrival % sockets)));
        gather.window(start + elapsed)
    }

    #[test]
    fn a_lone_message_and_small_closed_loops_never_wait() {
        assert_eq!(window_after(1, 1, PERIOD), Duration::ZERO);
        assert_eq!(window_after(2, 2000, PERIOD), Duration::ZERO);
        assert_eq!(window_after(200, 4000, PERIOD), Duration::ZERO);
    }

    #[test]
    fn a_busy_fleet_is_gathered() {
        assert_eq!(window_after(4000, 600, PERIOD), Gather::DEFAULT_WINDOW_MAX);
    }

    #[test]
    fn mail_counts_as_load() {
        let start = Instant::now();
        let mut gather = Gather::new(Gather::DEFAULT_WINDOW_MAX, start);
        (0..300).for_each(|socket| gather.record(SocketId(socket)));
        (0..150).for_each(|_| gather.record_mail());
        assert_eq!(window_after(300, 300, PERIOD), Duration::ZERO);
        assert_eq!(gather.window(start + PERIOD), Gather::DEFAULT_WINDOW_MAX);
    }

    #[test]
    fn a_quiet_fleet_is_not_gathered() {
        assert_eq!(window_after(4000, 600, PERIOD * 10), Duration::ZERO);
    }
}
