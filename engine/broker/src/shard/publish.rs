//! A client's PUBLISH (3.3.4): the checks, all made before any delivery, and the acknowledgement.

use std::ops::ControlFlow::{self, Break, Continue};

use ringmq_access::{DenyAction, Permissions};
use ringmq_codec::{
    AckKind, Frame, PacketId, PropertyId, PropertyList, Publish, QoS, ReasonCode, Value, Version,
    Violation,
};
use ringmq_model::storage::Change;
use ringmq_model::{Counter, MessageRef, Timestamp};

use super::Shard;
use super::sys_topics::{is_bridge_state, is_sys};
use crate::fence::Stage;
use crate::hello::check_topic_depth;
use crate::parcel::{Parcel, Publisher};
use crate::session::{SessionId, ack_kind};

pub(super) const STORE_FULL: Violation =
    Violation { code: ReasonCode::QUOTA_EXCEEDED, reason: "the broker's store is full" };
const NOT_AUTHORIZED: Violation = Violation {
    code: ReasonCode::NOT_AUTHORIZED,
    reason: "the client may not publish to this topic",
};

/// No client may forge what the broker says under `$SYS`.
#[inline]
pub(super) fn may_publish(permissions: &Permissions, message: &MessageRef<'_>) -> bool {
    let MessageRef { topic, qos, retain, .. } = *message;
    (!is_sys(topic) || is_bridge_state(topic))
        && (permissions.is_unrestricted() || permissions.may_publish_as(topic, qos, retain))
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
        let Publish { qos, retain, topic, properties, payload, .. } = *publish;
        let (mut alias, mut expires_at) = (None, None);
        for property in properties.iter() {
            match property {
                (PropertyId::TopicAlias, Value::Integer(value)) => alias = Some(value),
                (PropertyId::MessageExpiryInterval, Value::Integer(seconds)) => {
                    expires_at = Some(self.commons.now().plus_seconds(seconds));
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
            let aliases = self.sessions[id].connected().inbound_aliases.get_or_insert_default();
            aliased = aliases.resolve(alias, topic, &self.setup.settings)?;
            message.topic = &aliased;
            self.commons.work.spend_on_alias(&aliased);
        } else if topic.is_empty() {
            return Err(Violation::protocol("the topic name is empty and there is no alias"));
        }
        if !is_forwardable {
            forwarded = PropertyList::default();
            forwarded.append_except(
                properties,
                &[PropertyId::TopicAlias, PropertyId::MessageExpiryInterval],
            );
            message.properties = forwarded.as_properties();
        }
        check_topic_depth(message.topic, &self.setup.settings)?;

        let publisher =
            Publisher { client: self.sessions[id].client, session: Some((self.id, id)) };
        let mut parcel = Parcel::new(message, self.commons.journal.fresh_message_id(), publisher);
        if is_forwardable && !frame.is_padded() {
            parcel.reuse(frame.bytes, publish, version);
        }
        self.admit(id, &mut parcel, publish.id, publish.dup)
    }

    #[inline]
    fn admit(
        &mut self,
        id: SessionId,
        parcel: &mut Parcel<'_>,
        packet_id: Option<PacketId>,
        is_resent: bool,
    ) -> Result<ControlFlow<()>, Violation> {
        let (qos, path) = (parcel.message.qos, self.path_of(&parcel.message));
        let session = &mut self.sessions[id];
        let connection = session.connected();
        if connection.is_leaving {
            return Ok(self.admit_last_words(id, parcel));
        }
        if !connection.lane.allows(path, &self.commons.fences) {
            connection.hold_until(Stage::Admitted, &mut self.commons);
            return Ok(Break(()));
        }
        session.traffic.messages_received += 1;
        self.commons.count(
            [Counter::Qos0Received, Counter::Qos1Received, Counter::Qos2Received][qos as usize],
        );
        if let Some(packet_id) = packet_id
            && !self.is_new(id, qos, packet_id)?
        {
            return Ok(Continue(()));
        }
        if let Some(refusal) = self.find_refusal(id, &parcel.message) {
            return self.refuse(id, qos, packet_id, refusal).map(Continue);
        }

        let changes_before = self.commons.journal.awaited_changes();
        let is_guarded = packet_id.is_some_and(|packet_id| {
            qos == QoS::ExactlyOnce && self.note_incoming(id, packet_id, parcel)
        });
        let routed = self.publish(parcel, path, |shard| shard.sessions[id].author());
        if is_guarded {
            self.end_routing(parcel.id);
        }
        if !(is_resent && self.predates_request(id, parcel)) {
            self.observe_reply(parcel, routed.watchers);
        }

        let commons = &mut self.commons;
        let connection = self.sessions[id].connected();
        let is_under_way =
            !routed.shards.is_empty() || commons.journal.awaited_changes() != changes_before;
        if let Some(packet_id) = packet_id {
            let code = if routed.had_audience {
                ReasonCode::SUCCESS
            } else {
                ReasonCode::NO_MATCHING_SUBSCRIBERS
            };
            connection.acknowledge(ack_kind(qos), packet_id, code, is_under_way, commons);
        }
        if !routed.shards.is_empty() {
            connection.lane.note(path, &commons.fences);
        }
        if is_under_way
            && (self.links.is_overdrawn(routed.shards)
                || commons.journal.unsynced_bytes() > commons.tuning.unsynced_bytes_max)
        {
            connection.hold_until(Stage::Synced, commons);
        }
        self.apply_slowdowns();
        if let Some(rate) = self.setup.settings.max_publish_rate {
            self.limit_rate(id, rate.get());
        }
        Ok(Continue(()))
    }

    /// Answers a repeated QoS 2 message [MQTT-4.3.3-10], and holds a new one to the Receive Maximum.
    #[inline]
    fn is_new(&mut self, id: SessionId, qos: QoS, packet_id: PacketId) -> Result<bool, Violation> {
        let session = &mut self.sessions[id];
        let is_repeat = qos == QoS::ExactlyOnce && session.incoming.contains(&packet_id);
        let (unreleased, receive_maximum) =
            (session.incoming.len(), self.setup.settings.receive_maximum.get().into());
        let connection = session.connected();
        if unreleased + connection.pending_ack_count() >= receive_maximum {
            if connection.version.is_v5()
                && !is_repeat
                && unreleased + connection.pending_puback_count() >= receive_maximum
            {
                let reason = "more messages are unacknowledged than the broker's Receive Maximum";
                return Err(Violation::new(ReasonCode::RECEIVE_MAXIMUM_EXCEEDED, reason));
            }
            // MQTT 3 has no way to learn the limit, so it is slowed instead.
            if connection.pending_ack_count() >= receive_maximum {
                connection.hold_until(Stage::Synced, &mut self.commons);
            }
        }
        if is_repeat {
            // The first copy may still be on its way to other shards or to the disk.
            connection.acknowledge(
                AckKind::PubRec,
                packet_id,
                ReasonCode::SUCCESS,
                true,
                &mut self.commons,
            );
        }
        Ok(!is_repeat)
    }

    #[inline]
    fn find_refusal(&mut self, id: SessionId, message: &MessageRef<'_>) -> Option<Violation> {
        let (counter, refusal) = if !may_publish(&self.sessions[id].permissions, message) {
            (Counter::RefusedNotAuthorized, NOT_AUTHORIZED)
        } else if self.has_no_room_for(message) {
            (Counter::RefusedStoreFull, STORE_FULL)
        } else {
            return None;
        };
        let (refused, cause) = (self.sessions[id].refused(Some(message.topic)), refusal.reason);
        self.commons.note_refusal(counter, refused, &format_args!("refused a publish: {cause}"));
        Some(refusal)
    }

    /// Where no reason code can carry a refusal, the connection closes, and the client will send
    /// the message again. A forbidden one would be sent for ever, so that is dropped instead.
    #[cold]
    fn refuse(
        &mut self,
        id: SessionId,
        qos: QoS,
        packet_id: Option<PacketId>,
        refusal: Violation,
    ) -> Result<(), Violation> {
        let connection = self.sessions[id].connected();
        let is_forbidden = refusal == NOT_AUTHORIZED;
        let is_ignored = is_forbidden && self.setup.policy.deny_action() == DenyAction::Ignore;
        match packet_id {
            Some(packet_id) if connection.version.is_v5() || is_ignored => {
                connection.acknowledge(
                    ack_kind(qos),
                    packet_id,
                    refusal.code,
                    false,
                    &mut self.commons,
                );
                Ok(())
            }
            None if is_forbidden => Ok(()),
            _ => Err(refusal),
        }
    }

    /// Remembers a QoS 2 id. Once that is stored a resend will be ignored, so the store must be
    /// able to finish the routing after a crash. Returns whether it was told how.
    fn note_incoming(
        &mut self,
        id: SessionId,
        packet_id: PacketId,
        parcel: &mut Parcel<'_>,
    ) -> bool {
        let session = &mut self.sessions[id];
        session.incoming.insert(packet_id);
        session.record(&mut self.commons, |queue| Change::PutIncoming { queue, id: packet_id }) && {
            let author = session.author();
            self.begin_routing(parcel, author)
        }
    }

    /// A held connection is being closed. Its messages go out through the herald, which keeps
    /// their order, and are not acknowledged. QoS 2 is left for the client to send again.
    #[cold]
    fn admit_last_words(&mut self, id: SessionId, parcel: &mut Parcel<'_>) -> ControlFlow<()> {
        if parcel.message.qos == QoS::ExactlyOnce {
            return Break(());
        }
        if self.find_refusal(id, &parcel.message).is_none() {
            let session = &mut self.sessions[id];
            self.herald.follow(session.connected().lane);
            self.herald.announce_last_words(
                parcel.owned().clone(),
                parcel.id,
                session.client,
                session.author(),
                session.queue.is_some() && parcel.message.qos.is_acknowledged(),
            );
        }
        Continue(())
    }

    /// Allows a burst of one second's worth, and then reads the client no faster than `rate`.
    fn limit_rate(&mut self, id: SessionId, rate: u32) {
        const SECOND: u64 = 1_000_000;
        let (connection, now) = (self.sessions[id].connected(), self.commons.now().0 * 1000);
        connection.rate_clock = connection.rate_clock.max(now) + SECOND.div_ceil(rate.into());
        let until = Timestamp(connection.rate_clock.saturating_sub(SECOND).div_ceil(1000));
        if until > self.commons.now() && connection.hold.until.is_none() {
            let key = connection.key;
            self.commons.count(Counter::PublishersThrottled);
            self.pause_until(key, Some(until));
        }
    }
}
