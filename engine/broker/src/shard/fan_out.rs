//! Takes a message to this shard's own subscribers.

use std::sync::Arc;

use ringmq_codec::QoS;
use ringmq_model::{Counter, MessageRef};
use smallvec::SmallVec;

use super::Shard;
use crate::burst::Burst;
use crate::commons::Commons;
use crate::parcel::Parcel;
use crate::routes::{Matches, Routes, Subscriber, Subscribers};
use crate::session::{Offer, Session, Sessions};

/// The parts of a shard that a fan-out works with, while a [`Matches`] borrows its routes.
pub(super) struct FanOut<'a> {
    pub routes: &'a Routes,
    pub sessions: &'a mut Sessions,
    pub commons: &'a mut Commons,
    pub burst: &'a mut Burst,
}

impl Shard {
    /// For a message that another shard has routed here.
    #[inline]
    pub(super) fn route_locally(&mut self, parcel: &mut Parcel<'_>) {
        let Self { routes, sessions, commons, burst, .. } = self;
        let mut matches = Matches::default();
        routes.find(&parcel.message, &mut matches);
        FanOut { routes, sessions, commons, burst }.deliver(&matches, parcel);
    }

    /// Whoever routes a client's messages calls this before anything else can happen.
    #[inline]
    pub(super) fn end_burst(&mut self) {
        let Self { routes, sessions, commons, burst, .. } = self;
        FanOut { routes, sessions, commons, burst }.end_burst();
    }
}

impl FanOut<'_> {
    #[inline]
    pub fn deliver(&mut self, matches: &Matches<'_>, parcel: &mut Parcel<'_>) {
        self.commons.counters[Counter::DroppedFilter] += matches.filtered_out;
        if let [audience] = matches.subscribers[..]
            && audience.len() >= self.commons.tuning.burst_subscribers_min
            && self.may_wait_in_burst(matches, parcel)
        {
            if !self.burst.has_room_for(audience, parcel, self.commons) {
                self.end_burst();
            }
            return self.burst.push(audience, parcel);
        }
        self.end_burst();
        match matches.subscribers[..] {
            [] => {}
            [audience] => self.deliver_to_each(audience.iter(), parcel),
            _ => {
                fan_out_merged(&matches.subscribers, parcel, self.sessions, self.commons, |_| true)
            }
        }
    }

    /// Nothing may depend on what its delivery does: not its acknowledgement, which must follow
    /// the store, not the order in a shared group, and not the pause of its publisher.
    fn may_wait_in_burst(&self, matches: &Matches<'_>, parcel: &Parcel<'_>) -> bool {
        let MessageRef { qos, retain, payload, .. } = parcel.message;
        let may_be_stored = retain || (qos.is_acknowledged() && matches.is_durable);
        parcel.publisher.session.is_some()
            && !may_be_stored
            && matches.groups.is_empty()
            && self.commons.now() >= self.commons.slowdowns_end
            && payload.len() < self.commons.tuning.shared_payload_bytes_min
    }

    #[inline]
    fn end_burst(&mut self) {
        if !self.burst.is_empty() {
            self.deliver_burst();
        }
    }

    #[inline(never)]
    fn deliver_burst(&mut self) {
        let mut burst = std::mem::take(self.burst);
        let first = burst.parcels().next().expect("the burst has a message").message;
        let audience = self.routes.matches(&first).subscribers[0];
        let mut others = Vec::new();
        for subscriber in audience.iter() {
            let is_plain = !subscriber.no_local && subscriber.identifier.is_none();
            let session = &mut self.sessions[subscriber.session];
            if !(is_plain && session.send_burst(&mut burst, subscriber.qos, self.commons)) {
                others.push(subscriber);
            }
        }
        for mut parcel in burst.parcels().take_while(|_| !others.is_empty()) {
            self.deliver_to_each(others.iter().copied(), &mut parcel);
        }
        burst.clear();
        *self.burst = burst;
    }

    #[inline]
    fn deliver_to_each<'s>(
        &mut self,
        subscribers: impl Iterator<Item = &'s Subscriber>,
        parcel: &mut Parcel<'_>,
    ) {
        for subscriber in subscribers {
            let session = &mut self.sessions[subscriber.session];
            if subscriber.no_local && session.client == parcel.publisher.client {
                self.commons.count(Counter::DroppedNoLocal);
            } else {
                subscriber.deliver(session, parcel, None, false, self.commons);
            }
        }
    }
}

/// A session with several matching subscriptions gets one copy, at the highest QoS and with all
/// their identifiers [MQTT-3.3.4-2], [MQTT-3.3.4-4].
pub(super) fn fan_out_merged(
    sets: &[&Subscribers],
    parcel: &mut Parcel<'_>,
    sessions: &mut Sessions,
    commons: &mut Commons,
    is_wanted: impl Fn(&Session) -> bool,
) {
    let mut all: SmallVec<[&Subscriber; 16]> = sets.iter().flat_map(|set| set.iter()).collect();
    // The sort that takes advantage of runs: subscribers mostly come in session order.
    all.sort_by_key(|subscriber| subscriber.session);
    for own in all.chunk_by(|a, b| a.session == b.session) {
        let session = &mut sessions[own[0].session];
        let is_publisher = session.client == parcel.publisher.client;
        let (mut qos, mut keeps_retain, mut subscription_ids) =
            (None, false, SmallVec::<[u32; 4]>::new());
        for subscriber in own.iter().filter(|subscriber| !(subscriber.no_local && is_publisher)) {
            qos = qos.max(Some(subscriber.qos));
            keeps_retain |= subscriber.retain_as_published;
            subscription_ids.extend(subscriber.identifier.map(u32::from));
        }
        match qos {
            None => commons.count(Counter::DroppedNoLocal),
            Some(qos) if is_wanted(session) => {
                let offer = offer_for(&parcel.message, qos, keeps_retain, &subscription_ids);
                session.deliver(parcel, offer, commons);
            }
            Some(_) => {}
        }
    }
}

#[inline]
fn offer_for<'a>(
    message: &MessageRef<'_>,
    granted: QoS,
    keeps_retain: bool,
    subscription_ids: &'a [u32],
) -> Offer<'a> {
    let (qos, retain) = (message.qos.min(granted), message.retain && keeps_retain);
    Offer { qos, retain, subscription_ids, group: None, is_paced: false }
}

impl Subscriber {
    /// Delivers through this one subscription.
    #[inline]
    pub(super) fn deliver(
        &self,
        session: &mut Session,
        parcel: &mut Parcel<'_>,
        group: Option<&Arc<str>>,
        is_paced: bool,
        commons: &mut Commons,
    ) {
        let identifier = self.identifier.map(u32::from);
        let offer =
            offer_for(&parcel.message, self.qos, self.retain_as_published, identifier.as_slice());
        session.deliver(parcel, Offer { group, is_paced, ..offer }, commons);
    }
}
