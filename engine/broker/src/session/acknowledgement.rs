//! The later steps of QoS 1 and 2 (4.3), in both directions.

use ringmq_codec::{Ack, AckKind, QoS, ReasonCode, Violation};
use ringmq_model::storage::Change;
use ringmq_model::{CallId, Counter, QueueId};

use super::Session;
use super::outbox::POSITION_IDS;
use crate::commons::Commons;

/// A device's answer to the PUBLISH of a sync request.
pub struct RequestAck {
    pub call: CallId,
    pub is_accepted: bool,
}

/// What answers a PUBLISH at QoS 1 or 2.
#[inline]
pub fn ack_kind(qos: QoS) -> AckKind {
    if qos == QoS::ExactlyOnce { AckKind::PubRec } else { AckKind::PubAck }
}

/// Moves an exchange on by one acknowledgement. Returns whether that ends it.
#[inline]
fn advance(awaits: &mut AckKind, ack: &Ack<'_>) -> Result<bool, Violation> {
    match (*awaits, ack.kind) {
        (AckKind::PubRec | AckKind::PubComp, AckKind::PubRec) if !ack.notice.code.is_error() => {
            *awaits = AckKind::PubComp;
            Ok(false)
        }
        (awaited, kind) if awaited == kind => Ok(true),
        _ => Err(Violation::protocol("the acknowledgement is of the wrong kind for its message")),
    }
}

impl Session {
    #[inline]
    pub fn handle_ack(
        &mut self,
        ack: &Ack<'_>,
        commons: &mut Commons,
    ) -> Result<Option<RequestAck>, Violation> {
        if ack.kind == AckKind::PubRel {
            self.handle_release(ack, commons);
            return Ok(None);
        }
        if self.outbox.has_waiting() || !self.outbox.unsent_requests.is_empty() {
            self.connected().mark_dirty(commons);
        }
        if u64::from(ack.id.get()) > POSITION_IDS {
            return self.handle_request_ack(ack, commons);
        }
        let Some(index) = self.outbox.find_inflight(ack.id) else {
            self.handle_unknown_ack(ack, commons);
            return Ok(None);
        };
        let flight = &mut self.outbox.inflight[index];
        let position = flight.position;
        if !advance(&mut flight.awaits, ack)? {
            // After PUBREL the client forgets the id, so the PUBLISH must never be sent again.
            let is_stored = self.record(commons, |queue| Change::Release { queue, position });
            self.connected().acknowledge(
                AckKind::PubRel,
                ack.id,
                ReasonCode::SUCCESS,
                is_stored,
                commons,
            );
            return Ok(None);
        }
        let inflight = &mut self.outbox.inflight;
        let flight = if index == 0 { inflight.pop_front() } else { inflight.remove(index) };
        if let Some(shared) = flight.and_then(|flight| flight.shared) {
            self.outbox.unacknowledged_bytes -= shared.0.message.size();
        }
        self.record(commons, |queue| Change::Dequeue { queue, position });
        commons.count(Counter::Acknowledged);
        Ok(None)
    }

    fn handle_request_ack(
        &mut self,
        ack: &Ack<'_>,
        commons: &mut Commons,
    ) -> Result<Option<RequestAck>, Violation> {
        let Some(flight) = self.outbox.request_flights.get_mut(&ack.id) else {
            self.handle_unknown_ack(ack, commons);
            return Ok(None);
        };
        if ack.kind == AckKind::PubComp && flight.awaits != AckKind::PubComp {
            // It answers a repeated PUBREL of the request that had this id a moment ago.
            return Ok(None);
        }
        let call = flight.call.filter(|_| ack.kind != AckKind::PubComp);
        if advance(&mut flight.awaits, ack)? {
            self.outbox.request_flights.remove(&ack.id);
        } else {
            self.connected().acknowledge(
                AckKind::PubRel,
                ack.id,
                ReasonCode::SUCCESS,
                false,
                commons,
            );
        }
        let is_accepted = !ack.notice.code.is_error();
        Ok(call.map(|call| RequestAck { call, is_accepted }))
    }

    fn handle_unknown_ack(&mut self, ack: &Ack<'_>, commons: &mut Commons) {
        // A resumed client may repeat PUBREC before its PUBLISH is read back and resent. A PUBREL
        // now would make it take the resent one for new.
        let may_be_resent = self.outbox.has_waiting() && self.queue.is_some();
        if ack.kind == AckKind::PubRec && !ack.notice.code.is_error() && !may_be_resent {
            let code = ReasonCode::PACKET_ID_NOT_FOUND;
            self.connected().acknowledge(AckKind::PubRel, ack.id, code, false, commons);
        }
    }

    fn handle_release(&mut self, ack: &Ack<'_>, commons: &mut Commons) {
        let id = ack.id;
        let code = if self.incoming.remove(&id) {
            self.record(commons, |queue| Change::DeleteIncoming { queue, id });
            ReasonCode::SUCCESS
        } else {
            ReasonCode::PACKET_ID_NOT_FOUND
        };
        // After PUBCOMP the client reuses the id, so its removal must be stored by then. That
        // holds for a repeated PUBREL too.
        let is_stored = self.queue.is_some();
        self.connected().acknowledge(AckKind::PubComp, id, code, is_stored, commons);
    }

    /// Records a change if the session is stored, and returns whether it is.
    #[inline]
    pub fn record(&self, commons: &mut Commons, change: impl FnOnce(QueueId) -> Change) -> bool {
        self.queue.map(|queue| commons.journal.record(change(queue))).is_some()
    }
}
