//! What a connected client sends.

use ringmq_codec::{
    Ack, AckKind, Packet, PacketId, Properties, PropertyId, PropertyList, QoS, ReasonCode,
    Subscribe, Unsubscribe,
};

use super::{Change, Client, Link, Outgoing};
use crate::history::{Filter, Grant, Kind, Message, Source};
use crate::simulation::Stage;
use crate::simulation::world::REQUEST_TOPICS;

impl Client {
    pub fn publish(&mut self, stage: &mut Stage) {
        let message = stage.compose(Source::Client(self.index), Kind::Publish, self.is_v5());
        self.send_message(message, stage);
    }

    pub fn next_request(&mut self) -> Option<usize> {
        self.speaker()?;
        self.requests.pop_front()
    }

    pub fn reply(&mut self, request: usize, stage: &mut Stage) {
        // In MQTT 3 a resent reply would answer the next request too.
        let qos =
            if self.is_v5() { stage.dice.weighted(&stage.habits.qos) } else { QoS::AtMostOnce };
        let topic = &stage.history.requests[request].response_topic;
        let mut message = Message::new(Source::Client(self.index), Kind::Publish, topic, qos);
        (message.answers, message.payload_len) = (Some(request), stage.dice.pick(&[8, 8, 200]));
        let reply = self.send_message(message, stage);
        let known = &mut stage.history.requests[request].reply;
        *known = known.or(reply);
    }

    /// Returns the message's index, unless the client cannot send it now.
    fn send_message(&mut self, mut message: Message, stage: &mut Stage) -> Option<usize> {
        let limit = stage.cluster.setup().settings.receive_maximum.get();
        let (window, uses_aliases) =
            (if self.is_v5() { limit } else { 50 }, self.profile.uses_aliases);
        let (link, session) = self.speaker()?;
        let qos = message.qos;
        if qos.is_acknowledged() && session.outgoing.len() >= window.into() {
            return None;
        }
        message.sent = Some(stage.cluster.moment());
        let message = stage.history.add_message(message);
        let id = qos.is_acknowledged().then(|| session.fresh_id());
        let awaits = if qos == QoS::ExactlyOnce { AckKind::PubRec } else { AckKind::PubAck };
        session.outgoing.extend(id.map(|id| Outgoing { id, message, awaits }));
        link.send_copy(message, id, uses_aliases, stage);
        Some(message)
    }

    pub(super) fn resend(&mut self, stage: &mut Stage) {
        let Some((link, session)) = self.speaker() else { return };
        for &Outgoing { id, message, awaits } in &session.outgoing {
            match awaits {
                AckKind::PubComp => link.send_ack(AckKind::PubRel, id, stage),
                _ => link.send_copy(message, Some(id), false, stage),
            }
        }
    }

    /// Sends up to `count` of the acknowledgements that it owes. Returns how many.
    pub fn acknowledge(&mut self, count: usize, stage: &mut Stage) -> usize {
        let Some((link, _)) = self.speaker() else { return 0 };
        let owed: Vec<_> = link.owed.drain(..count.min(link.owed.len())).collect();
        for &(kind, id, receipt) in &owed {
            if matches!(kind, AckKind::PubAck | AckKind::PubComp) {
                link.unacknowledged.remove(&id);
            }
            receipt.into_iter().for_each(|it| stage.history.receipts[it].is_acknowledged = true);
            link.send_ack(kind, id, stage);
        }
        owed.len()
    }

    pub fn subscribe(&mut self, stage: &mut Stage) {
        let mut filters = vec![stage.pick_filter(&self.profile)];
        let second = stage.pick_filter(&self.profile);
        // One SUBSCRIBE has one identifier, which must tell a group's messages apart.
        if stage.dice.percent(25)
            && second != filters[0]
            && second.group.or(filters[0].group).is_none()
        {
            filters.push(second);
        }
        self.send_subscribe(filters, stage);
    }

    pub(super) fn subscribe_to_requests(&mut self, stage: &mut Stage) {
        let own = REQUEST_TOPICS[self.index % REQUEST_TOPICS.len()];
        self.send_subscribe(vec![Filter::plain(stage.dice.pick(&[own, own, own, "r/+"]))], stage);
    }

