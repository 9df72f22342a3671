//! A map from bytes that holds a lone entry inline.

use ahash::AHashMap;

use crate::BytesKey;

/// Most trie nodes have one way on. Keeping it inline saves them two allocations, and a search
/// the cache misses that go with them.
#[derive(Debug, Default)]
pub(super) enum SmallMap<T> {
    #[default]
    Empty,
    One(BytesKey, T),
    Many(Box<AHashMap<BytesKey, T>>),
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
                Self::Many(Box::new(AHashMap::from_iter([(only, value)])))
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
            Self::Many(map) if map.len() > 1 => drop(map.remove(key)),
            _ => *self = Self::Empty,
        }
    }

    /// Whether going through its entries is quicker than looking up `count` keys in it.
    #[inline]
    pub fn is_quicker_to_list(&self, count: usize) -> bool {
        self.len() <= 1 || 8 * self.len() < count
    }

    /// In the order of the keys, which does not depend on the hash.
    #[inline]
    pub fn for_each<'a>(&'a self, mut visit: impl FnMut(&[u8], &'a T)) {
        match self {
            Self::Empty => {}
            Self::One(key, value) => visit(key, value),
            Self::Many(map) => {
                let mut entries = Vec::from_iter(map.iter());
                entries.sort_unstable_by_key(|(key, _)| *key);
                entries.into_iter().for_each(|(key, value)| visit(key, value));
            }
        }
    }
}
