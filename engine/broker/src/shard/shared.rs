//! Shared subscriptions: who is in a group, and taking a message to one of them.

use std::rc::Rc;
use std::sync::Arc;

use ringmq_model::storage::Change;
use ringmq_model::{Counter, ShardId, ShardSet, SharedStrategy};

use super::Shard;
use crate::group::{GroupId, Presence};
use crate::link::{Errand, Item, Leg};
use crate::memory::Held;
use crate::parcel::Parcel;
use crate::routes::Subscriber;
use crate::session::SessionId;

impl Shard {
    /// Joins a group, changes the terms of a membership, or leaves.
    pub(super) fn set_membership(
        &mut self,
        id: SessionId,
        name: &Arc<str>,
        subscriber: Option<Subscriber>,
    ) {
        let group_id = self.groups.find_or_add(name, &mut self.routes);
        let (session, group) = (&mut self.sessions[id], &mut self.groups[group_id]);
        let count_before = session.memberships.len();
        session.memberships.remove(&group_id);
        session.memberships.extend(subscriber.map(|subscriber| (group_id, subscriber)));
        let change = session.memberships.len() as i32 - count_before as i32;

        group.online.remove(id);
        if let Some(subscriber) = subscriber.filter(|_| session.connection.is_some()) {
            group.online.insert(subscriber);
        }
        let (is_stored, is_congested) =
            (session.queue.is_some(), session.outbox.is_announced_as_congested());
        self.edit_presence(group_id, |presence| {
            let step =
                |count: u32, applies: bool| count.wrapping_add_signed(change * i32::from(applies));
            presence.members = step(presence.members, true);
            presence.stored = step(presence.stored, is_stored);
            presence.congested = step(presence.congested, is_congested);
        });
    }

    pub(super) fn set_memberships_online(&mut self, id: SessionId, is_online: bool) {
        for (group, subscriber) in self.sessions[id].memberships.clone() {
            if is_online {
                self.groups[group].online.insert(subscriber);
            } else {
                self.groups[group].online.remove(id);
            }
            self.edit_presence(group, |_| {});
        }
    }

    fn edit_presence(&mut self, id: GroupId, edit: impl FnOnce(&mut Presence)) {
        let group = &self.groups[id];
        let mut presence =
            Presence { online: group.online.len() as u32, ..group.presence[self.id.index()] };
        edit(&mut presence);
        self.links.broadcast(|| Item::Presence { group: Arc::clone(&group.name), presence });
        self.set_presence(id, self.id, presence);
    }

    pub(super) fn set_presence(&mut self, id: GroupId, shard: ShardId, presence: Presence) {
        let group = &mut self.groups[id];
        group.presence[shard.index()] = presence;
        if group.total(|shard| shard.members) == 0 {
            // With its last member the group ends, and so does what waited for it.
            if let Some(queue) = self.groups.remove(id, &mut self.routes).backlog {
                self.end_backlog(queue);
            }
        } else if let Some(queue) = group.backlog {
            self.drain_backlog(queue);
        }
    }

    pub(super) fn count_as_congested(&mut self, id: SessionId, change: i32) {
        for group in self.sessions[id].memberships.clone().into_keys() {
            self.edit_presence(group, |presence| {
                presence.congested = presence.congested.wrapping_add_signed(change)
            });
        }
    }

    /// Starts a new message towards one member. Returns the other shard that it went to, if any.
    pub(super) fn share(&mut self, id: GroupId, parcel: &mut Parcel<'_>) -> ShardSet {
        let group = &self.groups[id];
        let errand = Errand::new(Arc::clone(&group.name));
        if group.has_backlog && parcel.message.qos.is_acknowledged() {
            self.send_to_backlog(parcel, errand)
        } else {
            self.send_to_member(id, parcel, errand)
        }
    }

    /// Gives another member a message that an ended session did not acknowledge.
    pub(super) fn pass_on(&mut self, held: &Rc<Held>, group: Arc<str>) {
        if held.message.view().has_expired(self.commons.now()) {
            return self.commons.count(Counter::DroppedExpired);
        }
        let mut parcel = Parcel::of_held(held);
        self.continue_errand(
            self.id,
            &mut parcel,
            Errand { is_paced: true, ..Errand::new(group) },
            Leg::Returned,
        );
    }

