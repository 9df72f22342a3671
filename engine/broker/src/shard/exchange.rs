//! A sync request on its device's shard: sending it, and ending it.

use std::sync::Arc;

use ringmq_codec::{AckKind, PacketId, QoS, ReasonCode};
use ringmq_model::{
    CallId, MessageId, Outcome, Progress, ShardId, SyncRequest, Timestamp, Undeliverable,
};
use smallvec::SmallVec;

use super::Shard;
use crate::fence::{FenceId, Stage};
use crate::parcel::{Parcel, Publisher};
use crate::request::{Awaited, Exchange, Note};
use crate::routes::Subscriber;
use crate::session::{Heading, RequestAck, RequestFlight, SessionId, ack_kind};
use crate::timers::Timer;

/// An online session with the subscriptions through which it would get a request.
type Receiver = (SessionId, SmallVec<[Subscriber; 2]>);

impl Shard {
    /// Two at most, as that is enough for a conflict.
    pub(super) fn find_receivers(&self, request: &SyncRequest) -> SmallVec<[Receiver; 2]> {
        let topic = request.message.view().topic;
        let is_online = |id: &SessionId| self.sessions[*id].connection.is_some();
        if let Some(client_id) = &request.client_id {
            let receiver = self
                .find_session(client_id)
                .filter(is_online)
                .map(|id| (id, self.routes.plain_subscriptions(topic, id)));
            return receiver
                .into_iter()
                .filter(|(_, subscriptions)| !subscriptions.is_empty())
                .collect();
        }
        let exact =
            self.routes.get(topic).into_iter().flat_map(|route| route.plain.subscribers.iter());
        let online = exact.filter(|subscriber| is_online(&subscriber.session));
        online
            .take(2)
            .map(|subscriber| (subscriber.session, SmallVec::from_slice(&[*subscriber])))
            .collect()
    }

    pub(super) fn open_exchange(
        &mut self,
        origin: ShardId,
        call: CallId,
        request: Arc<SyncRequest>,
        deadline: Timestamp,
    ) {
        let refusal = match &self.find_receivers(&request)[..] {
            [] => Outcome::NoSubscribers,
            [(id, _)] if !self.sessions[*id].may_receive(request.message.view().topic) => {
                Outcome::Undeliverable(Undeliverable::NotAuthorized)
            }
            [(id, _)] if self.sessions[*id].is_full(request.message.size(), &self.commons) => {
                Outcome::Undeliverable(Undeliverable::QueueFull)
            }
            [receiver] => return self.queue_request(origin, call, request, deadline, receiver),
            _ => Outcome::Conflict,
        };
        self.tell(origin, Note::Done(call, refusal));
    }

    fn queue_request(
        &mut self,
        origin: ShardId,
        call: CallId,
        request: Arc<SyncRequest>,
        deadline: Timestamp,
        receiver: &Receiver,
    ) {
        let (id, subscriptions) = receiver;
        let granted =
            subscriptions.iter().map(|subscriber| subscriber.qos).max().unwrap_or_default();
        let session = &mut self.sessions[*id];
        session.outbox.unsent_requests.push_back(call);
        let device = session.client;
        let connection = session.connected();
        connection.mark_dirty(&mut self.commons);
        let mut exchange = Exchange {
            origin,
            ends_at: deadline,
            device,
            connection: connection.key,
            is_v5: connection.version.is_v5(),
            qos: request.message.view().qos.min(granted),
            subscription_ids: subscriptions
                .iter()
                .filter_map(|subscriber| subscriber.identifier.map(u32::from))
                .collect(),
            visible_by: FenceId::default(),
            progress: Progress::NotSent,
            is_placeholder: false,
            request,
        };
        if self.needs_watch(&exchange) {
            exchange.visible_by = self.watch(exchange.response_topic());
            if !self.commons.fences.has_passed(Stage::Admitted, exchange.visible_by) {
                self.sessions[*id].connected().wake_at(Stage::Admitted, &mut self.commons);
            }
        }
        self.timers.set(deadline, Timer::Exchange(call));
        self.requests.exchanges.insert(call, exchange);
    }

