//! Takes a message to this shard's own subscribers.

use ringmq_model::{Counter, MessageRef, ShardSet};
use smallvec::SmallVec;

use super::deferred::DeferredMessage;
use super::{Burst, Deferred, Matches, Routes, Subscribers};
use crate::context::ShardContext;
use crate::message::RoutedMessage;
use crate::session::{Delivery, Session, Sessions};
use crate::subscriber::Subscriber;

/// A delivery is a unit of work, and this many in a burst are.
const BURST_DELIVERIES_PER_UNIT: usize = 16;

pub struct FanOut<'a> {
    pub routes: &'a Routes,
    pub burst: &'a mut Burst,
    pub deferred: &'a mut Deferred,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}

impl FanOut<'_> {
    #[inline(always)]
    pub fn deliver(&mut self, matches: &Matches<'_>, routed: &mut RoutedMessage<'_>) {
        self.context.counters[Counter::DroppedFilter] += matches.filtered_out;
        match matches.subscribers[..] {
            [] => {}
            _ if self.deferred.holds_up(routed) => self.defer(matches, routed),
            [Subscribers::One(only)] if self.context.setup.tuning.burst_subscribers_min > 1 => {
                self.end_burst();
                self.deliver_through(only, routed);
            }
            _ => self.deliver_to_many(matches, routed),
        }
    }

    #[inline(never)]
    fn deliver_to_many(&mut self, matches: &Matches<'_>, routed: &mut RoutedMessage<'_>) {
        let audiences = &matches.subscribers[..];
        let count = matches.subscriber_count();
        if matches.is_deferred(&routed.message, self.context) {
            return self.defer(matches, routed);
        }
        if count >= self.context.setup.tuning.burst_subscribers_min
            && self.may_wait_in_burst(matches, routed)
        {
            if !self.burst.has_room_for(audiences, routed, self.context) {
                self.end_burst();
            }
            self.context.work.spend_on_message(count / BURST_DELIVERIES_PER_UNIT, ShardSet::EMPTY);
            return self.burst.push(audiences, routed);
        }
        self.end_burst();
        self.context.work.spend_on_message(count, ShardSet::EMPTY);
        self.deliver_if(matches, routed, |_| true);
    }

    /// Nothing may depend on what its delivery does: not its acknowledgement, which must follow
    /// the store, and not the pause of its publisher.
    fn may_wait_in_burst(&self, matches: &Matches<'_>, routed: &RoutedMessage<'_>) -> bool {
        let MessageRef { retain, payload, .. } = routed.message;
        routed.publisher.session().is_some()
            && !retain
            && !matches.may_store(&routed.message)
            && self.context.now() >= self.context.slowdowns_end
            && payload.len() < self.context.setup.tuning.shared_payload_bytes_min
    }

    /// Whoever routes a client's messages calls this before anything else can happen.
    #[inline]
    pub fn end_burst(&mut self) {
        if !self.burst.is_empty() {
            self.deliver_burst();
        }
    }

    #[inline(never)]
    fn deliver_burst(&mut self) {
        let (mut burst, routes) = (std::mem::take(self.burst), self.routes);
        let first = burst.messages().next().expect("the burst has a message").message;
        let (matches, mut others) = (routes.matches(&first), Vec::new());
        let is_broadcast =
            matches.subscriber_count() >= self.context.setup.tuning.broadcast_subscribers_min;
        self.for_each_session(&matches.subscribers, |this, subscriptions| {
            if !this.send_burst(subscriptions, &mut burst, is_broadcast) {
                others.push(SmallVec::<_, 2>::from(subscriptions));
            }
        });
        for mut routed in burst.messages().take_while(|_| !others.is_empty()) {
            self.context.work.spend_on_message(others.len(), ShardSet::EMPTY);
            others.iter().for_each(|it| self.deliver_to_session(it, &mut routed));
        }
        burst.clear();
        *self.burst = burst;
    }

    /// Returns `false`, having sent nothing, if the session needs packets of its own or has no room.
    #[inline]
    fn send_burst(
        &mut self,
        subscriptions: &[&Subscriber],
        burst: &mut Burst,
        is_broadcast: bool,
    ) -> bool {
        let is_plain = subscriptions.iter().all(|it| !it.no_local && it.identifier.is_none());
        let granted = subscriptions.iter().map(|it| it.qos).max().unwrap_or_default();
        let client = self.sessions.client_mut(subscriptions[0].session).connected();
        client.filter(|_| is_plain).is_some_and(|mut client| {
            let (session, version) = (&client.session, client.connection.version);
            let is_allowed = session.permissions.is_unrestricted()
                || burst.messages().all(|routed| session.may_receive(routed.message.topic));
            is_allowed
                && client.send_burst(
                    burst.packets(version, granted, is_broadcast, self.context),
                    self.context,
                )
        })
    }

    #[cold]
    fn defer(&mut self, matches: &Matches<'_>, routed: &mut RoutedMessage<'_>) {
        self.end_burst();
        let mut receivers = Vec::with_capacity(matches.subscriber_count());
        self.for_each_session(&matches.subscribers, |_, own| receivers.extend(own.iter().copied()));
        self.context.work.spend_on_message(4 * receivers.len(), ShardSet::EMPTY);
        let may_be_stored = matches.may_store(&routed.message);
        if may_be_stored {
            self.context.commit.begin_long_change();
        }
        let (message, id, publisher) = (routed.owned().clone(), routed.id, routed.publisher);
        self.deferred.push(DeferredMessage { message, id, publisher, may_be_stored, receivers });
    }

    /// Makes one turn's share of the deferred deliveries.
    pub fn continue_deferred(&mut self) {
        let (mut left, dirty_before) =
            (self.context.setup.tuning.stored_deliveries_per_turn, self.context.dirty.len());
        while let Some(mut deferred) = self.deferred.take() {
            let DeferredMessage { message, id, publisher, receivers, .. } = &mut deferred;
            let (mut routed, mut kept) =
                (RoutedMessage::of_owned(message, *id, *publisher), receivers.len());
            for own in receivers.chunk_by(|a, b| a.session == b.session).rev().take(left) {
                (kept, left) = (kept - own.len(), left - 1);
                if !self.deferred.has_ended(own[0].session) {
                    self.deliver_to_session(&SmallVec::<_, 2>::from_iter(own), &mut routed);
                }
            }
            drop(routed);
            receivers.truncate(kept);
            if kept > 0 {
                self.deferred.put_back(deferred);
                break;
            }
            self.deferred.note_done(&deferred.publisher);
            if deferred.may_be_stored {
                self.context.commit.end_long_change();
            }
        }
        self.context.dirty_from_broadcast.extend(self.context.dirty.drain(dirty_before..));
    }

    pub fn deliver_if(
        &mut self,
        matches: &Matches<'_>,
        routed: &mut RoutedMessage<'_>,
        is_wanted: impl Fn(&Session) -> bool,
    ) {
        self.for_each_session(&matches.subscribers, |this, subscriptions| {
            if is_wanted(&this.sessions[subscriptions[0].session]) {
                this.deliver_to_session(subscriptions, routed);
            }
        });
    }

    /// Visits each session once, with all its subscriptions among the audiences. Only the smaller
    /// audiences are sorted, so a few `#` subscribers add little to a large one.
    #[inline]
    fn for_each_session<'s>(
        &mut self,
        audiences: &[&'s Subscribers],
        mut visit: impl FnMut(&mut Self, &[&'s Subscriber]),
    ) {
        let Some(&largest) = audiences.iter().max_by_key(|audience| audience.len()) else { return };
        let smaller = audiences.iter().filter(|&&audience| !std::ptr::eq(audience, largest));
        let mut rest: SmallVec<_, 16> = smaller.flat_map(|audience| audience.iter()).collect();
        let mut taken = SmallVec::<usize, 16>::new();
        taken.extend(rest.iter().filter_map(|it| largest.index_of(it.session)));
        taken.sort_unstable();
        taken.dedup();
        rest.extend(taken.iter().map(|&index| largest.at(index)));
        // The sort that takes advantage of runs: subscribers mostly come in session order.
        rest.sort_by_key(|subscriber| subscriber.session);

        let (dirty_before, mut start) = (self.context.dirty.len(), 0);
        for end in taken.into_iter().chain([largest.len()]) {
            (start..end).for_each(|index| visit(self, &[largest.at(index)]));
            start = end + 1;
        }
        rest.chunk_by(|a, b| a.session == b.session).for_each(|own| visit(self, own));

        let ShardContext { dirty, dirty_from_broadcast, setup, .. } = self.context;
        if largest.len() + rest.len() >= setup.tuning.broadcast_subscribers_min {
            dirty_from_broadcast.extend(dirty.drain(dirty_before..));
        }
    }

    #[inline(always)]
    fn deliver_to_session(
        &mut self,
        subscriptions: &[&Subscriber],
        routed: &mut RoutedMessage<'_>,
    ) {
        match subscriptions {
            [only] => self.deliver_through(only, routed),
            several => self.deliver_merged(several, routed),
        }
    }

    #[inline]
    fn deliver_through(&mut self, subscriber: &Subscriber, routed: &mut RoutedMessage<'_>) {
        let client = self.sessions.client_mut(subscriber.session);
        if subscriber.no_local && routed.publisher.is(client.session.client_hash) {
            return self.context.count(Counter::DroppedNoLocal);
        }
        let identifier = subscriber.identifier.map(u32::from);
        let delivery = Delivery::through(subscriber, &routed.message, identifier.as_slice());
        client.deliver(routed, delivery, self.context);
    }

    /// A session with several matching subscriptions gets one copy, at the highest QoS and with all
    /// their identifiers [MQTT-3.3.4-2], [MQTT-3.3.4-4].
    fn deliver_merged(&mut self, subscriptions: &[&Subscriber], routed: &mut RoutedMessage<'_>) {
        let client = self.sessions.client_mut(subscriptions[0].session);
        let is_publisher = routed.publisher.is(client.session.client_hash);
        let wanting = subscriptions.iter().filter(|it| !(it.no_local && is_publisher));
        let ids: SmallVec<u32, 4> =
            wanting.clone().filter_map(|it| it.identifier.map(u32::from)).collect();
        let merged = wanting.map(|&&it| it).reduce(|merged, other| Subscriber {
            qos: merged.qos.max(other.qos),
            retain_as_published: merged.retain_as_published || other.retain_as_published,
            ..merged
        });
        let Some(merged) = merged else { return self.context.count(Counter::DroppedNoLocal) };
        client.deliver(routed, Delivery::through(&merged, &routed.message, &ids), self.context);
    }
}
