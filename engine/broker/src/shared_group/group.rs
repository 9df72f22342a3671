//! The groups that a shard knows, and the choice of a member.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ahash::AHashMap;
use ringmq_model::{QueueId, ShardId, ShardSet, SharedStrategy};
use slab::Slab;

use super::backlog::Backlog;
use crate::ids::{GroupId, Publisher};
use crate::link::MemberCounts;
use crate::routing::{Routes, Subscribers};
use crate::selector::Selector;

pub struct Group {
    pub(super) name: Arc<str>,
    /// By shard.
    pub(super) counts: Box<[MemberCounts]>,
    /// This shard's online members.
    pub(super) online: Subscribers,
    /// New QoS 1 and 2 messages go to the retained shard, behind those that wait there.
    pub(super) has_backlog: bool,
    /// At the retained shard.
    pub(super) backlog: Option<QueueId>,
    shard_turn: u64,
    member_turn: u64,
}

impl Group {
    pub(super) fn total(&self, count: impl Fn(&MemberCounts) -> u32) -> u32 {
        self.counts.iter().map(count).sum()
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn has_online_member(&self) -> bool {
        self.total(|shard| shard.online) > 0
    }

    /// Whether a QoS 1 or 2 message for it may need the store.
    pub fn is_durable(&self) -> bool {
        self.has_backlog || self.total(|shard| shard.stored) > 0
    }

    /// Whether a page of backlog would find room.
    pub(super) fn is_ready(&self, strategy: SharedStrategy) -> bool {
        self.total(MemberCounts::ready) > 0
            && (strategy == SharedStrategy::RoundRobin || self.total(|shard| shard.congested) == 0)
    }

    /// A shard with an online member, weighted by how many it has.
    pub(super) fn pick_shard(
        &mut self,
        strategy: SharedStrategy,
        publisher: &Publisher,
        except: ShardSet,
    ) -> Option<ShardId> {
        let shards = ShardSet::first(self.counts.len()) - except;
        let pick = |ticket: u64, weight: fn(&MemberCounts) -> u32| {
            let weight = |shard: &ShardId| u64::from(weight(&self.counts[shard.index()]));
            let mut ticket = ticket.checked_rem(shards.iter().map(|shard| weight(&shard)).sum())?;
            shards.iter().find(|shard| {
                let is_hit = ticket < weight(shard);
                ticket = ticket.wrapping_sub(weight(shard));
                is_hit
            })
        };
        match strategy {
            SharedStrategy::HashClientid => {
                pick(publisher.client_hash.0 >> 32, |shard| shard.online)
            }
            SharedStrategy::RoundRobin => {
                let turn = self.shard_turn;
                self.shard_turn += 1;
                pick(turn, MemberCounts::ready).or_else(|| pick(turn, |shard| shard.online))
            }
        }
    }

    /// The indices of this shard's online members, in the order in which to try them.
    pub(super) fn member_order(
        &mut self,
        strategy: SharedStrategy,
        publisher: &Publisher,
    ) -> impl Iterator<Item = usize> + Clone + use<> {
        self.member_turn += 1;
        let ticket = match strategy {
            SharedStrategy::RoundRobin => self.member_turn,
            SharedStrategy::HashClientid => publisher.client_hash.0 & u64::from(u32::MAX),
        };
        let count = self.online.len();
        let first = (ticket as usize).checked_rem(count).unwrap_or(0);
        (first..count).chain(0..first)
    }
}

#[derive(Default)]
pub struct Groups {
    groups: Slab<Group>,
    by_name: AHashMap<Arc<str>, GroupId>,
    pub(super) backlogs: BTreeMap<QueueId, Backlog>,
    /// Of this shard's sessions.
    pub(super) membership_count: usize,
}

impl Groups {
    pub fn membership_count(&self) -> usize {
        self.membership_count
    }

    pub fn has_backlogs(&self) -> bool {
        !self.backlogs.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub(super) fn find(&self, name: &str) -> Option<GroupId> {
        self.by_name.get(name).copied()
    }

    pub(super) fn find_or_add(
        &mut self,
        name: &Arc<str>,
        shard_count: usize,
        routes: &mut Routes,
    ) -> GroupId {
        self.find(name).unwrap_or_else(|| {
            let id = GroupId(self.groups.insert(Group {
                name: Arc::clone(name),
                counts: vec![MemberCounts::default(); shard_count].into(),
                online: Subscribers::None,
                has_backlog: false,
                backlog: None,
                shard_turn: 0,
                member_turn: 0,
            }) as u32);
            self.by_name.insert(Arc::clone(name), id);
            routes.set_group(&Selector::of_group(name), id, true);
            id
        })
    }

    pub(super) fn remove(&mut self, id: GroupId, routes: &mut Routes) -> Group {
        let group = self.groups.remove(id.0 as usize);
        self.by_name.remove(&group.name);
        routes.set_group(&Selector::of_group(&group.name), id, false);
        group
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
