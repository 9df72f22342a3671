//! When each source of load may send.

use crate::tally::{SECOND, Time};

/// In a closed loop a source sends whenever it has room. With a rate, the sources take turns on a
/// fixed timetable. A send that is held up keeps its time on that table and its latency counts
/// from there, so a stall cannot hide the waits that it caused (coordinated omission).
pub struct Schedule {
    rate: u64,
    start: Option<Time>,
    /// How many sends on the timetable have fallen due.
    due: u64,
    awake: Vec<usize>,
    is_awake: Vec<bool>,
}

impl Schedule {
    pub fn new(sources: usize, rate: u64) -> Self {
        let awake = (0..sources).rev().collect();
        Self { rate, start: None, due: 0, awake, is_awake: vec![true; sources] }
    }

    /// Notes that `source` may have room again.
    #[inline]
    pub fn wake(&mut self, source: usize) {
        if !std::mem::replace(&mut self.is_awake[source], true) {
            self.awake.push(source);
        }
    }

    /// Wakes the sources whose turn has come, and says when the next turn is.
    pub fn advance(&mut self, now: Time) -> Option<Time> {
        if self.rate == 0 {
            return None;
        }
        let elapsed = now - *self.start.get_or_insert(now);
        let due = (u128::from(elapsed) * u128::from(self.rate) / u128::from(SECOND)) as u64 + 1;
        let sources = self.is_awake.len();
        for turn in (self.due..due).take(sources) {
            self.wake(turn as usize % sources);
        }
        self.due = due;
        Some(self.time_of(due))
    }

    #[inline]
    pub fn next_awake(&mut self) -> Option<usize> {
        let source = self.awake.pop()?;
        self.is_awake[source] = false;
        Some(source)
    }

    /// When the source's send with this number was due, unless that is still to come.
    #[inline]
    pub fn due(&self, source: usize, number: u64, now: Time) -> Option<Time> {
        if self.rate == 0 {
            return Some(now);
        }
        let turn = number * self.is_awake.len() as u64 + source as u64;
        (turn < self.due).then(|| self.time_of(turn))
    }

    fn time_of(&self, turn: u64) -> Time {
        let offset = (u128::from(turn) * u128::from(SECOND)).div_ceil(self.rate.into());
        self.start.unwrap_or(0) + offset as Time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_send_keeps_its_time_on_the_timetable() {
        let mut schedule = Schedule::new(2, 1000);
        assert_eq!(schedule.advance(500), Some(1_000_500));
        assert_eq!(schedule.due(1, 0, 500), None);
        assert_eq!(schedule.advance(9_000_000), Some(9_000_500));
        assert_eq!(schedule.due(1, 0, 9_000_000), Some(1_000_500));
        assert_eq!(schedule.due(0, 4, 9_000_000), Some(8_000_500));
        assert_eq!(schedule.due(1, 4, 9_000_000), None);
    }
}