    /// Requests go ahead of queued messages, but only onto a connection that is taking bytes.
    pub(super) fn send_requests(&mut self, id: SessionId) {
        let mut index = 0;
        while let Some(&call) = self.sessions[id].outbox.unsent_requests.get(index) {
            let (session, exchange) = (&mut self.sessions[id], &self.requests.exchanges[&call]);
            if session.connected().is_gated()
                || !session.has_room_for(exchange.qos, &self.commons)
                || !self.commons.fences.has_passed(Stage::Admitted, exchange.visible_by)
            {
                return;
            }
            if exchange.ends_at <= self.commons.now() || self.requests.is_order_in_doubt(exchange) {
                index += 1;
                continue;
            }
            let packet_id = exchange
                .qos
                .is_acknowledged()
                .then(|| session.claim_request_id(exchange.qos, &mut self.commons));
            if packet_id == Some(None) {
                return;
            }
            if self.write_request(id, call, packet_id.flatten(), false) {
                self.sessions[id].outbox.unsent_requests.remove(index);
                self.requests.mark_sent(call);
            } else {
                self.close_exchange(
                    call,
                    Some(Outcome::Undeliverable(Undeliverable::PacketTooLarge)),
                );
            }
        }
    }

    fn write_request(
        &mut self,
        id: SessionId,
        call: CallId,
        packet_id: Option<PacketId>,
        dup: bool,
    ) -> bool {
        let (session, Exchange { request, qos, subscription_ids, .. }) =
            (&mut self.sessions[id], &self.requests.exchanges[&call]);
        let mut parcel = Parcel::new(request.message.view(), MessageId(0), Publisher::UNKNOWN);
        let heading = Heading { qos: *qos, retain: false, dup, id: packet_id, subscription_ids };
        if !session.connected().write_publish(&mut parcel, heading, &mut self.commons) {
            return false;
        }
        session.traffic.messages_sent += 1;
        let awaits = ack_kind(*qos);
        session.outbox.request_flights.extend(
            packet_id.map(|packet_id| (packet_id, RequestFlight { call: Some(call), awaits })),
        );
        true
    }

    pub(super) fn handle_request_ack(&mut self, RequestAck { call, is_accepted }: RequestAck) {
        if !is_accepted {
            self.close_exchange(call, Some(Outcome::Undeliverable(Undeliverable::Rejected)));
        } else if let Some(exchange) = self.requests.exchanges.get_mut(&call) {
            exchange.progress = Progress::Acknowledged;
        }
    }

    pub(super) fn fail_unsent_requests(&mut self, id: SessionId) {
        for call in std::mem::take(&mut self.sessions[id].outbox.unsent_requests) {
            self.close_exchange(call, Some(Outcome::Undeliverable(Undeliverable::Left)));
        }
    }

    /// Unlike other messages [MQTT-4.4.0-1], a request is resent only while its caller waits, and
    /// only where a second reply could be told from the next request's.
    pub(super) fn resume_requests(&mut self, id: SessionId) {
        for (packet_id, flight) in std::mem::take(&mut self.sessions[id].outbox.request_flights) {
            let session = &mut self.sessions[id];
            let is_awaited =
                |exchange: &Exchange| exchange.is_v5 && exchange.ends_at > self.commons.now();
            if flight.awaits != AckKind::PubAck {
                session.connected().write_ack(
                    AckKind::PubRel,
                    packet_id,
                    ReasonCode::SUCCESS,
                    &mut self.commons,
                );
                session
                    .outbox
                    .request_flights
                    .insert(packet_id, RequestFlight { awaits: AckKind::PubComp, ..flight });
            } else if let Some(call) = flight.call
                && self.requests.exchanges.get(&call).is_some_and(is_awaited)
                && session.connected().version.is_v5()
                && session.has_room_for(QoS::AtLeastOnce, &self.commons)
            {
                self.write_request(id, call, Some(packet_id), true);
            }
        }
        let (session, awaited) = (&self.sessions[id], &self.requests.awaited);
        if !awaited.is_empty() {
            let topics =
                session.subscriptions.iter().map(|it| Awaited::Topic(it.filter.as_bytes()));
            let keys = topics.chain([Awaited::Client(&session.client_id)]);
            self.review_awaiting(keys.flat_map(|key| awaited.get(key)).copied().collect());
        }
    }

