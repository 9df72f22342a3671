//! SUBSCRIBE, UNSUBSCRIBE and their answers. The syntax of each filter is left to the broker,
//! which refuses a bad one alone and may first cut an expression off it.

use crate::primitives::{Reader, put_binary, put_packet, put_u16};
use crate::properties::place;
use crate::{PacketId, PacketType, Properties, QoS, ReasonCode, Version, Violation};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RetainHandling {
    #[default]
    Always = 0,
    IfNew = 1,
    Never = 2,
}

/// 3.8.3.1
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SubscriptionOptions {
    pub qos: QoS,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retain_handling: RetainHandling,
}

impl From<QoS> for SubscriptionOptions {
    fn from(qos: QoS) -> Self {
        Self { qos, ..Self::default() }
    }
}

impl SubscriptionOptions {
    pub fn from_byte(byte: u8, version: Version) -> Result<Self, Violation> {
        // MQTT 3.1 leaves the upper bits unused, where later versions forbid them.
        let byte = if version == Version::V31 { byte & 3 } else { byte };
        if byte & if version.is_v5() { 0xC0 } else { 0xFC } != 0 {
            return Err(Violation::malformed("a reserved subscription option is set"));
        }
        Ok(Self {
            qos: QoS::from_level(byte & 3).ok_or_else(|| Violation::protocol("QoS is 3"))?,
            no_local: byte & 4 != 0,
            retain_as_published: byte & 8 != 0,
            retain_handling: match byte >> 4 {
                0 => RetainHandling::Always,
                1 => RetainHandling::IfNew,
                2 => RetainHandling::Never,
                _ => return Err(Violation::protocol("Retain Handling is 3")),
            },
        })
    }

    pub fn to_byte(self, version: Version) -> u8 {
        let extras = u8::from(self.no_local) << 2
            | u8::from(self.retain_as_published) << 3
            | (self.retain_handling as u8) << 4;
        self.qos as u8 | if version.is_v5() { extras } else { 0 }
    }
}

/// SUBSCRIBE (3.8)
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscribe<'a> {
    pub id: PacketId,
    pub properties: Properties<'a>,
    pub filters: Vec<(&'a str, SubscriptionOptions)>,
}

impl<'a> Subscribe<'a> {
    pub(crate) fn decode(mut reader: Reader<'a>, version: Version) -> Result<Self, Violation> {
        let id = reader.packet_id()?;
        let properties = Properties::decode(&mut reader, version, place::SUBSCRIBE)?;
        let filters = read_entries(reader, version, |reader| {
            Ok((reader.text()?, SubscriptionOptions::from_byte(reader.u8()?, version)?))
        })?;
        Ok(Self { id, properties, filters })
    }

    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        put_packet(out, PacketType::Subscribe.first_byte(), |out| {
            put_u16(out, self.id.get());
            self.properties.encode(version, out);
            for (filter, options) in &self.filters {
                put_binary(out, filter.as_bytes());
                out.push(options.to_byte(version));
            }
        });
    }
}

/// UNSUBSCRIBE (3.10)
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsubscribe<'a> {
    pub id: PacketId,
    pub properties: Properties<'a>,
    pub filters: Vec<&'a str>,
}

impl<'a> Unsubscribe<'a> {
    pub(crate) fn decode(mut reader: Reader<'a>, version: Version) -> Result<Self, Violation> {
        let id = reader.packet_id()?;
        let properties = Properties::decode(&mut reader, version, place::UNSUBSCRIBE)?;
        Ok(Self { id, properties, filters: read_entries(reader, version, Reader::text)? })
    }

    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        put_packet(out, PacketType::Unsubscribe.first_byte(), |out| {
            put_u16(out, self.id.get());
            self.properties.encode(version, out);
            for filter in &self.filters {
                put_binary(out, filter.as_bytes());
            }
        });
    }
}

fn read_entries<'a, T>(
    mut reader: Reader<'a>,
    version: Version,
    read_entry: impl Fn(&mut Reader<'a>) -> Result<T, Violation>,
) -> Result<Vec<T>, Violation> {
    if reader.is_empty() && version != Version::V31 {
        // [MQTT-3.8.3-2], [MQTT-3.10.3-2]. MQTT 3.1 has no such rule.
        return Err(Violation::protocol("the packet names no topic filter"));
    }
    std::iter::from_fn(|| (!reader.is_empty()).then(|| read_entry(&mut reader))).collect()
}

/// SUBACK (3.9) or UNSUBACK (3.11). In SUBACK, a code below 3 is the granted QoS. MQTT 3's
/// UNSUBACK carries no codes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubAck<'a> {
    pub id: PacketId,
    pub properties: Properties<'a>,
    pub codes: Vec<ReasonCode>,
}

impl<'a> SubAck<'a> {
    pub(crate) fn decode(
        packet_type: PacketType,
        mut reader: Reader<'a>,
        version: Version,
    ) -> Result<Self, Violation> {
        let id = reader.packet_id()?;
        let properties = Properties::decode(&mut reader, version, place::ACK)?;
        let codes = if version.is_v5() || packet_type == PacketType::SubAck {
            read_entries(reader, version, |reader| match ReasonCode(reader.u8()?) {
                code if version.is_v5() || matches!(code.0, 0..=2 | 0x80) => Ok(code),
                _ => Err(Violation::malformed("the return code is unknown")),
            })?
        } else {
            reader.finish()?;
            Vec::new()
        };
        Ok(Self { id, properties, codes })
    }

    pub(crate) fn encode(&self, packet_type: PacketType, version: Version, out: &mut Vec<u8>) {
        put_packet(out, packet_type.first_byte(), |out| {
            put_u16(out, self.id.get());
            self.properties.encode(version, out);
            if version.is_v5() {
                out.extend(self.codes.iter().map(|code| code.0));
            } else if packet_type == PacketType::SubAck {
                out.extend(self.codes.iter().map(|code| code.0.min(0x80)));
            }
        });
    }
}
