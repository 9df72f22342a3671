//! Takes the messages that had to wait from memory or the store to the wire.

use std::ops::Range;

use ringmq_codec::QoS;
use ringmq_model::Counter;
use ringmq_model::storage::Entry;

use super::delivery::Loss;
use super::group_tickets::GroupTickets;
use super::outbox::{Queued, Waiting, may_be_with_client};
use super::{Client, Connected, Delivery, Session};
use crate::commit::PageReader;
use crate::context::ShardContext;
use crate::effect::Effect;
use crate::ids::CommitId;
use crate::message::RoutedMessage;

pub const DROPPED_OLDEST: Loss =
    (Counter::DroppedQueueFull, "dropped the oldest message of a queue at mqtt.max_mqueue_size");

impl Connected<'_> {
    /// Sends what waits, as far as the connection takes it, and reads from the store what comes next.
    pub fn send_waiting(&mut self, context: &mut ShardContext) {
        while let Some(front) = self.session.outbox.front() {
            match front {
                Waiting::Message(queued) if self.has_expired(queued, context) => {}
                Waiting::Message(Queued { synced_by, options, position, .. }) => {
                    if !context.commit.has_synced(*synced_by)
                        || !self.can_send(options.qos, *position, context)
                    {
                        return;
                    }
                }
                Waiting::Stored(run) => {
                    let (run, reader) = (run.clone(), PageReader::Session(self.connection.key));
                    if let Some(queue) = self.session.queue
                        && !std::mem::replace(&mut self.session.outbox.is_fetching, true)
                    {
                        context.commit.fetch(reader, queue, run, context.page_bytes());
                    }
                    return;
                }
            }
            if let Some(Waiting::Message(queued)) = self.session.outbox.pop(&mut context.memory) {
                self.send_queued(&queued, context);
            }
        }
    }

    fn send_queued(&mut self, queued: &Queued, context: &mut ShardContext) {
        let mut routed = RoutedMessage::of_body(&queued.body);
        if self.has_expired(queued, context) {
            self.discard_queued(queued, Counter::DroppedExpired, context);
        } else if queued.is_released {
            self.resend_release(queued.position, context);
        } else if !self.session.may_receive(routed.message.topic) {
            self.discard_queued(queued, Counter::DroppedNotAuthorized, context);
        } else {
            self.send(&mut routed, Delivery::of_options(&queued.options), queued.position, context);
        }
    }

    pub(super) fn discard_queued(
        &mut self,
        queued: &Queued,
        why: Counter,
        context: &mut ShardContext,
    ) {
        self.session.count_drop(why, context);
        self.discard(queued.options.qos, queued.position, context);
    }

    fn has_expired(&self, queued: &Queued, context: &ShardContext) -> bool {
        queued.has_expired(context.now(), self.session.outbox.unsent_from)
    }

    pub fn load_page(&mut self, entries: Vec<Entry>, next: u64, context: &mut ShardContext) {
        // A page may hold what is not synced yet.
        let is_qos_2 = |entry: &Entry| entry.options.qos == QoS::ExactlyOnce;
        let needs_sync = !context.commit.is_all_synced() && entries.iter().any(is_qos_2);
        let commit = needs_sync.then(|| self.connection.wake_when_synced(context));
        let queued = |entry: Entry| {
            let synced_by: CommitId = commit.filter(|_| is_qos_2(&entry)).unwrap_or_default();
            let Entry { position, id, message, options, is_released } = entry;
            let body = context.memory.hold(message, id);
            Queued { body, options, position, synced_by, is_released, is_paced: true }
        };
        // Dropped together, they cost one sync.
        let (expired, page): (Vec<_>, Vec<_>) =
            entries.into_iter().map(queued).partition(|queued| self.has_expired(queued, context));
        expired.iter().for_each(|it| self.discard_queued(it, Counter::DroppedExpired, context));
        self.session.outbox.load(page.into_iter(), next, &mut context.memory);
        self.connection.mark_dirty(context);
    }

    /// Ends the turn for this connection: hands its output to the socket, if that can take it.
    #[inline]
    pub fn flush(&mut self, context: &mut ShardContext) {
        let Some(output) = self.connection.take_output(context) else { return };
        // The event loop does not wake for a small send that completes at once.
        if self.session.has_more_to_send() && !self.connection.has_room(context) {
            context.yielded.push(self.connection.key);
        }
        self.session.traffic.bytes_sent += output.len() as u64;
        context.counters[Counter::BytesSent] += output.len() as u64;
        context.effects.push_back(Effect::Send(self.connection.id, output));
    }

    #[inline]
    pub fn handle_sent(&mut self, context: &mut ShardContext) {
        self.connection.handle_sent(context);
        if self.session.has_more_to_send() {
            self.connection.mark_dirty(context);
        }
    }
}