    pub(super) fn time_out_exchange(&mut self, call: CallId) {
        match self.requests.exchanges.get(&call) {
            Some(exchange) if exchange.is_placeholder => self.close_exchange(call, None),
            Some(&Exchange { origin, progress, .. }) => {
                self.cancel_exchange(call);
                self.tell(origin, Note::Done(call, Outcome::Timeout(progress)));
            }
            None => {}
        }
    }

    pub(super) fn cancel_exchange(&mut self, call: CallId) {
        if let Some((_, request)) = self.requests.awaits.remove(&call) {
            self.requests.awaited.remove(Awaited::of(&request), call);
        }
        let Some(exchange) =
            self.requests.exchanges.get_mut(&call).filter(|exchange| !exchange.is_placeholder)
        else {
            return;
        };
        if exchange.is_v5 || exchange.progress == Progress::NotSent {
            return self.close_exchange(call, None);
        }
        // Only its place in the order will tell an MQTT 3 device's late reply from the next one.
        self.timers.cancel(exchange.ends_at, Timer::Exchange(call));
        exchange.ends_at = self.commons.now() + exchange.request.late_reply_grace;
        self.timers.set(exchange.ends_at, Timer::Exchange(call));
        self.requests.mark_placeholder(call);
    }

    pub(super) fn close_exchange(&mut self, call: CallId, outcome: Option<Outcome>) {
        let Some(exchange) = self.requests.remove_exchange(call) else { return };
        self.timers.cancel(exchange.ends_at, Timer::Exchange(call));
        if self.needs_watch(&exchange) {
            self.unwatch(exchange.response_topic());
        }
        // Other requests may have waited behind this one.
        if (exchange.progress == Progress::NotSent || !exchange.is_v5)
            && let Some(id) = self.sessions.find_by_hash(exchange.device)
            && let session = &mut self.sessions[id]
            && !session.outbox.unsent_requests.is_empty()
        {
            let unsent = &mut session.outbox.unsent_requests;
            unsent.iter().position(|other| *other == call).and_then(|index| unsent.remove(index));
            session.connected().mark_dirty(&mut self.commons);
        }
        if let Some(outcome) = outcome.filter(|_| !exchange.is_placeholder) {
            self.tell(exchange.origin, Note::Done(call, outcome));
        }
    }

    pub(super) fn start_awaiting(
        &mut self,
        origin: ShardId,
        call: CallId,
        request: Arc<SyncRequest>,
    ) {
        let has_appeared = !self.find_receivers(&request).is_empty();
        self.requests.awaited.add(Awaited::of(&request), call);
        self.requests.awaits.insert(call, (origin, request));
        if has_appeared {
            self.tell(origin, Note::Appeared(call));
        }
    }

    /// This client has subscribed, or someone has subscribed to this topic.
    pub(super) fn offer_to_awaiting(&mut self, key: Awaited<'_>) {
        if !self.requests.awaited.is_empty() {
            self.review_awaiting(self.requests.awaited.get(key).to_vec());
        }
    }

    fn review_awaiting(&mut self, calls: Vec<CallId>) {
        for call in calls {
            if let Some((origin, request)) = self.requests.awaits.get(&call)
                && !self.find_receivers(request).is_empty()
            {
                self.tell(*origin, Note::Appeared(call));
            }
        }
    }
}
