//! Who wants a topic, and taking a message to this shard's own subscribers.

mod burst;
mod fan_out;
mod routes;
mod subscribers;

pub use burst::Burst;
pub use fan_out::{FanOut, deliver_through};
pub use routes::{Matches, Routes};
pub use subscribers::Subscribers;