impl Session {
    /// Whether less than a page waits, so that a page of retained messages should follow.
    pub fn is_nearly_drained(&self, context: &ShardContext) -> bool {
        const WAITING_COUNT_MAX: u64 = 256;
        self.outbox.memory_bytes() < context.page_bytes()
            && self.outbox.waiting_count() < WAITING_COUNT_MAX
    }

    /// The bytes that wait outside the reader's limit.
    pub fn paced_bytes(&self) -> usize {
        self.outbox.paced_bytes
    }

    /// Those that the store may hold for it.
    pub fn stored_positions(&self) -> Range<u64> {
        self.outbox.open_positions(|_| false)
    }

    /// Lets go of all that is in memory when the connection ends. A stored session will read its
    /// messages back, and groups get theirs back.
    pub(super) fn unload(&mut self, tickets: GroupTickets, context: &mut ShardContext) {
        if self.requests.flights.is_empty() {
            self.requests.reserved_id_count = 0;
        }
        let bound_below = self.queue.map_or(self.outbox.unsent_from, |_| u64::MAX);
        let returned = tickets.settle_all(bound_below, context);
        let is_returned = |position| returned.binary_search(&position).is_ok();
        let positions = self.outbox.open_positions(is_returned);
        (self.outbox.inflight, self.outbox.is_fetching) = Default::default();
        while let Some(waiting) = self.outbox.pop(&mut context.memory) {
            let Waiting::Message(Queued { options, position, .. }) = waiting else { continue };
            match self.queue {
                Some(_) if options.qos.is_acknowledged() => {}
                Some(_) => self.count_drop(Counter::DroppedOffline, context),
                None if options.qos.is_acknowledged() && is_returned(position) => {}
                None => self.count_drop(Counter::DroppedSessionEnded, context),
            }
        }
        if self.queue.is_some() {
            self.outbox.push_stored(positions);
        }
    }
}

impl Client {
    /// Whether a page is on its way to it. That may hold any of its stored messages.
    pub fn is_fetching(&self) -> bool {
        self.session.outbox.is_fetching
    }

    /// Gives up a stored message unless its exchange has begun, and returns whether it did. The
    /// store holds nothing from `gap_start` up to it. The caller removes it from the store.
    pub fn drop_stored(
        &mut self,
        gap_start: u64,
        entry: &Entry,
        context: &mut ShardContext,
    ) -> bool {
        let (outbox, position) = (&mut self.session.outbox, entry.position);
        if may_be_with_client(entry.options.qos, position, outbox.unsent_from)
            || !outbox.remove_stored(gap_start..position + 1, &mut context.memory)
        {
            return false;
        }
        self.session.note_loss(DROPPED_OLDEST, entry.message.view().topic, context);
        // The commit that a QoS 2 drop waits for.
        context.commit.await_all();
        if let Some(Connected { session, connection }) = self.connected() {
            connection.tickets.settle(position, context);
            connection.mark_dirty(context);
            if entry.options.qos == QoS::ExactlyOnce {
                session.outbox.dropped_by = connection.wake_when_synced(context);
            }
        }
        true
    }
}
