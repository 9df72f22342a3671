//! A message's way through its group's home: into the queue, out to a member, and its end.

use std::sync::Arc;

use ringmq_codec::QoS;
use ringmq_model::storage::{Arrival, Change, DeliveryOptions, Entry, Owner};
use ringmq_model::{Counter, QueueId, ShardId, SharedStrategy};

use super::SharedGroups;
use super::group::Flight;
use super::members::{Choice, MemberKey};
use super::queue::{Item, short_hash};
use crate::ids::{GroupId, Stage, Ticket};
use crate::link::{Assignment, GroupMessage, LinkMessage, Settlement};
use crate::message::RoutedMessage;
use crate::refusal_log::Refused;
use crate::selector::Selector;
use crate::session::Loss;

const QUEUE_FULL: Loss =
    (Counter::DroppedQueueFull, "dropped a QoS 0 message, as its shared group's queue is full");

impl SharedGroups<'_> {
    /// Takes a new message into the group.
    pub fn share(&mut self, id: GroupId, routed: &mut RoutedMessage<'_>) {
        let group = &self.groups[id];
        let is_hashed = self.context.setup.settings.shared_subscription_strategy
            == SharedStrategy::HashClientid;
        let bytes = group.queue.bytes() + group.reserved_bytes;
        let has_memory = bytes < self.context.client_bytes_max();
        if !routed.message.qos.is_acknowledged() {
            // It waits only to keep its publisher's order.
            let has_waiting = bytes > 0 || group.queue.has_unread();
            if !(is_hashed && has_waiting && group.has_online_member()) {
                return self.send_unkept(id, routed);
            } else if !has_memory {
                return self.note_loss(id, QUEUE_FULL, routed.message.topic);
            }
        }
        let is_stored = routed.message.qos.is_acknowledged() && (group.is_durable() || !has_memory);
        let is_wanted = match group.has_online_member() {
            true => has_memory && group.queue.wants_newcomers(),
            // The oldest tells the group's age.
            false => group.queue.is_empty(),
        };
        let position = self.groups[id].queue.take_position();
        let stored_in = is_stored.then(|| self.store(id, position, routed));
        if is_wanted || !is_stored {
            let (body, arrived_at) = (routed.body(&self.context.memory), self.context.now());
            let item = Item { body, position, publisher: routed.publisher, arrived_at, stored_in };
            let unplaced = match self.groups[id].queue.is_empty() {
                true => self.place(id, item),
                false => Some(item),
            };
            let Some(item) = unplaced else { return };
            self.groups[id].queue.insert(item);
        } else {
            self.groups[id].queue.note_unread(position);
        }
        self.groups.mark_dirty(id);
    }

    fn store(&mut self, id: GroupId, position: u64, routed: &mut RoutedMessage<'_>) -> QueueId {
        let (group, at) = (&mut self.groups[id], self.context.now());
        let commit = &mut self.context.commit;
        let queue = *group.queue.id.get_or_insert_with(|| {
            let (queue, owner) = (commit.fresh_queue_id(), Owner::Group(Arc::clone(&group.name)));
            commit.record(Change::PutQueue { queue, owner: Box::new(owner) });
            queue
        });
        let options = DeliveryOptions {
            qos: routed.message.qos,
            group: Some(Arc::clone(&group.name)),
            arrival: Some(Arrival { at, publisher_hash: short_hash(&routed.publisher) }),
            ..DeliveryOptions::default()
        };
        let message = routed.owned().clone();
        let entry = Entry { position, id: routed.id, message, options, is_released: false };
        commit.record(Change::Enqueue { queue, entry });
        queue
    }

    pub fn note_loss(&mut self, id: GroupId, (counter, cause): Loss, topic: &[u8]) {
        let name = Selector::subscription_of_group(&self.groups[id].name);
        let refused = Refused { client_id: Some(&name), topic: Some(topic), ..Refused::default() };
        self.context.note_refusal(counter, refused, &cause);
    }

    /// A message at QoS 0 that waits for nothing.
    fn send_unkept(&mut self, id: GroupId, routed: &mut RoutedMessage<'_>) {
        let members = &mut self.groups[id].members;
        match members.choose(routed.message.topic, &routed.publisher, false, self.context) {
            Choice::Member(key) => {
                if let Some(member) = members.get_mut(key) {
                    let (shard, assignment) = (member.shard, member.assignment());
                    self.send(shard, routed, assignment);
                }
            }
            Choice::Later => self.context.count(Counter::DroppedOffline),
            Choice::Denied => self.context.count(Counter::DroppedNotAuthorized),
        }
    }

    /// Gives out the queue's oldest messages for as long as they find a member.
    pub(super) fn dispatch(&mut self, id: GroupId) {
        while let queue = &mut self.groups[id].queue
            && let Some(item) = queue.head().map(|it| it.position).and_then(|it| queue.remove(it))
        {
            if let Some(item) = self.place(id, item) {
                self.groups[id].queue.insert(item);
                return;
            }
        }
    }

    /// Gives a message to a member, reserves it for one, or ends it. Returns it if it must wait.
    fn place(&mut self, id: GroupId, item: Item) -> Option<Item> {
        let (group, message) = (&mut self.groups[id], item.message());
        if message.has_expired(self.context.now()) {
            self.finish(&item, Some(Counter::DroppedExpired));
            return None;
        }
        match group.members.choose(message.topic, &item.publisher, true, self.context) {
            Choice::Member(key) => {
                (group.reserved_count, group.reserved_bytes) =
                    (group.reserved_count + 1, group.reserved_bytes + item.bytes());
                group.members.get_mut(key)?.reserved.push_back(item);
                self.serve(id, key);
            }
            Choice::Later if message.qos.is_acknowledged() => return Some(item),
            Choice::Later => self.finish(&item, Some(Counter::DroppedOffline)),
            Choice::Denied => self.finish(&item, Some(Counter::DroppedNotAuthorized)),
        }
        None
    }

    /// Sends a member what is reserved for it, as far as it has room.
    pub(super) fn serve(&mut self, id: GroupId, key: MemberKey) {
        loop {
            let group = &mut self.groups[id];
            let member = group.members.get_mut(key).filter(|it| it.has_room(self.context));
            let Some(member) = member else { return };
            let Some(item) = member.reserved.pop_front() else { return group.members.list(key) };
            (group.reserved_count, group.reserved_bytes) =
                (group.reserved_count - 1, group.reserved_bytes - item.bytes());
            if item.message().has_expired(self.context.now()) {
                self.finish(&item, Some(Counter::DroppedExpired));
                continue;
            }
            member.flight_count += 1;
            member.flight_bytes += item.bytes();
            group.flight_count += 1;
            let (shard, mut assignment) = (member.shard, member.assignment());
            if item.message().qos.min(assignment.subscriber.qos) == QoS::ExactlyOnce {
                assignment.origin = Some((Arc::clone(&group.name), item.stored_at()));
            }
            let (body, publisher) = (item.body.clone(), item.publisher);
            let number = self.groups.flights.insert(Flight { group: id, member: key, item }) as u32;
            assignment.ticket = Some(Ticket { home: self.context.shard, number });
            let mut routed = RoutedMessage::of_body(&body);
            routed.publisher = publisher;
            self.send(shard, &mut routed, assignment);
        }
    }

    fn send(&mut self, shard: ShardId, routed: &mut RoutedMessage<'_>, assignment: Assignment) {
        if shard == self.context.shard {
            return self.deliver(routed, &assignment);
        }
        self.context.links.send_message(shard, routed, Stage::Handled, |packed| {
            LinkMessage::Group(GroupMessage::Deliver(Box::new((packed, assignment))))
        });
    }

    pub(super) fn settle(&mut self, ticket: Ticket, settlement: Settlement) {
        let Flight { group: id, member: key, item } =
            self.groups.flights.remove(ticket.number as usize);
        let group = &mut self.groups[id];
        group.flight_count -= 1;
        if let Some(member) = group.members.get_mut(key) {
            member.flight_count -= 1;
            member.flight_bytes -= item.bytes();
        }
        match settlement {
            Settlement::Returned if group.routed.is_some() => _ = group.queue.insert(item),
            Settlement::Returned => self.finish(&item, Some(Counter::DroppedSessionEnded)),
            Settlement::Done => self.finish(&item, None),
        }
        self.serve(id, key);
        self.groups.mark_dirty(id);
    }

    fn finish(&mut self, item: &Item, dropped: Option<Counter>) {
        if let Some(queue) = item.stored_in {
            self.context.commit.record(Change::Dequeue { queue, position: item.position });
        }
        dropped.into_iter().for_each(|why| self.context.count(why));
    }
}
