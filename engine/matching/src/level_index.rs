//! Finds the topics that have given levels at given depths, for a filter with a `+` before them.

use std::collections::BTreeSet;

use ahash::RandomState;
use smallvec::SmallVec;

use crate::filter::{ALL_LEVELS, ONE_LEVEL, levels};

/// Deeper levels are left out, which bounds what one topic costs here.
const DEPTH_MAX: usize = 12;

/// The hash of a level with its depth, or of the number of levels.
type Term = u32;
pub(crate) type Terms = SmallVec<Term, { DEPTH_MAX + 1 }>;

/// Topics are known by their number. Terms may collide, so a caller checks what it is given.
#[derive(Debug, Default)]
pub(crate) struct LevelIndex {
    postings: BTreeSet<(Term, u32)>,
    hasher: RandomState,
}

impl LevelIndex {
    /// Of a topic, all that it is found by. Of a filter, those that every match has.
    pub fn terms(&self, name: &[u8]) -> Terms {
        let (mut terms, mut count) = (Terms::new(), 0);
        for (depth, level) in levels(name).enumerate() {
            if level == ALL_LEVELS {
                return terms;
            }
            if level != ONE_LEVEL && depth < DEPTH_MAX {
                terms.push(self.hasher.hash_one((depth, level)) as Term);
            }
            count += 1_usize;
        }
        terms.push(self.hasher.hash_one(count) as Term);
        terms
    }

    pub fn insert(&mut self, topic: &[u8], number: u32) {
        self.postings.extend(self.terms(topic).into_iter().map(|term| (term, number)));
    }

    pub fn remove(&mut self, topic: &[u8], number: u32) {
        self.terms(topic).into_iter().for_each(|term| _ = self.postings.remove(&(term, number)));
    }

    /// No topic from `from` up to the result has all the terms. `None` if no later one has.
    pub fn skip(&self, terms: &[Term], from: u32) -> Option<u32> {
        terms.iter().try_fold(from, |from, &term| {
            self.postings.range((term, from)..=(term, u32::MAX)).next().map(|posting| posting.1)
        })
    }
}
