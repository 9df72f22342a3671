//! The shard: an MQTT broker as a state machine.
//!
//! Bytes, batches from other shards, store events and the time go in through the `handle_*`
//! methods of [`Shard`]. [`Effect`]s and a deadline come out. Nothing here blocks, locks or reads a
//! clock, so the same code runs under the event loop and under the simulator.
//!
//! A module imports only those that are declared before it, which `tests/layers.rs` checks. A
//! feature keeps its state private. Its work is done by a struct of borrows, such as
//! `SyncRequests`, whose fields are all that it may touch.

// What everything stands on. The blank lines keep rustfmt from sorting these.
mod ids;

mod budget;
mod commit;
mod connect_request;
mod message;
mod pace;
mod refusal_log;
mod selector;
mod setup;
mod subscriber;
mod timers;

mod link;

mod effect;
mod fence;

mod context;

mod sys_topics;

mod session;

// The features.
mod routing;

mod retained;
mod shared_group;

mod publish;
mod subscribe;
mod sync_request;

mod presence;
mod queue_limit;

// The turn, which calls them.
mod shard;

pub use connect_request::{ConnectRequest, Refusal};
pub use effect::Effect;
pub use link::Batch;
pub use refusal_log::{RefusalLog, Refused};
pub use routing::{Introduction, Introductions};
pub use setup::{Setup, Topology, Tuning};
pub use shard::Shard;
pub use sys_topics::is_sys_topic;
