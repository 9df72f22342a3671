//! What a connected client sends.

use ringmq_codec::{
    Ack, AckKind, Packet, PacketId, Properties, PropertyId, PropertyList, QoS, ReasonCode,
    Subscribe, Unsubscribe,
};

use super::{Change, Client, Connection, Outgoing};
use crate::history::{Filter, Kind, Message, Source, Subscription};
use crate::simulation::Context;
use crate::simulation::world::REQUEST_TOPICS;

impl Client {
    pub fn publish(&mut self, context: &mut Context) {
        let message = context.compose(Source::Client(self.index), Kind::Publish, self.is_v5());
        self.send_message(message, context);
    }

    pub fn next_request(&mut self) -> Option<usize> {
        self.sender()?;
        self.requests.pop_front()
    }

    pub fn reply(&mut self, request: usize, context: &mut Context) {
        // In MQTT 3 a resent reply would answer the next request too.
        let qos = if self.is_v5() {
            context.random.weighted(&context.workload.qos)
        } else {
            QoS::AtMostOnce
        };
        let topic = &context.history.requests[request].response_topic;
        let mut message = Message::new(Source::Client(self.index), Kind::Publish, topic, qos);
        (message.answers, message.payload_len) = (Some(request), context.random.pick(&[8, 8, 200]));
        let reply = self.send_message(message, context);
        let known = &mut context.history.requests[request].reply;
        *known = known.or(reply);
    }

    /// Returns the message's index, unless the client cannot send it now.
    fn send_message(&mut self, mut message: Message, context: &mut Context) -> Option<usize> {
        let limit = context.machine.setup().settings.receive_maximum.get();
        let (window, uses_aliases) =
            (if self.is_v5() { limit } else { 50 }, self.profile.uses_aliases);
        let (connection, session) = self.sender()?;
        let qos = message.qos;
        if qos.is_acknowledged() && session.outgoing.len() >= window.into() {
            return None;
        }
        message.sent = Some(context.machine.moment());
        let message = context.history.add_message(message);
        let id = qos.is_acknowledged().then(|| session.fresh_id());
        let awaits = if qos == QoS::ExactlyOnce { AckKind::PubRec } else { AckKind::PubAck };
        session.outgoing.extend(id.map(|id| Outgoing { id, message, awaits }));
        connection.send_copy(message, id, uses_aliases, context);
        Some(message)
    }

    pub(super) fn resend(&mut self, context: &mut Context) {
        let Some((connection, session)) = self.sender() else { return };
        for &Outgoing { id, message, awaits } in &session.outgoing {
            match awaits {
                AckKind::PubComp => connection.send_ack(AckKind::PubRel, id, context),
                _ => connection.send_copy(message, Some(id), false, context),
            }
        }
    }

    /// Sends up to `count` of the acknowledgements that it owes. Returns how many.
    pub fn acknowledge(&mut self, count: usize, context: &mut Context) -> usize {
        let Some((connection, _)) = self.sender() else { return 0 };
        let owed: Vec<_> = connection.owed.drain(..count.min(connection.owed.len())).collect();
        for &(kind, id, receipt) in &owed {
            if matches!(kind, AckKind::PubAck | AckKind::PubComp) {
                connection.unacknowledged.remove(&id);
            }
            receipt.into_iter().for_each(|it| context.history.receipts[it].is_acknowledged = true);
            connection.send_ack(kind, id, context);
        }
        owed.len()
    }

    pub fn subscribe(&mut self, context: &mut Context) {
        let mut filters = vec![context.pick_filter(&self.profile)];
        let second = context.pick_filter(&self.profile);
        // One SUBSCRIBE has one identifier, which must tell a group's messages apart.
        if context.random.percent(25)
            && second != filters[0]
            && second.group.or(filters[0].group).is_none()
        {
            filters.push(second);
        }
        self.send_subscribe(filters, context);
    }

    pub(super) fn subscribe_to_requests(&mut self, context: &mut Context) {
        let own = REQUEST_TOPICS[self.index % REQUEST_TOPICS.len()];
        self.send_subscribe(
            vec![Filter::plain(context.random.pick(&[own, own, own, "r/+"]))],
            context,
        );
    }

