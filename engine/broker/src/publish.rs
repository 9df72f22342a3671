//! Takes an accepted message to every subscriber, group and shard that wants it.
//!
//! A retained message is in the common order, so it reaches even this shard's own subscribers over a
//! link. Its publisher's later messages take the same way until it has arrived, and none has to wait.

use ahash::{AHashMap, AHashSet};
use ringmq_model::storage::{Recipient, Unrouted};
use ringmq_model::{Author, Counter, MessageRef, ShardId, ShardSet};

use crate::context::ShardContext;
use crate::fence::Needs;
use crate::ids::{ClientHash, Publisher, Stage};
use crate::link::{LinkMessage, RetainedMessage};
use crate::message::RoutedMessage;
use crate::retained::RetainedSet;
use crate::routing::{Burst, Deferred, FanOut, Matches, RemoteMatches, Routes, Targets};
use crate::session::{NoRoom, Sessions};
use crate::shared_group::{Groups, SharedGroups};
use crate::subscriber::Demand;

/// How many messages each publisher has on the shard's link to itself.
#[derive(Default)]
pub struct Loopback(AHashMap<ClientHash, usize>);

impl Loopback {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    fn holds(&self, publisher: &Publisher) -> bool {
        !self.is_empty() && self.0.contains_key(&publisher.client_hash)
    }

    fn note_sent(&mut self, publisher: &Publisher) {
        *self.0.entry(publisher.client_hash).or_default() += 1;
    }

    fn note_arrived(&mut self, publisher: &Publisher) {
        let count = self.0.remove(&publisher.client_hash).filter(|&count| count > 1);
        self.0.extend(count.map(|count| (publisher.client_hash, count - 1)));
    }
}

pub struct Publishing<'a> {
    pub routes: &'a mut Routes,
    pub burst: &'a mut Burst,
    pub deferred: &'a mut Deferred,
    pub loopback: &'a mut Loopback,
    pub groups: &'a mut Groups,
    pub retained: &'a mut RetainedSet,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}

pub struct RouteOutcome {
    pub had_audience: bool,
    /// What must hold before the message is in every queue, and on disk where it is stored.
    pub needs: Needs,
}

