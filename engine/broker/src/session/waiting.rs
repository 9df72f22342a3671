//! Takes the messages that had to wait from memory or the store to the wire.

use std::rc::Rc;
use std::sync::Arc;

use ringmq_model::Counter;
use ringmq_model::storage::{Entry, Fetch};

use super::outbox::{Queued, Waiting};
use super::{Offer, Session};
use crate::commons::Commons;
use crate::fence::{FenceId, Stage};
use crate::memory::Held;
use crate::parcel::Parcel;

impl Session {
    /// Sends what waits, as far as the connection takes it. Returns what to read from the store
    /// if that comes next; the caller fills in the token.
    pub fn send_waiting(&mut self, commons: &mut Commons) -> Option<Fetch> {
        loop {
            match self.outbox.front()? {
                Waiting::Message(queued) if self.has_expired(queued, commons) => {}
                Waiting::Message(queued) => {
                    if !commons.fences.has_passed(Stage::Synced, queued.synced_by)
                        || !self.can_send(queued.terms.qos, queued.position, commons)
                    {
                        return None;
                    }
                }
                Waiting::Stored(run) => {
                    let (queue, positions) = (self.queue?, run.clone());
                    let is_due = !std::mem::replace(&mut self.outbox.is_fetching, true);
                    let bytes_max = commons.page_bytes();
                    return is_due.then_some(Fetch { token: 0, queue, positions, bytes_max });
                }
            }
            if let Some(Waiting::Message(queued)) = self.outbox.pop(&mut commons.memory) {
                self.send_queued(&queued, commons);
            }
        }
    }

    fn send_queued(&mut self, queued: &Queued, commons: &mut Commons) {
        let (qos, position) = (queued.terms.qos, queued.position);
        let mut parcel = Parcel::of_held(&queued.held);
        if self.has_expired(queued, commons) {
            self.discard_expired(queued, commons);
        } else if queued.is_released {
            self.resend_release(position, commons);
        } else if !self.may_receive(parcel.message.topic) {
            self.count_drop(Counter::DroppedNotAuthorized, commons);
            self.discard(qos, position, commons);
        } else {
            self.send(&mut parcel, Offer::of_terms(&queued.terms), position, commons);
        }
    }

    pub(super) fn discard_expired(&mut self, queued: &Queued, commons: &mut Commons) {
        self.count_drop(Counter::DroppedExpired, commons);
        self.discard(queued.terms.qos, queued.position, commons);
    }

    fn has_expired(&self, queued: &Queued, commons: &Commons) -> bool {
        queued.has_expired(commons.now(), self.outbox.unsent_from)
    }

    pub fn load_page(&mut self, entries: Vec<Entry>, next: u64, commons: &mut Commons) {
        let queued = |entry: Entry| Queued {
            held: commons.memory.hold(entry.message, entry.id),
            terms: entry.terms,
            position: entry.position,
            synced_by: FenceId::default(),
            is_released: entry.is_released,
            is_paced: true,
        };
        let page: Vec<_> = entries.into_iter().map(queued).collect();
        // Dropped together, they cost one sync.
        let (expired, page): (Vec<_>, Vec<_>) =
            page.into_iter().partition(|queued| self.has_expired(queued, commons));
        expired.iter().for_each(|queued| self.discard_expired(queued, commons));
        self.outbox.load(page.into_iter(), next, &mut commons.memory);
        self.connected().mark_dirty(commons);
    }

    /// Lets go of all that is in memory when the connection ends. A stored session will read its
    /// messages back. Any other returns those that came through a shared group, with its name.
    pub fn unload(&mut self, commons: &mut Commons) -> Vec<(Rc<Held>, Arc<str>)> {
        if self.outbox.request_flights.is_empty() {
            self.outbox.reserved_request_ids = 0;
        }
        let positions = self.outbox.open_positions();
        let inflight = std::mem::take(&mut self.outbox.inflight);
        let mut shared: Vec<_> =
            inflight.into_iter().filter_map(|flight| Some(*flight.shared?)).collect();
        (self.outbox.unacknowledged_bytes, self.outbox.is_fetching) = (0, false);
        while let Some(waiting) = self.outbox.pop(&mut commons.memory) {
            let Waiting::Message(Queued { held, terms, .. }) = waiting else { continue };
            match (self.queue, terms.group) {
                (Some(_), _) if terms.qos.is_acknowledged() => {}
                (Some(_), _) => self.count_drop(Counter::DroppedOffline, commons),
                (None, Some(group)) => shared.push((held, group)),
                (None, None) => self.count_drop(Counter::DroppedSessionEnded, commons),
            }
        }
        if self.queue.is_some() {
            self.outbox.push_stored(positions);
        }
        shared
    }
}
