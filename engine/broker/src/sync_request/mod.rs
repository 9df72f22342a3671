//! Sync request: one call reaches one device, and gets its reply.
//!
//! The caller's shard finds the device (`dispatch`). The device's shard sends the request
//! (`device`), and the reply is recognised wherever it is published (`reply`). Whichever of the two
//! shards has the request also owns its deadline, so it is never sent after its caller got a 504.

mod device;
mod dispatch;
mod reply;
mod tables;
mod watches;

pub use tables::{Awaited, RequestTables};

use crate::context::ShardContext;
use crate::routing::Routes;
use crate::session::Sessions;
use crate::shared_group::Groups;

pub struct SyncRequests<'a> {
    pub requests: &'a mut RequestTables,
    pub routes: &'a Routes,
    pub groups: &'a Groups,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}
