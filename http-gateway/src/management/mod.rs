//! The calls that operators script against, in EMQX's shapes.

pub mod clients;
pub mod listing;
pub mod node;
pub mod publish;
pub mod retained;
pub mod subscriptions;
mod time;

use ringmq_model::{Call, Outcome, ShardId, ShardSet};
use ringmq_runtime::{Control, Stopped};
pub use time::Time;

/// Waits until what `shard` has changed would survive a crash.
async fn sync(control: &Control, shard: ShardId) -> Result<(), Stopped> {
    match control.call_at(shard, Call::Sync).await {
        Outcome::Done => Ok(()),
        _ => Err(Stopped),
    }
}

pub fn shards(control: &Control) -> impl Iterator<Item = ShardId> + use<> {
    ShardSet::first(control.topology().shard_count()).iter()
}
