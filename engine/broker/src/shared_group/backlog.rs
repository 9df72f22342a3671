//! Stored queues without a session, whose entries wait to move on to a shared group.
//!
//! A group's own backlog lives at the retained shard, and drains a page at a time while a member is ready.
//! The queue that an ended session leaves behind is sorted into those backlogs.

use std::ops::Range;
use std::sync::Arc;

use ringmq_codec::QoS;
use ringmq_model::storage::{Change, DeliveryOptions, Entry, Owner, RecoveredQueue};
use ringmq_model::{Counter, QueueId};

use super::SharedGroups;
use crate::commit::PageReader;
use crate::fence::Waiter;
use crate::ids::{GroupId, Publisher, Stage};
use crate::link::{LinkMessage, SharedDelivery};
use crate::message::RoutedMessage;
use crate::session::AbandonedQueue;

pub(super) struct Backlog {
    /// `None` for the queue of an ended session.
    group: Option<Arc<str>>,
    positions: Range<u64>,
    /// A page is being read, or is on its way to the members.
    is_busy: bool,
}

impl Backlog {
    fn new(group: Option<Arc<str>>, positions: Range<u64>) -> Self {
        Self { group, positions, is_busy: false }
    }
}

impl SharedGroups<'_> {
    pub(super) fn append_to_backlog(
        &mut self,
        id: GroupId,
        routed: &mut RoutedMessage<'_>,
        delivery: &SharedDelivery,
    ) {
        let queue = self.groups[id].backlog.unwrap_or_else(|| self.start_backlog(id));
        let Some(backlog) = self.groups.backlogs.get_mut(&queue) else { return };
        let position = backlog.positions.end;
        backlog.positions.end += 1;
        let options = DeliveryOptions {
            qos: routed.message.qos,
            group: backlog.group.clone(),
            ..DeliveryOptions::default()
        };
        let message = routed.owned().clone();
        let entry = Entry { position, id: routed.id, message, options, is_released: false };
        self.context.commit.record(Change::Enqueue { queue, entry });
        self.end_delivery(delivery, None);
        self.drain_backlog(queue);
    }

    fn start_backlog(&mut self, id: GroupId) -> QueueId {
        let (queue, group) = (self.context.commit.fresh_queue_id(), &mut self.groups[id]);
        (group.backlog, group.has_backlog) = (Some(queue), true);
        let name = &Arc::clone(&group.name);
        self.groups.backlogs.insert(queue, Backlog::new(Some(Arc::clone(name)), 0..0));
        let owner = Box::new(Owner::Group(Arc::clone(name)));
        self.context.commit.record(Change::PutQueue { queue, owner });
        self.context.links.broadcast(|| LinkMessage::Backlog { group: name.clone(), exists: true });
        queue
    }

    /// At a start, once all memberships are restored.
    pub fn restore_backlog(&mut self, queue: &RecoveredQueue) {
        let name = match &queue.owner {
            Owner::Session(_) => return,
            Owner::Group(name) => Some(name),
            Owner::Nobody => None,
        };
        // The backlog of a group that has lost its members is worked off like an ended session's.
        let group = name.and_then(|name| self.groups.find(name)).map(|id| &mut self.groups[id]);
        let is_here = self.context.is_retained_shard();
        let name = group.filter(|group| !group.has_backlog).map(|group| {
            (group.has_backlog, group.backlog) = (true, is_here.then_some(queue.id));
            Arc::clone(&group.name)
        });
        if is_here {
            self.groups.backlogs.insert(queue.id, Backlog::new(name, queue.positions.clone()));
        }
    }

    pub fn drain_backlogs(&mut self) {
        Vec::from_iter(self.groups.backlogs.keys().copied())
            .into_iter()
            .for_each(|it| self.drain_backlog(it));
    }

    /// The retained shard has begun or ended a group's backlog.
    pub fn set_has_backlog(&mut self, name: &str, exists: bool) {
        if let Some(id) = self.groups.find(name) {
            self.groups[id].has_backlog = exists;
        }
    }

    pub fn adopt(&mut self, AbandonedQueue { id: queue, positions, unsent_from }: AbandonedQueue) {
        self.context.commit.record(Change::PutQueue { queue, owner: Box::new(Owner::Nobody) });
        // Marks what may have reached the client, as the record that said so is now gone.
        for position in positions.start..unsent_from {
            self.context.commit.record(Change::Release { queue, position });
        }
        self.groups.backlogs.insert(queue, Backlog::new(None, positions));
        self.drain_backlog(queue);
    }

    pub(super) fn end_backlog(&mut self, queue: QueueId) {
        let Some(Backlog { group, positions, .. }) = self.groups.backlogs.remove(&queue) else {
            return;
        };
        self.context.counters[Counter::DroppedSessionEnded] += positions.end - positions.start;
        self.context.commit.record(Change::DeleteQueue { queue });
        let Some(name) = group else { return };
        if let Some(id) = self.groups.find(&name) {
            (self.groups[id].backlog, self.groups[id].has_backlog) = (None, false);
        }
        self.context
            .links
            .broadcast(|| LinkMessage::Backlog { group: Arc::clone(&name), exists: false });
    }

    pub fn resume_backlog(&mut self, queue: QueueId) {
        if let Some(backlog) = self.groups.backlogs.get_mut(&queue) {
            backlog.is_busy = false;
            self.drain_backlog(queue);
        }
    }

    pub(super) fn drain_backlog(&mut self, queue: QueueId) {
        let Some(backlog) = self.groups.backlogs.get(&queue).filter(|backlog| !backlog.is_busy)
        else {
            return;
        };
        if backlog.positions.is_empty() {
            return self.end_backlog(queue);
        }
        if self.can_move(backlog) {
            let (positions, bytes_max) =
                (backlog.positions.clone(), self.context.setup.tuning.page_bytes);
            self.context.commit.fetch(PageReader::Backlog(queue), queue, positions, bytes_max);
            self.groups.backlogs.entry(queue).and_modify(|backlog| backlog.is_busy = true);
        }
    }

    fn can_move(&self, backlog: &Backlog) -> bool {
        let strategy = self.context.setup.settings.shared_subscription_strategy;
        let is_ready = |name: &Arc<str>| {
            self.groups.find(name).is_some_and(|id| self.groups[id].is_ready(strategy))
        };
        !self.context.is_stopping && backlog.group.as_ref().is_none_or(is_ready)
    }

    pub fn move_backlog_page(&mut self, queue: QueueId, entries: &[Entry], next: u64) {
        let Some(backlog) = self.groups.backlogs.get(&queue) else { return };
        if !self.can_move(backlog) {
            return self.resume_backlog(queue);
        }
        let group = backlog.group.as_ref().and_then(|name| self.groups.find(name));
        self.groups.backlogs.entry(queue).and_modify(|backlog| backlog.positions.start = next);
        for Entry { position, id, message, options, is_released } in entries {
            // A QoS 2 message that may have been sent goes to no other member [MQTT-4.8.2-5].
            let is_bound = *is_released && options.qos == QoS::ExactlyOnce;
            let Some(name) = options.group.clone().filter(|_| !is_bound) else {
                self.context.count(Counter::DroppedSessionEnded);
                continue;
            };
            let delivery = SharedDelivery {
                source: Some((queue, *position)),
                is_paced: true,
                ..SharedDelivery::new(name)
            };
            let mut routed = RoutedMessage::of_owned(message, *id, Publisher::UNKNOWN);
            match group {
                _ if routed.message.has_expired(self.context.now()) => {
                    self.end_delivery(&delivery, Some(Counter::DroppedExpired))
                }
                Some(group) => drop(self.send_to_member(group, &mut routed, delivery)),
                None => drop(self.send_to_backlog(&mut routed, delivery)),
            }
        }
        // By then the members' shards have said whether they are still ready.
        self.context.fences.wait(Stage::Synced, Waiter::Backlog(queue));
    }
}
