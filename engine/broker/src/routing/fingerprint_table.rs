//! A hash table of entries that begin with a fingerprint, and so need no hashing.

use hashbrown::HashTable;
use ringmq_matching::Fingerprint;

pub trait Keyed {
    fn key(&self) -> Fingerprint;
}

/// Each part grows by itself, so that millions of entries are never moved in one turn.
pub const PART_COUNT: usize = 64;

pub struct FingerprintTable<T> {
    parts: Box<[HashTable<T>; PART_COUNT]>,
    len: usize,
}

impl<T> Default for FingerprintTable<T> {
    fn default() -> Self {
        Self { parts: Box::new(std::array::from_fn(|_| HashTable::new())), len: 0 }
    }
}

/// The table reads the highest and the lowest bits. The part, and the bits that a fingerprint
/// leaves free, come from those in between.
#[inline]
pub fn hash_of(key: Fingerprint) -> u64 {
    key.to_bits() | key.to_bits() >> 28 & u64::MAX >> Fingerprint::BITS
}

#[inline]
pub fn part_of(key: Fingerprint) -> usize {
    (key.to_bits() >> 40) as usize % PART_COUNT
}

impl<T: Keyed> FingerprintTable<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn get(&self, key: Fingerprint) -> Option<&T> {
        let part = (!self.is_empty()).then(|| &self.parts[part_of(key)])?;
        part.find(hash_of(key), |entry| entry.key() == key)
    }

    /// Changes the entry with this key. `None` stands for no entry, before and after.
    #[inline]
    pub fn update(&mut self, key: Fingerprint, update: impl FnOnce(Option<T>) -> Option<T>) {
        let (part, rehash) = (&mut self.parts[part_of(key)], |entry: &T| hash_of(entry.key()));
        let found = part.find_entry(hash_of(key), |entry| entry.key() == key);
        let old = found.ok().map(|entry| entry.remove().0);
        self.len -= usize::from(old.is_some());
        if let Some(new) = update(old) {
            part.insert_unique(hash_of(key), new, rehash);
            self.len += 1;
        } else if part.len() * 8 < part.capacity() {
            part.shrink_to(part.len() * 2, rehash);
        }
    }
}
