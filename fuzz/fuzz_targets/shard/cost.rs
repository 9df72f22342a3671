//! Fails a run in which the shards' work or allocations are out of proportion to their traffic.
//!
//! Totals are compared, once the shards have stopped: input may wait for a later turn, and the
//! bytes that built some state also pay for freeing it. Work that grows with the product of a packet
//! and the existing state has nothing to pay for it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ringmq_broker::{Effect, Shard};
use ringmq_fuzz::loads;
use ringmq_model::storage::{Change, Recovered, StoreEvent};
use ringmq_model::{Counter, Gauge, Metric};
use ringmq_sim::Probe;

/// What may be spent for each byte that goes in or comes out: a few times the most that is needed.
const PER_BYTE: Cost = Cost { loads: 600, allocations: 5, allocated_bytes: 1000 };
/// A stored change, a dropped copy or a call counts as this many bytes, besides any message in it.
const ITEM_BYTES: usize = 16;
/// Pays for the tables and buffers of a new shard or connection.
const START_BYTES: usize = 256;
/// Pays for the batches of a turn, which under the smallest limits handles one entry of a packet.
const TURN_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    loads: u64,
    allocations: u64,
    allocated_bytes: u64,
}

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static ALLOCATED_BYTES: Cell<u64> = const { Cell::new(0) };
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: the system's allocator does the work. The default `realloc` goes through `alloc`.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size() as u64);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The cost and the traffic of all shards, from their start.
#[derive(Debug, Default)]
pub struct Meter {
    spent: Cost,
    bytes: usize,
    turns: usize,
    message_bytes_max: usize,
    retained_max: u64,
    memberships_max: u64,
}

impl Probe for Meter {
    fn measure<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let before = (loads::count(), ALLOCATIONS.get(), ALLOCATED_BYTES.get());
        let result = call();
        self.spent.loads += loads::count() - before.0;
        self.spent.allocations += ALLOCATIONS.get() - before.1;
        self.spent.allocated_bytes += ALLOCATED_BYTES.get() - before.2;
        result
    }

    fn note_start(&mut self, recovered: &Recovered) {
        *self = Self::default();
        for queue in &recovered.queues {
            self.note_input(START_BYTES + queue.incoming.len());
            queue.subscriptions.iter().for_each(|record| self.note_input(record.filter.len()));
        }
        let unrouted = recovered.unrouted.iter().map(|unrouted| &unrouted.message);
        for retained in recovered.retained.iter().chain(unrouted) {
            self.note_input(retained.message.size());
            self.note_message(retained.message.size());
        }
    }

    fn note_store_event(&mut self, event: &StoreEvent) {
        if let StoreEvent::Page { entries, .. } = event {
            entries.iter().for_each(|entry| self.note_input(entry.message.size()));
        }
    }

    fn note_turn(&mut self, shard: &Shard) {
        let gauges = shard.gauges();
        self.turns += 1;
        self.retained_max = self.retained_max.max(gauges[Gauge::Retained]);
        self.memberships_max = self.memberships_max.max(gauges[Gauge::SharedSubscriptions]);
    }

    fn note_effect(&mut self, effect: &Effect) {
        let size_of = |change: &Change| match change {
            Change::Enqueue { entry, .. } => ITEM_BYTES + entry.message.size(),
            _ => ITEM_BYTES,
        };
        self.bytes += match effect {
            Effect::Send(_, output) | Effect::Close(_, output) => output.len(),
            Effect::Commit(commit) => commit.changes.iter().map(size_of).sum(),
            _ => 0,
        };
    }
}

impl Meter {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Input that the shards do not count themselves: a CONNECT, a call, or what an alias stands for.
    pub fn note_input(&mut self, bytes: usize) {
        self.bytes += ITEM_BYTES + bytes;
    }

    /// A packet or a call that may be copied for many receivers.
    pub fn note_message(&mut self, bytes: usize) {
        self.message_bytes_max = self.message_bytes_max.max(bytes);
    }

    fn traffic_of(&self, shard: &Shard) -> u64 {
        let counters = shard.counters();
        let is_drop =
            |(counter, _): &(Counter, u64)| counter.name().starts_with("delivery.dropped");
        let dropped: u64 = counters.iter().filter(is_drop).map(|(_, count)| count).sum();
        // Two products are part of the job. A filter is compared with the retained topics, and a
        // client that comes or goes changes each group that it is in.
        let visits = counters[Counter::Subscribes] * self.retained_max
            + counters[Counter::Connected] * self.memberships_max;
        counters[Counter::BytesReceived]
            + (1 + counters[Counter::Connected]) * START_BYTES as u64
            + dropped * (ITEM_BYTES + self.message_bytes_max) as u64
            + visits * ITEM_BYTES as u64
    }

    pub fn assert_in_proportion<'a>(&self, shards: impl Iterator<Item = &'a Shard>) {
        assert!(self.spent.loads > 0, "no loads were counted: build from within fuzz/");
        let counted: u64 = shards.map(|shard| self.traffic_of(shard)).sum();
        let bytes = counted + (self.bytes + self.turns * TURN_BYTES) as u64;
        for (name, spent, per_byte) in [
            ("loads", self.spent.loads, PER_BYTE.loads),
            ("allocations", self.spent.allocations, PER_BYTE.allocations),
            ("allocated bytes", self.spent.allocated_bytes, PER_BYTE.allocated_bytes),
        ] {
            assert!(
                spent <= bytes * per_byte,
                "{spent} {name} for {bytes} bytes of traffic, at most {per_byte} for each: {self:?}"
            );
        }
    }
}