impl Publishing<'_> {
    /// Where every message enters.
    #[inline(always)]
    pub fn publish(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        author: impl FnOnce(&Sessions) -> Author,
    ) -> RouteOutcome {
        let changes_before = self.context.commit.awaited_changes();
        let (mut all, mut synced) = (ShardSet::EMPTY, ShardSet::EMPTY);
        if routed.message.retain {
            synced = self.retain(routed, author(self.sessions));
        }
        let (mut had_audience, mut may_be_wanted_here) = (false, true);
        if !self.context.is_alone() {
            let mut matches = RemoteMatches::default();
            may_be_wanted_here = self.routes.find_elsewhere(&routed.message, &mut matches);
            (all, had_audience) = (matches.targets.all, matches.has_audience);
            self.context.counters[Counter::DroppedFilter] += matches.filtered_out;
            self.context.work.spend_on_message(matches.work, all);
            synced |= self.send(all, matches.targets.durable, routed);
        }
        if may_be_wanted_here {
            let must_loop = (routed.message.retain && !self.context.is_alone())
                || self.loopback.holds(&routed.publisher);
            if must_loop {
                let (has_audience, own) = self.prepare_loop(routed);
                (all, had_audience) = (all | own.all, had_audience | has_audience);
                synced |= self.send(own.all, own.durable, routed);
            } else {
                had_audience |= self.deliver(routed);
            }
        }
        self.context.count(if had_audience { Counter::Published } else { Counter::NoSubscribers });
        let commit = self.context.commit.awaited_changes() != changes_before;
        RouteOutcome { had_audience, needs: Needs { handled: all - synced, synced, commit } }
    }

    /// Returns the home, if that gets it over a link.
    fn retain(&mut self, routed: &mut RoutedMessage<'_>, author: Author) -> ShardSet {
        if self.context.is_alone() {
            self.retained.retain(routed.id, routed.owned().clone(), author, self.context);
            return ShardSet::EMPTY;
        }
        let home = self.context.setup.topology.home_of_topic(routed.message.topic);
        self.context.links.use_common_order();
        self.context.links.send_message(home, routed, Stage::Synced, |packed| {
            LinkMessage::Retained(RetainedMessage::Keep(Box::new((packed, author))))
        });
        home.into()
    }

    /// Returns those of the shards that will store it.
    #[inline]
    fn send(
        &mut self,
        shards: ShardSet,
        durable: ShardSet,
        routed: &mut RoutedMessage<'_>,
    ) -> ShardSet {
        let synced = if routed.message.qos.is_acknowledged() { durable } else { ShardSet::EMPTY };
        for shard in shards.iter() {
            let stage = if synced.contains(shard) { Stage::Synced } else { Stage::Handled };
            self.context.links.send_message(shard, routed, stage, LinkMessage::Publish);
        }
        synced
    }

    /// Returns whether some subscription here matches the topic, and this shard if it is to get it.
    #[inline(never)]
    fn prepare_loop(&mut self, routed: &RoutedMessage<'_>) -> (bool, Targets) {
        let Matches { has_audience, demand, filtered_out, .. } =
            self.routes.matches(&routed.message);
        let mut targets = Targets::default();
        match demand {
            Some(demand) => {
                targets.add(self.context.shard, demand);
                self.loopback.note_sent(&routed.publisher);
            }
            None => self.context.counters[Counter::DroppedFilter] += filtered_out,
        }
        (has_audience, targets)
    }

    /// For a message that has come over a link.
    #[inline]
    pub fn handle_routed(&mut self, from: ShardId, routed: &mut RoutedMessage<'_>) {
        if from == self.context.shard {
            self.loopback.note_arrived(&routed.publisher);
        }
        if routed.message.retain {
            self.retained.note_update(routed, self.context);
        }
        self.deliver(routed);
    }

    /// To this shard's subscribers and groups. Returns whether some subscription matches the topic.
    #[inline]
    fn deliver(&mut self, routed: &mut RoutedMessage<'_>) -> bool {
        let Self { routes, burst, deferred, sessions, context, .. } = self;
        let mut matches = Matches::default();
        routes.find(&routed.message, &mut matches);
        context.work.spend_on_message(matches.steps + 16 * matches.groups.len(), ShardSet::EMPTY);
        FanOut { routes, burst, deferred, sessions, context }.deliver(&matches, routed);
        let has_audience = matches.has_audience;
        if !matches.groups.is_empty() {
            let groups = std::mem::take(&mut matches.groups);
            drop(matches);
            groups.into_iter().for_each(|group| self.shared_groups().share(group, routed));
        }
        has_audience
    }

    fn shared_groups(&mut self) -> SharedGroups<'_> {
        let Self { groups, routes, sessions, context, .. } = self;
        SharedGroups { groups, routes, sessions, context }
    }

    /// What the message needs and finds full. `may_replace` is what the home of a retained message
    /// has said of it, if that was asked.
    #[inline(always)]
    pub fn check_room(
        &self,
        message: &MessageRef<'_>,
        may_replace: Option<bool>,
    ) -> Option<NoRoom> {
        let is_any_full = self.context.commit.is_full
            || self.routes.may_refuse()
            || self.retained.has_full_home();
        is_any_full.then(|| self.find_full(message, may_replace))?
    }

    #[cold]
    fn find_full(&self, message: &MessageRef<'_>, may_replace: Option<bool>) -> Option<NoRoom> {
        let demand = self.demand_for(message);
        // Clearing a retained message makes room, so that is always allowed.
        let is_stored =
            demand > Demand::Volatile || (message.retain && !message.payload.is_empty());
        let fits = |home| match home == self.context.shard {
            true => self.retained.may_replace(message.topic, message.size()),
            false => may_replace == Some(true),
        };
        if is_stored && self.context.commit.is_full {
            Some(NoRoom::Store)
        } else if demand == Demand::Refusing {
            Some(NoRoom::Queue)
        } else if self.retained.full_home_of(message, self.context).is_some_and(|home| !fits(home))
        {
            Some(NoRoom::Memory)
        } else {
            None
        }
    }

    fn demand_for(&self, message: &MessageRef<'_>) -> Demand {
        if !message.qos.is_acknowledged() {
            return Demand::Volatile;
        }
        let Targets { durable, refusing, .. } = self.routes.matches_elsewhere(message).targets;
        let elsewhere = match (refusing.is_empty(), durable.is_empty()) {
            (false, _) => Demand::Refusing,
            (_, false) => Demand::Durable,
            _ => Demand::Volatile,
        };
        self.routes.matches(message).demand.map_or(elsewhere, |here| here.max(elsewhere))
    }

    /// For a session's message that will not be sent again once this turn's commit is stored. If
    /// later commits store it, a crash could cut those off, so the next start is told to finish its
    /// routing. Returns whether it was, in which case the caller ends the routing.
    #[cold]
    pub fn begin_once(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        author: impl FnOnce(&Sessions) -> Author,
    ) -> bool {
        let message = &routed.message;
        let is_spread = !self.context.is_alone()
            || !self.deferred.is_empty()
            || self.routes.matches(message).is_deferred(message, self.context);
        let may_be_cut_off =
            is_spread && (message.retain || self.demand_for(message) > Demand::Volatile);
        if may_be_cut_off {
            let author = author(self.sessions);
            self.context.begin_routing(routed.id, routed.owned().clone(), author);
        }
        may_be_cut_off
    }

    /// At a start, routes a message to those on this shard whom a crash left out.
    pub fn finish_routing(&mut self, Unrouted { id, message, served }: &Unrouted) {
        let Self { routes, burst, deferred, sessions, context, .. } = self;
        let topology = &context.setup.topology;
        let publisher = Publisher::client(topology.hash(&message.author.client_id), None);
        let mut routed = RoutedMessage::of_owned(&message.message, *id, publisher);
        let is_home = topology.home_of_topic(routed.message.topic) == context.shard;
        let (matches, served) = (routes.matches(&routed.message), AHashSet::<_>::from_iter(served));
        FanOut { routes, burst, deferred, sessions, context }.deliver_if(
            &matches,
            &mut routed,
            |session| session.queue.is_some_and(|queue| !served.contains(&Recipient::Queue(queue))),
        );
        let groups = matches.groups.clone();
        drop(matches);
        if is_home && routed.message.retain && !served.contains(&Recipient::Retained) {
            self.retained.retain(*id, routed.owned().clone(), message.author.clone(), self.context);
        }
        for group in groups {
            if !served.contains(&Recipient::Group(self.groups[group].name().clone())) {
                self.shared_groups().share(group, &mut routed);
            }
        }
        if self.context.shard == ShardId::FIRST {
            // A shard confirms this only after it has committed its own part.
            self.context.links.broadcast(|| LinkMessage::Ping);
            self.context.end_routing(*id, Needs::handled(self.context.links.peers));
        }
    }
}
