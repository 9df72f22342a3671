//! Decides who gets a message: by topic first, then by User Properties.
//!
//! | Question | Answered by |
//! |---|---|
//! | Does this filter match this topic? | [`filter_matches`] |
//! | Which filters match this topic? | [`FilterMap`] |
//! | Which topics match this filter? | [`TopicMap`] |
//! | Which expressions hold for this message? | [`PredicateIndex`] |
//! | Which subscriptions that I know only by hash may match? | [`Fingerprinter`] |
//!
//! Callers validate topics and filters first. Hashes are randomly keyed, yet every visiting order
//! depends only on the calls made, so a simulation replays from its seed.

mod filter;
mod filter_map;
mod fingerprint;
mod level_index;
mod predicate;
mod topic_map;
mod wildcard_trie;

pub use filter::{filter_matches, has_wildcards};
pub use filter_map::FilterMap;
pub use fingerprint::{Equality, Fingerprint, Fingerprinter, WildcardDepths};
pub use predicate::{Expression, ExpressionError, Facts, PredicateIndex};
pub use topic_map::{SearchCursor, TopicMap};

/// Short keys lie inline.
type BytesKey = smallvec::SmallVec<u8, 24>;

/// A map that iterates in an order independent of its hash key.
type BytesMap<T> = indexmap::IndexMap<BytesKey, T, ahash::RandomState>;
