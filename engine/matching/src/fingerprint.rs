//! Subscriptions as keyed hashes, for those who need to know only whether one may match.
//!
//! A subscription is a path through a tree that exists only as the fingerprints of its nodes. A
//! node ends at each `+`, at the end of the topic filter, and at each equality of the expression.
//! A topic is matched by working out the fingerprints that it could follow, and asking which exist.
//! Two nodes may share a fingerprint, which adds a false match and never hides a true one.

use ahash::RandomState;
use smallvec::SmallVec;

use crate::Expression;
use crate::filter::{ALL_LEVELS, ONE_LEVEL, has_wildcards, is_reserved, levels, split_level};

/// The highest [`Self::BITS`] of a hash. The rest are zero, and free for whoever stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub const BITS: u32 = 52;

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits & !(u64::MAX >> Self::BITS))
    }

    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }
}

/// The levels at which some topic filter has each wildcard. A match tries no others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WildcardDepths {
    one_level: u64,
    all_levels: u64,
}

impl WildcardDepths {
    pub fn of(filter: &[u8]) -> Self {
        let mut depths = Self::default();
        for (depth, level) in levels(filter).enumerate() {
            match level {
                ONE_LEVEL => depths.one_level |= bit(depth),
                ALL_LEVELS => depths.all_levels |= bit(depth),
                _ => {}
            }
        }
        depths
    }

    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self {
            one_level: self.one_level | other.one_level,
            all_levels: self.all_levels | other.all_levels,
        }
    }
}

/// The last bit stands for all deeper levels too.
#[inline]
fn bit(depth: usize) -> u64 {
    1 << depth.min(63)
}

/// One User Property, as [`Fingerprinter::follow`] takes it.
#[derive(Clone, Copy)]
pub struct Equality(u64);

/// Those with the same key give the same fingerprints.
#[derive(Clone, Debug)]
pub struct Fingerprinter(RandomState);

const ROOT: Fingerprint = Fingerprint(0);

impl Fingerprinter {
    pub fn new(key: RandomState) -> Self {
        Self(key)
    }

    /// Of a topic, or of the topic filter that has no wildcard and equals it.
    #[inline]
    pub fn of_topic(&self, topic: &[u8]) -> Fingerprint {
        Fingerprint::from_bits(self.0.hash_one(topic))
    }

    #[inline]
    fn child(&self, parent: Fingerprint, level: &[u8]) -> Fingerprint {
        Fingerprint::from_bits(self.0.hash_one((parent.0, level)))
    }

    /// Returns the filter's last node, after showing `pass` those on the way to it.
    pub fn of_filter(&self, filter: &[u8], mut pass: impl FnMut(Fingerprint)) -> Fingerprint {
        if !has_wildcards(filter) {
            return self.of_topic(filter);
        }
        let (mut node, mut is_kept) = (ROOT, false);
        for level in levels(filter) {
            if is_kept {
                pass(node);
            }
            (node, is_kept) = (self.child(node, level), level == ONE_LEVEL);
        }
        node
    }

    /// The node after each of the expression's equalities.
    pub fn of_equalities<'a>(
        &'a self,
        filter: Fingerprint,
        expression: &'a Expression,
    ) -> impl Iterator<Item = Fingerprint> + 'a {
        expression.equalities().scan(filter, |node, (key, value)| {
            *node = self.follow(*node, self.equality(key, value));
            Some(*node)
        })
    }

    #[inline]
    pub fn equality(&self, key: &[u8], value: &[u8]) -> Equality {
        Equality(self.0.hash_one((key, value)))
    }

    #[inline]
    pub fn follow(&self, node: Fingerprint, equality: Equality) -> Fingerprint {
        Fingerprint::from_bits(self.0.hash_one((node.0, equality.0)))
    }

    /// Visits the last node of each filter that would match the topic, as far as the nodes on the
    /// way to it exist. Returns the steps taken.
    #[inline]
    pub fn for_each_match(
        &self,
        topic: &[u8],
        depths: WildcardDepths,
        exists: impl Fn(Fingerprint) -> bool,
        mut visit: impl FnMut(Fingerprint),
    ) -> usize {
        visit(self.of_topic(topic));
        if depths == WildcardDepths::default() {
            return 0;
        }
        let mut steps = 0;
        // Each branch begins at the root or at a `+`, and goes on through the topic's own levels.
        let mut branches = SmallVec::<_, 16>::new();
        branches.push((ROOT, 0, Some(topic)));
        while let Some((mut node, start, mut rest)) = branches.pop() {
            for depth in start.. {
                steps += 1;
                // A filter that starts with a wildcard does not see `$` topics [MQTT-4.7.2-1].
                let here = if depth == 0 && is_reserved(topic) { 0 } else { bit(depth) };
                if depths.all_levels & here != 0 {
                    visit(self.child(node, ALL_LEVELS));
                }
                let Some((level, below)) = rest.map(split_level) else {
                    if start > 0 {
                        visit(node);
                    }
                    break;
                };
                if depths.one_level & here != 0
                    && let fork = self.child(node, ONE_LEVEL)
                    && exists(fork)
                {
                    branches.push((fork, depth + 1, below));
                }
                if start == 0 && depths.one_level | depths.all_levels < bit(depth + 1) {
                    break;
                }
                (node, rest) = (self.child(node, level), below);
            }
        }
        steps
    }
}
