//! Working memory that all the connections of a thread share.

use std::cell::Cell;

const KEPT_BYTES_MAX: usize = 1 << 20;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Lends an empty buffer.
pub(crate) fn with_scratch<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let mut scratch = SCRATCH.take();
    let result = work(&mut scratch);
    scratch.clear();
    scratch.shrink_to(KEPT_BYTES_MAX);
    SCRATCH.set(scratch);
    result
}
