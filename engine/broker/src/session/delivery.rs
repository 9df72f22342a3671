//! Takes a message from a matching subscription to the wire, or to wherever it must wait.

use std::sync::Arc;

use ringmq_codec::{AckKind, QoS, ReasonCode};
use ringmq_model::storage::{Change, DeliveryOptions, Entry};
use ringmq_model::{Counter, MessageRef, QueueId};

use super::acknowledgement::ack_kind;
use super::outbox::{Inflight, Queued, may_be_with_client, packet_id_of};
use super::{Client, Connected, EncodedBurst, PublishHeader, Session};
use crate::context::ShardContext;
use crate::ids::CommitId;
use crate::message::RoutedMessage;
use crate::subscriber::Subscriber;

/// A drop that a limit causes: its counter, and its words in the log.
pub type Loss = (Counter, &'static str);

const QUEUE_TOO_LONG: Loss =
    (Counter::DroppedQueueFull, "dropped a message, as its session holds mqtt.max_mqueue_len");
const TOO_LARGE: Loss =
    (Counter::DroppedTooLarge, "dropped a message above its reader's Maximum Packet Size");

/// How one receiver gets a message: the borrowed form of [`DeliveryOptions`].
#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: &'a [u32],
    pub group: Option<&'a Arc<str>>,
    /// See [`Queued::is_paced`].
    pub is_paced: bool,
}

impl<'a> Delivery<'a> {
    #[inline]
    pub fn through(
        subscriber: &Subscriber,
        message: &MessageRef<'_>,
        subscription_ids: &'a [u32],
    ) -> Self {
        let (qos, retain) =
            (message.qos.min(subscriber.qos), message.retain && subscriber.retain_as_published);
        Self { qos, retain, subscription_ids, group: None, is_paced: false }
    }

    fn to_options(self) -> DeliveryOptions {
        let Self { qos, retain, subscription_ids, group, .. } = self;
        DeliveryOptions {
            qos,
            retain,
            subscription_ids: subscription_ids.into(),
            group: group.cloned(),
            arrival: None,
        }
    }

    pub(super) fn of_options(options: &'a DeliveryOptions) -> Self {
        let DeliveryOptions { qos, retain, ref subscription_ids, ref group, .. } = *options;
        Self { qos, retain, subscription_ids, group: group.as_ref(), is_paced: false }
    }
}

impl Client {
    #[inline(always)]
    pub fn deliver(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        delivery: Delivery<'_>,
        context: &mut ShardContext,
    ) {
        self.deliver_into(self.session.queue, routed, delivery, context);
    }

    /// At QoS 1 or 2 it is stored in `queue`, if one is given.
    #[inline(always)]
    pub(super) fn deliver_into(
        &mut self,
        queue: Option<QueueId>,
        routed: &mut RoutedMessage<'_>,
        delivery: Delivery<'_>,
        context: &mut ShardContext,
    ) {
        let session = &mut self.session;
        if !session.may_receive(routed.message.topic) {
            return session.count_drop(Counter::DroppedNotAuthorized, context);
        }
        let position = session.outbox.next_position;
        if delivery.qos.is_acknowledged() {
            if let Some(queue) = queue {
                return self.deliver_stored(queue, routed, delivery, context);
            }
            session.outbox.next_position += 1;
        }
        let Some(mut client) = self.connected() else {
            return self.session.count_drop(Counter::DroppedOffline, context);
        };
        if client.can_send_now(delivery.qos, position, context) {
            client.send(routed, delivery, position, context);
        } else {
            client.queue_unstored(routed, delivery, position, context);
        }
    }

    #[inline(never)]
    fn deliver_stored(
        &mut self,
        queue: QueueId,
        routed: &mut RoutedMessage<'_>,
        delivery: Delivery<'_>,
        context: &mut ShardContext,
    ) {
        let outbox = &mut self.session.outbox;
        if let Some(len_max) = context.setup.settings.max_mqueue_len
            && !outbox.claim_place(len_max, routed.message.expires_at, context.now())
        {
            return self.session.note_loss(QUEUE_TOO_LONG, routed.message.topic, context);
        }
        let position = outbox.next_position;
        outbox.next_position += 1;
        outbox.may_store_shared |= delivery.group.is_some();
        let (id, message, options) = (routed.id, routed.owned().clone(), delivery.to_options());
        let entry = Entry { position, id, message, options, is_released: false };
        context.commit.record(Change::Enqueue { queue, entry });

        if let Some(mut client) = self.connected() {
            let needs_sync = delivery.qos == QoS::ExactlyOnce;
            if !needs_sync && client.can_send_now(delivery.qos, position, context) {
                return client.send(routed, delivery, position, context);
            }
            if !client.session.outbox.ends_in_store()
                && !client.is_full(routed.message.size(), context)
            {
                let commit = needs_sync.then(|| client.connection.wake_when_synced(context));
                let synced_by = commit.unwrap_or_default();
                return client.queue(routed, delivery, position, synced_by, context);
            }
        }
        self.session.outbox.push_stored(position..position + 1);
    }
}

