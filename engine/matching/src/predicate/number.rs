//! The numbers that ordering operators compare.

use std::fmt;

/// A finite 64-bit float, held as an integer that sorts the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Number(i64);

impl Number {
    pub const BELOW_ALL: Self = Self(i64::MIN);
    pub const ABOVE_ALL: Self = Self(i64::MAX);

    pub fn parse(text: &str) -> Option<Self> {
        let float = text.trim().parse::<f64>().ok().filter(|float| float.is_finite())?;
        let magnitude = float.abs().to_bits().cast_signed();
        Some(Self(if float < 0.0 { -magnitude } else { magnitude }))
    }

    /// The neighbour above: `v > x` is `v >= x.next_up()`.
    pub fn next_up(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn next_down(self) -> Self {
        Self(self.0 - 1)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let magnitude = f64::from_bits(self.0.unsigned_abs());
        if magnitude == 0.0 || (1e-6..1e16).contains(&magnitude) {
            write!(formatter, "{sign}{magnitude}")
        } else {
            write!(formatter, "{sign}{magnitude:e}")
        }
    }
}

/// The smallest and the largest number among one key's values. Some value satisfies a lower bound
/// exactly when the largest does, and an upper bound when the smallest does.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extremes {
    pub smallest: Number,
    pub largest: Number,
}

impl Extremes {
    pub fn of(mut numbers: impl Iterator<Item = Number>) -> Option<Self> {
        let first = numbers.next()?;
        Some(numbers.fold(Self { smallest: first, largest: first }, |so_far, number| Self {
            smallest: so_far.smallest.min(number),
            largest: so_far.largest.max(number),
        }))
    }
}
