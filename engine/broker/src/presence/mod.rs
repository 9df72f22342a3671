//! What the broker says about a client: its will, and the events of its coming and going.

mod events;
mod internal_publishes;
mod wills;

pub use internal_publishes::{InternalPublish, InternalPublishes, OnRouted};

use crate::context::ShardContext;
use crate::routing::Routes;
use crate::session::Sessions;

pub struct Presence<'a> {
    pub internal_publishes: &'a mut InternalPublishes,
    pub routes: &'a Routes,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}
