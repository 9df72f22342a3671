//! The trie of filters that hold a wildcard.
//!
//! Nodes lie in one slab and their branching edges in one hash table, so a node owns no collection
//! and nothing here recurses. Values have a slab of their own, as most nodes have none.

use std::num::NonZeroU32;

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;

use crate::filter::{ALL_LEVELS, ONE_LEVEL, is_reserved, levels, split_level};

/// The key of a node or a value in its slab, in four bytes even inside an `Option`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct SlabKey(NonZeroU32);

impl SlabKey {
    fn new(index: usize) -> Self {
        let number = u32::try_from(index + 1).ok().and_then(NonZeroU32::new);
        Self(number.expect("memory ends before four billion filter levels"))
    }

    #[inline]
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

const ROOT: SlabKey = SlabKey(NonZeroU32::MIN);

/// How a filter ends at its last node. A final `#` needs no node of its own.
#[derive(Clone, Copy)]
enum Ending {
    Here,
    AllLevels,
}

/// A node's children whose level is not `+`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Literals {
    /// A lone child needs no hashing, which keeps a deep filter cheap to add, match and remove.
    One(SlabKey),
    /// How many are in the table of edges.
    Hashed(u32),
}

#[derive(Debug)]
struct Node {
    parent: SlabKey,
    level: SmallVec<u8, 16>,
    literals: Literals,
    one_level_child: Option<SlabKey>,
    /// Indexed by [`Ending`].
    values: [Option<SlabKey>; 2],
}

impl Node {
    fn new(parent: SlabKey, level: &[u8]) -> Self {
        let level = level.into();
        Self {
            parent,
            level,
            literals: Literals::Hashed(0),
            one_level_child: None,
            values: [None; 2],
        }
    }

    #[inline]
    fn has_children(&self) -> bool {
        self.literals != Literals::Hashed(0) || self.one_level_child.is_some()
    }

    #[inline]
    fn edge(&self) -> (SlabKey, &[u8]) {
        (self.parent, &self.level)
    }
}

#[derive(Debug)]
pub(crate) struct WildcardTrie<T> {
    nodes: Slab<Node>,
    /// The children of nodes with [`Literals::Hashed`], each found by its [`Node::edge`].
    edges: HashTable<SlabKey>,
    hasher: RandomState,
    values: Slab<T>,
}

impl<T> Default for WildcardTrie<T> {
    fn default() -> Self {
        let mut nodes = Slab::new();
        nodes.insert(Node::new(ROOT, b""));
        Self { nodes, edges: HashTable::new(), hasher: RandomState::new(), values: Slab::new() }
    }
}

