use crate::primitives::{Reader, put_binary, put_u16, put_varint, read_varint, varint_len};
use crate::properties::place;
use crate::{PacketId, PacketType, Properties, QoS, Strictness, Version, Violation, topic};

/// PUBLISH (3.3)
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Publish<'a> {
    pub dup: bool,
    pub qos: QoS,
    pub retain: bool,
    /// Valid UTF-8. In MQTT 5 it may be empty, and a Topic Alias must then stand in for it.
    pub topic: &'a [u8],
    /// Present exactly when `qos` is above 0.
    pub id: Option<PacketId>,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    #[inline(always)]
    pub(crate) fn decode(
        flags: u8,
        mut reader: Reader<'a>,
        version: Version,
        strictness: Strictness,
    ) -> Result<Self, Violation> {
        let qos =
            QoS::from_level(flags >> 1 & 3).ok_or_else(|| Violation::malformed("QoS is 3"))?;
        let dup = flags & 8 != 0 && qos.is_acknowledged();
        // MQTT 3.1 only says that the flag does not apply there.
        if flags & 8 != 0 && !dup && version != Version::V31 {
            return Err(Violation::malformed("DUP is set at QoS 0")); // [MQTT-3.3.1-2]
        }
        let topic = reader.binary()?;
        if !(topic.is_empty() && version.is_v5()) {
            topic::check_name(topic, strictness)?;
        }
        let id = if qos.is_acknowledged() { Some(reader.packet_id()?) } else { None };
        let properties = Properties::decode_with(&mut reader, version, place::PUBLISH, strictness)?;
        Ok(Self { dup, qos, retain: flags & 1 != 0, topic, id, properties, payload: reader.0 })
    }

    /// As much of the topic as there is, if `bytes` start a PUBLISH. That need not be whole or valid.
    pub fn peek_topic(bytes: &[u8]) -> Option<&[u8]> {
        let (&first_byte, rest) = bytes.split_first()?;
        PacketType::of(first_byte).ok().filter(|&kind| kind == PacketType::Publish)?;
        let mut body = Reader(&rest[read_varint(rest).ok()??.1..]);
        let len = usize::from(body.u16().ok()?);
        body.take(len.min(body.0.len())).ok()
    }

    #[inline]
    pub fn first_byte(dup: bool, qos: QoS, retain: bool) -> u8 {
        PacketType::Publish.first_byte() | u8::from(dup) << 3 | (qos as u8) << 1 | u8::from(retain)
    }

    #[inline]
    fn body_len(&self, version: Version) -> usize {
        let id_len = if self.id.is_some() { 2 } else { 0 };
        2 + self.topic.len() + id_len + self.properties.encoded_len(version) + self.payload.len()
    }

    #[inline]
    pub fn encoded_len(&self, version: Version) -> usize {
        let body_len = self.body_len(version);
        1 + varint_len(body_len) + body_len
    }

    /// Where the packet identifier starts in the encoded packet.
    #[inline]
    pub fn id_offset(&self, version: Version) -> usize {
        1 + varint_len(self.body_len(version)) + 2 + self.topic.len()
    }

    /// Appends everything but the payload.
    #[inline]
    pub fn encode_head(&self, version: Version, out: &mut Vec<u8>) {
        out.push(Self::first_byte(self.dup, self.qos, self.retain));
        put_varint(out, self.body_len(version));
        put_binary(out, self.topic);
        if let Some(id) = self.id {
            put_u16(out, id.get());
        }
        self.properties.encode(version, out);
    }

    #[inline]
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        self.encode_head(version, out);
        out.extend_from_slice(self.payload);
    }
}
