//! Drops expired entries that no shard is looking at, a slice at a time.

use std::time::{Duration, Instant};

use ringmq_model::storage::Change;
use ringmq_model::{QueueId, Timestamp};

use crate::backend::Backend;
use crate::deadline::earliest;
use crate::error::Result;

const SLICE_ENTRIES: usize = 2048;
const REST_MIN: Duration = Duration::from_millis(500);
/// A pass reads its queues whole, so it is followed by a rest this many times as long.
const REST_FACTOR: u32 = 20;

pub(crate) struct Sweeper {
    /// The clock by which the shards stamp messages.
    now: Box<dyn Fn() -> Timestamp + Send>,
    /// What is left of this pass: each queue with the position to go on from.
    waiting: Vec<(QueueId, u64)>,
    spent: Duration,
    rested_at: Instant,
}

impl Sweeper {
    pub fn new(now: impl Fn() -> Timestamp + Send + 'static) -> Self {
        let now = Box::new(now);
        Self { now, waiting: Vec::new(), spent: Duration::ZERO, rested_at: Instant::now() }
    }

    pub fn deadline(&self, backend: &mut dyn Backend) -> Option<Instant> {
        if !self.waiting.is_empty() {
            return Some(self.rested_at);
        }
        let wait = backend.ledger().sweep_at?.since((self.now)());
        Some(Instant::now().checked_add(wait)?.max(self.rested_at))
    }

    /// Applies a `Dequeue` for each expired entry of the next slice, and returns their number.
    pub fn step(&mut self, backend: &mut dyn Backend) -> Result<u64> {
        if self.deadline(backend).is_none_or(|deadline| deadline > Instant::now()) {
            return Ok(0);
        }
        let (started, now) = (Instant::now(), (self.now)());
        if self.waiting.is_empty() {
            self.begin_pass(backend, now);
        }
        let expired = self.sweep_slice(backend, now)?;
        self.spent += started.elapsed();
        if self.waiting.is_empty() {
            self.waiting = Vec::new();
            backend.ledger().reschedule_sweep();
            self.rested_at = started + REST_MIN.max(std::mem::take(&mut self.spent) * REST_FACTOR);
        }
        Ok(expired)
    }

    fn begin_pass(&mut self, backend: &mut dyn Backend, now: Timestamp) {
        for (&id, queue) in &mut backend.ledger().queues {
            if queue.sweep_due().is_some_and(|due| due <= now) {
                queue.sweep_at = None;
                self.waiting.push((id, 0));
            }
        }
    }

    fn sweep_slice(&mut self, backend: &mut dyn Backend, now: Timestamp) -> Result<u64> {
        let Some((id, resume_at)) = self.waiting.pop() else { return Ok(0) };
        // The client may have come back since the last slice.
        let Some(from) = backend.ledger().queues.get(&id).and_then(|it| it.sweepable_from()) else {
            return Ok(0);
        };
        let slice = backend.lifetimes(id, from.max(resume_at), SLICE_ENTRIES)?;
        if let Some((last, _)) = slice.get(SLICE_ENTRIES - 1) {
            self.waiting.push((id, last + 1));
        }
        let (mut expired, mut next_expiry) = (0, None);
        for (position, expiry) in slice {
            if expiry.is_some_and(|expiry| expiry <= now) {
                backend.apply(&Change::Dequeue { queue: id, position })?;
                expired += 1;
            } else {
                next_expiry = earliest(next_expiry, expiry);
            }
        }
        if let Some((queue, expiry)) = backend.ledger().queues.get_mut(&id).zip(next_expiry) {
            queue.note_expiry(expiry);
        }
        Ok(expired)
    }
}
