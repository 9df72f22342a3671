//! Takes an accepted message to every subscriber, group and shard that wants it.

use ringmq_model::storage::{Recipient, Unrouted};
use ringmq_model::{Author, Counter, MessageRef, ShardId, ShardSet};

use crate::context::ShardContext;
use crate::ids::{GroupId, Publisher};
use crate::link::LinkMessage;
use crate::message::RoutedMessage;
use crate::publish_order::Path;
use crate::retained::RetainedSet;
use crate::routing::{Burst, FanOut, Matches, Routes};
use crate::session::Sessions;
use crate::shared_group::{Groups, SharedGroups};

pub struct Publishing<'a> {
    pub routes: &'a mut Routes,
    pub burst: &'a mut Burst,
    pub groups: &'a mut Groups,
    pub retained: &'a mut RetainedSet,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}

pub struct RouteOutcome {
    pub had_audience: bool,
    /// The other shards that it was sent to.
    pub shards: ShardSet,
    /// The other shards that wait for a reply on its topic.
    pub watchers: ShardSet,
}

impl Publishing<'_> {
    /// Where every message enters. The caller has made sure that its publisher may take `path`.
    #[inline(always)]
    pub fn publish(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        path: Path,
        author: impl FnOnce(&Sessions) -> Author,
    ) -> RouteOutcome {
        if routed.message.retain {
            let author = author(self.sessions);
            if path == Path::Relayed {
                return self.relay(routed, author);
            }
            self.retained.retain(routed.id, routed.owned().clone(), author, self.context);
        }
        self.route(routed)
    }

    fn relay(&mut self, routed: &mut RoutedMessage<'_>, author: Author) -> RouteOutcome {
        let relay = |packed| LinkMessage::Relay(Box::new((packed, author)));
        self.context.links.send_message(ShardId::RETAINED_SHARD, routed, relay);
        let Matches { has_audience, watchers, .. } = self.routes.matches(&routed.message);
        let shards = ShardId::RETAINED_SHARD.into();
        RouteOutcome { had_audience: has_audience, shards, watchers }
    }

    #[inline]
    fn route(&mut self, routed: &mut RoutedMessage<'_>) -> RouteOutcome {
        let Self { routes, burst, sessions, context, .. } = self;
        let mut matches = Matches::default();
        routes.find(&routed.message, &mut matches);
        let Matches { has_audience: had_audience, remote: mut shards, watchers, .. } = matches;
        context.count(if had_audience { Counter::Published } else { Counter::NoSubscribers });
        context.work.spend_on_match(matches.steps, matches.groups.len());
        FanOut { routes, burst, sessions, context }.deliver(&matches, routed);
        for shard in shards.iter() {
            context.links.send_message(shard, routed, LinkMessage::Publish);
        }
        if !matches.groups.is_empty() {
            let groups = std::mem::take(&mut matches.groups);
            drop(matches);
            groups.into_iter().for_each(|group| shards |= self.share(group, routed));
        }
        RouteOutcome { had_audience, shards, watchers }
    }

    fn share(&mut self, group: GroupId, routed: &mut RoutedMessage<'_>) -> ShardSet {
        let Self { groups, routes, sessions, context, .. } = self;
        SharedGroups { groups, routes, sessions, context }.share(group, routed)
    }

    /// Whether the message needs the store, and that is full.
    #[inline(always)]
    pub fn lacks_room_for(&self, message: &MessageRef<'_>) -> bool {
        // Clearing a retained message makes room, so that is always allowed.
        self.context.commit.is_full
            && ((message.retain && !message.payload.is_empty()) || self.may_be_queued(message))
    }

    /// Whether the message may be stored by another shard's commit, which a crash could cut off.
    pub fn may_be_stored_elsewhere(&self, message: &MessageRef<'_>) -> bool {
        !self.context.links.peers.is_empty() && (message.retain || self.may_be_queued(message))
    }

    fn may_be_queued(&self, message: &MessageRef<'_>) -> bool {
        message.qos.is_acknowledged() && {
            let matches = self.routes.matches(message);
            matches.is_durable
                || matches.groups.iter().any(|&group| self.groups[group].is_durable())
        }
    }

    /// At a start, routes a message to those whom a crash left out. Each shard serves its own
    /// sessions, and the retained shard does the rest.
    pub fn finish_routing(&mut self, Unrouted { id, message, served }: &Unrouted) {
        let Self { routes, burst, sessions, context, .. } = self;
        let client_hash = context.setup.topology.hash(&message.author.client_id);
        let publisher = Publisher { client_hash, session: None };
        let mut routed = RoutedMessage::of_owned(&message.message, *id, publisher);
        let matches = routes.matches(&routed.message);
        FanOut { routes, burst, sessions, context }.deliver_merged(
            &matches,
            &mut routed,
            |session| session.queue.is_some_and(|queue| !served.contains(&Recipient::Queue(queue))),
        );
        let groups = matches.groups.clone();
        drop(matches);
        if !self.context.is_retained_shard() {
            return;
        }
        if routed.message.retain && !served.contains(&Recipient::Retained) {
            self.retained.retain(*id, routed.owned().clone(), message.author.clone(), self.context);
        }
        for group in groups {
            if !served.contains(&Recipient::Group(self.groups[group].name().clone())) {
                self.share(group, &mut routed);
            }
        }
        // A shard confirms this only after it has committed its own part.
        self.context.links.broadcast(|| LinkMessage::Ping);
        self.context.end_routing(*id);
    }
}
