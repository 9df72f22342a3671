//! What the broker says about a client: its will, and the events of its coming and going.
//!
//! They are routed at once from the client's own shard, and under its id. So they keep their order
//! among its own messages, and wait for nobody else's.

mod events;
mod held_wills;
mod wills;

pub use held_wills::HeldWills;

use crate::publish::Publishing;

pub struct Presence<'a>(pub Publishing<'a>);
