//! Decides who gets a message: by topic first, then by User Properties.
//!
//! Each index has a plain function that defines its answer and serves as the tests' oracle.
//!
//! | Question | Index | Definition |
//! |---|---|---|
//! | Which filters match this topic? | [`FilterMap`] | [`filter_matches`] |
//! | Which topics match this filter? | [`TopicMap`] | [`filter_matches`] |
//! | Which expressions hold for this message? | [`PredicateIndex`] | [`Expression::holds`] |
//!
//! Callers validate topics and filters first. Hashes are randomly keyed, yet every visiting order
//! depends only on the calls made, so a simulation replays from its seed.

mod filter;
mod filter_map;
mod predicate;
mod topic_map;
mod wildcard_trie;

pub use filter::{filter_covers, filter_matches, has_wildcards};
pub use filter_map::FilterMap;
pub use predicate::{Expression, ExpressionError, Facts, PredicateIndex};
pub use topic_map::TopicMap;

/// Short keys lie inline.
type BytesKey = smallvec::SmallVec<[u8; 24]>;

/// A map that iterates in an order independent of its hash key.
type BytesMap<T> = indexmap::IndexMap<BytesKey, T, ahash::RandomState>;
