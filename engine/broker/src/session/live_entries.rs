//! Counts the messages of a stored queue that have not expired, for `mqtt.max_mqueue_len`.
//!
//! The store drops expired messages without telling the shard, so positions alone would count them.

use std::collections::VecDeque;
use std::ops::Range;

use ringmq_model::Timestamp;

use super::outbox::rest_after_pass;

#[derive(Default)]
pub struct LiveEntries {
    /// In the order of their positions.
    runs: VecDeque<Run>,
    count: u64,
    /// No run expires before this.
    earliest_expiry: Option<Timestamp>,
    next_pass_at: Timestamp,
}

/// Neighbours that expire together. A queue whose messages never expire is one run.
struct Run {
    positions: Range<u64>,
    expires_at: Option<Timestamp>,
}

impl LiveEntries {
    /// For entries that were queued while nothing counted them, and are taken never to expire.
    pub fn of(positions: Range<u64>) -> Self {
        let count = positions.end - positions.start;
        let runs = (count > 0).then_some(Run { positions, expires_at: None }).into_iter().collect();
        Self { runs, count, ..Self::default() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn push(&mut self, position: u64, expires_at: Option<Timestamp>) {
        self.count += 1;
        self.earliest_expiry = self.earliest_expiry.into_iter().chain(expires_at).min();
        match self.runs.back_mut() {
            Some(run) if (run.positions.end, run.expires_at) == (position, expires_at) => {
                run.positions.end += 1;
            }
            _ => self.runs.push_back(Run { positions: position..position + 1, expires_at }),
        }
    }

    pub fn forget_before(&mut self, position: u64) {
        while let Some(run) = self.runs.front_mut().filter(|run| run.positions.start < position) {
            let end = run.positions.end.min(position);
            self.count -= end - std::mem::replace(&mut run.positions.start, end);
            self.runs.pop_front_if(|run| run.positions.is_empty());
        }
    }

    pub fn forget_expired(&mut self, now: Timestamp) {
        if self.earliest_expiry.is_some_and(|at| at.max(self.next_pass_at) <= now) {
            self.runs.retain(|run| run.expires_at.is_none_or(|at| at > now));
            self.count = self.runs.iter().map(|run| run.positions.end - run.positions.start).sum();
            self.earliest_expiry = self.runs.iter().filter_map(|run| run.expires_at).min();
            self.next_pass_at = now + rest_after_pass(self.runs.len());
        }
    }
}