    fn send_subscribe(&mut self, filters: Vec<Filter>, context: &mut Context) {
        let options: Vec<_> =
            filters.iter().map(|&it| context.pick_options(&self.profile, it)).collect();
        let uses_identifiers = self.profile.uses_identifiers;
        let Some((id, session_record)) = self.begin_change(&filters, context) else { return };
        let (sent, identifier) =
            (context.machine.moment(), uses_identifiers.then_some(id.get().into()));
        let subscription = |(&filter, &options)| Subscription {
            filter,
            options,
            identifier,
            sent,
            confirmed: None,
            removal_requested: None,
            removal_confirmed: None,
        };
        context.history.sessions[session_record]
            .subscriptions
            .extend(filters.iter().zip(&options).map(subscription));
        let mut properties = PropertyList::default();
        if let Some(identifier) = identifier {
            properties.integer(PropertyId::SubscriptionIdentifier, identifier);
        }
        let texts: Vec<_> = filters.iter().map(Filter::text).collect();
        let filters = texts.iter().map(String::as_str).zip(options).collect();
        self.send(
            &Packet::Subscribe(Subscribe { id, properties: properties.as_properties(), filters }),
            context,
        );
    }

    pub fn unsubscribe(&mut self, context: &mut Context) {
        let Some((_, session)) = self.sender() else { return };
        let subscriptions = &context.history.sessions[session.session_record].subscriptions;
        // A bare base that is not itself subscribed would also remove the expressions on it.
        let has_expressions = |base| {
            subscriptions.iter().any(|it| it.filter.base == base && it.filter.label_min.is_some())
        };
        let candidates: Vec<_> = (subscriptions.iter())
            .filter(|it| {
                let is_held = it.confirmed.is_some() && it.removal_requested.is_none();
                let is_plain = it.filter.label_min.is_none();
                it.removal_confirmed.is_none()
                    && (is_held || !is_plain || !has_expressions(it.filter.base))
            })
            .map(|subscription| subscription.filter)
            .collect();
        if candidates.is_empty() {
            return;
        }
        let filter = context.random.pick(&candidates);
        let Some((id, _)) = self.begin_change(&[filter], context) else { return };
        let (properties, text) = (Properties::default(), filter.text());
        self.send(
            &Packet::Unsubscribe(Unsubscribe { id, properties, filters: vec![&text] }),
            context,
        );
    }

    /// Returns the packet id and the index of the session's record.
    fn begin_change(
        &mut self,
        filters: &[Filter],
        context: &mut Context,
    ) -> Option<(PacketId, usize)> {
        let (connection, session) = self.sender()?;
        let (id, subscriptions) = (
            session.fresh_change_id(),
            &mut context.history.sessions[session.session_record].subscriptions,
        );
        for subscription in
            subscriptions.iter_mut().filter(|subscription| filters.contains(&subscription.filter))
        {
            subscription.removal_requested.get_or_insert(context.machine.moment());
        }
        connection.changes.insert(
            id,
            Change { filters: filters.to_vec(), subscription_count: subscriptions.len() },
        );
        Some((id, session.session_record))
    }

    fn send(&mut self, packet: &Packet<'_>, context: &mut Context) {
        self.sender().into_iter().for_each(|(connection, _)| connection.send(packet, context));
    }
}

impl Connection {
    fn send_ack(&mut self, kind: AckKind, id: PacketId, context: &mut Context) {
        self.send(&Packet::Ack(Ack::new(kind, id, ReasonCode::SUCCESS)), context);
    }

    fn send_copy(
        &mut self,
        message: usize,
        id: Option<PacketId>,
        uses_aliases: bool,
        context: &mut Context,
    ) {
        const ALIASES_MAX: usize = 3;
        let (_, mut publish) =
            context.copy_of(message, (self.socket.0, context.history.copies.len()));
        (publish.id, publish.dup) = (id, context.history.messages[message].copies.len() > 1);
        if let Some(known) = self.aliases.iter().position(|topic| *topic == publish.topic) {
            publish.topic.clear();
            publish = publish.with(PropertyId::TopicAlias, known as u32 + 1);
        } else if uses_aliases && self.aliases.len() < ALIASES_MAX {
            self.aliases.push(publish.topic.clone());
            publish = publish.with(PropertyId::TopicAlias, self.aliases.len() as u32);
        }
        self.send(&publish.to_packet(), context);
    }
}
