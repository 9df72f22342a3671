//! Stored queues without a session, whose entries wait to move on to a shared group.
//!
//! A group's own backlog lives at the keeper, and drains a page at a time while a member is ready.
//! The queue that an ended session leaves behind is sorted into those backlogs.

use std::ops::Range;
use std::sync::Arc;

use ringmq_codec::QoS;
use ringmq_model::storage::{Change, Entry, Fetch, Owner, Terms};
use ringmq_model::{Counter, QueueId};

use super::{Reader, Shard};
use crate::fence::{Stage, Waiter};
use crate::group::GroupId;
use crate::link::{Errand, Item};
use crate::parcel::{Parcel, Publisher};

pub(super) struct Backlog {
    /// `None` for the queue of an ended session.
    pub group: Option<Arc<str>>,
    pub positions: Range<u64>,
    /// A page is being read, or is on its way to the members.
    pub is_busy: bool,
}

impl Backlog {
    pub fn new(group: Option<Arc<str>>, positions: Range<u64>) -> Self {
        Self { group, positions, is_busy: false }
    }
}

impl Shard {
    pub(super) fn append_to_backlog(
        &mut self,
        id: GroupId,
        parcel: &mut Parcel<'_>,
        errand: &Errand,
    ) {
        let queue = self.groups[id].backlog.unwrap_or_else(|| self.start_backlog(id));
        let Some(backlog) = self.backlogs.get_mut(&queue) else { return };
        let position = backlog.positions.end;
        backlog.positions.end += 1;
        let terms =
            Terms { qos: parcel.message.qos, group: backlog.group.clone(), ..Terms::default() };
        let entry = Entry {
            position,
            id: parcel.id,
            message: parcel.owned().clone(),
            terms,
            is_released: false,
        };
        self.commons.journal.record(Change::Enqueue { queue, entry });
        self.end_errand(errand, None);
        self.drain_backlog(queue);
    }

    fn start_backlog(&mut self, id: GroupId) -> QueueId {
        let (queue, group) = (self.commons.journal.fresh_queue_id(), &mut self.groups[id]);
        (group.backlog, group.has_backlog) = (Some(queue), true);
        let name = &group.name;
        self.backlogs.insert(queue, Backlog::new(Some(Arc::clone(name)), 0..0));
        self.commons
            .journal
            .record(Change::PutQueue { queue, owner: Box::new(Owner::Group(Arc::clone(name))) });
        self.links.broadcast(|| Item::Backlog { group: Arc::clone(name), exists: true });
        queue
    }

    pub(super) fn adopt_orphan(&mut self, queue: QueueId, positions: Range<u64>, unsent_from: u64) {
        self.commons.journal.record(Change::PutQueue { queue, owner: Box::new(Owner::Nobody) });
        // Marks what may have reached the client, as the record that said so is now gone.
        for position in positions.start..unsent_from {
            self.commons.journal.record(Change::Release { queue, position });
        }
        self.backlogs.insert(queue, Backlog::new(None, positions));
        self.drain_backlog(queue);
    }

    pub(super) fn end_backlog(&mut self, queue: QueueId) {
        let Some(Backlog { group, positions, .. }) = self.backlogs.remove(&queue) else { return };
        self.commons.counters[Counter::DroppedSessionEnded] += positions.end - positions.start;
        self.commons.journal.record(Change::DeleteQueue { queue });
        let Some(name) = group else { return };
        if let Some(id) = self.groups.find(&name) {
            (self.groups[id].backlog, self.groups[id].has_backlog) = (None, false);
        }
        self.links.broadcast(|| Item::Backlog { group: Arc::clone(&name), exists: false });
    }

    pub(super) fn resume_backlog(&mut self, queue: QueueId) {
        if let Some(backlog) = self.backlogs.get_mut(&queue) {
            backlog.is_busy = false;
            self.drain_backlog(queue);
        }
    }

    pub(super) fn drain_backlog(&mut self, queue: QueueId) {
        let Some(backlog) = self.backlogs.get(&queue).filter(|backlog| !backlog.is_busy) else {
            return;
        };
        if backlog.positions.is_empty() {
            return self.end_backlog(queue);
        }
        if self.can_move(backlog) {
            let fetch = Fetch {
                token: 0,
                queue,
                positions: backlog.positions.clone(),
                bytes_max: self.commons.tuning.page_bytes,
            };
            self.fetch(Reader::Backlog(queue), fetch);
            self.backlogs.entry(queue).and_modify(|backlog| backlog.is_busy = true);
        }
    }

    fn can_move(&self, backlog: &Backlog) -> bool {
        let strategy = self.setup.settings.shared_subscription_strategy;
        let is_ready = |name: &Arc<str>| {
            self.groups.find(name).is_some_and(|id| self.groups[id].is_ready(strategy))
        };
        !self.is_stopping && backlog.group.as_ref().is_none_or(is_ready)
    }

    pub(super) fn move_backlog_page(&mut self, queue: QueueId, entries: &[Entry], next: u64) {
        let Some(backlog) = self.backlogs.get(&queue) else { return };
        if !self.can_move(backlog) {
            return self.resume_backlog(queue);
        }
        let group = backlog.group.as_ref().and_then(|name| self.groups.find(name));
        self.backlogs.entry(queue).and_modify(|backlog| backlog.positions.start = next);
        for Entry { position, id, message, terms, is_released } in entries {
            // A QoS 2 message that may have been sent goes to no other member [MQTT-4.8.2-5].
            let is_bound = *is_released && terms.qos == QoS::ExactlyOnce;
            let Some(name) = terms.group.clone().filter(|_| !is_bound) else {
                self.commons.count(Counter::DroppedSessionEnded);
                continue;
            };
            let errand =
                Errand { source: Some((queue, *position)), is_paced: true, ..Errand::new(name) };
            let mut parcel = Parcel::of_owned(message, *id, Publisher::UNKNOWN);
            match group {
                _ if parcel.message.has_expired(self.commons.now()) => {
                    self.end_errand(&errand, Some(Counter::DroppedExpired))
                }
                Some(group) => drop(self.send_to_member(group, &mut parcel, errand)),
                None => drop(self.send_to_backlog(&mut parcel, errand)),
            }
        }
        // By then the members' shards have said whether they are still ready.
        self.commons.fences.wait(Stage::Synced, Waiter::Backlog(queue));
    }
}
