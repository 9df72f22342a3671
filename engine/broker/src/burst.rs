//! Messages in a row for the same many subscribers.
//!
//! Delivered one by one, each would touch every session and every write buffer. As a burst they
//! are encoded once, end to end, and each subscriber gets them in one copy.

use ringmq_codec::{QoS, Version};

use crate::commons::Commons;
use crate::link::Envelope;
use crate::parcel::Parcel;
use crate::routes::Subscribers;
use crate::session::Queued;

#[derive(Default)]
pub struct Burst {
    /// Only to be compared. No subscription changes while a burst is open.
    audience: *const Subscribers,
    qos: QoS,
    envelopes: Vec<Envelope>,
    bytes: Vec<u8>,
    /// What it would add to the queue of a reader that cannot take it.
    queued_bytes: usize,
    /// For MQTT 3 and 5, at each QoS. Each is made on first use.
    encodings: [[Packets; 3]; 2],
}

/// The PUBLISH packets of a burst, in which only the packet ids remain to be set.
#[derive(Default)]
pub struct Packets {
    pub qos: QoS,
    pub bytes: Vec<u8>,
    /// One for each packet. They have no meaning at QoS 0.
    pub id_offsets: Vec<usize>,
    pub packet_len_max: usize,
}

impl Burst {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.envelopes.is_empty()
    }

    /// A burst ends at a page, because no publisher is paused for a slow reader in the middle of it.
    pub fn has_room_for(
        &self,
        audience: &Subscribers,
        parcel: &Parcel<'_>,
        commons: &Commons,
    ) -> bool {
        self.is_empty()
            || (std::ptr::eq(self.audience, audience)
                && self.qos == parcel.message.qos
                && self.queued_bytes + queued_bytes(parcel) <= commons.page_bytes())
    }

    pub fn push(&mut self, audience: &Subscribers, parcel: &mut Parcel<'_>) {
        (self.audience, self.qos) = (audience, parcel.message.qos);
        self.queued_bytes += queued_bytes(parcel);
        self.envelopes.push(Envelope::pack(parcel, &mut self.bytes, usize::MAX));
    }

    pub fn parcels(&self) -> impl Iterator<Item = Parcel<'_>> {
        self.envelopes.iter().map(|envelope| envelope.unpack(&self.bytes))
    }

    /// The packets for a subscription with the `granted` QoS.
    #[inline]
    pub fn packets(&mut self, version: Version, granted: QoS, commons: &mut Commons) -> &Packets {
        let qos = self.qos.min(granted);
        let packets = &mut self.encodings[usize::from(version.is_v5())][qos as usize];
        if packets.bytes.is_empty() {
            packets.qos = qos;
            for envelope in &self.envelopes {
                packets.append(&envelope.unpack(&self.bytes), version, commons);
            }
        }
        packets
    }

    pub fn clear(&mut self) {
        self.envelopes.clear();
        self.bytes.clear();
        self.queued_bytes = 0;
        for packets in self.encodings.as_flattened_mut() {
            packets.bytes.clear();
            packets.id_offsets.clear();
            packets.packet_len_max = 0;
        }
    }
}

impl Packets {
    pub fn count(&self) -> usize {
        self.id_offsets.len()
    }

    fn append(&mut self, parcel: &Parcel<'_>, version: Version, commons: &mut Commons) {
        let publish =
            parcel.to_publish(self.qos, commons.now(), &mut commons.scratch_properties, |_| {});
        self.id_offsets.push(self.bytes.len() + publish.id_offset(version));
        self.packet_len_max = self.packet_len_max.max(publish.encoded_len(version));
        publish.encode(version, &mut self.bytes);
    }
}

fn queued_bytes(parcel: &Parcel<'_>) -> usize {
    parcel.message.size() + Queued::OVERHEAD_BYTES
}