impl Connected<'_> {
    /// Does for all of a burst what [`Client::deliver`] does for a message that can leave at once.
    /// If one of them cannot, it does nothing and returns `false`. None may need the store.
    #[inline]
    pub fn send_burst(&mut self, burst: &EncodedBurst, context: &mut ShardContext) -> bool {
        let first = self.session.outbox.next_position;
        let id_count = if burst.qos.is_acknowledged() { burst.count() } else { 0 };
        let positions = first..first + id_count as u64;
        if !self.connection.has_room_for_all(burst, context)
            || self.session.inflight_count() + id_count > self.connection.window.into()
            || !self.can_send_now(burst.qos, positions.end.saturating_sub(1), context)
        {
            return false;
        }
        self.connection.write_all(burst, positions.clone().filter_map(packet_id_of), context);
        self.session.traffic.messages_sent += burst.count() as u64;
        if id_count > 0 {
            debug_assert!(self.session.queue.is_none());
            let (outbox, awaits) = (&mut self.session.outbox, ack_kind(burst.qos));
            (outbox.next_position, outbox.unsent_from) = (positions.end, positions.end);
            outbox.inflight.extend(positions.map(|position| Inflight { position, awaits }));
        }
        true
    }

    #[inline(never)]
    fn queue_unstored(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        delivery: Delivery<'_>,
        position: u64,
        context: &mut ShardContext,
    ) {
        if !delivery.is_paced && !self.make_room(routed.message.size(), context) {
            if !delivery.qos.is_acknowledged() {
                return self.drop_for_lack_of_room(routed.message.topic, context);
            }
            // It is queued all the same, so that it moves on or is counted when the session ends.
            if context.overflowed.last() != Some(&self.connection.key) {
                context.overflowed.push(self.connection.key);
            }
        }
        self.queue(routed, delivery, position, CommitId::default(), context);
    }

    fn queue(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        delivery: Delivery<'_>,
        position: u64,
        synced_by: CommitId,
        context: &mut ShardContext,
    ) {
        let (body, options) = (routed.body(&context.memory), delivery.to_options());
        let (outbox, is_paced) = (&mut self.session.outbox, delivery.is_paced);
        let queued = Queued { body, options, position, synced_by, is_released: false, is_paced };
        outbox.push(queued, &mut context.memory);
        if outbox.congestion.is_some() || outbox.memory_bytes() > context.client_bytes_max() / 4 {
            self.slow_down(routed.publisher, context);
        }
    }

    #[inline]
    pub fn has_room_for(&self, qos: QoS, context: &ShardContext) -> bool {
        self.connection.has_room(context)
            && (!qos.is_acknowledged()
                || self.session.inflight_count() < self.connection.window.into())
    }

    /// Whether a message could go out, with none waiting ahead of it.
    #[inline(always)]
    fn can_send_now(&self, qos: QoS, position: u64, context: &ShardContext) -> bool {
        !self.session.outbox.has_waiting() && self.can_send(qos, position, context)
    }

    #[inline(always)]
    pub(super) fn can_send(&self, qos: QoS, position: u64, context: &ShardContext) -> bool {
        let outbox = &self.session.outbox;
        self.has_room_for(qos, context)
            && context.commit.has_synced(outbox.dropped_by)
            && (!qos.is_acknowledged() || outbox.has_id_for(position))
    }

    #[inline(always)]
    pub(super) fn send(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        delivery: Delivery<'_>,
        position: u64,
        context: &mut ShardContext,
    ) {
        let Delivery { qos, retain, subscription_ids, .. } = delivery;
        let id = packet_id_of(position).filter(|_| qos.is_acknowledged());
        let dup = id.is_some() && position < self.session.outbox.unsent_from;
        let header = PublishHeader { qos, retain, dup, id, subscription_ids };
        if !self.connection.write_publish(routed, header, context) {
            self.session.note_loss(TOO_LARGE, routed.message.topic, context);
            return self.discard(qos, position, context);
        }
        let Session { outbox, traffic, .. } = self.session;
        traffic.messages_sent += 1;
        if id.is_none() {
            return;
        }
        outbox.inflight.push_back(Inflight { position, awaits: ack_kind(qos) });
        outbox.unsent_from = outbox.unsent_from.max(position + 1);
    }

    /// Gives up on a message that has left the queue unsent.
    #[cold]
    pub(super) fn discard(&mut self, qos: QoS, position: u64, context: &mut ShardContext) {
        if may_be_with_client(qos, position, self.session.outbox.unsent_from) {
            // Left unreleased, its id would make the client ignore a later message.
            return self.resend_release(position, context);
        }
        if !qos.is_acknowledged() {
            return;
        }
        self.connection.tickets.settle(position, context);
        if let Some(queue) = self.session.queue {
            context.commit.record(Change::Dequeue { queue, position });
            // After a crash any stored QoS 2 message may have been sent, so it is sent again. If
            // the crash forgot this drop, the message would follow those that had left after it.
            if qos == QoS::ExactlyOnce {
                context.commit.await_all();
                self.session.outbox.dropped_by = self.connection.wake_when_synced(context);
            }
        }
    }

    pub(super) fn resend_release(&mut self, position: u64, context: &mut ShardContext) {
        if let Some(id) = packet_id_of(position) {
            self.connection.write_ack(AckKind::PubRel, id, ReasonCode::SUCCESS, context);
        }
        let flight = Inflight { position, awaits: AckKind::PubComp };
        self.session.outbox.inflight.push_back(flight);
    }
}

impl Session {
    #[cold]
    pub(super) fn note_loss(
        &mut self,
        (counter, cause): Loss,
        topic: &[u8],
        context: &mut ShardContext,
    ) {
        self.traffic.messages_dropped += 1;
        context.note_refusal(counter, self.refused(Some(topic)), &cause);
    }

    #[cold]
    pub(super) fn count_drop(&mut self, why: Counter, context: &mut ShardContext) {
        self.traffic.messages_dropped += 1;
        context.count(why);
    }
}
