//! A member's shard: it tells each group's home how the member is, and delivers what it is sent.

use std::sync::Arc;

use ringmq_model::Counter;

use super::SharedGroups;
use crate::ids::{ConnectionKey, SessionId};
use crate::link::{Assignment, GroupMessage, MemberState, Membership, OnlineMember, Settlement};
use crate::message::RoutedMessage;
use crate::subscriber::Subscriber;

impl SharedGroups<'_> {
    /// Joins a group, or changes the options of a membership.
    pub fn join(&mut self, name: &Arc<str>, member: Subscriber) {
        self.add_membership(name, member);
        let (state, confirm_to) = (self.state_of(member), self.await_home(member.session));
        self.report(member.session, name, state, confirm_to);
    }

    /// Has the SUBACK or UNSUBACK wait for the answer to a report.
    fn await_home(&mut self, id: SessionId) -> Option<ConnectionKey> {
        let connection = self.sessions.connected(id)?.connection;
        connection.await_group();
        Some(connection.key)
    }

    /// At a start the home reads the stored sessions too, and need not be told.
    pub fn add_membership(&mut self, name: &Arc<str>, member: Subscriber) {
        let old = self.sessions[member.session].memberships.insert(Arc::clone(name), member);
        self.groups.membership_count += usize::from(old.is_none());
    }

    pub fn leave(&mut self, id: SessionId, name: &Arc<str>, may_return: bool) {
        if self.sessions[id].memberships.remove(name).is_some() {
            self.groups.membership_count -= 1;
            let confirm_to = self.await_home(id);
            self.report(id, name, MemberState::Gone { may_return }, confirm_to);
        }
    }

    /// A session has got or lost its connection, fallen behind or caught up, or has new permissions.
    pub fn report_change(&mut self, id: SessionId) {
        for (name, member) in self.sessions[id].memberships.clone() {
            self.context.work.spend_on_filter(&name, self.context.links.peers);
            let state = self.state_of(member);
            self.report(id, &name, state, None);
        }
    }

    fn state_of(&self, subscriber: Subscriber) -> MemberState {
        let client = self.sessions.client(subscriber.session);
        let online = client.connection().map(|connection| OnlineMember {
            connection: connection.key,
            subscriber,
            window: connection.window,
            permissions: client.session.permissions.clone(),
            is_congested: client.session.is_announced_as_congested(),
        });
        MemberState::Present { is_stored: client.session.queue.is_some(), online }
    }

    fn report(
        &mut self,
        id: SessionId,
        name: &Arc<str>,
        state: MemberState,
        confirm_to: Option<ConnectionKey>,
    ) {
        let (group, client) = (Arc::clone(name), self.sessions[id].client_hash);
        let membership = Box::new(Membership { group, client, state, confirm_to });
        self.tell(
            self.context.setup.topology.home_of_group(name),
            GroupMessage::Membership(membership),
        );
    }

    pub(super) fn deliver(&mut self, routed: &mut RoutedMessage<'_>, assignment: &Assignment) {
        let key = assignment.connection;
        if self.sessions.still_connected(key).is_some() {
            self.sessions.client_mut(key.session).deliver_from_group(
                routed,
                assignment,
                self.context,
            );
        } else if let Some(ticket) = assignment.ticket {
            // The news that the member has left travels ahead, so the home picks another.
            self.context.settled.push_back((ticket, Settlement::Returned));
        } else {
            self.context.count(Counter::DroppedOffline);
        }
    }

    /// Tells the homes what members have done with their messages.
    pub fn report_settled(&mut self) {
        while let Some((ticket, settlement)) = self.context.settled.pop_front() {
            self.tell(ticket.home, GroupMessage::Settle(ticket, settlement));
        }
    }
}
