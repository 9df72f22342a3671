//! One network connection: its unread bytes, its unsent bytes, and what it waits for.

mod publish;
mod waits;

use std::collections::VecDeque;

pub use publish::{EncodedBurst, PublishHeader};
use ringmq_access::Identity;
use ringmq_codec::{Ack, AckKind, FrameReader, PacketId, ReasonCode, Version, WireBuffer};
use ringmq_model::{ConnectionId, ListeningTime, WallTime};
pub use waits::WaitReason;

use super::FilterList;
use super::aliases::{InboundAliases, OutboundAliases};
use super::group_tickets::GroupTickets;
use super::pause_allowance::PublisherAllowance;
use crate::connect_request::ConnectRequest;
use crate::context::ShardContext;
use crate::effect::Effect;
use crate::fence::{Fence, Needs};
use crate::ids::ConnectionKey;

pub struct Connection {
    pub key: ConnectionKey,
    pub version: Version,
    /// Its subscriptions get the options that an MQTT 3 bridge has no way to ask for.
    pub is_mqtt3_bridge: bool,
    pub phase: Phase,
    pub input: FrameReader,
    /// A packet that is partly handled. The connection waits for a fence meanwhile.
    pub unfinished_filters: Option<Box<FilterList>>,
    /// How many QoS 1 and 2 messages may be unacknowledged.
    pub window: u16,

    pub(super) id: ConnectionId,
    pub(super) identity: Identity,
    pub(super) packet_size_max: u32,
    pub(super) wants_reason_strings: bool,
    pub(super) inbound_aliases: Option<Box<InboundAliases>>,
    pub(super) last_heard: ListeningTime,
    /// When the publishes so far would have been sent at the highest rate allowed, in microseconds.
    pub(super) rate_clock: u64,
    pub(super) allowance: PublisherAllowance,
    pub(super) tickets: GroupTickets,

    waits: waits::Waits,
    /// Its part of [`ShardContext::input_bytes`].
    input_bytes: u32,
    is_socket_paused: bool,
    output: WireBuffer,
    outbound_aliases: Option<Box<OutboundAliases>>,
    sending_bytes: usize,
    is_dirty: bool,
    acks: VecDeque<PendingAck>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// Nothing more will arrive. What was read before is still handled.
    Ended,
    /// The broker is closing it now, and handles what it had sent without waiting.
    Closing,
}

struct PendingAck {
    fence: Fence,
    kind: AckKind,
    id: PacketId,
    code: ReasonCode,
}

impl Connection {
    pub(super) fn new(
        id: ConnectionId,
        key: ConnectionKey,
        request: &ConnectRequest,
        identity: Identity,
        context: &ShardContext,
    ) -> Self {
        let settings = &context.setup.settings;
        let alias_count = request.topic_alias_max.min(settings.max_topic_alias);
        Self {
            key,
            version: request.version,
            is_mqtt3_bridge: request.is_bridge && !request.version.is_v5(),
            phase: Phase::Open,
            input: FrameReader::default(),
            unfinished_filters: None,
            id,
            identity,
            window: request.receive_maximum.min(settings.max_inflight.get()),
            packet_size_max: request.packet_size_max,
            wants_reason_strings: request.wants_reason_strings,
            inbound_aliases: None,
            last_heard: context.clocks.listening,
            rate_clock: 0,
            allowance: PublisherAllowance::default(),
            tickets: GroupTickets::default(),
            waits: waits::Waits::default(),
            input_bytes: 0,
            is_socket_paused: false,
            output: WireBuffer::default(),
            outbound_aliases: (alias_count > 0)
                .then(|| Box::new(OutboundAliases::new(alias_count))),
            sending_bytes: 0,
            is_dirty: false,
            acks: VecDeque::new(),
        }
    }

    pub(super) fn watch_token(&self, is_watched: bool, context: &mut ShardContext) {
        if let Some(at) = self.identity.expires_at_ms() {
            context.timers.set_token_end(WallTime(at), self.key.session, is_watched);
        }
    }

    /// After a read. Returns whether it holds more than its share of an input memory that is used up.
    #[inline]
    pub fn hoards_input(&mut self, context: &mut ShardContext) -> bool {
        let aliases = self.inbound_aliases.as_ref().map_or(0, |aliases| aliases.bytes());
        let held = self.input.unread().len() + aliases;
        let before = std::mem::replace(&mut self.input_bytes, held as u32) as usize;
        context.input_bytes = context.input_bytes + held - before;
        held > before
            && context.input_bytes > context.limits.input_bytes
            && held > context.limits.input_bytes / context.connection_count
            // It is the broker that keeps it waiting, and the socket stops soon.
            && !self.is_waiting()
    }

