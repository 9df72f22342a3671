//! For one topic filter, the shards that have subscriptions with an expression on it.

use ringmq_matching::Fingerprint;
use ringmq_model::{ShardId, ShardSet};
use smallvec::SmallVec;

use super::fingerprint_table::Keyed;
use crate::subscriber::Demand;

pub struct FilteredShards {
    filter: Fingerprint,
    shards: ShardSet,
    /// For each of the shards in order: its greatest demand, and its subscriptions that are not shared.
    states: SmallVec<(Demand, u32), 2>,
}

impl Keyed for FilteredShards {
    #[inline]
    fn key(&self) -> Fingerprint {
        self.filter
    }
}

impl FilteredShards {
    pub fn new(filter: Fingerprint) -> Self {
        Self { filter, shards: ShardSet::EMPTY, states: SmallVec::new() }
    }

    #[inline]
    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    #[inline]
    fn index_of(&self, shard: ShardId) -> usize {
        (self.shards & ShardSet::first(shard.index())).len()
    }

    /// Returns it unless no shard is left.
    pub fn with(mut self, shard: ShardId, state: Option<(Demand, u32)>) -> Option<Self> {
        let index = self.index_of(shard);
        self.states.drain(index..index + usize::from(self.shards.contains(shard)));
        self.states.insert_from_slice_copy(index, state.as_slice());
        self.shards.set(shard, state.is_some());
        (!self.shards.is_empty()).then_some(self)
    }

    pub fn demands(&self) -> impl Iterator<Item = (ShardId, Demand)> {
        self.shards.iter().zip(self.states.iter().map(|state| state.0))
    }

    /// The subscriptions that are not shared, on all shards but these.
    #[inline]
    pub fn count_outside(&self, shards: ShardSet) -> u64 {
        let inside = (self.shards & shards).iter().map(|shard| self.states[self.index_of(shard)].1);
        self.states.iter().map(|state| u64::from(state.1)).sum::<u64>()
            - inside.map(u64::from).sum::<u64>()
    }
}
