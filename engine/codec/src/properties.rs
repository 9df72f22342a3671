//! MQTT 5 properties (2.2.2). They stay in their wire form, which is also how they are forwarded.

use crate::primitives::{Reader, put_binary, put_u16, put_varint, varint_len};
use crate::{Strictness, Version, Violation, topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// A byte that is 0 or 1.
    Flag,
    U16,
    U32,
    Varint,
    Text,
    Binary,
    Pair,
}

/// Where a property may appear, as bits.
pub(crate) mod place {
    pub const CONNECT: u16 = 1 << 0;
    pub const CONNACK: u16 = 1 << 1;
    pub const PUBLISH: u16 = 1 << 2;
    pub const WILL: u16 = 1 << 3;
    /// Every acknowledgement but CONNACK.
    pub const ACK: u16 = 1 << 4;
    pub const SUBSCRIBE: u16 = 1 << 5;
    pub const UNSUBSCRIBE: u16 = 1 << 6;
    pub const DISCONNECT: u16 = 1 << 7;
    pub const AUTH: u16 = 1 << 8;
    pub const ANYWHERE: u16 = u16::MAX;
}

macro_rules! property_table {
    ($($name:ident = $id:literal, $kind:ident, $($place:ident)|+;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum PropertyId {
            $($name = $id,)+
        }

        impl PropertyId {
            #[inline]
            fn from_wire(id: u8) -> Option<Self> {
                match id {
                    $($id => Some(Self::$name),)+
                    _ => None,
                }
            }

            #[inline]
            fn definition(self) -> (Kind, u16) {
                match self {
                    $(Self::$name => (Kind::$kind, $(place::$place)|+),)+
                }
            }
        }
    };
}

property_table! {
    PayloadFormatIndicator = 1, Flag, PUBLISH | WILL;
    MessageExpiryInterval = 2, U32, PUBLISH | WILL;
    ContentType = 3, Text, PUBLISH | WILL;
    ResponseTopic = 8, Text, PUBLISH | WILL;
    CorrelationData = 9, Binary, PUBLISH | WILL;
    SubscriptionIdentifier = 11, Varint, PUBLISH | SUBSCRIBE;
    SessionExpiryInterval = 17, U32, CONNECT | CONNACK | DISCONNECT;
    AssignedClientIdentifier = 18, Text, CONNACK;
    ServerKeepAlive = 19, U16, CONNACK;
    AuthenticationMethod = 21, Text, CONNECT | CONNACK | AUTH;
    AuthenticationData = 22, Binary, CONNECT | CONNACK | AUTH;
    RequestProblemInformation = 23, Flag, CONNECT;
    WillDelayInterval = 24, U32, WILL;
    RequestResponseInformation = 25, Flag, CONNECT;
    ResponseInformation = 26, Text, CONNACK;
    ServerReference = 28, Text, CONNACK | DISCONNECT;
    ReasonString = 31, Text, CONNACK | ACK | DISCONNECT | AUTH;
    ReceiveMaximum = 33, U16, CONNECT | CONNACK;
    TopicAliasMaximum = 34, U16, CONNECT | CONNACK;
    TopicAlias = 35, U16, PUBLISH;
    MaximumQoS = 36, Flag, CONNACK;
    RetainAvailable = 37, Flag, CONNACK;
    UserProperty = 38, Pair, ANYWHERE;
    MaximumPacketSize = 39, U32, CONNECT | CONNACK;
    WildcardSubscriptionAvailable = 40, Flag, CONNACK;
    SubscriptionIdentifierAvailable = 41, Flag, CONNACK;
    SharedSubscriptionAvailable = 42, Flag, CONNACK;
}

impl PropertyId {
    #[inline]
    const fn bit(self) -> u64 {
        1 << self as u8
    }
}

/// A property's value. Text is valid UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Integer(u32),
    Bytes(&'a [u8]),
    Pair(&'a [u8], &'a [u8]),
}

/// A valid list of properties, without its length prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    /// Wraps bytes that came from [`Self::as_bytes`]. Other bytes read as a shorter list.
    #[inline]
    pub fn from_checked(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (PropertyId, Value<'a>)> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || {
            if reader.is_empty() { None } else { read_property(&mut reader, Reader::binary).ok() }
        })
    }

    #[inline]
    pub fn integer(self, wanted: PropertyId) -> Option<u32> {
        self.iter().find_map(|property| match property {
            (id, Value::Integer(value)) if id == wanted => Some(value),
            _ => None,
        })
    }

    #[inline]
    pub fn bytes(self, wanted: PropertyId) -> Option<&'a [u8]> {
        self.iter().find_map(|property| match property {
            (id, Value::Bytes(value)) if id == wanted => Some(value),
            _ => None,
        })
    }

    pub fn text(self, wanted: PropertyId) -> Option<&'a str> {
        str::from_utf8(self.bytes(wanted)?).ok()
    }

    #[inline]
    pub fn user_properties(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.iter().filter_map(|(_, value)| match value {
            Value::Pair(key, value) => Some((key, value)),
            _ => None,
        })
    }

    /// For properties that no other client will see.
    #[inline]
    pub(crate) fn decode(
        reader: &mut Reader<'a>,
        version: Version,
        place: u16,
    ) -> Result<Self, Violation> {
        Self::decode_with(reader, version, place, Strictness::Lenient)
    }

    /// Inlined, because a reader that goes through memory stalls the processor at its next use.
    #[inline(always)]
    pub(crate) fn decode_with(
        reader: &mut Reader<'a>,
        version: Version,
        place: u16,
        strictness: Strictness,
    ) -> Result<Self, Violation> {
        if !version.is_v5() {
            return Ok(Self::default());
        }
        let len = reader.varint()?;
        let bytes = reader.take(len as usize)?;
        if !bytes.is_empty() {
            check(Reader(bytes), place, strictness)?;
        }
        Ok(Self(bytes))
    }

    pub(crate) fn check_as_published(self, strictness: Strictness) -> Result<(), Violation> {
        check(Reader(self.0), place::PUBLISH, strictness)
    }

    #[inline]
    pub(crate) fn encoded_len(self, version: Version) -> usize {
        if version.is_v5() { varint_len(self.0.len()) + self.0.len() } else { 0 }
    }

    #[inline]
    pub(crate) fn encode(self, version: Version, out: &mut Vec<u8>) {
        if version.is_v5() {
            put_varint(out, self.0.len());
            out.extend_from_slice(self.0);
        }
    }
}

