use crate::primitives::{Reader, padded, put_packet};
use crate::properties::place;
use crate::{
    Ack, AckKind, ConnAck, Connect, Frame, Notice, Publish, Strictness, SubAck, Subscribe,
    Unsubscribe, Version, Violation,
};

/// 2.1.2
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketType {
    Connect = 1,
    ConnAck,
    Publish,
    PubAck,
    PubRec,
    PubRel,
    PubComp,
    Subscribe,
    SubAck,
    Unsubscribe,
    UnsubAck,
    PingReq,
    PingResp,
    Disconnect,
    Auth,
}

impl PacketType {
    #[inline]
    pub fn of(first_byte: u8) -> Result<Self, Violation> {
        Ok(match first_byte >> 4 {
            1 => Self::Connect,
            2 => Self::ConnAck,
            3 => Self::Publish,
            4 => Self::PubAck,
            5 => Self::PubRec,
            6 => Self::PubRel,
            7 => Self::PubComp,
            8 => Self::Subscribe,
            9 => Self::SubAck,
            10 => Self::Unsubscribe,
            11 => Self::UnsubAck,
            12 => Self::PingReq,
            13 => Self::PingResp,
            14 => Self::Disconnect,
            15 => Self::Auth,
            _ => return Err(Violation::malformed("the packet type is 0")),
        })
    }

    /// The type with its fixed flags (2.1.3).
    #[inline]
    pub fn first_byte(self) -> u8 {
        let flags =
            if matches!(self, Self::PubRel | Self::Subscribe | Self::Unsubscribe) { 2 } else { 0 };
        (self as u8) << 4 | flags
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Connect(Connect<'a>),
    ConnAck(ConnAck<'a>),
    Publish(Publish<'a>),
    Ack(Ack<'a>),
    Subscribe(Subscribe<'a>),
    SubAck(SubAck<'a>),
    Unsubscribe(Unsubscribe<'a>),
    UnsubAck(SubAck<'a>),
    PingReq,
    PingResp,
    Disconnect(Notice<'a>),
    Auth(Notice<'a>),
}

impl<'a> Packet<'a> {
    /// Reads a packet of a connection that speaks `version`. CONNECT names its own version.
    #[inline(always)]
    pub fn decode(frame: Frame<'a>, version: Version) -> Result<Self, Violation> {
        Self::decode_with(frame, version, Strictness::Lenient)
    }

    /// `strictness` applies to the text of a PUBLISH and of a will, which other clients will get.
    #[inline(always)]
    pub fn decode_with(
        frame: Frame<'a>,
        version: Version,
        strictness: Strictness,
    ) -> Result<Self, Violation> {
        let first_byte = frame.first_byte();
        let packet_type = PacketType::of(first_byte)?;
        let reader = Reader(frame.body());
        if version.is_v5() && frame.is_padded() {
            return Err(padded());
        }
        if packet_type == PacketType::Publish {
            let flags = first_byte & 0x0F;
            return Publish::decode(flags, reader, version, strictness).map(Self::Publish);
        }
        // In MQTT 3.1 these flags are unused, or mark a packet as resent.
        if first_byte != packet_type.first_byte() && version != Version::V31 {
            return Err(Violation::malformed("the fixed header's flags are wrong for its type"));
        }
        let kind = match packet_type {
            PacketType::PubAck => AckKind::PubAck,
            PacketType::PubRec => AckKind::PubRec,
            PacketType::PubRel => AckKind::PubRel,
            PacketType::PubComp => AckKind::PubComp,
            _ => return Self::decode_control(packet_type, reader, version, strictness),
        };
        Ack::decode(kind, reader, version).map(Self::Ack)
    }

    /// The packets that are off the publish path.
    fn decode_control(
        packet_type: PacketType,
        reader: Reader<'a>,
        version: Version,
        strictness: Strictness,
    ) -> Result<Self, Violation> {
        match packet_type {
            PacketType::Connect => Connect::decode(reader, strictness).map(Self::Connect),
            PacketType::ConnAck => ConnAck::decode(reader, version).map(Self::ConnAck),
            PacketType::Subscribe => Subscribe::decode(reader, version).map(Self::Subscribe),
            PacketType::SubAck => SubAck::decode(packet_type, reader, version).map(Self::SubAck),
            PacketType::Unsubscribe => Unsubscribe::decode(reader, version).map(Self::Unsubscribe),
            PacketType::UnsubAck => {
                SubAck::decode(packet_type, reader, version).map(Self::UnsubAck)
            }
            PacketType::PingReq => reader.finish().map(|()| Self::PingReq),
            PacketType::PingResp => reader.finish().map(|()| Self::PingResp),
            PacketType::Disconnect => {
                Notice::decode(reader, version, place::DISCONNECT, Notice::DISCONNECT_CODES)
                    .map(Self::Disconnect)
            }
            PacketType::Auth if version.is_v5() => {
                Notice::decode(reader, version, place::AUTH, Notice::AUTH_CODES).map(Self::Auth)
            }
            _ => Err(Violation::malformed("the packet type is reserved in this version")),
        }
    }

    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let mut put_notice = |packet_type: PacketType, notice: &Notice<'_>| {
            put_packet(out, packet_type.first_byte(), |out| notice.encode(version, out));
        };
        match self {
            Self::PingReq => put_notice(PacketType::PingReq, &Notice::default()),
            Self::PingResp => put_notice(PacketType::PingResp, &Notice::default()),
            Self::Disconnect(notice) => put_notice(PacketType::Disconnect, notice),
            Self::Auth(notice) => put_notice(PacketType::Auth, notice),
            Self::Connect(packet) => packet.encode(out),
            Self::ConnAck(packet) => packet.encode(version, out),
            Self::Publish(packet) => packet.encode(version, out),
            Self::Ack(packet) => packet.encode(version, out),
            Self::Subscribe(packet) => packet.encode(version, out),
            Self::SubAck(packet) => packet.encode(PacketType::SubAck, version, out),
            Self::Unsubscribe(packet) => packet.encode(version, out),
            Self::UnsubAck(packet) => packet.encode(PacketType::UnsubAck, version, out),
        }
    }

    pub fn to_vec(&self, version: Version) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(version, &mut out);
        out
    }
}
