//! The stored queue of a session that has ended. What it had taken over from shared groups and had
//! not sent goes back to them, a page at a time.

use std::ops::Range;
use std::sync::Arc;

use ringmq_codec::QoS;
use ringmq_model::storage::{Change, Entry, Owner};
use ringmq_model::{Counter, QueueId, ShardSet};

use super::SharedGroups;
use crate::commit::PageReader;
use crate::fence::{Needs, Waiter};
use crate::ids::{Publisher, Stage};
use crate::link::{GroupMessage, LinkMessage, StoredAt};
use crate::message::RoutedMessage;
use crate::session::AbandonedQueue;

impl SharedGroups<'_> {
    pub fn adopt(&mut self, AbandonedQueue { id: queue, positions, unsent_from }: AbandonedQueue) {
        self.context.commit.record(Change::PutQueue { queue, owner: Box::new(Owner::Nobody) });
        // Marks what may have reached the client, as the record that said so is now gone.
        for position in positions.start..unsent_from {
            self.context.commit.record(Change::Release { queue, position });
        }
        self.work_off(queue, positions);
    }

    pub fn work_off(&mut self, queue: QueueId, positions: Range<u64>) {
        self.groups.abandoned.insert(queue, positions);
        self.continue_abandoned(queue);
    }

    pub fn continue_abandoned(&mut self, queue: QueueId) {
        let Some(positions) = self.groups.abandoned.get(&queue).cloned() else { return };
        if positions.is_empty() {
            self.groups.abandoned.remove(&queue);
            self.context.commit.record(Change::DeleteQueue { queue });
        } else if !self.context.is_stopping {
            let bytes_max = self.context.setup.tuning.page_bytes;
            self.context.commit.fetch(PageReader::Abandoned(queue), queue, positions, bytes_max);
        }
    }

    pub fn move_abandoned_page(&mut self, queue: QueueId, entries: &[Entry], next: u64) {
        self.groups.abandoned.entry(queue).and_modify(|positions| positions.start = next);
        let mut homes = ShardSet::EMPTY;
        for &Entry { position, id, ref message, ref options, is_released } in entries {
            // A QoS 2 message that may have been sent goes to no other member [MQTT-4.8.2-5].
            let is_bound = is_released && options.qos == QoS::ExactlyOnce;
            let Some(name) = options.group.clone().filter(|_| !is_bound) else {
                self.context.count(Counter::DroppedSessionEnded);
                continue;
            };
            let mut routed = RoutedMessage::of_owned(message, id, Publisher::UNKNOWN);
            let (home, source) =
                (self.context.setup.topology.home_of_group(&name), StoredAt { queue, position });
            if home == self.context.shard {
                self.requeue(&mut routed, &name, source);
            } else {
                homes |= home.into();
                self.context.links.send_message(home, &mut routed, Stage::Synced, |packed| {
                    LinkMessage::Group(GroupMessage::Requeue(Box::new((packed, name, source))))
                });
            }
        }
        let needs = Needs { commit: true, ..Needs::synced(homes) };
        self.context.fences.wait(needs, Waiter::Abandoned(queue));
    }

    /// At the home. The old entry goes in the commit that stores the message anew.
    pub(super) fn requeue(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        name: &Arc<str>,
        StoredAt { queue, position }: StoredAt,
    ) {
        match self.groups.find(name).filter(|&id| self.groups[id].routed.is_some()) {
            Some(id) => self.share(id, routed),
            None => self.context.count(Counter::DroppedSessionEnded),
        }
        self.context.commit.record(Change::Dequeue { queue, position });
    }
}
