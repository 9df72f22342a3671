//! Durations and sizes in EMQX's spelling, which its API and settings share.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("expected a duration such as \"500ms\", \"10s\" or \"1m30s\"")]
    Duration,
    #[error("expected a size such as \"512B\", \"64KB\" or \"1GB\"")]
    Size,
}

/// Units from large to small, with their worth in the smallest.
type Units = &'static [(&'static str, u64)];

const DAY: u64 = 86_400_000;
const TIME_UNITS: Units = &[
    ("f", 14 * DAY),
    ("w", 7 * DAY),
    ("d", DAY),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];
const SIZE_UNITS: Units = &[("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10), ("B", 1)];

/// A unit is all lower or all upper case.
fn worth(units: Units, unit: &str) -> Option<u64> {
    let is_mixed = unit.contains(char::is_lowercase) && unit.contains(char::is_uppercase);
    units.iter().find(|(name, _)| !is_mixed && name.eq_ignore_ascii_case(unit)).map(|unit| unit.1)
}

fn write_in_largest_unit(f: &mut fmt::Formatter<'_>, units: Units, value: u64) -> fmt::Result {
    let exact = units.iter().find(|(_, worth)| value >= *worth && value.is_multiple_of(*worth));
    let (name, worth) = exact.unwrap_or(&units[units.len() - 1]);
    write!(f, "{}{name}", value / worth)
}

/// Splits `text` where `belongs` first fails.
fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

/// A span of time: `<number><unit>` parts that add up, or bare milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Period {
    type Err = UnitError;

    fn from_str(mut text: &str) -> Result<Self, UnitError> {
        if let Ok(milliseconds) = text.parse() {
            return Ok(Self(Duration::from_millis(milliseconds)));
        }
        let mut milliseconds = 0.0;
        loop {
            let (number, rest) = split_while(text, |c| c.is_ascii_digit() || c == '.');
            let (unit, rest) = split_while(rest, |c| c.is_ascii_alphabetic());
            let count = number.parse::<f64>().ok().filter(|_| !number.ends_with('.'));
            let (count, worth) = count.zip(worth(TIME_UNITS, unit)).ok_or(UnitError::Duration)?;
            milliseconds += count * worth as f64;
            if rest.is_empty() {
                return Ok(Self(Duration::from_millis(milliseconds.round() as u64)));
            }
            text = rest;
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Fortnights and weeks are read, but days are plainer.
        write_in_largest_unit(f, &TIME_UNITS[2..], self.0.as_millis() as u64)
    }
}

/// A number of bytes: an integer with a unit in powers of 1,024, or bare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl ByteSize {
    pub const fn kibibytes(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mebibytes(count: u64) -> Self {
        Self(count << 20)
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.0 as usize
    }
}

impl FromStr for ByteSize {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let (number, unit) = split_while(text, |c| c.is_ascii_digit());
        let worth = if unit.is_empty() { Some(1) } else { worth(SIZE_UNITS, unit) };
        let bytes =
            number.parse::<u64>().ok().zip(worth).and_then(|(n, worth)| n.checked_mul(worth));
        bytes.map(Self).ok_or(UnitError::Size)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_in_largest_unit(f, SIZE_UNITS, self.0)
    }
}

/// Reads a quantity from a string or an integer.
struct Quantity<T>(PhantomData<T>);

impl<T: FromStr<Err = UnitError>> de::Visitor<'_> for Quantity<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number with a unit, as a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! serde_as_text {
    ($($quantity:ty),+) => {$(
        impl Serialize for $quantity {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $quantity {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Quantity(PhantomData))
            }
        }
    )+};
}

serde_as_text!(Period, ByteSize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_add_up_their_parts() {
        for (text, ms) in [("1m30s", 90_000), ("1.5S", 1500), (".5s", 500), ("7", 7), ("0.4ms", 0)]
        {
            assert_eq!(text.parse(), Ok(Period(Duration::from_millis(ms))), "{text}");
        }
        for text in ["", "5 s", "-5s", "1.5", "1.s", "1.2.3s", "1Ms", "s", "1s5"] {
            assert_eq!(text.parse::<Period>(), Err(UnitError::Duration), "{text}");
        }
        assert_eq!(Period::seconds(120).to_string(), "2m");
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        for (text, bytes) in [("64KB", 65_536), ("1mb", 1 << 20), ("8B", 8), ("9", 9)] {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)), "{text}");
        }
        for text in ["", "1.5KB", "1KiB", "1K", "1Kb", "-1", "99999999999999999GB"] {
            assert_eq!(text.parse::<ByteSize>(), Err(UnitError::Size), "{text}");
        }
        assert_eq!(ByteSize(65_536).to_string(), "64KB");
    }
}
