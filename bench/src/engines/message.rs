//! Messages that are built once and patched for each send.

use ringmq_codec::{PacketId, PropertyList, Publish, QoS, Version};

use crate::{options::PAYLOAD_MIN, shapes::Parameters, tally::Time};

const SEQUENCE_BITS: u32 = 40;

/// What a payload starts with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub publisher: usize,
    pub sequence: u64,
    pub due: Time,
}

impl Stamp {
    #[inline]
    pub fn to_bytes(self) -> [u8; PAYLOAD_MIN] {
        let identity = (self.publisher as u64) << SEQUENCE_BITS | self.sequence;
        (u128::from(identity) << 64 | u128::from(self.due)).to_le_bytes()
    }

    #[inline]
    pub fn read(payload: &[u8]) -> Option<Self> {
        let bits = u128::from_le_bytes(*payload.first_chunk()?);
        let identity = (bits >> 64) as u64;
        Some(Self {
            publisher: (identity >> SEQUENCE_BITS) as usize,
            sequence: identity & ((1 << SEQUENCE_BITS) - 1),
            due: bits as Time,
        })
    }
}

/// The User Properties that the run puts on every message.
pub fn user_properties(parameters: &Parameters) -> impl Iterator<Item = (String, String)> {
    (0..parameters.user_properties).map(|index| (format!("key{index}"), format!("value{index}")))
}

pub fn properties(parameters: &Parameters) -> PropertyList {
    let mut list = PropertyList::default();
    for (key, value) in user_properties(parameters) {
        list.user_property(&key, &value);
    }
    list
}

/// A PUBLISH, or an HTTP request.
pub struct Template {
    pub bytes: Vec<u8>,
    /// Where the topic ends, and the packet identifier goes if there is one.
    pub id_offset: usize,
}

impl Template {
    pub fn publish(mut publish: Publish, version: Version) -> Self {
        publish.id = (publish.qos != QoS::AtMostOnce).then_some(PacketId::FIRST);
        let mut bytes = Vec::new();
        publish.encode(version, &mut bytes);
        Self { bytes, id_offset: publish.id_offset(version) }
    }

    pub fn raw(bytes: Vec<u8>) -> Self {
        Self { bytes, id_offset: 0 }
    }

    /// Appends a copy, and returns it for patching.
    #[inline]
    pub fn write<'a>(&self, id: Option<PacketId>, output: &'a mut Vec<u8>) -> &'a mut [u8] {
        let start = output.len();
        output.extend_from_slice(&self.bytes);
        let copy = &mut output[start..];
        if let Some(id) = id {
            copy[self.id_offset..][..2].copy_from_slice(&id.get().to_be_bytes());
        }
        copy
    }
}
