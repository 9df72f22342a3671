//! The steps of one publish: a client's PUBLISH (3.3.4), or one from the broker's own queue.

use std::ops::ControlFlow::{self, Break, Continue};

use ringmq_codec::{
    Frame, PacketId, PropertyId, PropertyList, Publish, QoS, ReasonCode, Value, Version, Violation,
};
use ringmq_model::{Counter, MessageRef, Outcome};

use super::Shard;
use crate::connect_request::check_topic_depth;
use crate::fence::Waiter;
use crate::ids::{ConnectionKey, Publisher, SessionId, Stage};
use crate::message::RoutedMessage;
use crate::presence::{InternalPublish, OnRouted};
use crate::publish_order::Path;
use crate::session::{Connected, Phase};

impl Shard {
    #[inline(never)]
    pub(super) fn handle_publish(
        &mut self,
        id: SessionId,
        publish: &Publish<'_>,
        frame: Frame<'_>,
        version: Version,
    ) -> Result<ControlFlow<()>, Violation> {
        let Some(mut client) = self.sessions.connected(id) else { return Ok(Break(())) };
        let Publish { qos, retain, topic, properties, payload, .. } = *publish;
        let (mut alias, mut expires_at) = (None, None);
        for property in properties.iter() {
            match property {
                (PropertyId::TopicAlias, Value::Integer(value)) => alias = Some(value),
                (PropertyId::MessageExpiryInterval, Value::Integer(seconds)) => {
                    expires_at = Some(self.context.now().plus_seconds(seconds));
                }
                (PropertyId::SubscriptionIdentifier, _) => {
                    return Err(Violation::protocol(
                        "a client's PUBLISH has a Subscription Identifier",
                    ));
                }
                _ => {}
            }
        }
        let mut message = MessageRef { topic, properties, payload, qos, retain, expires_at };
        let is_forwardable = alias.is_none() && expires_at.is_none();
        let (aliased, mut forwarded);
        if let Some(alias) = alias {
            aliased = client.resolve_alias(alias, topic, &mut self.context)?;
            message.topic = &aliased;
        } else if topic.is_empty() {
            return Err(Violation::protocol("the topic name is empty and there is no alias"));
        }
        if !is_forwardable {
            forwarded = PropertyList::default();
            let per_hop = [PropertyId::TopicAlias, PropertyId::MessageExpiryInterval];
            forwarded.append_except(properties, &per_hop);
            message.properties = forwarded.as_properties();
        }
        check_topic_depth(message.topic, &self.context.setup.settings)?;

        let publisher = Publisher {
            client_hash: client.session.client_hash,
            session: Some((self.context.shard, id)),
        };
        let mut routed =
            RoutedMessage::new(message, self.context.commit.fresh_message_id(), publisher);
        if is_forwardable && !frame.is_padded() {
            routed.reuse(frame, version);
        }
        let path = Path::of(&message, &self.context);
        if client.connection.phase == Phase::Closing {
            return Ok(self.drain_on_close(id, &mut routed));
        }
        if !client.connection.order.allows(path, &self.context.fences) {
            client.connection.wait_for_fence(Stage::Handled, &mut self.context);
            return Ok(Break(()));
        }
        if client.receive(qos, publish.id, &mut self.context)? {
            let resent_on = publish.dup.then_some(client.connection.key);
            self.route_and_answer(id, &mut routed, path, publish.id, resent_on)?;
        }
        Ok(Continue(()))
    }