impl<T> WildcardTrie<T> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn get(&self, filter: &[u8]) -> Option<&T> {
        self.values.get(self.find_value(filter)?.index())
    }

    pub fn get_or_default(&mut self, filter: &[u8]) -> &mut T
    where
        T: Default,
    {
        let node = path(filter).fold(ROOT, |parent, level| {
            self.child(parent, level).unwrap_or_else(|| self.add_child(parent, level))
        });
        let value = self.nodes[node.index()].values[ending(filter) as usize]
            .get_or_insert_with(|| SlabKey::new(self.values.insert(T::default())));
        &mut self.values[value.index()]
    }

    pub fn remove(&mut self, filter: &[u8]) -> Option<T> {
        let node = self.find_node(filter)?;
        let value = self.nodes[node.index()].values[ending(filter) as usize].take()?;
        self.prune(node);
        Some(self.values.remove(value.index()))
    }

    /// Given a filter in place of a topic, this visits the filters that cover it. Returns the
    /// number of nodes walked.
    pub fn for_each_match<'a>(&'a self, topic: &[u8], mut visit: impl FnMut(&'a T)) -> usize {
        let mut steps = 0;
        // The `+` branches still to walk, each with what is left of the topic there.
        let mut forks = SmallVec::<(SlabKey, Option<&[u8]>), 32>::new();
        let mut next = if is_reserved(topic) {
            let (level, rest) = split_level(topic);
            self.literal_child(ROOT, level).map(|child| (child, rest))
        } else {
            Some((ROOT, Some(topic)))
        };
        while let Some((key, rest)) = next.or_else(|| forks.pop()) {
            steps += 1;
            let node = &self.nodes[key.index()];
            let mut visit_ending = |ending: Ending| {
                if let Some(value) = node.values[ending as usize] {
                    visit(&self.values[value.index()]);
                }
            };
            visit_ending(Ending::AllLevels);
            next = match rest {
                None => {
                    visit_ending(Ending::Here);
                    None
                }
                Some(rest) if rest != ALL_LEVELS && node.has_children() => {
                    let (level, rest) = split_level(rest);
                    let literal = self.literal_child(key, level);
                    if let (Some(_), Some(fork)) = (literal, node.one_level_child) {
                        forks.push((fork, rest));
                    }
                    literal.or(node.one_level_child).map(|child| (child, rest))
                }
                Some(_) => None,
            };
        }
        steps
    }

    fn find_value(&self, filter: &[u8]) -> Option<SlabKey> {
        self.nodes[self.find_node(filter)?.index()].values[ending(filter) as usize]
    }

    fn find_node(&self, filter: &[u8]) -> Option<SlabKey> {
        path(filter).try_fold(ROOT, |parent, level| self.child(parent, level))
    }

    fn child(&self, parent: SlabKey, level: &[u8]) -> Option<SlabKey> {
        match level {
            ONE_LEVEL => self.nodes[parent.index()].one_level_child,
            _ => self.literal_child(parent, level),
        }
    }

    #[inline]
    fn literal_child(&self, parent: SlabKey, level: &[u8]) -> Option<SlabKey> {
        let edge = (parent, level);
        let is_edge = |child: &SlabKey| self.nodes[child.index()].edge() == edge;
        match self.nodes[parent.index()].literals {
            Literals::One(child) => Some(child).filter(is_edge),
            Literals::Hashed(0) => None,
            Literals::Hashed(_) => self.edges.find(self.hasher.hash_one(edge), is_edge).copied(),
        }
    }

    fn add_child(&mut self, parent: SlabKey, level: &[u8]) -> SlabKey {
        let child = SlabKey::new(self.nodes.insert(Node::new(parent, level)));
        if level == ONE_LEVEL {
            self.nodes[parent.index()].one_level_child = Some(child);
            return child;
        }
        self.nodes[parent.index()].literals = match self.nodes[parent.index()].literals {
            Literals::Hashed(0) => Literals::One(child),
            Literals::Hashed(count) => {
                self.add_edge(child);
                Literals::Hashed(count + 1)
            }
            Literals::One(sibling) => {
                self.add_edge(sibling);
                self.add_edge(child);
                Literals::Hashed(2)
            }
        };
        child
    }

    fn add_edge(&mut self, child: SlabKey) {
        let hash = |key: &SlabKey| self.hasher.hash_one(self.nodes[key.index()].edge());
        self.edges.insert_unique(hash(&child), child, hash);
    }

    /// Removes the node and its ancestors for as long as they lead to no value.
    fn prune(&mut self, mut key: SlabKey) {
        let is_bare = |node: &Node| !node.has_children() && node.values == [None; 2];
        while key != ROOT && is_bare(&self.nodes[key.index()]) {
            let node = self.nodes.remove(key.index());
            let parent = &mut self.nodes[node.parent.index()];
            match &mut parent.literals {
                _ if parent.one_level_child == Some(key) => parent.one_level_child = None,
                Literals::One(_) => parent.literals = Literals::Hashed(0),
                Literals::Hashed(count) => {
                    *count -= 1;
                    let hash = self.hasher.hash_one(node.edge());
                    self.edges.find_entry(hash, |&child| child == key).map(|it| it.remove()).ok();
                }
            }
            key = node.parent;
        }
    }
}

/// The levels that lead to the filter's last node.
fn path(filter: &[u8]) -> impl Iterator<Item = &[u8]> {
    levels(filter).take_while(|&level| level != ALL_LEVELS)
}

fn ending(filter: &[u8]) -> Ending {
    if filter.ends_with(ALL_LEVELS) { Ending::AllLevels } else { Ending::Here }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removal_frees_the_nodes_that_no_other_filter_needs() {
        let mut trie = WildcardTrie::<()>::default();
        let removed: [&[u8]; 6] =
            [b"a/+/c/d/#", b"a/+/c/e/#", b"a/+/c/f/#", b"a/+/c/+", b"+/+", b"#"];
        trie.get_or_default(b"a/#");
        for filter in removed {
            trie.get_or_default(filter);
        }
        for filter in removed {
            assert_eq!(trie.remove(filter), Some(()));
        }
        assert_eq!((trie.nodes.len(), trie.edges.len(), trie.len()), (2, 0, 1));
    }
}
