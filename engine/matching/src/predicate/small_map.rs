//! A map from bytes that holds a lone entry inline.

use crate::{BytesKey, BytesMap};

/// Most trie nodes have one way on. Keeping it inline saves them two allocations, and a search
/// the cache misses that go with them.
#[derive(Debug, Default)]
pub(super) enum SmallMap<T> {
    #[default]
    Empty,
    One(BytesKey, T),
    Many(Box<BytesMap<T>>),
}

impl<T> SmallMap<T> {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(..) => 1,
            Self::Many(map) => map.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&T> {
        match self {
            Self::Empty => None,
            Self::One(only, value) => (**only == *key).then_some(value),
            Self::Many(map) => map.get(key),
        }
    }

    pub fn get_or_default(&mut self, key: &[u8]) -> &mut T
    where
        T: Default,
    {
        *self = match std::mem::take(self) {
            Self::Empty => Self::One(key.into(), T::default()),
            Self::One(only, value) if *only != *key => {
                Self::Many(Box::new(BytesMap::from_iter([(only, value)])))
            }
            unchanged => unchanged,
        };
        match self {
            Self::Empty => unreachable!("an empty map was just given its entry"),
            Self::One(_, value) => value,
            Self::Many(map) => map.entry(key.into()).or_default(),
        }
    }

    /// The key must be present.
    pub fn remove(&mut self, key: &[u8]) {
        match self {
            Self::Many(map) if map.len() > 1 => drop(map.swap_remove(key)),
            _ => *self = Self::Empty,
        }
    }

    #[inline]
    pub fn for_each<'a>(&'a self, mut visit: impl FnMut(&[u8], &'a T)) {
        match self {
            Self::Empty => {}
            Self::One(key, value) => visit(key, value),
            Self::Many(map) => map.iter().for_each(|(key, value)| visit(key, value)),
        }
    }
}
