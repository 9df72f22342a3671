//! Takes a message from a matching subscription to the wire, or to wherever it must wait.

use std::sync::Arc;

use ringmq_codec::{AckKind, QoS, ReasonCode};
use ringmq_model::Counter;
use ringmq_model::storage::{Change, Entry, Terms};

use super::congestion::QUEUE_FULL;
use super::outbox::{Inflight, Queued, may_be_with_client, packet_id_of};
use super::{Heading, Session, ack_kind};
use crate::burst::Burst;
use crate::commons::Commons;
use crate::fence::{FenceId, Stage};
use crate::parcel::Parcel;

/// A drop that a limit causes: its counter, and its words in the log.
pub(super) type Loss = (Counter, &'static str);

const QUEUE_TOO_LONG: Loss =
    (Counter::DroppedQueueFull, "dropped a message, as its session holds mqtt.max_mqueue_len");
const TOO_LARGE: Loss =
    (Counter::DroppedTooLarge, "dropped a message above its reader's Maximum Packet Size");

/// The borrowed form of [`Terms`].
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: &'a [u32],
    pub group: Option<&'a Arc<str>>,
    /// See [`Queued::is_paced`].
    pub is_paced: bool,
}

impl<'a> Offer<'a> {
    fn to_terms(self) -> Terms {
        let Self { qos, retain, subscription_ids, group, .. } = self;
        Terms { qos, retain, subscription_ids: subscription_ids.into(), group: group.cloned() }
    }

    pub(super) fn of_terms(terms: &'a Terms) -> Self {
        let Terms { qos, retain, ref subscription_ids, ref group } = *terms;
        Self { qos, retain, subscription_ids, group: group.as_ref(), is_paced: false }
    }
}

impl Session {
    #[inline]
    pub fn may_receive(&self, topic: &[u8]) -> bool {
        self.permissions.is_unrestricted() || self.permissions.may_receive(topic)
    }

    #[inline(always)]
    pub fn deliver(&mut self, parcel: &mut Parcel<'_>, offer: Offer<'_>, commons: &mut Commons) {
        if !self.may_receive(parcel.message.topic) {
            return self.count_drop(Counter::DroppedNotAuthorized, commons);
        }
        let position = self.outbox.next_position;
        if offer.qos.is_acknowledged() {
            if self.queue.is_some() {
                return self.deliver_stored(parcel, offer, commons);
            }
            self.outbox.next_position += 1;
        }
        if !self.outbox.has_waiting() && self.can_send(offer.qos, position, commons) {
            self.send(parcel, offer, position, commons);
        } else {
            self.keep_volatile(parcel, offer, position, commons);
        }
    }

    /// Does for all of a burst what [`Self::deliver`] does for a message that can leave at once.
    /// If one of them cannot, it does nothing and returns `false`. None may need the store.
    #[inline]
    pub fn send_burst(&mut self, burst: &mut Burst, granted: QoS, commons: &mut Commons) -> bool {
        let is_allowed = self.permissions.is_unrestricted()
            || burst.parcels().all(|parcel| self.may_receive(parcel.message.topic));
        let Some(connection) = self.connection.as_ref().filter(|_| is_allowed) else {
            return false;
        };
        let packets = burst.packets(connection.version, granted, commons);
        let (qos, first) = (packets.qos, self.outbox.next_position);
        let id_count = if qos.is_acknowledged() { packets.count() } else { 0 };
        let positions = first..first + id_count as u64;
        if self.outbox.has_waiting()
            || !connection.has_room_for_all(packets, commons)
            || self.outbox.inflight_count() + id_count > connection.window.into()
            || !self.can_send(qos, positions.end.saturating_sub(1), commons)
        {
            return false;
        }
        self.connected().write_all(packets, positions.clone().filter_map(packet_id_of), commons);
        self.traffic.messages_sent += packets.count() as u64;
        if id_count > 0 {
            debug_assert!(self.queue.is_none());
            let awaits = ack_kind(qos);
            (self.outbox.next_position, self.outbox.unsent_from) = (positions.end, positions.end);
            let flight = |position| Inflight { position, awaits, shared: None };
            self.outbox.inflight.extend(positions.map(flight));
        }
        true
    }

    #[inline(never)]
    fn keep_volatile(
        &mut self,
        parcel: &mut Parcel<'_>,
        offer: Offer<'_>,
        position: u64,
        commons: &mut Commons,
    ) {
        let Some(key) = self.connection.as_ref().map(|connection| connection.key) else {
            return self.count_drop(Counter::DroppedOffline, commons);
        };
        if !offer.is_paced && !self.make_room(parcel.message.size(), commons) {
            if !offer.qos.is_acknowledged() {
                return self.note_loss(QUEUE_FULL, parcel.message.topic, commons);
            }
            // It is queued all the same, so that it moves on or is counted when the session ends.
            if commons.overflowed.last() != Some(&key) {
                commons.overflowed.push(key);
            }
        }
        self.keep(parcel, offer, position, FenceId::default(), commons);
    }

