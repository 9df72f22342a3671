//! The broker's numbers. One [`Snapshot`] is read from the shards, and each format words it.

pub mod json;
pub mod prometheus;
mod queues;
mod snapshot;
mod sys;

pub use snapshot::Peaks;
use snapshot::Snapshot;
pub use sys::publish_periodically;
