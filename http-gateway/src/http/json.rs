//! JSON values that are read first and judged afterwards, so that a fault gets its own message.
//! Text borrows from the body unless it holds an escape.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::ApiError;

const NOT_JSON: &str = "Invalid json message received";

pub fn text_of(body: &[u8]) -> Result<&str, ApiError> {
    let text = str::from_utf8(body).map_err(|_| ApiError::bad_request(NOT_JSON))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Well-formed JSON of the wrong shape is explained by `explanation`.
pub fn refusal(error: &serde_json::Error, explanation: &impl Display) -> ApiError {
    if error.is_data() {
        ApiError::bad_request(explanation.to_string())
    } else {
        ApiError::bad_request(NOT_JSON)
    }
}

/// Any JSON value. An object is read as `T`.
pub enum Loose<'a, T = IgnoredAny> {
    Text(Cow<'a, str>),
    Integer(i128),
    Boolean(bool),
    Object(T),
    Other,
}

impl<'a, T> Loose<'a, T> {
    /// EMQX takes an integer where it wants text.
    pub fn into_text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Text(text) => Some(text),
            Self::Integer(number) => Some(number.to_string().into()),
            _ => None,
        }
    }
}

impl<'de: 'a, 'a, T: Deserialize<'de>> Deserialize<'de> for Loose<'a, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LooseVisitor(PhantomData))
    }
}

struct LooseVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for LooseVisitor<T> {
    type Value = Loose<'de, T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Loose::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Loose::Text(text.to_owned().into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Loose::Integer(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Loose::Integer(number.into()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Loose::Boolean(value))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self::Value, E> {
        Ok(Loose::Other)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Loose::Other)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Loose::Other)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(entries)).map(Loose::Object)
    }
}