    pub(super) fn continue_errand(
        &mut self,
        from: ShardId,
        parcel: &mut Parcel<'_>,
        errand: Errand,
        leg: Leg,
    ) {
        match (self.groups.find(&errand.group), leg) {
            (Some(id), Leg::ToBacklog) => self.append_to_backlog(id, parcel, &errand),
            (Some(id), Leg::Returned) => drop(self.send_to_member(id, parcel, errand)),
            (None, Leg::ToBacklog | Leg::Returned) => {
                self.end_errand(&errand, Some(Counter::DroppedSessionEnded))
            }
            (id, Leg::ToMember) => {
                let returned = match id {
                    Some(id) => self.give_to_member(id, parcel, errand),
                    None => Some(errand),
                };
                // The sender hears of the change in membership first, so it will choose otherwise.
                if let Some(errand) = returned {
                    self.send_errand(from, parcel, errand, Leg::Returned);
                }
            }
        }
    }

    pub(super) fn send_to_member(
        &mut self,
        id: GroupId,
        parcel: &mut Parcel<'_>,
        mut errand: Errand,
    ) -> ShardSet {
        let strategy = self.setup.settings.shared_subscription_strategy;
        while let Some(shard) =
            self.groups[id].pick_shard(strategy, &parcel.publisher, errand.denied)
        {
            if shard != self.id {
                return self.send_errand(shard, parcel, errand, Leg::ToMember);
            }
            match self.give_to_member(id, parcel, errand) {
                Some(returned) => errand = returned,
                None => return ShardSet::EMPTY,
            }
        }
        let why = if !errand.denied.is_empty() {
            Counter::DroppedNotAuthorized
        } else if !parcel.message.qos.is_acknowledged() {
            Counter::DroppedOffline
        } else {
            return self.send_to_backlog(parcel, errand);
        };
        self.end_errand(&errand, Some(why));
        ShardSet::EMPTY
    }

    /// Returns the errand if no online member of this shard can take the message.
    fn give_to_member(
        &mut self,
        id: GroupId,
        parcel: &mut Parcel<'_>,
        mut errand: Errand,
    ) -> Option<Errand> {
        let strategy = self.setup.settings.shared_subscription_strategy;
        let group = &mut self.groups[id];
        let order = group.member_order(strategy, &parcel.publisher);
        let sessions = &mut self.sessions;
        let mut readers = order
            .map(|index| group.online.at(index))
            .filter(|member| sessions[member.session].may_receive(parcel.message.topic));
        let is_ready = |member: &&Subscriber| sessions[member.session].outbox.congestion.is_none();
        let ready =
            readers.clone().find(is_ready).filter(|_| strategy == SharedStrategy::RoundRobin);
        let Some(member) = ready.or_else(|| readers.next()) else {
            errand.denied.set(self.id, group.online.len() > 0);
            return Some(errand);
        };
        member.deliver(
            &mut sessions[member.session],
            parcel,
            Some(&group.name),
            errand.is_paced,
            &mut self.commons,
        );
        self.end_errand(&errand, None);
        None
    }

    pub(super) fn send_to_backlog(&mut self, parcel: &mut Parcel<'_>, errand: Errand) -> ShardSet {
        if self.id != ShardId::KEEPER {
            return self.send_errand(ShardId::KEEPER, parcel, errand, Leg::ToBacklog);
        }
        self.continue_errand(self.id, parcel, errand, Leg::ToBacklog);
        ShardSet::EMPTY
    }

    fn send_errand(
        &mut self,
        to: ShardId,
        parcel: &mut Parcel<'_>,
        errand: Errand,
        leg: Leg,
    ) -> ShardSet {
        self.links
            .send_message(to, parcel, |envelope| Item::Shared(Box::new((envelope, errand, leg))));
        to.into()
    }

    pub(super) fn end_errand(&mut self, errand: &Errand, dropped: Option<Counter>) {
        if let Some((queue, position)) = errand.source {
            self.commons.journal.record(Change::Dequeue { queue, position });
        }
        dropped.into_iter().for_each(|why| self.commons.count(why));
    }
}
