//! The parts of an MQTT message as JSON gives them, for the sync request and for publishing.
//! What passes here can be encoded and sent to any client.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig};
use ringmq_codec::{
    PacketId, Properties, PropertyList, Publish, QoS, Strictness, Version, Violation, topic,
};
use ringmq_model::{MessageRef, MqttSettings};
use schemars::JsonSchema;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ApiError;
use crate::http::json::Loose;

pub fn required<'a>(field: Option<Loose<'a>>, name: &str) -> Result<Cow<'a, str>, ApiError> {
    optional(field, name)?.ok_or_else(|| ApiError::bad_request(format!("{name} is required.")))
}

pub fn optional<'a>(
    field: Option<Loose<'a>>,
    name: &str,
) -> Result<Option<Cow<'a, str>>, ApiError> {
    let mistyped = || ApiError::bad_request(format!("{name} must be a string."));
    field.map(|value| value.into_text().ok_or_else(mistyped)).transpose()
}

pub fn flag(field: Option<Loose<'_>>, name: &str) -> Result<bool, ApiError> {
    match field {
        None => Ok(false),
        Some(Loose::Boolean(value)) => Ok(value),
        Some(_) => Err(ApiError::bad_request(format!("{name} must be true or false."))),
    }
}

pub fn qos(field: Option<Loose<'_>>, name: &str) -> Result<QoS, ApiError> {
    let level = match field {
        None => Some(0),
        Some(Loose::Integer(level)) => level.try_into().ok(),
        Some(Loose::Text(level)) if level.len() == 1 => level.parse().ok(),
        Some(_) => None,
    };
    let invalid = || ApiError::bad_request(format!("{name} must be 0, 1, or 2."));
    level.and_then(QoS::from_level).ok_or_else(invalid)
}

/// An MQTT string holds no NUL and at most 65,535 bytes (MQTT 5.0, 1.5.4).
pub fn mqtt_text<'a>(text: &'a str, name: &str) -> Result<&'a str, ApiError> {
    if text.len() > u16::MAX.into() || text.contains('\0') {
        let message = format!("{name} must be at most 65535 bytes and hold no NUL character.");
        return Err(ApiError::bad_request(message));
    }
    Ok(text)
}

/// Text that subscribers will get in a property.
pub fn property_text<'a>(
    text: &'a str,
    name: &str,
    limits: &MqttSettings,
) -> Result<&'a str, ApiError> {
    let text = mqtt_text(text, name)?;
    limits.strictness().check_property(text).map_err(|fault| refusal(name, fault))?;
    Ok(text)
}

fn refusal(name: &str, fault: Violation) -> ApiError {
    ApiError::bad_request(format!("{name} is not valid: {}.", fault.reason))
}

pub fn check_topic(name: &str, limits: &MqttSettings) -> Result<(), ApiError> {
    let fault = if topic::check_name(name.as_bytes(), Strictness::Lenient).is_err() {
        "Topic must be a valid MQTT topic name without wildcards."
    } else if topic::is_deeper_than(name.as_bytes(), limits.max_topic_levels) {
        "Topic has more levels than mqtt.max_topic_levels."
    } else if ringmq_broker::is_sys_topic(name.as_bytes()) {
        // Else a key that may only publish could forge the broker's events, or read them as replies.
        "Topic must not be under $SYS/, which is the broker's own."
    } else {
        return limits.strictness().check_topic(name).map_err(|fault| refusal("Topic", fault));
    };
    Err(ApiError::bad_request(fault))
}

/// Whether a client could have published it.
pub fn fits_a_packet(message: MessageRef<'_>, limits: &MqttSettings) -> bool {
    let MessageRef { topic, properties, payload, qos, .. } = message;
    let id = qos.is_acknowledged().then_some(PacketId::FIRST);
    let packet = Publish { topic, properties, payload, id, ..Publish::default() };
    packet.encoded_len(Version::V5) <= limits.max_packet_size.bytes()
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PayloadEncoding {
    Plain,
    Base64,
}

impl PayloadEncoding {
    pub fn read(field: Option<Loose<'_>>, name: &str) -> Result<Self, ApiError> {
        match field {
            None => Ok(Self::Plain),
            Some(Loose::Text(text)) if text == "plain" => Ok(Self::Plain),
            Some(Loose::Text(text)) if text == "base64" => Ok(Self::Base64),
            Some(_) => Err(ApiError::bad_request(format!("{name} must be plain or base64."))),
        }
    }

    /// Like EMQX, skips the white space of wrapped base64 and lets spare bits pass.
    pub fn decode(self, payload: &str) -> Option<Cow<'_, [u8]>> {
        const BASE64: GeneralPurpose = GeneralPurpose::new(
            &STANDARD,
            GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
        );
        let unwrapped = |_| BASE64.decode(payload.replace([' ', '\t', '\r', '\n'], ""));
        match self {
            Self::Plain => Some(payload.as_bytes().into()),
            Self::Base64 => BASE64.decode(payload).or_else(unwrapped).ok().map(Cow::from),
        }
    }
}

