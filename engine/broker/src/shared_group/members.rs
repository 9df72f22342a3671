//! A group's members as its home knows them, and the choice of one for a message.

use std::collections::VecDeque;

use ahash::{AHashMap, RandomState};
use indexmap::IndexMap;
use ringmq_model::{ShardId, SharedStrategy};
use slab::Slab;

use super::queue::{Item, short_hash};
use crate::context::ShardContext;
use crate::ids::{ClientHash, Publisher};
use crate::link::{Assignment, OnlineMember};

/// One member for as long as it is online without a break.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MemberKey {
    place: usize,
    serial: u64,
}

pub struct Member {
    pub key: MemberKey,
    pub shard: ShardId,
    pub state: OnlineMember,
    /// Of the messages that it has been given and has not settled.
    pub flight_count: usize,
    pub flight_bytes: usize,
    /// Messages that no other member may get, and for which it has no room yet.
    pub reserved: VecDeque<Item>,
    is_listed: bool,
}

impl Member {
    pub fn assignment(&self) -> Assignment {
        let OnlineMember { connection, subscriber, .. } = self.state;
        Assignment { connection, subscriber, ticket: None, origin: None }
    }

    pub fn has_room(&self, context: &ShardContext) -> bool {
        !self.state.is_congested
            && self.flight_count < self.state.window.into()
            && self.flight_bytes <= context.limits.client_bytes / 4
    }
}

pub enum Choice {
    /// It may have no room.
    Member(MemberKey),
    /// Whoever has room first.
    Later,
    /// No online member may read the topic.
    Denied,
}

#[derive(Default)]
pub struct Members {
    /// Each with whether its session is stored.
    all: AHashMap<ClientHash, bool>,
    stored_count: usize,
    online: Slab<Member>,
    /// Their places, without gaps.
    places: IndexMap<ClientHash, usize, RandomState>,
    /// In turn, those that had room when they were last looked at. Some may have left since.
    listed: VecDeque<MemberKey>,
    turn: usize,
}

impl Members {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn online_count(&self) -> usize {
        self.online.len()
    }

    pub fn has_stored(&self) -> bool {
        self.stored_count > 0
    }

    /// With `None` the client is no member.
    pub fn set(&mut self, client: ClientHash, is_stored: Option<bool>) {
        self.stored_count -= usize::from(self.all.remove(&client) == Some(true));
        self.stored_count += usize::from(is_stored == Some(true));
        self.all.extend(is_stored.map(|is_stored| (client, is_stored)));
    }

    /// Adds an online member, or updates its state.
    pub fn set_online(
        &mut self,
        client: ClientHash,
        shard: ShardId,
        state: OnlineMember,
        context: &mut ShardContext,
    ) -> MemberKey {
        if let Some(member) = self.places.get(&client).map(|&place| &mut self.online[place]) {
            member.state = state;
            return member.key;
        }
        let (key, reserved) = (
            MemberKey { place: self.online.vacant_key(), serial: context.fresh_serial() },
            VecDeque::new(),
        );
        let member = Member {
            key,
            shard,
            state,
            flight_count: 0,
            flight_bytes: 0,
            reserved,
            is_listed: false,
        };
        self.places.insert(client, self.online.insert(member));
        key
    }

    /// Returns what was reserved for it.
    pub fn set_offline(&mut self, client: ClientHash) -> VecDeque<Item> {
        let member = self.places.swap_remove(&client).map(|place| self.online.remove(place));
        if self.listed.len() > 2 * self.online.len() {
            self.listed.retain(|key| self.online.get(key.place).is_some_and(|it| it.key == *key));
        }
        member.map(|member| member.reserved).unwrap_or_default()
    }

    pub fn get_mut(&mut self, key: MemberKey) -> Option<&mut Member> {
        self.online.get_mut(key.place).filter(|member| member.key == key)
    }

    /// The oldest message that is reserved for each.
    pub fn reserved_heads(&self) -> impl Iterator<Item = &Item> {
        self.online.iter().filter_map(|(_, member)| member.reserved.front())
    }

    /// The member may have room again.
    pub fn list(&mut self, key: MemberKey) {
        if self.get_mut(key).is_some_and(|it| !std::mem::replace(&mut it.is_listed, true)) {
            self.listed.push_back(key);
        }
    }

    /// A message that may not wait gets a member even if none has room.
    pub fn choose(
        &mut self,
        topic: &[u8],
        publisher: &Publisher,
        may_wait: bool,
        context: &ShardContext,
    ) -> Choice {
        let first = match context.setup.settings.shared_subscription_strategy {
            SharedStrategy::HashClientid => short_hash(publisher) as usize,
            SharedStrategy::RoundRobin => match self.next_with_room(topic, context) {
                Some(key) => return Choice::Member(key),
                None if may_wait && self.listed.is_empty() => return Choice::Later,
                None => {
                    self.turn += 1;
                    self.turn
                }
            },
        };
        let Some(first) = first.checked_rem(self.online.len()) else { return Choice::Later };
        let mut members =
            (first..self.online.len()).chain(0..first).map(|it| &self.online[self.places[it]]);
        let reader = members.find(|member| member.state.permissions.may_receive(topic));
        reader.map_or(Choice::Denied, |member| Choice::Member(member.key))
    }

    fn next_with_room(&mut self, topic: &[u8], context: &ShardContext) -> Option<MemberKey> {
        for _ in 0..self.listed.len() {
            let key = self.listed.pop_front()?;
            let Some(member) = self.get_mut(key) else { continue };
            member.is_listed = member.has_room(context);
            if member.is_listed {
                let may_read = member.state.permissions.may_receive(topic);
                self.listed.push_back(key);
                if may_read {
                    return Some(key);
                }
            }
        }
        None
    }
}
