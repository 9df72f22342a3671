//! Takes a group's message to one member, on this shard or on another.

use std::sync::Arc;

use ringmq_model::storage::Change;
use ringmq_model::{Counter, ShardId, ShardSet, SharedStrategy};

use super::SharedGroups;
use crate::ids::GroupId;
use crate::link::{Hop, LinkMessage, SharedDelivery};
use crate::message::RoutedMessage;
use crate::routing::deliver_through;
use crate::session::{GroupMessage, Subscriber};

impl SharedGroups<'_> {
    /// Starts a new message towards one member. Returns the other shard that it went to, if any.
    pub fn share(&mut self, id: GroupId, routed: &mut RoutedMessage<'_>) -> ShardSet {
        let group = &self.groups[id];
        let delivery = SharedDelivery::new(Arc::clone(&group.name));
        if group.has_backlog && routed.message.qos.is_acknowledged() {
            self.send_to_backlog(routed, delivery)
        } else {
            self.send_to_member(id, routed, delivery)
        }
    }

    /// Gives another member a message that an ended session did not acknowledge.
    pub fn pass_on(&mut self, GroupMessage { body, group }: GroupMessage) {
        if body.message.view().has_expired(self.context.now()) {
            return self.context.count(Counter::DroppedExpired);
        }
        let delivery = SharedDelivery { is_paced: true, ..SharedDelivery::new(group) };
        let mut routed = RoutedMessage::of_body(&body);
        self.continue_delivery(self.context.shard, &mut routed, delivery, Hop::Returned);
    }

    pub fn continue_delivery(
        &mut self,
        from: ShardId,
        routed: &mut RoutedMessage<'_>,
        delivery: SharedDelivery,
        hop: Hop,
    ) {
        match (self.groups.find(&delivery.group), hop) {
            (Some(id), Hop::ToBacklog) => self.append_to_backlog(id, routed, &delivery),
            (Some(id), Hop::Returned) => drop(self.send_to_member(id, routed, delivery)),
            (None, Hop::ToBacklog | Hop::Returned) => {
                self.end_delivery(&delivery, Some(Counter::DroppedSessionEnded))
            }
            (id, Hop::ToMember) => {
                let returned = match id {
                    Some(id) => self.give_to_member(id, routed, delivery),
                    None => Some(delivery),
                };
                // The news that this shard has no member travels ahead, so the sender picks another.
                if let Some(delivery) = returned {
                    self.send_delivery(from, routed, delivery, Hop::Returned);
                }
            }
        }
    }

    pub(super) fn send_to_member(
        &mut self,
        id: GroupId,
        routed: &mut RoutedMessage<'_>,
        mut delivery: SharedDelivery,
    ) -> ShardSet {
        let strategy = self.context.setup.settings.shared_subscription_strategy;
        while let Some(shard) =
            self.groups[id].pick_shard(strategy, &routed.publisher, delivery.denied)
        {
            if shard != self.context.shard {
                return self.send_delivery(shard, routed, delivery, Hop::ToMember);
            }
            match self.give_to_member(id, routed, delivery) {
                Some(returned) => delivery = returned,
                None => return ShardSet::EMPTY,
            }
        }
        let why = if !delivery.denied.is_empty() {
            Counter::DroppedNotAuthorized
        } else if !routed.message.qos.is_acknowledged() {
            Counter::DroppedOffline
        } else {
            return self.send_to_backlog(routed, delivery);
        };
        self.end_delivery(&delivery, Some(why));
        ShardSet::EMPTY
    }

    /// Returns the delivery if no online member of this shard can take the message.
    fn give_to_member(
        &mut self,
        id: GroupId,
        routed: &mut RoutedMessage<'_>,
        mut delivery: SharedDelivery,
    ) -> Option<SharedDelivery> {
        let strategy = self.context.setup.settings.shared_subscription_strategy;
        let group = &mut self.groups[id];
        let order = group.member_order(strategy, &routed.publisher);
        let sessions = &mut self.sessions;
        let mut readers = order
            .map(|index| group.online.at(index))
            .filter(|member| sessions[member.session].may_receive(routed.message.topic));
        let is_ready = |member: &&Subscriber| !sessions[member.session].is_congested();
        let ready =
            readers.clone().find(is_ready).filter(|_| strategy == SharedStrategy::RoundRobin);
        let Some(member) = ready.or_else(|| readers.next()) else {
            delivery.denied.set(self.context.shard, group.online.len() > 0);
            return Some(delivery);
        };
        let client = sessions.client_mut(member.session);
        deliver_through(member, client, routed, Some(&group.name), delivery.is_paced, self.context);
        self.end_delivery(&delivery, None);
        None
    }

    pub(super) fn send_to_backlog(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        delivery: SharedDelivery,
    ) -> ShardSet {
        if !self.context.is_retained_shard() {
            return self.send_delivery(ShardId::RETAINED_SHARD, routed, delivery, Hop::ToBacklog);
        }
        self.continue_delivery(self.context.shard, routed, delivery, Hop::ToBacklog);
        ShardSet::EMPTY
    }

    fn send_delivery(
        &mut self,
        to: ShardId,
        routed: &mut RoutedMessage<'_>,
        delivery: SharedDelivery,
        hop: Hop,
    ) -> ShardSet {
        self.context.links.send_message(to, routed, |packed| {
            LinkMessage::Shared(Box::new((packed, delivery, hop)))
        });
        to.into()
    }

    pub(super) fn end_delivery(&mut self, delivery: &SharedDelivery, dropped: Option<Counter>) {
        if let Some((queue, position)) = delivery.source {
            self.context.commit.record(Change::Dequeue { queue, position });
        }
        dropped.into_iter().for_each(|why| self.context.count(why));
    }
}
