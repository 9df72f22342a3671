//! One network connection: its unread bytes, its unsent bytes, and what it waits for.

mod publish;

use std::collections::VecDeque;

pub use publish::Heading;
use ringmq_access::Identity;
use ringmq_codec::{Ack, AckKind, FrameReader, PacketId, ReasonCode, Version, WireBuffer};
use ringmq_model::{ConnectionId, ListeningTime, MqttSettings, Timestamp};

use super::aliases::{InboundAliases, OutboundAliases};
use super::{FilterList, SessionId};
use crate::Hello;
use crate::commons::Commons;
use crate::fence::{FenceId, Lane, Stage, Staged, Waiter};

/// Names one connection for good, so that what waited for it cannot reach its successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionKey {
    pub session: SessionId,
    pub serial: u32,
}

pub struct Connection {
    pub id: ConnectionId,
    pub key: ConnectionKey,
    pub version: Version,
    /// Its subscriptions get the options that an MQTT 3 bridge has no way to ask for.
    pub is_mqtt3_bridge: bool,
    pub identity: Identity,
    /// How many QoS 1 and 2 messages may be unacknowledged.
    pub window: u16,
    pub packet_size_max: u32,
    pub wants_reason_strings: bool,

    pub input: FrameReader,
    /// A packet that is partly handled. The connection is held meanwhile.
    pub unfinished_filters: Option<Box<FilterList>>,
    pub inbound_aliases: Option<Box<InboundAliases>>,
    pub last_heard: ListeningTime,
    pub hold: Hold,
    pub is_paused: bool,
    /// The socket is closed for reading. What was read before is still handled.
    pub has_ended: bool,
    /// It is being closed now, and what it had sent is handled without waiting.
    pub is_leaving: bool,
    pub lane: Lane,
    /// When the publishes so far would have been sent at the highest rate allowed, in microseconds.
    pub rate_clock: u64,
    /// Pages of retained messages that were asked for, and how many of those came in this turn.
    pub pages_asked: u8,
    pub pages_served: u8,

    output: WireBuffer,
    outbound_aliases: Option<Box<OutboundAliases>>,
    sending_bytes: usize,
    is_dirty: bool,
    /// The output holds a CONNACK, SUBACK or UNSUBACK that may not leave before this.
    gate: Option<(Stage, FenceId)>,
    acks: VecDeque<PendingAck>,
    /// The fences that will wake it.
    wakes: Staged<FenceId>,
}

/// Why a connection's packets wait unhandled.
#[derive(Default)]
pub struct Hold {
    pub is_active: bool,
    fences: Staged<FenceId>,
    pub until: Option<Timestamp>,
    pub is_behind_herald: bool,
    /// The client does not read the answers to its packets.
    pub awaits_output: bool,
}

struct PendingAck {
    fence: FenceId,
    kind: AckKind,
    id: PacketId,
    code: ReasonCode,
}

impl Connection {
    pub fn new(
        id: ConnectionId,
        key: ConnectionKey,
        hello: &Hello,
        identity: Identity,
        settings: &MqttSettings,
        now: ListeningTime,
    ) -> Self {
        let alias_count = hello.topic_alias_max.min(settings.max_topic_alias);
        Self {
            id,
            key,
            version: hello.version,
            is_mqtt3_bridge: hello.is_bridge && !hello.version.is_v5(),
            identity,
            window: hello.receive_maximum.min(settings.max_inflight.get()),
            packet_size_max: hello.packet_size_max,
            wants_reason_strings: hello.wants_reason_strings,
            input: FrameReader::default(),
            unfinished_filters: None,
            inbound_aliases: None,
            last_heard: now,
            hold: Hold::default(),
            is_paused: false,
            has_ended: false,
            is_leaving: false,
            lane: Lane::default(),
            rate_clock: 0,
            pages_asked: 0,
            pages_served: 0,
            output: WireBuffer::default(),
            outbound_aliases: (alias_count > 0)
                .then(|| Box::new(OutboundAliases::new(alias_count))),
            sending_bytes: 0,
            is_dirty: false,
            gate: None,
            acks: VecDeque::new(),
            wakes: Staged::default(),
        }
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.output.len() + self.sending_bytes
    }

    /// Whether another message may be encoded now. If not, it waits in the queue, where it is
    /// shared and can still expire.
    #[inline]
    pub fn has_room(&self, commons: &Commons) -> bool {
        let unsent = self.unsent_bytes();
        unsent == 0 || (unsent < commons.limits.write_window_bytes && !commons.is_crowded())
    }

    #[inline]
    pub fn mark_dirty(&mut self, commons: &mut Commons) {
        if !self.is_dirty {
            self.is_dirty = true;
            commons.dirty.push(self.key.session);
        }
    }

    /// An idle connection owns no buffer, so the first write of a turn borrows one.
    #[inline]
    fn open_output(&mut self, commons: &mut Commons) {
        if self.output.capacity() == 0 {
            self.output = commons.memory.take_buffer();
            self.mark_dirty(commons);
        }
    }

