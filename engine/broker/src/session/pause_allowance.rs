//! Bounds the share of the time for which slow readers pause publishers.

use std::time::Duration;

use ringmq_model::ListeningTime;

/// For how long one reader pauses others: a twentieth of the time.
pub type ReaderAllowance = PauseAllowance<20>;
/// For how long one publisher is paused by all readers together: a quarter of the time.
pub type PublisherAllowance = PauseAllowance<4>;

/// Time that is used up by pauses, and of which one part in `DIVISOR` comes back as time passes.
#[derive(Clone, Copy, Default)]
pub struct PauseAllowance<const DIVISOR: u32> {
    whole_again_at: ListeningTime,
}

impl<const DIVISOR: u32> PauseAllowance<DIVISOR> {
    /// Takes as much of `wanted` as is left of `whole`.
    pub fn take(&mut self, wanted: Duration, whole: Duration, now: ListeningTime) -> Duration {
        let used = self.whole_again_at.since(now) / DIVISOR;
        // Clocks count whole milliseconds.
        let taken =
            Duration::from_millis(whole.saturating_sub(used).min(wanted).as_millis() as u64);
        self.whole_again_at = self.whole_again_at.max(now) + taken * DIVISOR;
        taken
    }

    /// A pause has ended early.
    pub fn give_back(&mut self, unused: Duration) {
        let unused = (unused * DIVISOR).as_millis() as u64;
        self.whole_again_at.0 = self.whole_again_at.0.saturating_sub(unused);
    }
}