#[inline]
fn read_property<'a>(
    reader: &mut Reader<'a>,
    read_text: impl Fn(&mut Reader<'a>) -> Result<&'a [u8], Violation>,
) -> Result<(PropertyId, Value<'a>), Violation> {
    let id = PropertyId::from_wire(reader.u8()?)
        .ok_or_else(|| Violation::malformed("a property identifier is unknown"))?;
    let value = match id.definition().0 {
        Kind::Flag => Value::Integer(reader.u8()?.into()),
        Kind::U16 => Value::Integer(reader.u16()?.into()),
        Kind::U32 => Value::Integer(reader.u32()?),
        Kind::Varint => Value::Integer(reader.varint()?),
        Kind::Text => Value::Bytes(read_text(reader)?),
        Kind::Binary => Value::Bytes(reader.binary()?),
        Kind::Pair => Value::Pair(read_text(reader)?, read_text(reader)?),
    };
    Ok((id, value))
}

fn check(mut reader: Reader<'_>, place: u16, strictness: Strictness) -> Result<(), Violation> {
    use PropertyId::*;
    let repeatable =
        UserProperty.bit() | if place == place::PUBLISH { SubscriptionIdentifier.bit() } else { 0 };
    let (mut seen, mut pair_count) = (0, 0);
    while !reader.is_empty() {
        let (id, value) = read_property(&mut reader, |reader| reader.property_text(strictness))?;
        let (kind, places) = id.definition();
        if places & place == 0 {
            return Err(Violation::malformed("a property does not belong in this packet"));
        }
        if seen & id.bit() & !repeatable != 0 {
            return Err(Violation::protocol("a property appears twice"));
        }
        seen |= id.bit();
        match (id, value) {
            (_, Value::Integer(2..)) if kind == Kind::Flag => {
                return Err(Violation::protocol("a property is neither 0 nor 1"));
            }
            (ReceiveMaximum | MaximumPacketSize | SubscriptionIdentifier, Value::Integer(0)) => {
                return Err(Violation::protocol("a property that must be positive is 0"));
            }
            // [MQTT-3.3.2-14]
            (ResponseTopic, Value::Bytes(name)) if topic::check_name(name, strictness).is_err() => {
                return Err(Violation::protocol("the response topic is not a topic name"));
            }
            (ResponseTopic, Value::Bytes(name)) => strictness.check_response_topic_depth(name)?,
            (UserProperty, _) => pair_count += 1,
            _ => {}
        }
    }
    strictness.check_user_property_count(pair_count)
}

/// Properties being put together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PropertyList(Vec<u8>);

impl PropertyList {
    #[inline]
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    #[inline]
    pub fn as_properties(&self) -> Properties<'_> {
        Properties(&self.0)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn append(&mut self, properties: Properties<'_>) {
        self.0.extend_from_slice(properties.0);
    }

    pub fn append_except(&mut self, properties: Properties<'_>, left_out: &[PropertyId]) {
        for (id, value) in properties.iter().filter(|(id, _)| !left_out.contains(id)) {
            self.push(id, value);
        }
    }

    /// Panics if `value` is of the wrong kind for `id`, or is longer than 65,535 bytes.
    #[inline]
    pub fn push(&mut self, id: PropertyId, value: Value<'_>) -> &mut Self {
        let out = &mut self.0;
        out.push(id as u8);
        match (id.definition().0, value) {
            (Kind::Flag, Value::Integer(value)) => out.push(value as u8),
            (Kind::U16, Value::Integer(value)) => put_u16(out, value as u16),
            (Kind::U32, Value::Integer(value)) => out.extend_from_slice(&value.to_be_bytes()),
            (Kind::Varint, Value::Integer(value)) => put_varint(out, value as usize),
            (Kind::Text | Kind::Binary, Value::Bytes(value)) => put_binary(out, value),
            (Kind::Pair, Value::Pair(key, value)) => {
                put_binary(out, key);
                put_binary(out, value);
            }
            (kind, _) => panic!("{id:?} takes a value of kind {kind:?}"),
        }
        self
    }

    #[inline]
    pub fn integer(&mut self, id: PropertyId, value: u32) -> &mut Self {
        self.push(id, Value::Integer(value))
    }

    #[inline]
    pub fn bytes(&mut self, id: PropertyId, value: impl AsRef<[u8]>) -> &mut Self {
        self.push(id, Value::Bytes(value.as_ref()))
    }

    pub fn user_property(&mut self, key: &str, value: &str) -> &mut Self {
        self.push(PropertyId::UserProperty, Value::Pair(key.as_bytes(), value.as_bytes()))
    }
}
