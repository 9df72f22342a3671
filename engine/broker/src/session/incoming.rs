//! A client as a publisher (3.3.4): the checks, all made before any delivery, and the answer.

use std::rc::Rc;

use ringmq_access::DenyAction;
use ringmq_codec::{AckKind, PacketId, QoS, ReasonCode, Violation};
use ringmq_model::storage::Change;
use ringmq_model::{Counter, MessageRef, Outcome, Timestamp};

use super::acknowledgement::ack_kind;
use super::{Connected, Session, WaitReason, may_publish};
use crate::context::ShardContext;
use crate::fence::Needs;

pub const STORE_FULL: Violation =
    Violation { code: ReasonCode::QUOTA_EXCEEDED, reason: "the broker's store is full" };
const NOT_AUTHORIZED: Violation = Violation {
    code: ReasonCode::NOT_AUTHORIZED,
    reason: "the client may not publish to this topic",
};

pub const MEMORY_FULL: Violation = Violation {
    code: ReasonCode::QUOTA_EXCEEDED,
    reason: "the broker has reached limits.max_state_memory",
};
const QUEUE_FULL: Violation = Violation {
    code: ReasonCode::QUOTA_EXCEEDED,
    reason: "a stored queue that subscribes to this topic has reached mqtt.max_mqueue_size",
};

/// What a message needs, and finds full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoRoom {
    Store,
    Queue,
    Memory,
}

impl NoRoom {
    /// Its counter, what a client is told, and what a caller is.
    pub fn describe(self) -> (Counter, Violation, Outcome) {
        match self {
            Self::Store => (Counter::RefusedStoreFull, STORE_FULL, Outcome::StoreFull),
            Self::Queue => (Counter::RefusedQueueFull, QUEUE_FULL, Outcome::QueueFull),
            Self::Memory => (Counter::RefusedMemoryFull, MEMORY_FULL, Outcome::MemoryFull),
        }
    }
}

impl Session {
    /// Counts and logs a refusal.
    #[inline(always)]
    pub fn check_publish(
        &self,
        message: &MessageRef<'_>,
        no_room: Option<NoRoom>,
        context: &mut ShardContext,
    ) -> Result<(), Violation> {
        let (counter, refusal) = if !may_publish(&self.permissions, message) {
            (Counter::RefusedNotAuthorized, NOT_AUTHORIZED)
        } else if let Some((counter, refusal, _)) = no_room.map(NoRoom::describe) {
            (counter, refusal)
        } else {
            return Ok(());
        };
        let cause = format_args!("refused a publish: {}", refusal.reason);
        context.note_refusal(counter, self.refused(Some(message.topic)), &cause);
        Err(refusal)
    }

    /// Remembers a QoS 2 id until its PUBREL, so that a resend is ignored. Returns whether it is stored.
    pub fn note_incoming(&mut self, id: PacketId, context: &mut ShardContext) -> bool {
        self.incoming.insert(id);
        self.record(context, |queue| Change::PutIncoming { queue, id })
    }
}

impl Connected<'_> {
    #[inline]
    pub fn note_bytes(&mut self, len: usize, context: &mut ShardContext) {
        self.connection.last_heard = context.clocks.listening;
        self.session.traffic.bytes_received += len as u64;
        context.counters[Counter::BytesReceived] += len as u64;
    }

    /// Sets the alias if `topic` is given, and returns what it stands for.
    pub fn resolve_alias(
        &mut self,
        alias: u32,
        topic: &[u8],
        context: &mut ShardContext,
    ) -> Result<Rc<[u8]>, Violation> {
        let aliases = self.connection.inbound_aliases.get_or_insert_default();
        aliases
            .resolve(alias, topic, &context.setup.settings)
            .inspect(|it| context.work.spend_on_alias(it))
    }

    /// Counts a PUBLISH, and returns whether it is new. A repeated QoS 2 message is only answered
    /// [MQTT-4.3.3-10], and a new one is held to the Receive Maximum.
    #[inline]
    pub fn receive(
        &mut self,
        qos: QoS,
        id: Option<PacketId>,
        context: &mut ShardContext,
    ) -> Result<bool, Violation> {
        let Self { session, connection } = self;
        session.traffic.messages_received += 1;
        context.count(
            [Counter::Qos0Received, Counter::Qos1Received, Counter::Qos2Received][qos as usize],
        );
        let Some(id) = id else { return Ok(true) };
        let is_repeat = qos == QoS::ExactlyOnce && session.incoming.contains(&id);
        let (unreleased, limit) =
            (session.incoming.len(), context.setup.settings.receive_maximum.get().into());
        if unreleased + connection.pending_ack_count() >= limit {
            if connection.version.is_v5()
                && !is_repeat
                && unreleased + connection.pending_puback_count() >= limit
            {
                let reason = "more messages are unacknowledged than the broker's Receive Maximum";
                return Err(Violation::new(ReasonCode::RECEIVE_MAXIMUM_EXCEEDED, reason));
            }
            // MQTT 3 has no way to learn the limit, so it is slowed instead.
            if connection.pending_ack_count() >= limit {
                connection.begin_wait(WaitReason::Acknowledgements);
            }
        }
        if is_repeat {
            // The first copy may have come on an earlier connection, and still be on its way.
            let needs = session.queue.map_or(Needs::NOTHING, |_| context.everything());
            connection.acknowledge(AckKind::PubRec, id, ReasonCode::SUCCESS, needs, context);
        }
        Ok(!is_repeat)
    }

    #[inline]
    pub fn acknowledge_publish(
        &mut self,
        qos: QoS,
        id: PacketId,
        code: ReasonCode,
        needs: Needs,
        context: &mut ShardContext,
    ) {
        self.connection.acknowledge(ack_kind(qos), id, code, needs, context);
    }

    /// Where no reason code can carry a refusal, the connection closes, and the client will send
    /// the message again. A forbidden one would be sent for ever, so that is dropped instead.
    #[cold]
    pub fn refuse_publish(
        &mut self,
        qos: QoS,
        id: Option<PacketId>,
        refusal: Violation,
        context: &mut ShardContext,
    ) -> Result<(), Violation> {
        let is_forbidden = refusal == NOT_AUTHORIZED;
        let is_ignored = is_forbidden && context.setup.policy.deny_action() == DenyAction::Ignore;
        match id {
            Some(id) if self.connection.version.is_v5() || is_ignored => {
                self.acknowledge_publish(qos, id, refusal.code, Needs::NOTHING, context);
            }
            None if is_forbidden => {}
            _ => return Err(refusal),
        }
        Ok(())
    }

    /// Allows a burst of one second's worth, and then reads the client no faster than `rate`.
    pub fn limit_rate(&mut self, rate: u32, context: &mut ShardContext) {
        const SECOND: u64 = 1_000_000;
        let (connection, now) = (&mut *self.connection, context.now());
        connection.rate_clock =
            connection.rate_clock.max(now.0 * 1000) + SECOND.div_ceil(rate.into());
        let until = Timestamp(connection.rate_clock.saturating_sub(SECOND).div_ceil(1000));
        if until > now && !connection.waits_for(WaitReason::Pause) {
            context.count(Counter::PublishersThrottled);
            connection.pause_until(Some(until), context);
        }
    }
}
