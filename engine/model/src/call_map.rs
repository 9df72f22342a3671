use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::CallId;

/// Keeps calls of about the same age side by side. They also end at about the same time, so among
/// thousands the next one is mostly in the cache. No client chooses an id, so no key is needed.
pub type CallMap<V> = HashMap<CallId, V, BuildHasherDefault<InOrder>>;

#[derive(Default)]
pub struct InOrder(u64);

impl Hasher for InOrder {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a call id is one integer")
    }

    /// The table finds a place by the lowest bits, and tells neighbours apart by the highest seven.
    #[inline]
    fn write_u64(&mut self, id: u64) {
        self.0 = id | id << (u64::BITS - 7);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
