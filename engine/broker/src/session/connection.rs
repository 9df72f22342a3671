//! One network connection: its unread bytes, its unsent bytes, and what it waits for.

use std::collections::VecDeque;

use ringmq_access::Identity;
use ringmq_codec::{
    Ack, AckKind, FrameReader, PacketId, PropertyId, Publish, QoS, ReasonCode, Version, WireBuffer,
};
use ringmq_model::{ConnectionId, MqttSettings, Timestamp};

use super::SessionId;
use super::aliases::{Alias, InboundAliases, OutboundAliases};
use crate::Hello;
use crate::burst::Packets;
use crate::commons::Commons;
use crate::fence::{FenceId, Lane, Stage, Staged, Waiter};
use crate::parcel::Parcel;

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
    pub identity: Identity,
    /// How many QoS 1 and 2 messages may be unacknowledged.
    pub window: u16,
    pub packet_size_max: u32,
    pub wants_reason_strings: bool,

    pub input: FrameReader,
    pub inbound_aliases: Option<Box<InboundAliases>>,
    pub last_heard: Timestamp,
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

/// What differs between the receivers of one message.
#[derive(Clone, Copy)]
pub struct Heading<'a> {
    pub qos: QoS,
    pub retain: bool,
    pub dup: bool,
    pub id: Option<PacketId>,
    pub subscription_ids: &'a [u32],
}

impl Connection {
    pub fn new(
        id: ConnectionId,
        key: ConnectionKey,
        hello: &Hello,
        identity: Identity,
        settings: &MqttSettings,
        now: Timestamp,
    ) -> Self {
        let alias_count = hello.topic_alias_max.min(settings.max_topic_alias);
        Self {
            id,
            key,
            version: hello.version,
            identity,
            window: hello.receive_maximum.min(settings.max_inflight.get()),
            packet_size_max: hello.packet_size_max,
            wants_reason_strings: hello.wants_reason_strings,
            input: FrameReader::default(),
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

    /// Returns `false`, having written nothing, if the packet is too large for the client
    /// [MQTT-3.1.2-25].
    #[inline(always)]
    pub fn write_publish(
        &mut self,
        parcel: &mut Parcel<'_>,
        heading: Heading<'_>,
        commons: &mut Commons,
    ) -> bool {
        self.open_output(commons);
        let is_common = heading.subscription_ids.is_empty()
            && self.outbound_aliases.is_none()
            && parcel.message.payload.len() < commons.tuning.shared_payload_bytes_min;
        let written = if is_common {
            self.copy_publish(parcel, heading, commons)
        } else {
            self.encode_publish(parcel, heading, commons)
        };
        let Some(len) = written else { return false };
        commons.memory.charge(len);
        commons.count_sent(heading.qos, 1);
        true
    }

    /// Whether each of the packets could be written now, as it is.
    #[inline]
    pub fn has_room_for_all(&self, packets: &Packets, commons: &Commons) -> bool {
        self.outbound_aliases.is_none()
            && packets.packet_len_max <= self.packet_size_max as usize
            && self.unsent_bytes() + packets.bytes.len() <= commons.limits.write_window_bytes
            && !commons.is_crowded()
    }

    #[inline]
    pub fn write_all(
        &mut self,
        packets: &Packets,
        ids: impl Iterator<Item = PacketId>,
        commons: &mut Commons,
    ) {
        self.write(commons, |out| {
            let start = out.len();
            out.extend_from_slice(&packets.bytes);
            for (offset, id) in packets.id_offsets.iter().zip(ids) {
                set_packet_id(&mut out[start + offset..], id);
            }
        });
        commons.count_sent(packets.qos, packets.count());
    }

    /// Copies the encoding that receivers share, and patches it.
    #[inline(always)]
    fn copy_publish(
        &mut self,
        parcel: &mut Parcel<'_>,
        heading: Heading<'_>,
        commons: &mut Commons,
    ) -> Option<usize> {
        let Commons { now, layouts, scratch_properties, .. } = commons;
        let wire = parcel.wire(self.version, heading.qos, *now, layouts, scratch_properties);
        if wire.bytes.len() > self.packet_size_max as usize {
            return None;
        }
        let tail = self.output.tail();
        let start = tail.len();
        tail.extend_from_slice(wire.bytes);
        tail[start] = Publish::first_byte(heading.dup, heading.qos, heading.retain);
        if let Some(id) = heading.id {
            set_packet_id(&mut tail[start + wire.id_offset..], id);
        }
        Some(wire.bytes.len())
    }

    #[inline(never)]
    fn encode_publish(
        &mut self,
        parcel: &mut Parcel<'_>,
        heading: Heading<'_>,
        commons: &mut Commons,
    ) -> Option<usize> {
        let Heading { qos, retain, dup, id, subscription_ids } = heading;
        let topic = parcel.message.topic;
        let alias = self.outbound_aliases.as_ref().and_then(|aliases| aliases.find(topic));
        let publish =
            parcel.to_publish(qos, commons.now, &mut commons.scratch_properties, |properties| {
                for &identifier in subscription_ids {
                    properties.integer(PropertyId::SubscriptionIdentifier, identifier);
                }
                if let Some(Alias::Known(alias) | Alias::Free(alias)) = alias {
                    properties.integer(PropertyId::TopicAlias, alias.into());
                }
            });
        let topic_sent = if matches!(alias, Some(Alias::Known(_))) { &[] } else { topic };
        let publish = Publish { dup, retain, id, topic: topic_sent, ..publish };
        let len = publish.encoded_len(self.version);
        if len > self.packet_size_max as usize {
            // An alias must not be what keeps a message from its reader.
            let aliases = self.outbound_aliases.take_if(|_| alias.is_some())?;
            let written = self.encode_publish(parcel, heading, commons);
            self.outbound_aliases = Some(aliases);
            return written;
        }
        if let (Some(Alias::Free(alias)), Some(aliases)) = (alias, &mut self.outbound_aliases) {
            aliases.set(topic, alias);
        }
        publish.encode_head(self.version, self.output.tail());
        // Sharing starts with one copy out of the receive buffer, which a lone receiver can skip.
        let is_large = publish.payload.len() >= commons.tuning.shared_payload_bytes_min;
        if is_large && (parcel.is_owned() || std::mem::replace(&mut parcel.was_copied, true)) {
            self.output.splice(parcel.owned().shared_payload());
        } else {
            self.output.tail().extend_from_slice(publish.payload);
        }
        Some(len)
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
            self.last_heard = commons.now;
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

#[inline]
fn set_packet_id(bytes: &mut [u8], id: PacketId) {
    bytes[..2].copy_from_slice(&id.get().to_be_bytes());
}