    #[inline]
    pub fn write(&mut self, commons: &mut Commons, encode: impl FnOnce(&mut Vec<u8>)) {
        self.open_output(commons);
        let tail = self.output.tail();
        let before = tail.len();
        encode(tail);
        commons.memory.charge(tail.len() - before);
    }

    /// Acknowledgements leave in the order given. One that `follows_sync` waits until all that
    /// the shard has done so far is admitted everywhere and stored.
    #[inline]
    pub fn acknowledge(
        &mut self,
        kind: AckKind,
        id: PacketId,
        code: ReasonCode,
        follows_sync: bool,
        commons: &mut Commons,
    ) {
        let fence = match self.acks.back() {
            _ if follows_sync => self.wake_at(Stage::Synced, commons),
            Some(earlier) => earlier.fence,
            None => return self.write_ack(kind, id, code, commons),
        };
        self.acks.push_back(PendingAck { fence, kind, id, code });
    }

    #[inline]
    pub fn write_ack(
        &mut self,
        kind: AckKind,
        id: PacketId,
        code: ReasonCode,
        commons: &mut Commons,
    ) {
        let version = self.version;
        self.write(commons, |out| Ack::new(kind, id, code).encode(version, out));
    }

    #[inline]
    pub fn pending_ack_count(&self) -> usize {
        self.acks.len()
    }

    /// The QoS 1 publishes whose PUBACK waits.
    pub fn pending_puback_count(&self) -> usize {
        self.acks.iter().filter(|ack| ack.kind == AckKind::PubAck).count()
    }

    /// Has the shard wake this connection when the open fence reaches `stage`.
    #[inline]
    pub fn wake_at(&mut self, stage: Stage, commons: &mut Commons) -> FenceId {
        if self.wakes[stage] != commons.fences.open() {
            self.wakes[stage] = commons.fences.wait(stage, Waiter::Connection(self.key));
        }
        self.wakes[stage]
    }

    pub fn hold_until(&mut self, stage: Stage, commons: &mut Commons) {
        self.hold.fences[stage] = self.wake_at(stage, commons);
        self.hold.is_active = true;
    }

    /// Keeps the output back, and later packets with it, until the open fence reaches `stage`.
    pub fn gate_until(&mut self, stage: Stage, commons: &mut Commons) {
        let stage = if self.is_gated_by_store() { Stage::Synced } else { stage };
        self.gate = Some((stage, self.wake_at(stage, commons)));
        self.hold.is_active = true;
    }

    pub fn is_gated(&self) -> bool {
        self.gate.is_some()
    }

    pub fn is_gated_by_store(&self) -> bool {
        matches!(self.gate, Some((Stage::Synced, _)))
    }

    /// Whether a further SUBACK could share the wait of the one before it.
    pub fn may_join_gate(&self, commons: &Commons) -> bool {
        self.gate.is_some_and(|(_, fence)| fence == commons.fences.open())
            && !self.hold.awaits_output
            && self.unfinished_filters.is_none()
    }

    /// Writes the acknowledgements that are due, and lifts the gate and the hold if they are over.
    pub fn catch_up(&mut self, commons: &mut Commons) {
        while let Some(ack) =
            self.acks.pop_front_if(|ack| commons.fences.has_passed(Stage::Synced, ack.fence))
        {
            self.write_ack(ack.kind, ack.id, ack.code, commons);
        }
        self.pages_asked = self.pages_asked.saturating_sub(std::mem::take(&mut self.pages_served));
        self.mark_dirty(commons);
        let (fences, hold) = (&commons.fences, &mut self.hold);
        self.gate.take_if(|(stage, fence)| fences.has_passed(*stage, *fence));
        if hold.is_active
            && self.gate.is_none()
            && hold.until.is_none()
            && !hold.is_behind_herald
            && (!hold.awaits_output || self.has_ended)
            && Stage::BOTH.into_iter().all(|stage| fences.has_passed(stage, hold.fences[stage]))
        {
            hold.is_active = false;
            // The silence was the broker's doing.
            self.last_heard = commons.clocks.listening;
        }
    }

    /// Ends the turn for this connection, with the bytes to send if any can leave now.
    #[inline]
    pub fn take_output(&mut self, commons: &mut Commons) -> Option<WireBuffer> {
        self.is_dirty = false;
        if self.sending_bytes > 0 || self.gate.is_some() {
            return None;
        }
        let output = std::mem::take(&mut self.output);
        self.sending_bytes = output.len();
        if output.is_empty() {
            commons.memory.recycle(output);
            return None;
        }
        Some(output)
    }

    #[inline]
    pub fn handle_sent(&mut self, commons: &mut Commons) {
        commons.memory.refund(std::mem::take(&mut self.sending_bytes));
        if self.output.capacity() > 0 {
            self.mark_dirty(commons);
        }
    }

    /// All that is still to be written before the close.
    pub fn take_last_output(&mut self, commons: &mut Commons) -> WireBuffer {
        commons.memory.refund(self.unsent_bytes());
        std::mem::take(&mut self.output)
    }
}
