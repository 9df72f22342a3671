//! The allocator, and the thread that gives freed memory back to the system.
//!
//! mimalloc gives a free page back only during some later call, which a quiet broker never makes.
//! Each thread that holds many pages also calls `mimalloc::collect(false)` now and then, which
//! frees those of its own pages that other threads have emptied.

use std::io;
use std::thread;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Below the 4 s after which mimalloc would do it by itself, in the middle of a shard's turn.
const RELEASE_INTERVAL: Duration = Duration::from_secs(3);

pub fn start_releasing_memory() -> io::Result<()> {
    let release = || {
        loop {
            thread::sleep(RELEASE_INTERVAL);
            mimalloc::collect(true);
        }
    };
    thread::Builder::new().name("memory-release".into()).spawn(release).map(drop)
}
