//! The sync requests that are on their way to one client, and their packet ids.
//!
//! Requests are never stored, yet a client that is left holding a QoS 2 id would take a later
//! request with that id for a repeat. So requests use the lowest free id, a stored session notes how
//! far up those have gone, and after a restart all of them are released.

use std::collections::{BTreeMap, VecDeque};

use ringmq_codec::{Ack, AckKind, PacketId, QoS, ReasonCode, Violation};
use ringmq_model::{CallId, MessageId, MessageRef};

use super::acknowledgement::{ack_kind, advance};
use super::outbox::POSITION_IDS;
use super::{Connected, PublishHeader};
use crate::context::ShardContext;
use crate::ids::{CommitId, Publisher};
use crate::message::RoutedMessage;

#[derive(Default)]
pub struct Requests {
    pub unsent: VecDeque<CallId>,
    pub(super) flights: BTreeMap<PacketId, Flight>,
    /// How many ids the store is told of, and when it will know.
    pub(super) reserved_id_count: u16,
    reserved_by: CommitId,
}

pub(super) struct Flight {
    /// `None` for one from before a restart.
    call: Option<CallId>,
    awaits: AckKind,
}

/// A device's answer to the PUBLISH of a sync request.
pub struct RequestAck {
    pub call: CallId,
    pub is_accepted: bool,
}

/// Each id with its rank, from 1.
fn request_ids() -> impl Iterator<Item = (u16, PacketId)> {
    (1..).zip((POSITION_IDS as u16 + 1..=u16::MAX).filter_map(PacketId::new))
}

impl Requests {
    /// The client's next connection will begin with a PUBREL for each id.
    pub(super) fn restore(reserved_id_count: u16) -> Self {
        let unfinished = |(_, id)| (id, Flight { call: None, awaits: AckKind::PubComp });
        let flights = request_ids().take(reserved_id_count.into()).map(unfinished).collect();
        Self { flights, reserved_id_count, ..Self::default() }
    }
}

impl Connected<'_> {
    /// `None` if the request must wait. The connection is woken when it is worth asking again.
    pub fn claim_request_id(&mut self, qos: QoS, context: &mut ShardContext) -> Option<PacketId> {
        let session = &mut *self.session;
        let (rank, id) =
            request_ids().find(|(_, id)| !session.requests.flights.contains_key(id))?;
        if qos != QoS::ExactlyOnce || session.queue.is_none() {
            return Some(id);
        }
        if rank > session.requests.reserved_id_count {
            session.requests.reserved_id_count = rank.next_power_of_two();
            session.save(context);
            session.requests.reserved_by = self.connection.wake_when_synced(context);
        }
        context.commit.has_synced(session.requests.reserved_by).then_some(id)
    }

    /// Returns `false`, having written nothing, if the packet is too large for the client.
    pub fn write_request(
        &mut self,
        call: CallId,
        message: MessageRef<'_>,
        header: PublishHeader<'_>,
        context: &mut ShardContext,
    ) -> bool {
        let mut routed = RoutedMessage::new(message, MessageId(0), Publisher::UNKNOWN);
        let is_written = self.connection.write_publish(&mut routed, header, context);
        if is_written {
            self.session.traffic.messages_sent += 1;
            let flight = Flight { call: Some(call), awaits: ack_kind(header.qos) };
            self.session.requests.flights.extend(header.id.map(|id| (id, flight)));
        }
        is_written
    }

    /// On a new connection: releases each QoS 2 id, and leaves each QoS 1 request to `resend`.
    pub fn resume_requests(
        &mut self,
        context: &mut ShardContext,
        mut resend: impl FnMut(&mut Self, CallId, PacketId, &mut ShardContext),
    ) {
        for (id, Flight { call, awaits }) in std::mem::take(&mut self.session.requests.flights) {
            if awaits != AckKind::PubAck {
                self.connection.write_ack(AckKind::PubRel, id, ReasonCode::SUCCESS, context);
                self.session.requests.flights.insert(id, Flight { call, awaits: AckKind::PubComp });
            } else if let Some(call) = call {
                resend(self, call, id, context);
            }
        }
    }

    pub(super) fn handle_request_ack(
        &mut self,
        ack: &Ack<'_>,
        context: &mut ShardContext,
    ) -> Result<Option<RequestAck>, Violation> {
        let Some(flight) = self.session.requests.flights.get_mut(&ack.id) else {
            self.handle_unknown_ack(ack, context);
            return Ok(None);
        };
        if ack.kind == AckKind::PubComp && flight.awaits != AckKind::PubComp {
            // It answers a repeated PUBREL of the request that had this id a moment ago.
            return Ok(None);
        }
        let call = flight.call.filter(|_| ack.kind != AckKind::PubComp);
        if advance(&mut flight.awaits, ack)? {
            self.session.requests.flights.remove(&ack.id);
        } else {
            self.release(ack.id, false, context);
        }
        Ok(call.map(|call| RequestAck { call, is_accepted: !ack.notice.code.is_error() }))
    }
}
