//! Takes an admitted message to every subscriber, group and shard that wants it.

use std::sync::Arc;

use ringmq_codec::QoS;
use ringmq_model::storage::Change;
use ringmq_model::{Author, Counter, MessageId, MessageRef, Retained, ShardId, ShardSet};
use smallvec::SmallVec;

use super::Shard;
use crate::commons::Commons;
use crate::fence::{Path, Stage, Waiter};
use crate::link::Item;
use crate::parcel::Parcel;
use crate::routes::{Matches, Subscriber, Subscribers};
use crate::session::{Offer, Session, Sessions};

pub(super) struct Routed {
    pub had_audience: bool,
    /// The other shards that it was sent to.
    pub shards: ShardSet,
    /// The other shards that wait for a reply on its topic.
    pub watchers: ShardSet,
}

impl Shard {
    #[inline]
    pub(super) fn path_of(&self, message: &MessageRef<'_>) -> Path {
        if message.retain && self.id != ShardId::KEEPER { Path::Relayed } else { Path::Direct }
    }

    /// Where every message enters. The caller has made sure that its lane allows `path`.
    #[inline]
    pub(super) fn publish(
        &mut self,
        parcel: &mut Parcel<'_>,
        path: Path,
        author: impl FnOnce(&Self) -> Author,
    ) -> Routed {
        if parcel.message.retain {
            let author = author(self);
            if path == Path::Relayed {
                return self.relay(parcel, author);
            }
            self.retain(parcel, author);
        }
        self.route(parcel)
    }

    fn relay(&mut self, parcel: &mut Parcel<'_>, author: Author) -> Routed {
        self.links.send_message(ShardId::KEEPER, parcel, |envelope| {
            Item::Relay(Box::new((envelope, author)))
        });
        let Matches { has_audience, watchers, .. } = self.routes.matches(&parcel.message);
        Routed { had_audience: has_audience, shards: ShardId::KEEPER.into(), watchers }
    }

    #[inline]
    fn route(&mut self, parcel: &mut Parcel<'_>) -> Routed {
        let mut matches = Matches::default();
        self.routes.find(&parcel.message, &mut matches);
        self.commons.count(if matches.has_audience {
            Counter::Published
        } else {
            Counter::NoSubscribers
        });
        fan_out(&matches, parcel, &mut self.sessions, &mut self.commons);
        for shard in matches.remote.iter() {
            self.links.send_message(shard, parcel, Item::Publish);
        }
        let mut routed = Routed {
            had_audience: matches.has_audience,
            shards: matches.remote,
            watchers: matches.watchers,
        };
        if !matches.groups.is_empty() {
            let groups = std::mem::take(&mut matches.groups);
            drop(matches);
            for group in groups {
                routed.shards |= self.share(group, parcel);
            }
        }
        routed
    }

    /// For a message that another shard has routed here.
    #[inline]
    pub(super) fn route_locally(&mut self, parcel: &mut Parcel<'_>) {
        let mut matches = Matches::default();
        self.routes.find(&parcel.message, &mut matches);
        fan_out(&matches, parcel, &mut self.sessions, &mut self.commons);
    }

    #[inline]
    pub(super) fn has_no_room_for(&self, message: &MessageRef<'_>) -> bool {
        // Clearing a retained message makes room, so that is always allowed.
        self.commons.journal.is_full
            && ((message.retain && !message.payload.is_empty())
                || self.may_be_queued_in_store(message))
    }

    fn may_be_queued_in_store(&self, message: &MessageRef<'_>) -> bool {
        message.qos.is_acknowledged() && {
            let matches = self.routes.matches(message);
            matches.is_durable
                || matches.groups.iter().any(|&group| self.groups[group].is_durable())
        }
    }

    /// Has the store note a message whose effects on other shards are committed apart from this
    /// shard's, so that recovery can complete them. Returns whether that was needed.
    pub(super) fn begin_routing(&mut self, parcel: &mut Parcel<'_>, author: Author) -> bool {
        let is_needed = !self.links.peers.is_empty()
            && (parcel.message.retain || self.may_be_queued_in_store(&parcel.message));
        if is_needed {
            self.record_routing(parcel, author);
        }
        is_needed
    }

    pub(super) fn record_routing(&mut self, parcel: &mut Parcel<'_>, author: Author) {
        let message =
            Retained { message: parcel.owned().clone(), author, published_at: self.commons.now };
        self.commons
            .journal
            .record(Change::BeginRouting { id: parcel.id, message: Box::new(message) });
    }

    pub(super) fn end_routing(&mut self, id: MessageId) {
        self.commons.fences.wait(Stage::Admitted, Waiter::EndRouting(id));
    }
}

#[inline]
fn fan_out(
    matches: &Matches<'_>,
    parcel: &mut Parcel<'_>,
    sessions: &mut Sessions,
    commons: &mut Commons,
) {
    commons.counters[Counter::DroppedFilter] += matches.filtered_out;
    match matches.subscribers[..] {
        [] => {}
        [subscribers] => {
            for subscriber in subscribers.iter() {
                let session = &mut sessions[subscriber.session];
                if subscriber.no_local && session.client == parcel.publisher.client {
                    commons.count(Counter::DroppedNoLocal);
                } else {
                    subscriber.deliver(session, parcel, None, false, commons);
                }
            }
        }
        _ => fan_out_merged(&matches.subscribers, parcel, sessions, commons, |_| true),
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
