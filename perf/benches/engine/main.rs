//! The engine's hot paths, without sockets. Each benchmark checks that the work was done.

mod codec;
mod shard;
mod trie;

use criterion::{criterion_group, criterion_main};

/// The broker's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion_group!(
    benches,
    codec::publish,
    trie::matching,
    shard::fan_out,
    shard::predicates,
    shard::requests
);
criterion_main!(benches);
