//! The calls that operators script against, in EMQX's shapes.

pub mod clients;
pub mod drain;
pub mod listing;
pub mod node;
pub mod publish;
pub mod queues;
pub mod retained;
mod scan;
pub mod subscriptions;
mod time;

use ringmq_model::{Call, Outcome, ShardId, ShardSet};
use ringmq_runtime::{Control, Stopped};
pub use time::Time;

/// Waits until what `shards` have changed would survive a crash.
async fn sync(control: &Control, shards: ShardSet) -> Result<(), Stopped> {
    for call in Vec::from_iter(shards.iter().map(|shard| control.call_at(shard, Call::Sync))) {
        if call.await != Outcome::Done {
            return Err(Stopped);
        }
    }
    Ok(())
}

pub fn shards(control: &Control) -> impl Iterator<Item = ShardId> + use<> {
    ShardSet::first(control.topology().shard_count()).iter()
}
