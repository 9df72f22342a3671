//! A client as a member of shared groups: the messages that it holds for them (4.8.2).
//!
//! The group keeps each message until its ticket is settled, so a member stores none at QoS 1. One at
//! QoS 2 may go to no other member once it is sent [MQTT-4.8.2-5], so a stored session takes it over.

use std::collections::VecDeque;

use ringmq_codec::QoS;
use ringmq_model::storage::Change;

use super::{Client, Delivery};
use crate::context::ShardContext;
use crate::ids::Ticket;
use crate::link::{Assignment, Settlement, StoredAt};
use crate::message::RoutedMessage;

struct Held {
    position: u64,
    qos: QoS,
    ticket: Ticket,
}

/// By position. Most connections are in no group, and own no memory here.
#[derive(Default)]
pub struct GroupTickets(Option<Box<Tickets>>);

#[derive(Default)]
struct Tickets(VecDeque<Held>);

impl GroupTickets {
    /// The message at this position was acknowledged or dropped. It need not be a group's.
    #[inline]
    pub(super) fn settle(&mut self, position: u64, context: &mut ShardContext) {
        let Some(Tickets(held)) = self.0.as_deref_mut() else { return };
        // Nearly always it is the oldest.
        let found = held
            .pop_front_if(|it| it.position == position)
            .or_else(|| held.remove(held.binary_search_by_key(&position, |it| it.position).ok()?));
        context.settled.extend(found.map(|it| (it.ticket, Settlement::Done)));
    }

    /// At the end of the connection. A QoS 2 message stays if its position is below `bound_below`.
    /// Returns the positions of those that go back, in order.
    pub(super) fn settle_all(self, bound_below: u64, context: &mut ShardContext) -> Vec<u64> {
        let mut returned = Vec::new();
        for Held { position, qos, ticket } in self.0.into_iter().flat_map(|tickets| tickets.0) {
            let stays = qos == QoS::ExactlyOnce && position < bound_below;
            let settlement = if stays { Settlement::Done } else { Settlement::Returned };
            context.settled.push_back((ticket, settlement));
            returned.extend((!stays).then_some(position));
        }
        returned
    }
}

impl Client {
    /// The assignment is for its present connection.
    pub fn deliver_from_group(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        Assignment { subscriber, ticket, origin, .. }: &Assignment,
        context: &mut ShardContext,
    ) {
        let identifier = subscriber.identifier.map(u32::from);
        let delivery = Delivery {
            group: origin.as_ref().map(|(name, _)| name),
            is_paced: ticket.is_some(),
            ..Delivery::through(subscriber, &routed.message, identifier.as_slice())
        };
        let (position, qos) = (self.session.outbox.next_position, delivery.qos);
        if let Some((&ticket, connection)) = ticket.as_ref().zip(self.connection.as_mut()) {
            let tickets = connection.tickets.0.get_or_insert_default();
            tickets.0.push_back(Held { position, qos, ticket });
        }
        let queue = self.session.queue.filter(|_| qos == QoS::ExactlyOnce);
        self.deliver_into(queue, routed, delivery, context);
        if let (Some(_), &Some((_, Some(StoredAt { queue, position })))) = (queue, origin) {
            // In the commit that stores it anew, so that no crash leaves it in both queues.
            context.commit.record(Change::Dequeue { queue, position });
        }
        // It took no position, so no acknowledgement will come.
        if let Some(connection) = &mut self.connection
            && self.session.outbox.next_position == position
        {
            connection.tickets.settle(position, context);
        }
    }
}
