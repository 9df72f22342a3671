//! Takes an admitted message to every subscriber, group and shard that wants it.

use ringmq_model::storage::Change;
use ringmq_model::{Author, Counter, MessageId, MessageRef, Retained, ShardId, ShardSet};

use super::Shard;
use super::fan_out::FanOut;
use crate::fence::{Path, Stage, Waiter};
use crate::link::Item;
use crate::parcel::Parcel;
use crate::routes::Matches;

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
        let Self { routes, sessions, commons, burst, .. } = self;
        let mut matches = Matches::default();
        routes.find(&parcel.message, &mut matches);
        commons.count(if matches.has_audience {
            Counter::Published
        } else {
            Counter::NoSubscribers
        });
        commons.work.spend_on_match(matches.steps, matches.groups.len());
        FanOut { routes, sessions, commons, burst }.deliver(&matches, parcel);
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
        let message = Retained {
            message: parcel.owned().clone(),
            author,
            published_at: self.commons.clocks.wall,
        };
        self.commons
            .journal
            .record(Change::BeginRouting { id: parcel.id, message: Box::new(message) });
    }

    pub(super) fn end_routing(&mut self, id: MessageId) {
        self.commons.fences.wait(Stage::Admitted, Waiter::EndRouting(id));
    }
}
