//! A batch from a shard.

use ringmq_model::ShardId;

use super::Shard;
use crate::link::{Batch, LinkMessage};

impl Shard {
    /// Batches from one shard must arrive in the order in which it sent them.
    pub fn handle_batch(&mut self, from: ShardId, mut batch: Batch) {
        let changes_before = self.context.commit.awaited_changes();
        for message in &mut batch.items {
            self.handle_link_message(from, message, &batch.bytes);
        }
        self.fan_out().end_burst();
        let commit = &self.context.commit;
        let caused = (commit.awaited_changes() != changes_before).then(|| commit.latest_awaited());
        self.context.links.handle_batch(from, &batch, caused);
    }

    #[inline]
    fn handle_link_message(&mut self, from: ShardId, message: &mut LinkMessage, bytes: &[u8]) {
        // Nearly all are of this kind, and are read where they lie.
        if let LinkMessage::Publish(packed) = message {
            return self.publishing().handle_routed(from, &mut packed.unpack(bytes));
        }
        self.fan_out().end_burst();
        match std::mem::replace(message, LinkMessage::Ping) {
            LinkMessage::Announcement(announcement) => {
                self.routes.remote.handle_announcement(from, &announcement, &mut self.context)
            }
            LinkMessage::Snapshot(part, snapshot) => {
                self.routes.remote.handle_snapshot(part, snapshot)
            }
            LinkMessage::Retained(message) => self.replay().handle_message(from, message, bytes),
            LinkMessage::Group(message) => {
                self.shared_groups().handle_message(from, message, bytes)
            }
            LinkMessage::Request(message) => self.sync_requests().handle_message(from, message),
            LinkMessage::Pause { publisher, until } => {
                self.sessions.pause_publisher(publisher, until, &mut self.context)
            }
            LinkMessage::FilterHint(subscription) => {
                self.subscribing().hint_at_filters(subscription)
            }
            LinkMessage::Publish(_) | LinkMessage::Ping => {}
        }
    }
}
