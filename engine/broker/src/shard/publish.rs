//! The steps of one publish: a client's PUBLISH (3.3.4), or an API call's.

use std::ops::ControlFlow::{self, Break, Continue};

use ringmq_codec::{
    Frame, PacketId, PropertyId, PropertyList, Publish, QoS, ReasonCode, Value, Version, Violation,
};
use ringmq_model::{Author, CallId, Message, MessageRef, ShardId};

use super::Shard;
use crate::connect_request::check_topic_depth;
use crate::fence::{Needs, Waiter};
use crate::ids::{ConnectionKey, Publisher, SessionId, Stage};
use crate::link::{LinkMessage, RetainedMessage};
use crate::message::RoutedMessage;
use crate::session::{Phase, WaitReason};

/// What a PUBLISH says beside its message.
#[derive(Clone, Copy)]
struct Envelope {
    packet_id: Option<PacketId>,
    /// The connection, if the packet is marked as a resend.
    resent_on: Option<ConnectionKey>,
    is_correlated: bool,
    /// What the full home of a retained message has said of it.
    may_replace: Option<bool>,
}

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
        let (mut alias, mut expires_at, mut is_correlated) = (None, None, false);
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
                (PropertyId::CorrelationData, _) => is_correlated = true,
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

        let publisher =
            Publisher::client(client.session.client_hash, Some((self.context.shard, id)));
        let mut routed =
            RoutedMessage::new(message, self.context.commit.fresh_message_id(), publisher);
        if is_forwardable && !frame.is_padded() {
            routed.reuse(frame, version);
        }
        if client.connection.phase == Phase::Closing {
            return Ok(self.drain_on_close(id, &mut routed));
        }
        let may_replace = if retain { client.connection.take_retained_room() } else { None };
        if self.retained.has_full_home()
            && may_replace.is_none()
            && let Some(home) = self.retained.full_home_of(&routed.message, &self.context)
            && home != self.context.shard
        {
            client.connection.begin_wait(WaitReason::RetainedRoom);
            let key = client.connection.key;
            self.ask_to_replace(home, key, &routed.message);
            return Ok(Break(()));
        }
        if client.receive(qos, publish.id, &mut self.context)? {
            let (packet_id, resent_on) = (publish.id, publish.dup.then_some(client.connection.key));
            let envelope = Envelope { packet_id, resent_on, is_correlated, may_replace };
            self.route_and_answer(id, &mut routed, envelope)?;
        }
        Ok(Continue(()))
    }

    #[cold]
    fn ask_to_replace(&mut self, home: ShardId, key: ConnectionKey, message: &MessageRef<'_>) {
        let question = RetainedMessage::AskToReplace(key, message.topic.into(), message.size());
        self.context.links.send(home, LinkMessage::Retained(question));
    }

    #[inline]
    fn route_and_answer(
        &mut self,
        id: SessionId,
        routed: &mut RoutedMessage<'_>,
        Envelope { packet_id, resent_on, is_correlated, may_replace }: Envelope,
    ) -> Result<(), Violation> {
        let qos = routed.message.qos;
        if let Err(refusal) = self.check_publish(id, &routed.message, may_replace) {
            let client = self.sessions.connected(id);
            return client.map_or(Ok(()), |mut it| {
                it.refuse_publish(qos, packet_id, refusal, &mut self.context)
            });
        }
        // Once a QoS 2 id is stored, a resend is ignored.
        let is_id_stored = packet_id.is_some_and(|packet_id| {
            qos == QoS::ExactlyOnce && self.sessions[id].note_incoming(packet_id, &mut self.context)
        });
        let must_finish =
            is_id_stored && self.publishing().begin_once(routed, |sessions| sessions[id].author());
        let outcome = self.publishing().publish(routed, |sessions| sessions[id].author());
        let needs = Needs { commit: outcome.needs.commit | is_id_stored, ..outcome.needs };
        if must_finish {
            self.context.end_routing(routed.id, needs);
        }
        if !resent_on.is_some_and(|key| self.sync_requests().predates_request(key, routed)) {
            self.sync_requests().observe_reply(routed, is_correlated);
        }

        let Some(mut client) = self.sessions.connected(id) else { return Ok(()) };
        let context = &mut self.context;
        if let Some(packet_id) = packet_id {
            let code = if outcome.had_audience {
                ReasonCode::SUCCESS
            } else {
                ReasonCode::NO_MATCHING_SUBSCRIBERS
            };
            client.acknowledge_publish(qos, packet_id, code, needs, context);
        }
        // It waits for credit only where its own message has gone past that.
        let overdrawn = Needs {
            handled: (needs.handled | needs.synced) & context.links.overdrawn(Stage::Handled),
            synced: needs.synced & context.links.overdrawn(Stage::Synced),
            commit: needs.commit
                && context.commit.unsynced_bytes() > context.setup.tuning.unsynced_bytes_max,
        };
        if !overdrawn.is_nothing() {
            client.connection.wait_for(overdrawn, context);
        }
        if context.work.is_read_spent() && (needs.commit || !needs.synced.is_empty()) {
            // Storing it for many sessions may go on after it is handled.
            client.connection.wait_for(needs, context);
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
    fn check_publish(
        &mut self,
        id: SessionId,
        message: &MessageRef<'_>,
        may_replace: Option<bool>,
    ) -> Result<(), Violation> {
        let no_room = self.publishing().check_room(message, may_replace);
        self.sessions[id].check_publish(message, no_room, &mut self.context)
    }

    /// A connection is being closed and cannot wait. Its unread messages are routed, and are not
    /// acknowledged. QoS 2 is left to be sent again.
    #[cold]
    fn drain_on_close(&mut self, id: SessionId, routed: &mut RoutedMessage<'_>) -> ControlFlow<()> {
        if routed.message.qos == QoS::ExactlyOnce {
            return Break(());
        }
        if self.check_publish(id, &routed.message, None).is_ok() {
            routed.publisher = Publisher::client(routed.publisher.client_hash, None);
            self.publishing().publish(routed, |sessions| sessions[id].author());
            let will_be_resent =
                self.sessions[id].queue.is_some() && routed.message.qos.is_acknowledged();
            if !will_be_resent {
                self.sync_requests().observe_reply(routed, true);
            }
        }
        Continue(())
    }

    pub(super) fn handle_api_publish(&mut self, call: CallId, message: &Message, author: Author) {
        let id = self.context.commit.fresh_message_id();
        let mut routed = RoutedMessage::of_owned(message, id, Publisher::UNKNOWN);
        if let Some(no_room) = self.publishing().check_room(&routed.message, None) {
            let (counter, _, outcome) = no_room.describe();
            self.context.count(counter);
            return self.context.answer(call, outcome);
        }
        let outcome = self.publishing().publish(&mut routed, |_| author);
        self.sync_requests().observe_reply(&mut routed, true);
        let waiter = Waiter::Call { id: call, had_audience: outcome.had_audience };
        self.context.fences.wait(outcome.needs, waiter);
    }
}
