//! A reader that has fallen behind: its grace, in which its publishers are paused, and its limit.

use ahash::RandomState;
use indexmap::IndexSet;
use ringmq_model::{Counter, ListeningTime, Timestamp};

use super::Session;
use super::delivery::Loss;
use super::outbox::rest_after_pass;
use crate::commons::Commons;
use crate::parcel::Publisher;

pub(super) const QUEUE_FULL: Loss =
    (Counter::DroppedQueueFull, "dropped a QoS 0 message, as its reader's queue is full");

pub struct Congestion {
    pub grace_ends: ListeningTime,
    pub slowed: IndexSet<Publisher, RandomState>,
    /// Its groups know.
    pub is_announced: bool,
    /// The queue has gone past its limit, which is enforced when the grace ends.
    pub is_overdrawn: bool,
    pub timer: Option<Timestamp>,
    /// When the queue may next be searched for expired messages.
    next_pass_at: Timestamp,
}

impl Session {
    /// An empty queue takes any message, so that no limit keeps a large one from a quick reader.
    pub fn is_full(&self, more_bytes: usize, commons: &Commons) -> bool {
        let waiting = self.outbox.limited_bytes;
        waiting > 0 && waiting + self.unsent_bytes() + more_bytes > commons.client_bytes_max()
    }

    fn unsent_bytes(&self) -> usize {
        self.connection.as_ref().map_or(0, |connection| connection.unsent_bytes())
    }

    /// Whether a connected reader's queue takes a message that has no other place to wait.
    pub(super) fn make_room(&mut self, more_bytes: usize, commons: &mut Commons) -> bool {
        if self.is_full(more_bytes, commons) {
            self.drop_expired(commons);
        }
        if !self.is_full(more_bytes, commons) {
            return true;
        }
        // A pause stops no message that is on its way already, and those can be more than the limit.
        let congestion = self.congestion(commons);
        let is_in_grace = commons.clocks.listening < congestion.grace_ends && !commons.is_crowded();
        congestion.is_overdrawn |= is_in_grace;
        is_in_grace
    }

    fn congestion(&mut self, commons: &mut Commons) -> &mut Congestion {
        self.connected().mark_dirty(commons);
        self.outbox.congestion.get_or_insert_with(|| {
            Box::new(Congestion {
                grace_ends: commons.clocks.listening + commons.limits.slow_reader_grace,
                slowed: IndexSet::default(),
                is_announced: false,
                is_overdrawn: false,
                timer: None,
                next_pass_at: commons.now(),
            })
        })
    }

    fn drop_expired(&mut self, commons: &mut Commons) {
        let (now, len) = (commons.now(), self.outbox.memory_len());
        let congestion = self.congestion(commons);
        if congestion.next_pass_at <= now {
            congestion.next_pass_at = now + rest_after_pass(len);
            let unsent_from = self.outbox.unsent_from;
            let expired =
                self.outbox.remove_if(|it| it.has_expired(now, unsent_from), &mut commons.memory);
            expired.iter().for_each(|queued| self.discard_expired(queued, commons));
        }
    }

    /// Treats what was taken past the limit as if it had come after the grace.
    pub fn enforce_limit(&mut self, commons: &mut Commons) {
        self.drop_expired(commons);
        let room = commons.limits.client_bytes.saturating_sub(self.unsent_bytes());
        let (mut kept_bytes, mut has_overflowed) = (0, false);
        let is_dropped = |queued: &super::Queued| {
            let fits = queued.is_paced || kept_bytes == 0 || kept_bytes + queued.bytes() <= room;
            let is_dropped = !fits && !queued.terms.qos.is_acknowledged();
            has_overflowed |= !fits && !is_dropped;
            kept_bytes += if is_dropped || queued.is_paced { 0 } else { queued.bytes() };
            is_dropped
        };
        for queued in self.outbox.remove_if(is_dropped, &mut commons.memory) {
            self.note_loss(QUEUE_FULL, queued.held.message.view().topic, commons);
        }
        if has_overflowed && self.queue.is_none() {
            commons.overflowed.push(self.connected().key);
        }
    }

    /// A reader that fell behind pauses its publishers until it catches up or its grace ends.
    pub(super) fn slow_down(&mut self, publisher: Publisher, commons: &mut Commons) {
        let congestion = self.congestion(commons);
        let until = commons.clocks.when(congestion.grace_ends);
        let slowdown = (publisher, until);
        if commons.clocks.listening < congestion.grace_ends
            && publisher.session.is_some()
            && commons.slowdowns.last() != Some(&slowdown)
        {
            congestion.slowed.insert(publisher);
            commons.slowdowns_end = commons.slowdowns_end.max(until);
            commons.slowdowns.push(slowdown);
        }
    }

    pub fn has_caught_up(&self, commons: &Commons) -> bool {
        self.outbox.memory_bytes() <= commons.client_bytes_max() / 8
    }
}
