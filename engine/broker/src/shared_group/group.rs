//! The groups whose home is this shard.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use ahash::AHashMap;
use ringmq_model::{GroupInfo, QueueId, Timestamp};
use slab::Slab;

use super::members::{MemberKey, Members};
use super::queue::{Item, Queue};
use crate::ids::GroupId;
use crate::selector::Selector;
use crate::subscriber::Demand;

#[derive(Default)]
pub struct Group {
    pub(super) name: Arc<str>,
    pub(super) members: Members,
    pub(super) queue: Queue,
    /// Of the messages that are reserved for one member.
    pub(super) reserved_count: usize,
    pub(super) reserved_bytes: usize,
    pub(super) flight_count: usize,
    /// What the routes have of it. `None` once it has ended.
    pub(super) routed: Option<Demand>,
    /// Set while it has no member, and keeps its backlog for the next.
    pub(super) ends_at: Option<Timestamp>,
    pub(super) timer: Option<Timestamp>,
    /// It has had an online member since it last let go of its messages in memory.
    pub(super) is_loaded: bool,
    is_dirty: bool,
    /// What the store holds in its queue, as last reported.
    pub stored_bytes: u64,
    /// That is too much, so the publishes that it subscribes to are refused.
    pub is_refusing: bool,
}

impl Group {
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// As its members subscribe to it.
    pub fn subscription(&self) -> Arc<str> {
        Selector::subscription_of_group(&self.name).into()
    }

    pub fn has_online_member(&self) -> bool {
        self.members.online_count() > 0
    }

    pub fn queue_id(&self) -> Option<QueueId> {
        self.queue.id
    }

    /// Those that the store may hold for it.
    pub fn stored_positions(&self) -> Range<u64> {
        self.queue.positions()
    }

    /// Whether a page is on its way to it. That may hold any of its stored messages.
    pub fn is_fetching(&self) -> bool {
        self.queue.is_fetching()
    }

    /// Gives up its oldest stored message unless a member has it, and returns whether it did.
    pub fn drop_stored(&mut self, position: u64) -> bool {
        self.queue.discard(position)
    }

    /// Whether each new QoS 1 or 2 message is stored.
    pub(super) fn is_durable(&self) -> bool {
        self.members.has_stored() || self.queue.has_unread() || !self.has_online_member()
    }

    /// Messages that wait or are with a member.
    pub(super) fn has_messages(&self) -> bool {
        !self.queue.is_empty() || self.reserved_count + self.flight_count > 0
    }

    fn info(&self, now: Timestamp) -> GroupInfo {
        let oldest = self.members.reserved_heads().chain(self.queue.head());
        let oldest = oldest.map(|item| item.arrived_at).min();
        GroupInfo {
            subscription: self.subscription(),
            member_count: self.members.len(),
            online_count: self.members.online_count(),
            queue_len: self.queue.len() + self.reserved_count as u64,
            inflight_count: self.flight_count,
            stored_bytes: self.stored_bytes,
            age: now.since(oldest.unwrap_or(now)),
            ends_in: self.ends_at.map(|at| at.since(now)),
        }
    }
}

/// A message that a member has been given.
pub(super) struct Flight {
    pub group: GroupId,
    pub member: MemberKey,
    pub item: Item,
}

#[derive(Default)]
pub struct Groups {
    /// One that has ended stays until its last flight is settled.
    groups: Slab<Box<Group>>,
    by_name: AHashMap<Arc<str>, GroupId>,
    /// Those to be reviewed in this turn.
    dirty: VecDeque<GroupId>,
    /// By the number of their tickets.
    pub(super) flights: Slab<Flight>,
    /// The queues of ended sessions, with the positions that have yet to be looked at.
    pub(super) abandoned: BTreeMap<QueueId, Range<u64>>,
    /// Of this shard's sessions, in groups on any shard.
    pub(super) membership_count: usize,
}

impl Groups {
    pub fn membership_count(&self) -> usize {
        self.membership_count
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.abandoned.is_empty()
    }

    pub fn find(&self, name: &str) -> Option<GroupId> {
        self.by_name.get(name).copied()
    }

    pub fn get(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(id.0 as usize).map(Box::as_ref)
    }

    /// Every group's id is below this.
    pub fn place_count(&self) -> usize {
        self.groups.capacity()
    }

    /// Visits up to `steps_max` places from `cursor` on. Returns the next, unless that was the last.
    pub fn scan(
        &self,
        cursor: usize,
        steps_max: usize,
        now: Timestamp,
        visit: impl FnMut(GroupInfo),
    ) -> Option<usize> {
        let end = cursor.saturating_add(steps_max.max(1)).min(self.place_count());
        let groups = (cursor..end).filter_map(|index| self.groups.get(index));
        groups.filter(|group| group.routed.is_some()).map(|group| group.info(now)).for_each(visit);
        (end < self.place_count()).then_some(end)
    }

    pub(super) fn find_or_add(&mut self, name: &Arc<str>) -> GroupId {
        self.find(name).unwrap_or_else(|| {
            let group = Box::new(Group { name: Arc::clone(name), ..Group::default() });
            let id = GroupId(self.groups.insert(group) as u32);
            self.by_name.insert(Arc::clone(name), id);
            id
        })
    }

    pub(super) fn remove(&mut self, id: GroupId) {
        self.by_name.remove(&self.groups.remove(id.0 as usize).name);
        if self.groups.is_empty() {
            (self.groups, self.by_name, self.flights) = Default::default();
        }
    }

    /// Has the group reviewed before the turn ends.
    pub fn mark_dirty(&mut self, id: GroupId) {
        if !std::mem::replace(&mut self[id].is_dirty, true) {
            self.dirty.push_back(id);
        }
    }

    #[inline]
    pub fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub(super) fn pop_dirty(&mut self) -> Option<GroupId> {
        loop {
            let id = self.dirty.pop_front()?;
            if let Some(group) = self.groups.get_mut(id.0 as usize) {
                group.is_dirty = false;
                return Some(id);
            }
        }
    }
}

impl Index<GroupId> for Groups {
    type Output = Group;

    fn index(&self, id: GroupId) -> &Group {
        &self.groups[id.0 as usize]
    }
}

impl IndexMut<GroupId> for Groups {
    fn index_mut(&mut self, id: GroupId) -> &mut Group {
        &mut self.groups[id.0 as usize]
    }
}
