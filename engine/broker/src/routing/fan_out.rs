//! Takes a message to this shard's own subscribers.

use std::sync::Arc;

use ringmq_codec::QoS;
use ringmq_model::{Counter, MessageRef};
use smallvec::SmallVec;

use super::{Burst, Matches, Routes};
use crate::context::ShardContext;
use crate::message::RoutedMessage;
use crate::session::{Client, Delivery, Session, Sessions, Subscriber};

pub struct FanOut<'a> {
    pub routes: &'a Routes,
    pub burst: &'a mut Burst,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}

impl FanOut<'_> {
    /// For a message that another shard has routed here.
    #[inline]
    pub fn match_and_deliver(&mut self, routed: &mut RoutedMessage<'_>) {
        let mut matches = Matches::default();
        self.routes.find(&routed.message, &mut matches);
        self.deliver(&matches, routed);
    }

    #[inline(always)]
    pub fn deliver(&mut self, matches: &Matches<'_>, routed: &mut RoutedMessage<'_>) {
        self.context.counters[Counter::DroppedFilter] += matches.filtered_out;
        if let [audience] = matches.subscribers[..]
            && audience.len() >= self.context.setup.tuning.burst_subscribers_min
            && self.may_wait_in_burst(matches, routed)
        {
            if !self.burst.has_room_for(audience, routed, self.context) {
                self.end_burst();
            }
            return self.burst.push(audience, routed);
        }
        self.end_burst();
        match matches.subscribers[..] {
            [] => {}
            [audience] => self.deliver_to_each(audience.iter(), routed),
            _ => self.deliver_merged(matches, routed, |_| true),
        }
    }

    /// Nothing may depend on what its delivery does: not its acknowledgement, which must follow
    /// the store, not the order in a shared group, and not the pause of its publisher.
    fn may_wait_in_burst(&self, matches: &Matches<'_>, routed: &RoutedMessage<'_>) -> bool {
        let MessageRef { qos, retain, payload, .. } = routed.message;
        let may_be_stored = retain || (qos.is_acknowledged() && matches.is_durable);
        routed.publisher.session.is_some()
            && !may_be_stored
            && matches.groups.is_empty()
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
        let mut burst = std::mem::take(self.burst);
        let first = burst.messages().next().expect("the burst has a message").message;
        let audience = self.routes.matches(&first).subscribers[0];
        let mut others = Vec::new();
        for subscriber in audience.iter() {
            let is_plain = !subscriber.no_local && subscriber.identifier.is_none();
            let client =
                self.sessions.client_mut(subscriber.session).connected().filter(|_| is_plain);
            let is_sent = client.is_some_and(|mut client| {
                let (session, version) = (&client.session, client.connection.version);
                let is_allowed = session.permissions.is_unrestricted()
                    || burst.messages().all(|routed| session.may_receive(routed.message.topic));
                is_allowed
                    && client.send_burst(
                        burst.packets(version, subscriber.qos, self.context),
                        self.context,
                    )
            });
            if !is_sent {
                others.push(subscriber);
            }
        }
        for mut routed in burst.messages().take_while(|_| !others.is_empty()) {
            self.deliver_to_each(others.iter().copied(), &mut routed);
        }
        burst.clear();
        *self.burst = burst;
    }

    #[inline]
    fn deliver_to_each<'s>(
        &mut self,
        subscribers: impl Iterator<Item = &'s Subscriber>,
        routed: &mut RoutedMessage<'_>,
    ) {
        for subscriber in subscribers {
            let client = self.sessions.client_mut(subscriber.session);
            if subscriber.no_local && client.session.client_hash == routed.publisher.client_hash {
                self.context.count(Counter::DroppedNoLocal);
            } else {
                deliver_through(subscriber, client, routed, None, false, self.context);
            }
        }
    }

    /// A session with several matching subscriptions gets one copy, at the highest QoS and with all
    /// their identifiers [MQTT-3.3.4-2], [MQTT-3.3.4-4].
    pub fn deliver_merged(
        &mut self,
        matches: &Matches<'_>,
        routed: &mut RoutedMessage<'_>,
        is_wanted: impl Fn(&Session) -> bool,
    ) {
        let mut all: SmallVec<[&Subscriber; 16]> =
            matches.subscribers.iter().flat_map(|set| set.iter()).collect();
        // The sort that takes advantage of runs: subscribers mostly come in session order.
        all.sort_by_key(|subscriber| subscriber.session);
        for own in all.chunk_by(|a, b| a.session == b.session) {
            let client = self.sessions.client_mut(own[0].session);
            let is_publisher = client.session.client_hash == routed.publisher.client_hash;
            let (mut qos, mut keeps_retain, mut ids) = (None, false, SmallVec::<[u32; 4]>::new());
            for subscriber in own.iter().filter(|subscriber| !(subscriber.no_local && is_publisher))
            {
                qos = qos.max(Some(subscriber.qos));
                keeps_retain |= subscriber.retain_as_published;
                ids.extend(subscriber.identifier.map(u32::from));
            }
            match qos {
                None => self.context.count(Counter::DroppedNoLocal),
                Some(qos) if is_wanted(&client.session) => {
                    let delivery = delivery_of(&routed.message, qos, keeps_retain, &ids);
                    client.deliver(routed, delivery, self.context);
                }
                Some(_) => {}
            }
        }
    }
}

#[inline]
fn delivery_of<'a>(
    message: &MessageRef<'_>,
    granted: QoS,
    keeps_retain: bool,
    subscription_ids: &'a [u32],
) -> Delivery<'a> {
    let (qos, retain) = (message.qos.min(granted), message.retain && keeps_retain);
    Delivery { qos, retain, subscription_ids, group: None, is_paced: false }
}

/// Delivers through one subscription.
#[inline]
pub fn deliver_through(
    subscriber: &Subscriber,
    client: &mut Client,
    routed: &mut RoutedMessage<'_>,
    group: Option<&Arc<str>>,
    is_paced: bool,
    context: &mut ShardContext,
) {
    let Subscriber { qos, retain_as_published, identifier, .. } = *subscriber;
    let identifier = identifier.map(u32::from);
    let delivery = delivery_of(&routed.message, qos, retain_as_published, identifier.as_slice());
    client.deliver(routed, Delivery { group, is_paced, ..delivery }, context);
}
