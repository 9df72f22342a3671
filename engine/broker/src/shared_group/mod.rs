//! Shared subscriptions (4.8.2).
//!
//! Every shard knows every group and how many members each shard has, so a publisher's shard can
//! judge the expression and pick a shard by itself. That shard picks the member.

mod backlog;
mod delivery;
mod group;
mod membership;

pub use group::Groups;

use crate::context::ShardContext;
use crate::routing::Routes;
use crate::session::Sessions;

pub struct SharedGroups<'a> {
    pub groups: &'a mut Groups,
    pub routes: &'a mut Routes,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}
