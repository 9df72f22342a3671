//! A message's User Properties, arranged for lookup.

use std::cell::OnceCell;
use std::cmp::Ordering;

use smallvec::SmallVec;

use super::number::{Extremes, Number};

/// Up to this many properties lie inline and are searched one by one.
const HANDFUL: usize = 8;

/// A message's User Properties. Collect it from `(key, value)` pairs, once for each message.
#[derive(Debug, Default)]
pub struct Facts<'a> {
    /// Sorted by key, then value, without repeats.
    pairs: SmallVec<Pair<'a>, HANDFUL>,
}

#[derive(Debug)]
struct Pair<'a> {
    key: &'a [u8],
    value: &'a [u8],
    /// Filled in a key's first pair, when a clause first asks.
    extremes: OnceCell<Option<Extremes>>,
}

/// Any order will do, and lengths mostly decide without reading the text.
#[inline]
fn compare(left: &[u8], right: &[u8]) -> Ordering {
    left.len().cmp(&right.len()).then_with(|| left.cmp(right))
}

impl<'a> FromIterator<(&'a [u8], &'a [u8])> for Facts<'a> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = (&'a [u8], &'a [u8])>>(properties: I) -> Self {
        let mut pairs = SmallVec::<Pair, HANDFUL>::new();
        for (key, value) in properties {
            pairs.push(Pair { key, value, extremes: OnceCell::new() });
        }
        if pairs.len() > 1 {
            pairs.sort_unstable_by(|a, b| {
                compare(a.key, b.key).then_with(|| compare(a.value, b.value))
            });
            pairs.dedup_by(|a, b| a.key == b.key && a.value == b.value);
        }
        Self { pairs }
    }
}

impl Facts<'_> {
    /// The number of distinct pairs.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.pairs.len()
    }

    #[inline]
    pub(super) fn get(&self, key: &[u8]) -> Option<Property<'_>> {
        let pairs = &self.pairs[..];
        if pairs.len() <= HANDFUL {
            let first = pairs.iter().position(|pair| pair.key == key)?;
            let repeats = pairs[first + 1..].iter().take_while(|pair| pair.key == key).count();
            return Some(Property(&pairs[first..=first + repeats]));
        }
        let pairs = &pairs[pairs.partition_point(|pair| compare(pair.key, key).is_lt())..];
        let count = pairs.partition_point(|pair| pair.key == key);
        (count > 0).then(|| Property(&pairs[..count]))
    }

    pub(super) fn properties(&self) -> impl Iterator<Item = Property<'_>> {
        self.pairs.chunk_by(|a, b| a.key == b.key).map(Property)
    }
}

/// One key with its distinct values, of which there is at least one.
#[derive(Clone, Copy)]
pub(super) struct Property<'a>(&'a [Pair<'a>]);

impl<'a> Property<'a> {
    #[inline]
    pub fn key(self) -> &'a [u8] {
        self.0[0].key
    }

    #[inline]
    pub fn values(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.0.iter().map(|pair| pair.value)
    }

    #[inline]
    pub fn has_value(self, value: &[u8]) -> bool {
        self.0.binary_search_by(|pair| compare(pair.value, value)).is_ok()
    }

    /// `None` when no value is a number.
    #[inline]
    pub fn extremes(self) -> Option<Extremes> {
        let parse = |value| Number::parse(str::from_utf8(value).ok()?);
        *self.0[0].extremes.get_or_init(|| Extremes::of(self.values().filter_map(parse)))
    }
}