    fn send_subscribe(&mut self, filters: Vec<Filter>, stage: &mut Stage) {
        let options: Vec<_> =
            filters.iter().map(|&it| stage.pick_options(&self.profile, it)).collect();
        let uses_identifiers = self.profile.uses_identifiers;
        let Some((id, life)) = self.begin_change(&filters, stage) else { return };
        let (sent, identifier) =
            (stage.cluster.moment(), uses_identifiers.then_some(id.get().into()));
        let grant = |(&filter, &options)| Grant {
            filter,
            options,
            identifier,
            sent,
            confirmed: None,
            doubted: None,
            revoked: None,
        };
        stage.history.lives[life].grants.extend(filters.iter().zip(&options).map(grant));
        let mut properties = PropertyList::default();
        if let Some(identifier) = identifier {
            properties.integer(PropertyId::SubscriptionIdentifier, identifier);
        }
        let texts: Vec<_> = filters.iter().map(Filter::text).collect();
        let filters = texts.iter().map(String::as_str).zip(options).collect();
        self.send(
            &Packet::Subscribe(Subscribe { id, properties: properties.as_properties(), filters }),
            stage,
        );
    }

    pub fn unsubscribe(&mut self, stage: &mut Stage) {
        let Some((_, session)) = self.speaker() else { return };
        let grants = &stage.history.lives[session.life].grants;
        // A bare base that is not itself subscribed would also remove the expressions on it.
        let has_expressions =
            |base| grants.iter().any(|it| it.filter.base == base && it.filter.label_min.is_some());
        let candidates: Vec<_> = (grants.iter())
            .filter(|it| {
                let is_held = it.confirmed.is_some() && it.doubted.is_none();
                let is_plain = it.filter.label_min.is_none();
                it.revoked.is_none() && (is_held || !is_plain || !has_expressions(it.filter.base))
            })
            .map(|grant| grant.filter)
            .collect();
        if candidates.is_empty() {
            return;
        }
        let filter = stage.dice.pick(&candidates);
        let Some((id, _)) = self.begin_change(&[filter], stage) else { return };
        let (properties, text) = (Properties::default(), filter.text());
        self.send(
            &Packet::Unsubscribe(Unsubscribe { id, properties, filters: vec![&text] }),
            stage,
        );
    }

    /// Returns the packet id and the life.
    fn begin_change(&mut self, filters: &[Filter], stage: &mut Stage) -> Option<(PacketId, usize)> {
        let (link, session) = self.speaker()?;
        let (id, grants) =
            (session.fresh_change_id(), &mut stage.history.lives[session.life].grants);
        for grant in grants.iter_mut().filter(|grant| filters.contains(&grant.filter)) {
            grant.doubted.get_or_insert(stage.cluster.moment());
        }
        link.changes.insert(id, Change { filters: filters.to_vec(), grant_count: grants.len() });
        Some((id, session.life))
    }

    fn send(&mut self, packet: &Packet<'_>, stage: &mut Stage) {
        self.speaker().into_iter().for_each(|(link, _)| link.send(packet, stage));
    }
}

impl Link {
    fn send_ack(&mut self, kind: AckKind, id: PacketId, stage: &mut Stage) {
        self.send(&Packet::Ack(Ack::new(kind, id, ReasonCode::SUCCESS)), stage);
    }

    fn send_copy(
        &mut self,
        message: usize,
        id: Option<PacketId>,
        uses_aliases: bool,
        stage: &mut Stage,
    ) {
        const ALIASES_MAX: usize = 3;
        let (_, mut post) = stage.copy_of(message, (self.socket.0, stage.history.copies.len()));
        (post.id, post.dup) = (id, stage.history.messages[message].copies.len() > 1);
        if let Some(known) = self.aliases.iter().position(|topic| *topic == post.topic) {
            post.topic.clear();
            post = post.with(PropertyId::TopicAlias, known as u32 + 1);
        } else if uses_aliases && self.aliases.len() < ALIASES_MAX {
            self.aliases.push(post.topic.clone());
            post = post.with(PropertyId::TopicAlias, self.aliases.len() as u32);
        }
        self.send(&post.to_packet(), stage);
    }
}