    #[inline]
    fn route_and_answer(
        &mut self,
        id: SessionId,
        routed: &mut RoutedMessage<'_>,
        path: Path,
        packet_id: Option<PacketId>,
        resent_on: Option<ConnectionKey>,
    ) -> Result<(), Violation> {
        let qos = routed.message.qos;
        if let Err(refusal) = self.check_publish(id, &routed.message) {
            let client = self.sessions.connected(id);
            return client.map_or(Ok(()), |mut it| {
                it.refuse_publish(qos, packet_id, refusal, &mut self.context)
            });
        }
        let changes_before = self.context.commit.awaited_changes();
        // Once a QoS 2 id is stored a resend is ignored, so no crash may leave the routing half done.
        let must_finish = packet_id.is_some_and(|packet_id| {
            qos == QoS::ExactlyOnce
                && self.sessions[id].note_incoming(packet_id, &mut self.context)
                && self.publishing().may_be_stored_elsewhere(&routed.message)
        });
        if must_finish {
            let author = self.sessions[id].author();
            self.context.begin_routing(routed.id, routed.owned().clone(), author);
        }
        let outcome = self.publishing().publish(routed, path, |sessions| sessions[id].author());
        if must_finish {
            self.context.end_routing(routed.id);
        }
        if !resent_on.is_some_and(|key| self.sync_requests().predates_request(key, routed)) {
            self.sync_requests().observe_reply(routed, outcome.watchers);
        }

        let Some(mut client) = self.sessions.connected(id) else { return Ok(()) };
        let context = &mut self.context;
        let is_under_way =
            !outcome.shards.is_empty() || context.commit.awaited_changes() != changes_before;
        if let Some(packet_id) = packet_id {
            let code = if outcome.had_audience {
                ReasonCode::SUCCESS
            } else {
                ReasonCode::NO_MATCHING_SUBSCRIBERS
            };
            client.acknowledge_publish(qos, packet_id, code, is_under_way, context);
        }
        if !outcome.shards.is_empty() {
            client.connection.order.note(path, &context.fences);
        }
        if is_under_way
            && (context.links.is_overdrawn(outcome.shards)
                || context.commit.unsynced_bytes() > context.setup.tuning.unsynced_bytes_max)
        {
            client.connection.wait_for_fence(Stage::Synced, context);
        }
        self.sessions.apply_slowdowns(context);
        if let Some(rate) = context.setup.settings.max_publish_rate
            && let Some(mut client) = self.sessions.connected(id)
        {
            client.limit_rate(rate.get(), context);
        }
        Ok(())
    }

    #[inline(always)]
    fn check_publish(&mut self, id: SessionId, message: &MessageRef<'_>) -> Result<(), Violation> {
        let lacks_room = self.publishing().lacks_room_for(message);
        self.sessions[id].check_publish(message, lacks_room, &mut self.context)
    }

    /// A connection is being closed and cannot wait. Its unread messages go through the broker's own
    /// queue, which keeps their order, and are not acknowledged. QoS 2 is left to be sent again.
    #[cold]
    fn drain_on_close(&mut self, id: SessionId, routed: &mut RoutedMessage<'_>) -> ControlFlow<()> {
        if routed.message.qos == QoS::ExactlyOnce {
            return Break(());
        }
        if self.check_publish(id, &routed.message).is_ok()
            && let Some(Connected { session, connection }) = self.sessions.connected(id)
        {
            let will_be_resent = session.queue.is_some() && routed.message.qos.is_acknowledged();
            self.internal_publishes.follow(connection.order);
            self.internal_publishes.push(InternalPublish {
                message: routed.owned().clone(),
                id: routed.id,
                client_hash: session.client_hash,
                author: session.author(),
                on_routed: if will_be_resent { OnRouted::Nothing } else { OnRouted::MatchReply },
            });
        }
        Continue(())
    }

    #[inline]
    pub(super) fn route_internal_publishes(&mut self) {
        while let Some(publish) = self.internal_publishes.pop(&mut self.sessions, &mut self.context)
        {
            self.route_internal_publish(*publish);
        }
    }

    fn route_internal_publish(&mut self, publish: InternalPublish) {
        let InternalPublish { message, id, client_hash, author, on_routed } = publish;
        let mut routed =
            RoutedMessage::of_owned(&message, id, Publisher { client_hash, session: None });
        if let OnRouted::Answer(call) = on_routed
            && self.publishing().lacks_room_for(&routed.message)
        {
            self.context.count(Counter::RefusedStoreFull);
            return self.context.answer(call, Outcome::StoreFull);
        }
        let path = Path::of(&routed.message, &self.context);
        let outcome = self.publishing().publish(&mut routed, path, |_| author);
        if !outcome.shards.is_empty() {
            self.internal_publishes.note_sent(path, &self.context);
        }
        match on_routed {
            OnRouted::Nothing => {}
            OnRouted::MatchReply => {
                self.sync_requests().observe_reply(&mut routed, outcome.watchers)
            }
            OnRouted::EndRouting => self.context.end_routing(id),
            OnRouted::Answer(id) => {
                self.sync_requests().observe_reply(&mut routed, outcome.watchers);
                let had_audience = outcome.had_audience;
                self.context.fences.wait(Stage::Synced, Waiter::Call { id, had_audience });
            }
        }
    }
}
