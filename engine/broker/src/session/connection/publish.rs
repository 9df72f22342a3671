//! Writing a PUBLISH, with as little work as its receiver allows.

use bytes::Bytes;
use ringmq_codec::{PacketId, PropertyId, Publish, QoS, Version};

use super::Connection;
use crate::context::ShardContext;
use crate::message::RoutedMessage;
use crate::session::aliases::Alias;

/// What differs between the receivers of one message.
#[derive(Clone, Copy)]
pub struct PublishHeader<'a> {
    pub qos: QoS,
    pub retain: bool,
    pub dup: bool,
    pub id: Option<PacketId>,
    pub subscription_ids: &'a [u32],
}

/// The PUBLISH packets of a burst, in which only the packet ids remain to be set.
#[derive(Default)]
pub struct EncodedBurst {
    pub(in crate::session) qos: QoS,
    bytes: Vec<u8>,
    /// One for each packet. They have no meaning at QoS 0.
    id_offsets: Vec<usize>,
    packet_len_max: usize,
    /// Set if its receivers all send this one copy.
    shared: Option<Bytes>,
}

impl EncodedBurst {
    pub fn count(&self) -> usize {
        self.id_offsets.len()
    }

    pub fn append(
        &mut self,
        routed: &RoutedMessage<'_>,
        version: Version,
        qos: QoS,
        context: &mut ShardContext,
    ) {
        let publish =
            routed.to_publish(qos, context.now(), &mut context.scratch_properties, |_| {});
        self.qos = qos;
        self.id_offsets.push(self.bytes.len() + publish.id_offset(version));
        self.packet_len_max = self.packet_len_max.max(publish.encoded_len(version));
        publish.encode(version, &mut self.bytes);
    }

    /// Spares each receiver a copy, unless the runs of bytes between the packet ids are short.
    pub fn share(&mut self, context: &ShardContext) {
        let run_count = 1 + if self.qos.is_acknowledged() { self.count() } else { 0 };
        if self.bytes.len() / run_count >= context.setup.tuning.shared_payload_bytes_min / 32 {
            self.shared = Some(Bytes::copy_from_slice(&self.bytes));
        }
    }

    pub fn clear(&mut self) {
        self.shared = None;
        self.bytes.clear();
        self.id_offsets.clear();
        self.packet_len_max = 0;
    }
}

impl Connection {
    /// Returns `false`, having written nothing, if the packet is too large for the client
    /// [MQTT-3.1.2-25].
    #[inline(always)]
    pub fn write_publish(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        header: PublishHeader<'_>,
        context: &mut ShardContext,
    ) -> bool {
        self.open_output(context);
        let is_common = header.subscription_ids.is_empty()
            && self.outbound_aliases.is_none()
            && routed.message.payload.len() < context.setup.tuning.shared_payload_bytes_min;
        let written = if is_common {
            self.copy_publish(routed, header, context)
        } else {
            self.encode_publish(routed, header, context)
        };
        let Some(len) = written else { return false };
        context.memory.charge(len);
        context.count_sent(header.qos, 1);
        true
    }

    /// Whether each of the packets could be written now, as it is.
    #[inline]
    pub fn has_room_for_all(&self, packets: &EncodedBurst, context: &ShardContext) -> bool {
        self.outbound_aliases.is_none()
            && packets.packet_len_max <= self.packet_size_max as usize
            && self.unsent_bytes() + packets.bytes.len() <= context.limits.write_window_bytes
            && !context.is_crowded()
    }

    #[inline]
    pub fn write_all(
        &mut self,
        packets: &EncodedBurst,
        ids: impl Iterator<Item = PacketId>,
        context: &mut ShardContext,
    ) {
        context.count_sent(packets.qos, packets.count());
        if let Some(shared) = &packets.shared {
            return self.splice_all(shared, packets.id_offsets.iter().copied().zip(ids), context);
        }
        self.write(context, |out| {
            let start = out.len();
            out.extend_from_slice(&packets.bytes);
            for (offset, id) in packets.id_offsets.iter().zip(ids) {
                set_packet_id(&mut out[start + offset..], id);
            }
        });
    }

    /// Only the packet ids, each given with its offset, are this connection's own bytes.
    fn splice_all(
        &mut self,
        packets: &Bytes,
        ids: impl Iterator<Item = (usize, PacketId)>,
        context: &mut ShardContext,
    ) {
        // An output without capacity would count as closed.
        self.write(context, |out| out.reserve(1));
        let mut start = 0;
        for (offset, id) in ids {
            self.output.splice(packets.slice(start..offset));
            self.output.tail().extend(id.get().to_be_bytes());
            start = offset + size_of::<PacketId>();
        }
        self.output.splice(packets.slice(start..));
        context.memory.charge(packets.len());
    }

    /// Copies the encoding that receivers share, and patches it.
    #[inline(always)]
    fn copy_publish(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        header: PublishHeader<'_>,
        context: &mut ShardContext,
    ) -> Option<usize> {
        let ShardContext { clocks, layouts, scratch_properties, .. } = context;
        let wire =
            routed.wire(self.version, header.qos, clocks.steady, layouts, scratch_properties);
        if wire.bytes.len() > self.packet_size_max as usize {
            return None;
        }
        let tail = self.output.tail();
        let start = tail.len();
        tail.extend_from_slice(wire.bytes);
        tail[start] = Publish::first_byte(header.dup, header.qos, header.retain);
        if let Some(id) = header.id {
            set_packet_id(&mut tail[start + wire.id_offset..], id);
        }
        Some(wire.bytes.len())
    }

    #[inline(never)]
    fn encode_publish(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        header: PublishHeader<'_>,
        context: &mut ShardContext,
    ) -> Option<usize> {
        let PublishHeader { qos, retain, dup, id, subscription_ids } = header;
        let topic = routed.message.topic;
        let alias = self.outbound_aliases.as_ref().and_then(|aliases| aliases.find(topic));
        let publish =
            routed.to_publish(qos, context.now(), &mut context.scratch_properties, |properties| {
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
            let written = self.encode_publish(routed, header, context);
            self.outbound_aliases = Some(aliases);
            return written;
        }
        if let (Some(Alias::Free(alias)), Some(aliases)) = (alias, &mut self.outbound_aliases) {
            aliases.set(topic, alias);
        }
        publish.encode_head(self.version, self.output.tail());
        // Sharing starts with one copy out of the receive buffer, which a lone receiver can skip.
        let is_large = publish.payload.len() >= context.setup.tuning.shared_payload_bytes_min;
        if is_large && (routed.is_owned() || std::mem::replace(&mut routed.was_copied, true)) {
            self.output.splice(routed.owned().shared_payload());
        } else {
            self.output.tail().extend_from_slice(publish.payload);
        }
        Some(len)
    }
}

#[inline]
fn set_packet_id(bytes: &mut [u8], id: PacketId) {
    bytes[..2].copy_from_slice(&id.get().to_be_bytes());
}