    #[inline(never)]
    fn deliver_stored(&mut self, parcel: &mut Parcel<'_>, offer: Offer<'_>, commons: &mut Commons) {
        let Some(queue) = self.queue else { return };
        if let Some(len_max) = commons.limits.stored_len
            && !self.outbox.claim_place(len_max, parcel.message.expires_at, commons.now())
        {
            return self.note_loss(QUEUE_TOO_LONG, parcel.message.topic, commons);
        }
        let position = self.outbox.next_position;
        self.outbox.next_position += 1;
        self.outbox.may_store_shared |= offer.group.is_some();
        let (id, message) = (parcel.id, parcel.owned().clone());
        let entry = Entry { position, id, message, terms: offer.to_terms(), is_released: false };
        commons.journal.record(Change::Enqueue { queue, entry });

        let needs_sync = offer.qos == QoS::ExactlyOnce;
        if !needs_sync && !self.outbox.has_waiting() && self.can_send(offer.qos, position, commons)
        {
            return self.send(parcel, offer, position, commons);
        }
        let spills = self.outbox.ends_in_store() || self.is_full(parcel.message.size(), commons);
        match &mut self.connection {
            Some(connection) if !spills => {
                let synced_by = needs_sync.then(|| connection.wake_at(Stage::Synced, commons));
                self.keep(parcel, offer, position, synced_by.unwrap_or_default(), commons);
            }
            _ => self.outbox.push_stored(position..position + 1),
        }
    }

    fn keep(
        &mut self,
        parcel: &mut Parcel<'_>,
        offer: Offer<'_>,
        position: u64,
        synced_by: FenceId,
        commons: &mut Commons,
    ) {
        let queued = Queued {
            held: parcel.held(&commons.memory),
            terms: offer.to_terms(),
            position,
            synced_by,
            is_released: false,
            is_paced: offer.is_paced,
        };
        self.outbox.push(queued, &mut commons.memory);
        if self.outbox.congestion.is_some()
            || self.outbox.memory_bytes() > commons.client_bytes_max() / 4
        {
            self.slow_down(parcel.publisher, commons);
        }
    }

    #[inline]
    pub fn has_room_for(&self, qos: QoS, commons: &Commons) -> bool {
        self.connection.as_ref().is_some_and(|connection| {
            connection.has_room(commons)
                && (!qos.is_acknowledged()
                    || self.outbox.inflight_count() < connection.window.into())
        })
    }

    #[inline(always)]
    pub(super) fn can_send(&self, qos: QoS, position: u64, commons: &Commons) -> bool {
        self.has_room_for(qos, commons)
            && commons.fences.has_passed(Stage::Synced, self.outbox.dropped_by)
            && (!qos.is_acknowledged()
                || (self.outbox.has_id_for(position)
                    && self.outbox.unacknowledged_bytes <= commons.limits.client_bytes / 4))
    }

    #[inline(always)]
    pub(super) fn send(
        &mut self,
        parcel: &mut Parcel<'_>,
        offer: Offer<'_>,
        position: u64,
        commons: &mut Commons,
    ) {
        let Offer { qos, retain, subscription_ids, .. } = offer;
        let id = packet_id_of(position).filter(|_| qos.is_acknowledged());
        let dup = id.is_some() && position < self.outbox.unsent_from;
        let heading = Heading { qos, retain, dup, id, subscription_ids };
        if !self.connected().write_publish(parcel, heading, commons) {
            self.note_loss(TOO_LARGE, parcel.message.topic, commons);
            return self.discard(qos, position, commons);
        }
        self.traffic.messages_sent += 1;
        if id.is_none() {
            return;
        }
        let awaits = ack_kind(qos);
        // A QoS 2 message that was sent goes to no other member [MQTT-4.8.2-5].
        let shared = offer.group.filter(|_| awaits == AckKind::PubAck && self.queue.is_none()).map(
            |group| {
                self.outbox.unacknowledged_bytes += parcel.message.size();
                Box::new((parcel.held(&commons.memory), Arc::clone(group)))
            },
        );
        self.outbox.inflight.push_back(Inflight { position, awaits, shared });
        self.outbox.unsent_from = self.outbox.unsent_from.max(position + 1);
    }

    /// Gives up on a message that has left the queue unsent.
    #[cold]
    pub(super) fn discard(&mut self, qos: QoS, position: u64, commons: &mut Commons) {
        if may_be_with_client(qos, position, self.outbox.unsent_from) {
            // Left unreleased, its id would make the client ignore a later message.
            self.resend_release(position, commons);
        } else if let Some(queue) = self.queue.filter(|_| qos.is_acknowledged()) {
            commons.journal.record(Change::Dequeue { queue, position });
            // After a crash any stored QoS 2 message may have been sent, so it is sent again. If
            // the crash forgot this drop, the message would follow those that had left after it.
            if qos == QoS::ExactlyOnce {
                commons.journal.await_all();
                self.outbox.dropped_by = self.connected().wake_at(Stage::Synced, commons);
            }
        }
    }

    pub(super) fn resend_release(&mut self, position: u64, commons: &mut Commons) {
        if let Some(id) = packet_id_of(position) {
            self.connected().write_ack(AckKind::PubRel, id, ReasonCode::SUCCESS, commons);
        }
        self.outbox.inflight.push_back(Inflight {
            position,
            awaits: AckKind::PubComp,
            shared: None,
        });
    }

    #[cold]
    pub(super) fn note_loss(
        &mut self,
        (counter, cause): Loss,
        topic: &[u8],
        commons: &mut Commons,
    ) {
        self.traffic.messages_dropped += 1;
        commons.note_refusal(counter, self.refused(Some(topic)), &cause);
    }

    #[cold]
    pub fn count_drop(&mut self, why: Counter, commons: &mut Commons) {
        self.traffic.messages_dropped += 1;
        commons.count(why);
    }
}