/// Bytes, which a [`Reply`](crate::http::Reply) writes as base64.
#[derive(JsonSchema)]
#[schemars(inline)]
pub struct Base64<'a>(#[schemars(with = "String")] pub &'a [u8]);

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

/// The value of a User Property, or the values of one that is repeated.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum PropertyValue {
    One(String),
    Many(Vec<String>),
}

/// User Properties by name.
#[derive(JsonSchema)]
pub struct UserProperties(
    #[schemars(with = "BTreeMap<String, PropertyValue>")] Vec<(String, PropertyValue)>,
);

impl UserProperties {
    /// `None` if there are none.
    pub fn of(properties: Properties<'_>) -> Option<Self> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in properties.user_properties() {
            by_name.entry(name).or_default().push(text(value));
        }
        let entry = |(name, values)| match <[String; 1]>::try_from(values) {
            Ok([value]) => (text(name), PropertyValue::One(value)),
            Err(values) => (text(name), PropertyValue::Many(values)),
        };
        (!by_name.is_empty()).then(|| Self(by_name.into_iter().map(entry).collect()))
    }

    /// Stops past `size_max`, since a long name is written again for each of its values.
    pub fn append_to(
        &self,
        list: &mut PropertyList,
        size_max: usize,
        limits: &MqttSettings,
    ) -> Result<(), ApiError> {
        let mut count = 0;
        let end_max = list.as_properties().as_bytes().len() + size_max;
        for (name, value) in &self.0 {
            let name = property_text(name, "The name of a user property", limits)?;
            let values = match value {
                PropertyValue::One(value) => std::slice::from_ref(value),
                PropertyValue::Many(values) => values,
            };
            count += values.len();
            let verdict = limits.strictness().check_user_property_count(count);
            verdict.map_err(|fault| refusal("user_properties", fault))?;
            for value in values {
                list.user_property(
                    name,
                    property_text(value, "The value of a user property", limits)?,
                );
                if list.as_properties().as_bytes().len() > end_max {
                    let message = format!("The user properties exceed {size_max} bytes.");
                    return Err(ApiError::too_large(message));
                }
            }
        }
        Ok(())
    }
}

impl Serialize for UserProperties {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

/// Keeps the order in which they were written.
impl<'de> Deserialize<'de> for UserProperties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for UserProperties {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("user_properties to be an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut count = 0;
        while let Some(name) = entries.next_key()? {
            self.0.push((name, entries.next_value_seed(ValueReader { count: &mut count })?));
        }
        Ok(self)
    }
}

/// Reads a [`PropertyValue`], and counts the values of its message.
struct ValueReader<'a> {
    count: &'a mut usize,
}

impl ValueReader<'_> {
    /// A message is read in one turn, and an empty value takes ten times its JSON.
    const COUNT_MAX: usize = 16_384;

    fn counted<T, E: de::Error>(&mut self, value: T) -> Result<T, E> {
        *self.count += 1;
        if *self.count > Self::COUNT_MAX {
            return Err(E::custom(format_args!("more than {} user properties", Self::COUNT_MAX)));
        }
        Ok(value)
    }
}

impl<'de> DeserializeSeed<'de> for ValueReader<'_> {
    type Value = PropertyValue;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<PropertyValue, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueReader<'_> {
    type Value = PropertyValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a user property, which must be a string or a list of strings")
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<PropertyValue, E> {
        self.counted(PropertyValue::One(text.into()))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<PropertyValue, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<PropertyValue, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<PropertyValue, A::Error> {
        let mut values = Vec::new();
        while let Some(value) = items.next_element()? {
            values.push(self.counted(value)?);
        }
        if values.is_empty() {
            self.counted(())?;
        }
        Ok(PropertyValue::Many(values))
    }
}
