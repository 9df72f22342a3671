//! JSON values that are read first and judged afterwards, so that a fault gets its own message.
//! Text borrows from the body unless it holds an escape.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use serde_json::value::RawValue;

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

/// The items of a body that is a JSON array. serde_json reads an array only in one go, and a long
/// one has to be read over several turns.
pub struct Items<'a> {
    /// `None` after the closing bracket.
    rest: Option<&'a [u8]>,
    count: usize,
}

impl<'a> Items<'a> {
    pub fn of(body: &'a [u8]) -> Result<Self, ApiError> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
        match body {
            [b'[', inside @ .., b']'] => {
                Ok(Self { rest: Some(inside).filter(|it| !it.trim_ascii().is_empty()), count: 0 })
            }
            [b'[', ..] => Err(ApiError::bad_request(NOT_JSON)),
            _ => Err(ApiError::bad_request("The request body must be a JSON array.")),
        }
    }

    /// The next item, and the length of its text.
    pub fn read<T: Deserialize<'a>>(&mut self) -> Result<Option<(T, usize)>, ApiError> {
        let Some(rest) = self.rest else { return Ok(None) };
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<&RawValue>();
        let text =
            values.next().and_then(Result::ok).ok_or_else(|| ApiError::bad_request(NOT_JSON))?;
        self.rest = match rest[values.byte_offset()..].trim_ascii_start() {
            [] => None,
            [b',', rest @ ..] => Some(rest),
            _ => return Err(ApiError::bad_request(NOT_JSON)),
        };
        let item = serde_path_to_error::deserialize(text).map_err(|error| {
            // Its line and column would count from the start of the item.
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            refusal(error.inner(), &format_args!("[{}]: {cause}", self.count))
        })?;
        self.count += 1;
        Ok(Some((item, values.byte_offset())))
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn read_all(body: &str) -> Result<Vec<Value>, ApiError> {
        let mut items = Items::of(body.as_bytes())?;
        std::iter::from_fn(|| items.read().transpose()).map(|item| Ok(item?.0)).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]
        #[test]
        fn an_array_reads_item_by_item_as_it_does_in_one_go(
            body in r#" ?\[?(,|,| |1|null|"a,\]"|\{\}|\[|\]){0,6}\]? ?"#
        ) {
            prop_assert_eq!(read_all(&body).ok(), serde_json::from_str(&body).ok());
        }
    }
}
