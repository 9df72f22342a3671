//! Shared subscriptions (4.8.2).
//!
//! A group is one queue, on the shard that its name hashes to: its *home*. To all other shards the
//! home looks like one more subscriber. It gives each message to a member that has room, and keeps it
//! until that member's shard settles it.
//!
//! `membership` is the side of a member's shard, and `home` and `dispatch` are the side of the home.

mod abandoned;
mod dispatch;
mod group;
mod home;
mod members;
mod membership;
mod queue;

pub use group::Groups;
use ringmq_model::ShardId;

use crate::context::ShardContext;
use crate::link::{GroupMessage, LinkMessage};
use crate::routing::Routes;
use crate::session::Sessions;

pub struct SharedGroups<'a> {
    pub groups: &'a mut Groups,
    pub routes: &'a mut Routes,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}

impl SharedGroups<'_> {
    /// For a message that carries no application message.
    pub fn tell(&mut self, shard: ShardId, message: GroupMessage) {
        if shard == self.context.shard {
            self.handle_message(shard, message, &[]);
        } else {
            self.context.links.send(shard, LinkMessage::Group(message));
        }
    }

    pub fn handle_message(&mut self, from: ShardId, message: GroupMessage, bytes: &[u8]) {
        match message {
            GroupMessage::Membership(membership) => self.handle_membership(from, *membership),
            GroupMessage::InForce(key) => {
                if let Some(client) = self.sessions.still_connected(key) {
                    client.connection.note_group_answer(self.context);
                }
            }
            GroupMessage::Deliver(it) => self.deliver(&mut it.0.unpack(bytes), &it.1),
            GroupMessage::Settle(ticket, settlement) => self.settle(ticket, settlement),
            GroupMessage::Requeue(it) => self.requeue(&mut it.0.unpack(bytes), &it.1, it.2),
        }
    }
}
