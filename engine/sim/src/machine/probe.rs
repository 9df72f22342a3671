//! A way to watch what the shards of a [`Machine`](super::Machine) are given and what they spend.

use ringmq_broker::{Effect, Shard};
use ringmq_model::storage::{Recovered, StoreEvent};

/// `()` watches nothing.
pub trait Probe {
    /// Every call that gives a shard work goes through here, and none of the machine's own work.
    fn measure<T>(&mut self, call: impl FnOnce() -> T) -> T {
        call()
    }

    /// New shards are about to start from what the store holds.
    fn note_start(&mut self, _recovered: &Recovered) {}

    fn note_store_event(&mut self, _event: &StoreEvent) {}

    /// The shard has finished a turn, whose effects follow.
    fn note_turn(&mut self, _shard: &Shard) {}

    fn note_effect(&mut self, _effect: &Effect) {}
}

impl Probe for () {}
