//! Who is in a group, who of them is online, and telling the other shards.

use std::sync::Arc;

use ringmq_model::ShardId;

use super::SharedGroups;
use crate::ids::{GroupId, SessionId};
use crate::link::{LinkMessage, MemberCounts};
use crate::session::Subscriber;

impl SharedGroups<'_> {
    fn find_or_add(&mut self, name: &Arc<str>) -> GroupId {
        self.groups.find_or_add(name, self.context.setup.topology.shard_count(), self.routes)
    }

    /// Joins a group, changes the options of a membership, or leaves.
    pub fn set_membership(&mut self, id: SessionId, name: &Arc<str>, member: Option<Subscriber>) {
        let (group, is_online) = (self.find_or_add(name), self.sessions.is_connected(id));
        let session = &mut self.sessions[id];
        let change =
            i32::from(member.is_some()) - i32::from(session.memberships.remove(&group).is_some());
        session.memberships.extend(member.map(|member| (group, member)));
        self.groups.membership_count =
            self.groups.membership_count.wrapping_add_signed(change as isize);

        self.groups[group].online.remove(id);
        if let Some(member) = member.filter(|_| is_online) {
            self.groups[group].online.insert(member);
        }
        let (is_stored, is_congested) =
            (session.queue.is_some(), session.is_announced_as_congested());
        self.edit_counts(group, |counts| {
            let step =
                |count: u32, applies: bool| count.wrapping_add_signed(change * i32::from(applies));
            counts.members = step(counts.members, true);
            counts.stored = step(counts.stored, is_stored);
            counts.congested = step(counts.congested, is_congested);
        });
    }

    /// At a start, for a stored session of any shard. `own` is given if that is this one.
    pub fn restore_membership(&mut self, name: &Arc<str>, home: ShardId, own: Option<Subscriber>) {
        let group = self.find_or_add(name);
        let counts = &mut self.groups[group].counts[home.index()];
        counts.members += 1;
        counts.stored += 1;
        if let Some(member) = own {
            self.sessions[member.session].memberships.insert(group, member);
            self.groups.membership_count += 1;
        }
    }

    pub fn set_online(&mut self, id: SessionId, is_online: bool) {
        for (group, member) in self.sessions[id].memberships.clone() {
            if is_online {
                self.groups[group].online.insert(member);
            } else {
                self.groups[group].online.remove(id);
            }
            self.edit_counts(group, |_| {});
        }
    }

    pub fn set_congested(&mut self, id: SessionId, is_congested: bool) {
        for group in self.sessions[id].memberships.clone().into_keys() {
            let change = if is_congested { 1 } else { -1 };
            self.edit_counts(group, |it| it.congested = it.congested.wrapping_add_signed(change));
        }
    }

    fn edit_counts(&mut self, id: GroupId, edit: impl FnOnce(&mut MemberCounts)) {
        let (group, shard) = (&self.groups[id], self.context.shard);
        let mut counts =
            MemberCounts { online: group.online.len() as u32, ..group.counts[shard.index()] };
        edit(&mut counts);
        self.context
            .links
            .broadcast(|| LinkMessage::Members { group: Arc::clone(&group.name), counts });
        self.set_counts(id, shard, counts);
    }

    /// Another shard's members have changed.
    pub fn handle_members(&mut self, from: ShardId, name: &Arc<str>, counts: MemberCounts) {
        let id = self.find_or_add(name);
        self.set_counts(id, from, counts);
    }

    fn set_counts(&mut self, id: GroupId, shard: ShardId, counts: MemberCounts) {
        let group = &mut self.groups[id];
        group.counts[shard.index()] = counts;
        if group.total(|shard| shard.members) == 0 {
            // With its last member the group ends, and so does what waited for it.
            if let Some(queue) = self.groups.remove(id, self.routes).backlog {
                self.end_backlog(queue);
            }
        } else if let Some(queue) = group.backlog {
            self.drain_backlog(queue);
        }
    }
}
