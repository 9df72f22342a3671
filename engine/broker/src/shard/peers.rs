//! A batch from another shard.

use ringmq_model::ShardId;

use super::Shard;
use crate::Batch;
use crate::fence::Path;
use crate::link::{Item, Leg};

impl Shard {
    /// Batches from one shard must arrive in the order in which it sent them.
    pub fn handle_batch(&mut self, from: ShardId, mut batch: Batch) {
        let changes_before = self.commons.journal.awaited_changes();
        for item in std::mem::take(&mut batch.items) {
            self.handle_item(from, item, &batch.bytes);
        }
        self.end_burst();
        let journal = &self.commons.journal;
        let commit =
            (journal.awaited_changes() != changes_before).then(|| journal.latest_awaited());
        self.links.handle_batch(from, &batch, commit, &mut self.commons.fences);
    }

    #[inline]
    fn handle_item(&mut self, from: ShardId, item: Item, bytes: &[u8]) {
        if !matches!(item, Item::Publish(_)) {
            self.end_burst();
        }
        match item {
            Item::Publish(envelope) => self.route_locally(&mut envelope.unpack(bytes)),
            Item::Relay(relay) => {
                let (envelope, author) = *relay;
                self.publish(&mut envelope.unpack(bytes), Path::Direct, |_| author);
                self.links.note_relay(from);
            }
            Item::Shared(shared) => {
                let (envelope, errand, leg) = *shared;
                self.continue_errand(from, &mut envelope.unpack(bytes), errand, leg);
                if leg == Leg::Returned {
                    self.commons.fences.extend();
                }
            }
            Item::Interest { filter, interest } => {
                self.routes.set_remote_interest(&filter, from, interest)
            }
            Item::Presence { group, presence } => {
                let id = self.groups.find_or_add(&group, &mut self.routes);
                self.set_presence(id, from, presence);
            }
            Item::Backlog { group, exists } => {
                if let Some(id) = self.groups.find(&group) {
                    self.groups[id].has_backlog = exists;
                }
            }
            Item::Scan { scan, filter, after, bytes_max } => {
                let page = self.read_retained_page(&filter, after.as_deref(), bytes_max);
                self.links.send(from, Item::Page { scan, page });
            }
            Item::Page { scan, page } => self.deliver_retained_page(scan, &page),
            Item::Slow { publisher, until } => self.slow_publisher(publisher, until),
            Item::Request(note) => self.handle_note(from, note),
            Item::FilterHint(subscription) => self.tell_of_filter_hint(subscription),
            Item::Ping => {}
        }
    }
}
