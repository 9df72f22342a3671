//! The shard: an MQTT broker as a state machine.
//!
//! Bytes, batches from other shards, store events and the time go in through the `handle_*`
//! methods of [`Shard`]. [`Effect`]s and a deadline come out. Nothing here blocks, locks or reads a
//! clock, so the same code runs under the socket pump and under the simulator.

mod burst;
mod commons;
mod fence;
mod group;
mod hello;
mod journal;
mod link;
mod memory;
mod parcel;
mod refusal_log;
mod request;
mod routes;
mod selector;
mod session;
mod setup;
mod shard;
mod timers;
mod work_budget;

pub use hello::{Hello, Refusal};
pub use link::Batch;
pub use refusal_log::{RefusalLog, Refused};
pub use setup::{Setup, Topology, Tuning};
pub use shard::{Effect, Shard};
