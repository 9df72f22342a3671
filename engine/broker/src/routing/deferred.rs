//! Messages whose delivery takes several turns.
//!
//! Storing a message for a million sessions would make a turn long. So its receivers are listed when
//! it comes, and served some in each turn. What must stay behind it waits here too: its publisher's
//! later messages, and after a retained message all retained ones. Everything else goes past.

use std::collections::VecDeque;

use ahash::AHashMap;
use ringmq_model::{Message, MessageId};

use crate::ids::{ClientHash, Publisher, SessionId};
use crate::message::RoutedMessage;
use crate::subscriber::Subscriber;

pub(super) struct DeferredMessage {
    pub message: Message,
    pub id: MessageId,
    pub publisher: Publisher,
    pub may_be_stored: bool,
    /// Those that are left. One session's are neighbours.
    pub receivers: Vec<Subscriber>,
}

#[derive(Default)]
pub struct Deferred {
    queue: VecDeque<DeferredMessage>,
    /// How many have left the queue.
    done_count: u64,
    /// For each publisher and for retained messages, the `done_count` at which none is left.
    publishers: AHashMap<ClientHash, u64>,
    retained_until: u64,
    /// Sessions that have ended. Up to that `done_count`, their ids do not mean their successors.
    ended: AHashMap<SessionId, u64>,
}

impl Deferred {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    fn end_count(&self) -> u64 {
        self.done_count + self.queue.len() as u64
    }

    pub fn has_retained(&self) -> bool {
        self.done_count < self.retained_until
    }

    /// Whether a new message must stay behind one that is here.
    #[inline]
    pub(super) fn holds_up(&self, routed: &RoutedMessage<'_>) -> bool {
        !self.is_empty()
            && (self.publishers.contains_key(&routed.publisher.client_hash)
                || (routed.message.retain && self.has_retained()))
    }

    pub(super) fn push(&mut self, deferred: DeferredMessage) {
        let end_count = self.end_count() + 1;
        self.publishers.insert(deferred.publisher.client_hash, end_count);
        if deferred.message.view().retain {
            self.retained_until = end_count;
        }
        self.queue.push_back(deferred);
    }

    /// Takes out the oldest. It must be put back, or be declared done.
    pub(super) fn take(&mut self) -> Option<DeferredMessage> {
        self.queue.pop_front()
    }

    pub(super) fn put_back(&mut self, deferred: DeferredMessage) {
        self.queue.push_front(deferred);
    }

    pub(super) fn note_done(&mut self, publisher: &Publisher) {
        self.done_count += 1;
        if self.is_empty() {
            *self = Self::default();
        } else if self.publishers.get(&publisher.client_hash) == Some(&self.done_count) {
            self.publishers.remove(&publisher.client_hash);
        }
    }

    pub fn note_ended(&mut self, id: SessionId) {
        if !self.is_empty() {
            self.ended.insert(id, self.end_count());
        }
    }

    /// Whether a receiver of the oldest message has ended since that came.
    pub(super) fn has_ended(&self, id: SessionId) -> bool {
        self.ended.get(&id).is_some_and(|&until| self.done_count < until)
    }
}
