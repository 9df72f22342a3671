//! Writing a PUBLISH, with as little work as its receiver allows.

use ringmq_codec::{PacketId, PropertyId, Publish, QoS};

use super::Connection;
use crate::burst::Packets;
use crate::commons::Commons;
use crate::parcel::Parcel;
use crate::session::aliases::Alias;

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
        let Commons { clocks, layouts, scratch_properties, .. } = commons;
        let wire =
            parcel.wire(self.version, heading.qos, clocks.steady, layouts, scratch_properties);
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
            parcel.to_publish(qos, commons.now(), &mut commons.scratch_properties, |properties| {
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
}

#[inline]
fn set_packet_id(bytes: &mut [u8], id: PacketId) {
    bytes[..2].copy_from_slice(&id.get().to_be_bytes());
}
