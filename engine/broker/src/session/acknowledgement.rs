//! The later steps of QoS 1 and 2 (4.3), in both directions.

use ringmq_codec::{Ack, AckKind, PacketId, QoS, ReasonCode, Violation};
use ringmq_model::Counter;
use ringmq_model::storage::Change;

use super::outbox::POSITION_IDS;
use super::{Connected, RequestAck, WaitReason};
use crate::context::ShardContext;
use crate::fence::Needs;

/// What answers a PUBLISH at QoS 1 or 2.
#[inline]
pub fn ack_kind(qos: QoS) -> AckKind {
    if qos == QoS::ExactlyOnce { AckKind::PubRec } else { AckKind::PubAck }
}

/// Moves an exchange on by one acknowledgement. Returns whether that ends it.
#[inline]
pub(super) fn advance(awaits: &mut AckKind, ack: &Ack<'_>) -> Result<bool, Violation> {
    match (*awaits, ack.kind) {
        (AckKind::PubRec | AckKind::PubComp, AckKind::PubRec) if !ack.notice.code.is_error() => {
            *awaits = AckKind::PubComp;
            Ok(false)
        }
        (awaited, kind) if awaited == kind => Ok(true),
        _ => Err(Violation::protocol("the acknowledgement is of the wrong kind for its message")),
    }
}

impl Connected<'_> {
    #[inline]
    pub fn handle_ack(
        &mut self,
        ack: &Ack<'_>,
        context: &mut ShardContext,
    ) -> Result<Option<RequestAck>, Violation> {
        let mut request_ack = None;
        if ack.kind == AckKind::PubRel {
            self.handle_release(ack, context);
        } else {
            if self.session.outbox.has_waiting() || !self.session.requests.unsent.is_empty() {
                self.connection.mark_dirty(context);
            }
            if u64::from(ack.id.get()) > POSITION_IDS {
                request_ack = self.handle_request_ack(ack, context)?;
            } else {
                self.handle_message_ack(ack, context)?;
            }
        }
        if self.connection.pending_ack_count() > usize::from(u16::MAX) {
            self.connection.begin_wait(WaitReason::Acknowledgements);
        }
        Ok(request_ack)
    }

    #[inline]
    fn handle_message_ack(
        &mut self,
        ack: &Ack<'_>,
        context: &mut ShardContext,
    ) -> Result<(), Violation> {
        let outbox = &mut self.session.outbox;
        let Some(index) = outbox.find_inflight(ack.id) else {
            self.handle_unknown_ack(ack, context);
            return Ok(());
        };
        let position = outbox.inflight[index].position;
        if !advance(&mut outbox.inflight[index].awaits, ack)? {
            // After PUBREL the client forgets the id, so the PUBLISH must never be sent again.
            let is_stored =
                self.session.record(context, |queue| Change::Release { queue, position });
            self.release(ack.id, is_stored, context);
            return Ok(());
        }
        _ = if index == 0 { outbox.inflight.pop_front() } else { outbox.inflight.remove(index) };
        self.connection.tickets.settle(position, context);
        self.session.record(context, |queue| Change::Dequeue { queue, position });
        context.count(Counter::Acknowledged);
        Ok(())
    }

    pub(super) fn release(&mut self, id: PacketId, is_stored: bool, context: &mut ShardContext) {
        let needs = Needs { commit: is_stored, ..Needs::NOTHING };
        self.connection.acknowledge(AckKind::PubRel, id, ReasonCode::SUCCESS, needs, context);
    }

    pub(super) fn handle_unknown_ack(&mut self, ack: &Ack<'_>, context: &mut ShardContext) {
        // A resumed client may repeat PUBREC before its PUBLISH is read back and resent. A PUBREL
        // now would make it take the resent one for new.
        let may_be_resent = self.session.outbox.has_waiting() && self.session.queue.is_some();
        if ack.kind == AckKind::PubRec && !ack.notice.code.is_error() && !may_be_resent {
            let code = ReasonCode::PACKET_ID_NOT_FOUND;
            self.connection.acknowledge(AckKind::PubRel, ack.id, code, Needs::NOTHING, context);
        }
    }

    fn handle_release(&mut self, &Ack { id, .. }: &Ack<'_>, context: &mut ShardContext) {
        let code = if self.session.incoming.remove(&id) {
            self.session.record(context, |queue| Change::DeleteIncoming { queue, id });
            ReasonCode::SUCCESS
        } else {
            ReasonCode::PACKET_ID_NOT_FOUND
        };
        // After PUBCOMP the client reuses the id, so its removal must be stored by then. That
        // holds for a repeated PUBREL too.
        let needs = Needs { commit: self.session.queue.is_some(), ..Needs::NOTHING };
        self.connection.acknowledge(AckKind::PubComp, id, code, needs, context);
    }
}
