//! The packets that are little more than a reason code.

use crate::primitives::{Reader, put_packet, put_u16};
use crate::properties::place;
use crate::{PacketId, PacketType, Properties, ReasonCode, Version, Violation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckKind {
    PubAck,
    PubRec,
    PubRel,
    PubComp,
}

impl AckKind {
    #[inline]
    fn packet_type(self) -> PacketType {
        match self {
            Self::PubAck => PacketType::PubAck,
            Self::PubRec => PacketType::PubRec,
            Self::PubRel => PacketType::PubRel,
            Self::PubComp => PacketType::PubComp,
        }
    }

    fn codes(self) -> &'static [u8] {
        match self {
            Self::PubAck | Self::PubRec => &[0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99],
            Self::PubRel | Self::PubComp => &[0x92],
        }
    }
}

/// PUBACK, PUBREC, PUBREL or PUBCOMP (3.4 to 3.7)
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack<'a> {
    pub kind: AckKind,
    pub id: PacketId,
    pub notice: Notice<'a>,
}

impl<'a> Ack<'a> {
    #[inline]
    pub fn new(kind: AckKind, id: PacketId, code: ReasonCode) -> Self {
        Self { kind, id, notice: Notice { code, properties: Properties::default() } }
    }

    #[inline]
    pub(crate) fn decode(
        kind: AckKind,
        mut reader: Reader<'a>,
        version: Version,
    ) -> Result<Self, Violation> {
        let id = reader.packet_id()?;
        Ok(Self { kind, id, notice: Notice::decode(reader, version, place::ACK, kind.codes())? })
    }

    #[inline]
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let first_byte = self.kind.packet_type().first_byte();
        if self.notice.is_implied(version) {
            let [high, low] = self.id.get().to_be_bytes();
            out.extend_from_slice(&[first_byte, 2, high, low]);
        } else {
            put_packet(out, first_byte, |out| {
                put_u16(out, self.id.get());
                self.notice.encode(version, out);
            });
        }
    }
}

/// A reason code with properties: the body of DISCONNECT and AUTH, and the tail of an [`Ack`].
/// MQTT 3 has neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notice<'a> {
    pub code: ReasonCode,
    pub properties: Properties<'a>,
}

impl<'a> Notice<'a> {
    pub(crate) const AUTH_CODES: &'static [u8] = &[0x18, 0x19];
    pub(crate) const DISCONNECT_CODES: &'static [u8] = &[
        0x04, 0x80, 0x81, 0x82, 0x83, 0x87, 0x89, 0x8B, 0x8C, 0x8D, 0x8E, 0x8F, 0x90, 0x93, 0x94,
        0x95, 0x96, 0x97, 0x98, 0x99, 0x9A, 0x9B, 0x9C, 0x9D, 0x9E, 0x9F, 0xA0, 0xA1, 0xA2,
    ];

    /// `codes` are those that the packet allows beside success.
    #[inline]
    pub(crate) fn decode(
        mut reader: Reader<'a>,
        version: Version,
        place: u16,
        codes: &[u8],
    ) -> Result<Self, Violation> {
        let mut notice = Self::default();
        if version.is_v5() && !reader.is_empty() {
            notice.code = ReasonCode(reader.u8()?);
            if notice.code != ReasonCode::SUCCESS && !codes.contains(&notice.code.0) {
                return Err(Violation::protocol("the reason code does not belong in this packet"));
            }
            if !reader.is_empty() {
                notice.properties = Properties::decode(&mut reader, version, place)?;
            }
        }
        reader.finish()?;
        Ok(notice)
    }

    #[inline]
    fn is_implied(&self, version: Version) -> bool {
        !version.is_v5() || (self.code == ReasonCode::SUCCESS && self.properties.is_empty())
    }

    pub(crate) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        if !self.is_implied(version) {
            out.push(self.code.0);
            if !self.properties.is_empty() {
                self.properties.encode(version, out);
            }
        }
    }
}
