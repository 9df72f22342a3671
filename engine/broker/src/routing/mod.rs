//! Who wants a topic, and taking a message to this shard's own subscribers.
//!
//! A shard holds its own subscriptions whole (`routes`). It tells the other shards a summary of them
//! (`own_interest`), and keeps their summaries (`remote_interest`).

mod burst;
mod deferred;
mod fan_out;
mod filtered_shards;
mod fingerprint_table;
mod node_table;
mod own_interest;
mod remote_interest;
mod routes;
mod subscribers;

pub use burst::Burst;
pub use deferred::Deferred;
pub use fan_out::FanOut;
pub use remote_interest::{Introduction, Introductions, RemoteMatches, Targets};
pub use routes::{Matches, Routes};
use subscribers::Subscribers;
