//! A line on stderr each second, which a terminal shows in one place.

use std::io::IsTerminal;

use crate::tally::{SECOND, Tally, Time};

const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Progress<'a> {
    phase: &'a str,
    is_on: bool,
    in_place: bool,
    start: Time,
    last: (Time, u64),
}

impl<'a> Progress<'a> {
    pub fn new(phase: &'a str, tally: &Tally, is_on: bool) -> Self {
        Self { phase, is_on, in_place: false, start: tally.now, last: (tally.now, tally.completed) }
    }

    pub fn update(&mut self, tally: &Tally) {
        let (time, completed) = self.last;
        if self.is_on && tally.now - time >= SECOND {
            let rate = (tally.completed - completed) as f64 / (tally.now - time) as f64 * 1e9;
            let seconds = (tally.now - self.start) / SECOND;
            self.in_place = std::io::stderr().is_terminal();
            let (before, after) = if self.in_place { (CLEAR_LINE, "") } else { ("", "\n") };
            eprint!("{before}{seconds:>4} s  {}: {rate:.0}/s{after}", self.phase);
            self.last = (tally.now, tally.completed);
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if self.in_place {
            eprint!("{CLEAR_LINE}");
        }
    }
}
