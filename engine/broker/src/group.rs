//! Shared subscriptions (4.8.2). Every shard knows every group and how many members each shard
//! has, so a publisher's shard can judge the expression and pick a shard by itself.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ahash::AHashMap;
use ringmq_model::{QueueId, ShardId, ShardSet, SharedStrategy};
use slab::Slab;

use crate::parcel::Publisher;
use crate::routes::{Routes, Subscribers};
use crate::selector::Selector;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(u32);

/// One shard's members of a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Presence {
    pub members: u32,
    /// Members whose session is stored.
    pub stored: u32,
    pub online: u32,
    /// Online members that have fallen behind.
    pub congested: u32,
}

impl Presence {
    fn ready(&self) -> u32 {
        self.online - self.congested
    }
}

pub struct Group {
    pub name: Arc<str>,
    /// By shard.
    pub presence: Box<[Presence]>,
    /// This shard's online members.
    pub online: Subscribers,
    /// New QoS 1 and 2 messages go to the keeper, behind those that wait there.
    pub has_backlog: bool,
    /// At the keeper.
    pub backlog: Option<QueueId>,
    shard_turn: u64,
    member_turn: u64,
}

impl Group {
    pub fn total(&self, count: impl Fn(&Presence) -> u32) -> u32 {
        self.presence.iter().map(count).sum()
    }

    /// Whether a QoS 1 or 2 message for it may need the store.
    pub fn is_durable(&self) -> bool {
        self.has_backlog || self.total(|shard| shard.stored) > 0
    }

    /// Whether a page of backlog would find room.
    pub fn is_ready(&self, strategy: SharedStrategy) -> bool {
        self.total(Presence::ready) > 0
            && (strategy == SharedStrategy::RoundRobin || self.total(|shard| shard.congested) == 0)
    }

    /// A shard with an online member, weighted by how many it has.
    pub fn pick_shard(
        &mut self,
        strategy: SharedStrategy,
        publisher: &Publisher,
        except: ShardSet,
    ) -> Option<ShardId> {
        let shards = ShardSet::first(self.presence.len()) - except;
        let pick = |ticket: u64, weight: fn(&Presence) -> u32| {
            let weight = |shard: &ShardId| u64::from(weight(&self.presence[shard.index()]));
            let mut ticket = ticket.checked_rem(shards.iter().map(|shard| weight(&shard)).sum())?;
            shards.iter().find(|shard| {
                let is_hit = ticket < weight(shard);
                ticket = ticket.wrapping_sub(weight(shard));
                is_hit
            })
        };
        match strategy {
            SharedStrategy::HashClientid => pick(publisher.client.0 >> 32, |shard| shard.online),
            SharedStrategy::RoundRobin => {
                let turn = self.shard_turn;
                self.shard_turn += 1;
                pick(turn, Presence::ready).or_else(|| pick(turn, |shard| shard.online))
            }
        }
    }

    /// The indices of this shard's online members, in the order in which to try them.
    pub fn member_order(
        &mut self,
        strategy: SharedStrategy,
        publisher: &Publisher,
    ) -> impl Iterator<Item = usize> + Clone + use<> {
        self.member_turn += 1;
        let ticket = match strategy {
            SharedStrategy::RoundRobin => self.member_turn,
            SharedStrategy::HashClientid => publisher.client.0 & u64::from(u32::MAX),
        };
        let count = self.online.len();
        let first = (ticket as usize).checked_rem(count).unwrap_or(0);
        (first..count).chain(0..first)
    }
}

pub struct Groups {
    groups: Slab<Group>,
    by_name: AHashMap<Arc<str>, GroupId>,
    shard_count: usize,
}

impl Groups {
    pub fn new(shard_count: usize) -> Self {
        Self { groups: Slab::new(), by_name: AHashMap::new(), shard_count }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn find(&self, name: &str) -> Option<GroupId> {
        self.by_name.get(name).copied()
    }

    pub fn find_or_add(&mut self, name: &Arc<str>, routes: &mut Routes) -> GroupId {
        self.find(name).unwrap_or_else(|| {
            let id = GroupId(self.groups.insert(Group {
                name: Arc::clone(name),
                presence: vec![Presence::default(); self.shard_count].into(),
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

    pub fn remove(&mut self, id: GroupId, routes: &mut Routes) -> Group {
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
