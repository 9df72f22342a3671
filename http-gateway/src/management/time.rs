use std::fmt;

use ringmq_model::WallTime;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A moment in RFC 3339. A query may also give milliseconds since the Unix epoch.
#[derive(Clone, Copy, PartialEq, JsonSchema)]
#[schemars(inline)]
pub struct Time(#[schemars(with = "String")] pub WallTime);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let moment = jiff::Timestamp::from_millisecond(self.0.0.cast_signed()).unwrap_or_default();
        write!(f, "{:.3}", moment.display_with_offset(jiff::tz::Offset::UTC))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A `+` that a caller left unescaped in the query arrives as a space.
        let text = String::deserialize(deserializer)?.replace(' ', "+");
        let from_date = |moment: jiff::Timestamp| moment.as_millisecond().try_into().unwrap_or(0);
        let milliseconds = text.parse().or_else(|_| text.parse().map(from_date));
        let expected = "expected an RFC 3339 time or milliseconds since 1970";
        milliseconds.map(|value| Self(WallTime(value))).map_err(|_| de::Error::custom(expected))
    }
}
