//! What several targets share.

pub mod loads;

use arbitrary::Arbitrary;
use ringmq_codec::{Frame, PACKET_SIZE_MAX, Packet, QoS, Version};

pub const VERSIONS: &[Version] = &[Version::V5, Version::V311, Version::V31];
pub const QOS_LEVELS: &[QoS] = &[QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];

/// Declares a type whose values come from a short list, so that inputs often refer to each other.
#[macro_export]
macro_rules! one_of {
    ($name:ident: $type:ty = $values:expr) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct $name(pub $type);

        impl arbitrary::Arbitrary<'_> for $name {
            fn arbitrary(input: &mut arbitrary::Unstructured<'_>) -> arbitrary::Result<Self> {
                input.choose::<$type>($values).copied().map(Self)
            }
        }
    };
}

/// Where a stream is cut into reads.
#[derive(Arbitrary, Debug)]
pub struct Cuts([u8; 3]);

impl Cuts {
    pub fn apply<'a>(&self, mut bytes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.0.into_iter().cycle().map_while(move |size| {
            let piece = bytes.split_off(..bytes.len().min(usize::from(size) + 1));
            piece.filter(|piece| !piece.is_empty())
        })
    }
}

/// Panics unless `bytes` is a series of whole, valid packets.
pub fn decode_all(mut bytes: &[u8], version: Version) -> Vec<Packet<'_>> {
    let mut packets = Vec::new();
    while !bytes.is_empty() {
        let frame = Frame::first(bytes, PACKET_SIZE_MAX).unwrap().expect("a packet is cut short");
        packets.push(Packet::decode(frame, version).unwrap());
        bytes = &bytes[frame.bytes.len()..];
    }
    packets
}

/// Panics unless `packet` decodes from its own encoding.
pub fn assert_round_trip(packet: &Packet<'_>, version: Version) {
    let bytes = packet.to_vec(version);
    assert_eq!(decode_all(&bytes, version), std::slice::from_ref(packet));
    if let Packet::Publish(publish) = packet {
        assert_eq!(publish.encoded_len(version), bytes.len());
        if let Some(id) = publish.id {
            assert!(bytes[publish.id_offset(version)..].starts_with(&id.get().to_be_bytes()));
        }
    }
}
