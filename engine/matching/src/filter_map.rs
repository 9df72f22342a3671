//! A map from topic filters that finds the filters matching a topic.

use crate::BytesMap;
use crate::filter::{has_wildcards, spell_out_required_level};
use crate::wildcard_trie::WildcardTrie;

/// Holds one value for each topic filter.
///
/// Filters without wildcards cost a match one lookup of the whole topic, however many there are.
/// Only the others live in a trie.
#[derive(Debug)]
pub struct FilterMap<T> {
    literal: BytesMap<T>,
    wildcard: Option<Box<WildcardTrie<T>>>,
}

impl<T> Default for FilterMap<T> {
    fn default() -> Self {
        Self { literal: BytesMap::default(), wildcard: None }
    }
}

impl<T> FilterMap<T> {
    pub fn get(&self, filter: &[u8]) -> Option<&T> {
        if has_wildcards(filter) {
            self.wildcard.as_ref()?.get(filter)
        } else {
            self.literal.get(filter)
        }
    }

    pub fn get_or_default(&mut self, filter: &[u8]) -> &mut T
    where
        T: Default,
    {
        if has_wildcards(filter) {
            self.wildcard.get_or_insert_default().get_or_default(filter)
        } else {
            self.literal.entry(filter.into()).or_default()
        }
    }

    pub fn remove(&mut self, filter: &[u8]) -> Option<T> {
        if has_wildcards(filter) {
            let value = self.wildcard.as_mut()?.remove(filter);
            self.wildcard.take_if(|trie| trie.len() == 0);
            value
        } else {
            if self.literal.len() * 8 < self.literal.capacity() {
                self.literal.shrink_to(self.literal.len() * 2);
            }
            self.literal.swap_remove(filter)
        }
    }

    pub fn len(&self) -> usize {
        self.literal.len() + self.wildcard.as_ref().map_or(0, |trie| trie.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Visits the value of each filter that matches the topic, once. Returns the steps taken.
    #[inline]
    pub fn for_each_match<'a>(&'a self, topic: &[u8], mut visit: impl FnMut(&'a T)) -> usize {
        if let Some(value) = self.literal.get(topic) {
            visit(value);
        }
        self.wildcard.as_ref().map_or(0, |trie| trie.for_each_match(topic, visit))
    }

    /// Visits the value of each filter that matches every topic that this one matches, once.
    pub fn for_each_cover<'a>(&'a self, filter: &[u8], visit: impl FnMut(&'a T)) {
        self.for_each_match(spell_out_required_level(filter), visit);
    }
}
