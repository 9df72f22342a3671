//! Reads a connection's packets, for as long as it has no reason to wait.

use std::ops::ControlFlow::{self, Break, Continue};

use ringmq_codec::{Frame, Packet, PacketType, Publish, Violation};
use ringmq_model::{ConnectionId, Counter};

use super::Shard;
use crate::fence::{Needs, Waiter};
use crate::ids::{ConnectionKey, SessionId};
use crate::session::{DisconnectReason, FilterList, Phase, WaitReason};

impl Shard {
    /// The memory that a connection's next input will touch, for the caller to prefetch.
    #[inline]
    pub fn state_of(&self, connection: ConnectionId) -> Option<&impl Sized> {
        self.sessions.of_connection(connection).map(|id| self.sessions.client(id))
    }

    pub fn handle_bytes(&mut self, connection: ConnectionId, bytes: &[u8]) {
        let Some(mut client) = self.sessions.on_connection(connection) else { return };
        client.note_bytes(bytes.len(), &mut self.context);
        let id = client.connection.key.session;
        self.read(id, bytes);
    }

    /// The socket has ended or failed. What was read before is still handled, and
    /// `Effect::Close` follows.
    pub fn handle_closed(&mut self, connection: ConnectionId) {
        if let Some(client) = self.sessions.on_connection(connection) {
            client.connection.phase = Phase::Ended;
            self.context.ended.push_back(client.connection.key);
        }
    }

    pub(super) fn wake(&mut self, key: ConnectionKey) {
        let Some(client) = self.sessions.still_connected(key) else { return };
        if client.connection.wake(&mut self.context) {
            if let Some(list) = client.connection.unfinished_filters.take() {
                self.context.work.begin_read();
                self.work_on_filters(key.session, *list);
            }
            self.read(key.session, &[]);
        }
    }

    #[inline]
    fn read(&mut self, id: SessionId, bytes: &[u8]) {
        if let Some(reason) = self.handle_unread(id, bytes) {
            self.disconnect(id, reason);
        } else if let Some(client) = self.sessions.connected(id) {
            if client.connection.hoards_input(&mut self.context) {
                self.expel(id, Counter::InputOverflows, DisconnectReason::INPUT_OVERFLOW);
            } else if client.connection.review_reading(&mut self.context) {
                self.disconnect(id, DisconnectReason::CLOSED);
            }
        }
    }

    /// Handles packets until the connection must wait. If they end it, returns why.
    pub(super) fn handle_unread(
        &mut self,
        id: SessionId,
        bytes: &[u8],
    ) -> Option<DisconnectReason> {
        let mut input = std::mem::take(&mut self.sessions.connected(id)?.connection.input);
        self.context.work.begin_read();
        let (size_max, mut reason) = (self.context.setup.settings.max_packet_size.bytes(), None);
        let result = input.read(bytes, size_max, |frame| self.handle_frame(id, frame, &mut reason));
        self.fan_out().end_burst();
        if let Err(violation) = result {
            let refused = self.sessions[id].refused(Publish::peek_topic(input.unread()));
            let cause = format_args!("closed a connection: {violation}");
            self.context.note_refusal(Counter::Violations, refused, &cause);
            return Some(violation.into());
        }
        self.sessions.connected(id)?.connection.input = input;
        reason
    }

    /// Breaks to have the packet offered again when the wait is over.
    #[inline(always)]
    fn handle_frame(
        &mut self,
        id: SessionId,
        frame: Frame<'_>,
        reason: &mut Option<DisconnectReason>,
    ) -> Result<ControlFlow<()>, Violation> {
        if frame.first_byte() >> 4 != PacketType::Publish as u8 {
            self.fan_out().end_burst();
        }
        let Some(mut client) = self.sessions.connected(id) else { return Ok(Break(())) };
        let (connection, context) = (&mut *client.connection, &mut self.context);
        let (version, may_wait) = (connection.version, connection.phase != Phase::Closing);
        if connection.is_waiting() && may_wait {
            let is_subscribe = frame.first_byte() == PacketType::Subscribe.first_byte();
            if !(is_subscribe && connection.may_share_confirmation(context)) {
                return Ok(Break(()));
            }
        }
        if context.work.is_read_spent() && may_wait {
            context.work.note_overspent();
            context
                .fences
                .wait(Needs::handled(context.work.shards()), Waiter::Work(connection.key));
            connection.begin_wait(WaitReason::Work);
            return Ok(Break(()));
        }
        // Borrowed, because moving a packet that was just written stalls the processor.
        let packet = Packet::decode_with(frame, version, context.setup.settings.strictness());
        match packet.as_ref().map_err(Violation::clone)? {
            Packet::Publish(publish) => return self.handle_publish(id, publish, frame, version),
            Packet::Ack(ack) => {
                if let Some(ack) = client.handle_ack(ack, context)? {
                    self.sync_requests().handle_request_ack(ack);
                }
            }
            Packet::Subscribe(packet) => {
                context.count(Counter::Subscribes);
                let list = FilterList::of_subscribe(packet, connection)?;
                self.work_on_filters(id, list);
            }
            Packet::Unsubscribe(packet) => {
                context.count(Counter::Unsubscribes);
                let list = FilterList::of_unsubscribe(packet, connection)?;
                self.work_on_filters(id, list);
            }
            Packet::PingReq => {
                connection.write(context, |out| Packet::PingResp.encode(version, out))
            }
            Packet::Disconnect(notice) => {
                if connection.pending_ack_count() > 0 && may_wait {
                    connection.begin_wait(WaitReason::Acknowledgements);
                } else {
                    client.session.handle_disconnect(*notice, &context.setup.settings)?;
                    *reason = Some(DisconnectReason::NORMAL);
                }
                return Ok(Break(()));
            }
            Packet::Connect(_) => return Err(Violation::protocol("a second CONNECT arrived")),
            Packet::Auth(_) => {
                return Err(Violation::protocol("AUTH arrived without an authentication method"));
            }
            Packet::ConnAck(_) | Packet::SubAck(_) | Packet::UnsubAck(_) | Packet::PingResp => {
                return Err(Violation::protocol("a packet arrived that only a server sends"));
            }
        }
        Ok(Continue(()))
    }
}