    /// After a read: stops or resumes the socket. Returns whether the connection has nothing left to do.
    #[inline]
    pub fn review_reading(&mut self, context: &mut ShardContext) -> bool {
        let kept_bytes_max = context.setup.tuning.unread_bytes_max;
        // Deliveries stop at the write window, so only unread answers can take it this far.
        let output_max = context.limits.write_window_bytes
            + context.setup.settings.max_packet_size.bytes()
            + kept_bytes_max;
        if self.phase == Phase::Ended {
            if !self.is_waiting() && self.acks.is_empty() {
                return true;
            }
        } else if self.unsent_bytes() > output_max {
            self.begin_wait(WaitReason::UnreadOutput);
        }
        // A short wait only keeps the bytes, which is cheaper than stopping the socket.
        let must_pause = self.is_waiting() && self.input.unread().len() > kept_bytes_max;
        if must_pause != std::mem::replace(&mut self.is_socket_paused, must_pause) {
            let effect = if must_pause { Effect::PauseReading } else { Effect::ResumeReading };
            context.effects.push_back(effect(self.id));
        }
        false
    }

    #[inline]
    pub(super) fn unsent_bytes(&self) -> usize {
        self.output.len() + self.sending_bytes
    }

    /// Whether another message may be encoded now. If not, it waits in the queue, where it is
    /// shared and can still expire.
    #[inline]
    pub(super) fn has_room(&self, context: &ShardContext) -> bool {
        let unsent = self.unsent_bytes();
        unsent == 0 || (unsent < context.limits.write_window_bytes && !context.is_crowded())
    }

    #[inline]
    pub fn mark_dirty(&mut self, context: &mut ShardContext) {
        if !self.is_dirty {
            self.is_dirty = true;
            context.dirty.push(self.key.session);
        }
    }

    /// An idle connection owns no buffer, so the first write of a turn borrows one.
    #[inline]
    fn open_output(&mut self, context: &mut ShardContext) {
        if self.output.capacity() == 0 {
            self.output = context.memory.take_buffer();
            self.mark_dirty(context);
        }
    }

    #[inline]
    pub fn write(&mut self, context: &mut ShardContext, encode: impl FnOnce(&mut Vec<u8>)) {
        self.open_output(context);
        let tail = self.output.tail();
        let before = tail.len();
        encode(tail);
        context.memory.charge(tail.len() - before);
    }

    /// Acknowledgements leave in the order given, each once its `needs` hold.
    #[inline]
    pub(super) fn acknowledge(
        &mut self,
        kind: AckKind,
        id: PacketId,
        code: ReasonCode,
        needs: Needs,
        context: &mut ShardContext,
    ) {
        if needs.is_nothing() && self.acks.is_empty() {
            return self.write_ack(kind, id, code, context);
        }
        // The wake for the one before it will often do.
        let earlier =
            self.acks.back().map(|ack| ack.fence).filter(|it| *it == context.fences.here(needs));
        let fence = earlier.unwrap_or_else(|| self.wake_at(needs, context));
        self.acks.push_back(PendingAck { fence, kind, id, code });
    }

    #[inline]
    pub(super) fn write_ack(
        &mut self,
        kind: AckKind,
        id: PacketId,
        code: ReasonCode,
        context: &mut ShardContext,
    ) {
        let version = self.version;
        self.write(context, |out| Ack::new(kind, id, code).encode(version, out));
    }

    #[inline]
    pub fn pending_ack_count(&self) -> usize {
        self.acks.len()
    }

    /// The QoS 1 publishes whose PUBACK waits.
    pub(super) fn pending_puback_count(&self) -> usize {
        self.acks.iter().filter(|ack| ack.kind == AckKind::PubAck).count()
    }

    /// Writes the acknowledgements that are due. Returns whether its packets can be read on.
    pub fn wake(&mut self, context: &mut ShardContext) -> bool {
        let ack_count = self.acks.len();
        while let Some(ack) = self.acks.pop_front_if(|ack| context.fences.has_passed(ack.fence)) {
            self.write_ack(ack.kind, ack.id, ack.code, context);
        }
        self.mark_dirty(context);
        let has_waited = self.review_waits(self.acks.len() < ack_count, context);
        if has_waited {
            // The silence was the broker's doing.
            self.last_heard = context.clocks.listening;
        }
        has_waited || (self.phase == Phase::Ended && !self.is_waiting())
    }

    /// Ends the turn for this connection, with the bytes to send if any can leave now.
    #[inline]
    pub(super) fn take_output(&mut self, context: &mut ShardContext) -> Option<WireBuffer> {
        self.is_dirty = false;
        if self.sending_bytes > 0 || self.waits_for(WaitReason::Confirmation) {
            return None;
        }
        let output = std::mem::take(&mut self.output);
        self.sending_bytes = output.len();
        if output.is_empty() {
            context.memory.recycle(output);
            return None;
        }
        Some(output)
    }

    #[inline]
    pub(super) fn handle_sent(&mut self, context: &mut ShardContext) {
        context.memory.refund(std::mem::take(&mut self.sending_bytes));
        if self.output.capacity() > 0 {
            self.mark_dirty(context);
        }
        self.end_wait(WaitReason::UnreadOutput, context);
    }

    /// All that is still to be written before the close.
    pub(super) fn take_last_output(&mut self, context: &mut ShardContext) -> WireBuffer {
        context.memory.refund(self.unsent_bytes());
        context.input_bytes -= self.input_bytes as usize;
        std::mem::take(&mut self.output)
    }
}
