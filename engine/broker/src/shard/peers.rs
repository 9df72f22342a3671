//! A batch from another shard.

use ringmq_model::ShardId;

use super::Shard;
use crate::context::ShardContext;
use crate::link::{Batch, Hop, LinkMessage};
use crate::publish_order::Path;

impl Shard {
    /// Batches from one shard must arrive in the order in which it sent them.
    pub fn handle_batch(&mut self, from: ShardId, mut batch: Batch) {
        let changes_before = self.context.commit.awaited_changes();
        for message in std::mem::take(&mut batch.items) {
            self.handle_link_message(from, message, &batch.bytes);
        }
        self.fan_out().end_burst();
        let ShardContext { commit, links, fences, .. } = &mut self.context;
        let number = (commit.awaited_changes() != changes_before).then(|| commit.latest_awaited());
        links.handle_batch(from, &batch, number, || fences.want());
    }

    #[inline]
    fn handle_link_message(&mut self, from: ShardId, message: LinkMessage, bytes: &[u8]) {
        if !matches!(message, LinkMessage::Publish(_)) {
            self.fan_out().end_burst();
        }
        match message {
            LinkMessage::Publish(packed) => {
                self.fan_out().match_and_deliver(&mut packed.unpack(bytes))
            }
            LinkMessage::Relay(relay) => {
                let (packed, author) = *relay;
                self.publishing().publish(&mut packed.unpack(bytes), Path::Direct, |_| author);
                self.context.links.note_relay(from);
            }
            LinkMessage::Shared(shared) => {
                let (packed, delivery, hop) = *shared;
                let mut routed = packed.unpack(bytes);
                self.shared_groups().continue_delivery(from, &mut routed, delivery, hop);
                if hop == Hop::Returned {
                    self.context.fences.extend();
                }
            }
            LinkMessage::Interest { filter, interest } => {
                self.routes.set_remote_interest(&filter, from, interest)
            }
            LinkMessage::Members { group, counts } => {
                self.shared_groups().handle_members(from, &group, counts)
            }
            LinkMessage::Backlog { group, exists } => {
                self.shared_groups().set_has_backlog(&group, exists)
            }
            LinkMessage::Scan { scan, filter, after, bytes_max } => {
                let page =
                    self.retained.read_page(&filter, after.as_deref(), bytes_max, &self.context);
                self.context.links.send(from, LinkMessage::Page { scan, page });
            }
            LinkMessage::Page { scan, page } => self.replay().deliver_page(scan, &page),
            LinkMessage::Pause { publisher, until } => {
                self.sessions.pause_publisher(publisher, until, &mut self.context)
            }
            LinkMessage::Request(message) => self.sync_requests().handle_message(from, message),
            LinkMessage::FilterHint(subscription) => {
                self.subscribing().hint_at_filters(subscription)
            }
            LinkMessage::Ping => {}
        }
    }
}
