//! Who wants which topics: this shard's subscribers, the groups whose home it is, and other shards.

use std::sync::Arc;

use ringmq_matching::{Expression, Facts, FilterMap, Fingerprinter, PredicateIndex};
use ringmq_model::{MessageRef, ShardId, ShardSet};
use smallvec::SmallVec;

use super::own_interest::{Edit, OwnInterest};
use super::remote_interest::{Introduction, RemoteInterest};
use super::{RemoteMatches, Subscribers};
use crate::context::ShardContext;
use crate::fence::{Fence, Needs};
use crate::ids::{GroupId, SessionId};
use crate::link::LinkMessage;
use crate::selector::Selector;
use crate::subscriber::{Demand, Demands, Subscriber};

/// All who subscribe to one topic filter with one expression, or with none.
#[derive(Default)]
pub struct Audience {
    pub subscribers: Subscribers,
    /// Sorted.
    pub groups: SmallVec<GroupId, 2>,
    demands: Demands,
}

#[derive(Default)]
struct Route {
    plain: Audience,
    filtered: Option<Box<PredicateIndex<Audience>>>,
    /// Those that are not groups, with an expression or without.
    subscriber_count: u32,
}

impl Route {
    fn edit_audience(&mut self, expression: Option<&Expression>, edit: impl FnOnce(&mut Audience)) {
        let Some(expression) = expression else { return edit(&mut self.plain) };
        let index = self.filtered.get_or_insert_default();
        let audience = index.get_or_default(expression);
        edit(audience);
        if audience.demands.count() == 0 {
            index.remove(expression);
            self.filtered.take_if(|index| index.is_empty());
        }
    }
}

/// Who on this shard is to get one message.
#[derive(Default)]
pub struct Matches<'a> {
    /// A session may be in several of these.
    pub subscribers: SmallVec<&'a Subscribers, 4>,
    pub groups: SmallVec<GroupId, 4>,
    /// Some subscription matches the topic, whatever its expression says.
    pub has_audience: bool,
    /// `None` if nobody is to get it.
    pub demand: Option<Demand>,
    /// Subscriptions whose expression does not hold.
    pub filtered_out: u64,
    /// What finding them took, in nodes of the indexes.
    pub steps: usize,
}

impl<'a> Matches<'a> {
    pub fn subscriber_count(&self) -> usize {
        self.subscribers.iter().map(|audience| audience.len()).sum()
    }

    #[inline]
    pub fn may_store(&self, message: &MessageRef<'_>) -> bool {
        message.qos.is_acknowledged() && self.demand > Some(Demand::Volatile)
    }

    /// Whether storing it takes more than one turn.
    #[inline]
    pub fn is_deferred(&self, message: &MessageRef<'_>, context: &ShardContext) -> bool {
        self.may_store(message)
            && self.subscriber_count() > context.setup.tuning.stored_deliveries_per_turn
    }

    #[inline]
    fn add(&mut self, audience: &'a Audience) {
        self.demand = self.demand.max(audience.demands.greatest());
        if audience.subscribers.len() > 0 {
            self.subscribers.push(&audience.subscribers);
        }
        if !audience.groups.is_empty() {
            self.groups.extend_from_slice_copy(&audience.groups);
        }
    }
}

pub struct Routes {
    map: FilterMap<Route>,
    /// Topic filters with a non-shared subscriber.
    topic_count: usize,
    subscription_count: usize,
    /// Of all subscribers and groups.
    demands: Demands,
    fingerprinter: Fingerprinter,
    /// `None` if there is no other shard to tell.
    own: Option<OwnInterest>,
    pub remote: RemoteInterest,
    /// Behind the latest announcement of `own`.
    announced: Fence,
}

impl Routes {
    pub fn new(context: &ShardContext) -> Self {
        Self {
            map: FilterMap::default(),
            topic_count: 0,
            subscription_count: 0,
            demands: Demands::default(),
            fingerprinter: context.setup.topology.fingerprinter(),
            own: (!context.is_alone()).then(|| OwnInterest::new(context.shard)),
            remote: RemoteInterest::new(context.shard, context.setup.topology.shard_count()),
            announced: Fence::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.map.is_empty() && self.remote.is_empty()
    }

    /// Of this shard's non-shared subscriptions: their distinct topic filters, and their number.
    pub fn counts(&self) -> (usize, usize) {
        (self.topic_count, self.subscription_count)
    }

    /// Whether any subscription on any shard has [`Demand::Refusing`].
    #[inline]
    pub fn may_refuse(&self) -> bool {
        self.demands.has(Demand::Refusing) || self.remote.may_refuse()
    }

    /// Those here who subscribe to exactly this topic, without an expression.
    pub fn exact(&self, topic: &[u8]) -> Option<&Audience> {
        self.map.get(topic).map(|route| &route.plain).filter(|it| it.demands.count() > 0)
    }

    /// The other shards on which [`Self::exact`] finds someone.
    pub fn exact_elsewhere(&self, topic: &[u8]) -> ShardSet {
        self.remote.exact(self.fingerprinter.of_topic(topic))
    }

    #[inline]
    pub fn find<'a>(&'a self, message: &MessageRef<'_>, matches: &mut Matches<'a>) {
        let mut filtered = SmallVec::<&Route, 4>::new();
        let steps = self.map.for_each_match(message.topic, |route| {
            matches.add(&route.plain);
            matches.has_audience = true;
            if route.filtered.is_some() {
                filtered.push(route);
            }
        });
        matches.steps = steps;
        if !filtered.is_empty() {
            Self::judge_expressions(&filtered, message, matches);
        }
    }

    fn judge_expressions<'a>(
        routes: &[&'a Route],
        message: &MessageRef<'_>,
        matches: &mut Matches<'a>,
    ) {
        let facts: Facts<'_> = message.properties.user_properties().collect();
        for route in routes {
            let mut unmatched = route.subscriber_count as usize - route.plain.subscribers.len();
            if let Some(index) = &route.filtered {
                matches.steps += index.for_each_match(&facts, |audience| {
                    unmatched -= audience.subscribers.len();
                    matches.add(audience);
                });
            }
            matches.filtered_out += unmatched as u64;
        }
    }

    pub fn matches(&self, message: &MessageRef<'_>) -> Matches<'_> {
        let mut matches = Matches::default();
        self.find(message, &mut matches);
        matches
    }

    /// Finds the other shards that want a message. Returns whether this one may want it too. If not,
    /// `matches` says all that [`Self::find`] would.
    #[inline]
    pub fn find_elsewhere(&self, message: &MessageRef<'_>, matches: &mut RemoteMatches) -> bool {
        let is_own_current = self.own.as_ref().is_some_and(|own| !own.has_changes());
        self.remote.find(&self.fingerprinter, message, is_own_current, matches)
    }

    pub fn matches_elsewhere(&self, message: &MessageRef<'_>) -> RemoteMatches {
        let mut matches = RemoteMatches::default();
        self.find_elsewhere(message, &mut matches);
        matches
    }

    /// Whether a subscription on any shard matches the message's topic.
    pub fn has_audience(&self, message: &MessageRef<'_>) -> bool {
        self.matches(message).has_audience || self.matches_elsewhere(message).has_audience
    }

    /// A session's non-shared subscriptions without an expression that match `topic`.
    pub fn plain_subscriptions(&self, topic: &[u8], session: SessionId) -> SmallVec<Subscriber, 2> {
        let mut found = SmallVec::new();
        self.map.for_each_match(topic, |route| {
            found.extend(route.plain.subscribers.get(session).copied())
        });
        found
    }

    /// `change` edits the audience's lists, and returns the demand that it has taken out of them.
    fn edit(
        &mut self,
        selector: &Selector<'_>,
        new: Option<Demand>,
        change: impl FnOnce(&mut Audience) -> Option<Demand>,
    ) {
        let (route, mut old) = (self.map.get_or_default(selector.base.as_bytes()), None);
        route.edit_audience(selector.expression.as_ref(), |audience| {
            old = change(audience);
            audience.demands.replace(old, new);
        });
        if !selector.is_shared() {
            self.topic_count -= usize::from(route.subscriber_count > 0);
            route.subscriber_count += u32::from(new.is_some());
            route.subscriber_count -= u32::from(old.is_some());
            self.topic_count += usize::from(route.subscriber_count > 0);
            self.subscription_count += usize::from(new.is_some());
            self.subscription_count -= usize::from(old.is_some());
        }
        if route.plain.demands.count() == 0 && route.filtered.is_none() {
            self.map.remove(selector.base.as_bytes());
        }
        self.demands.replace(old, new);
        if let Some(own) = self.own.as_mut().filter(|_| old != new) {
            own.edit(&self.fingerprinter, selector, Edit { old, new });
        }
    }

    /// Adds, replaces or removes a session's subscription.
    pub fn set_subscriber(
        &mut self,
        selector: &Selector<'_>,
        session: SessionId,
        new: Option<Subscriber>,
    ) {
        self.edit(selector, new.map(|it| it.demand), |audience| {
            let old = audience.subscribers.remove(session);
            new.into_iter().for_each(|new| audience.subscribers.insert(new));
            old.map(|it| it.demand)
        });
    }

    /// A group is routed while it has a demand.
    pub fn set_group(
        &mut self,
        selector: &Selector<'_>,
        group: GroupId,
        old: Option<Demand>,
        new: Option<Demand>,
    ) {
        self.edit(selector, new, |audience| {
            match audience.groups.binary_search(&group) {
                Err(index) if new.is_some() => audience.groups.insert(index, group),
                Ok(index) if new.is_none() => _ = audience.groups.remove(index),
                _ => {}
            }
            old
        });
    }

    /// What to wait for until every shard routes by all that has changed here so far.
    pub fn unannounced(&self, context: &ShardContext) -> Needs {
        let is_known = !self.own.as_ref().is_some_and(OwnInterest::has_changes)
            && context.fences.has_passed(self.announced);
        if is_known { Needs::NOTHING } else { Needs::handled(context.links.peers) }
    }

    /// Ends the turn. All links carry the same list.
    #[inline]
    pub fn announce(&mut self, context: &mut ShardContext) {
        if let Some(own) = self.own.as_mut().filter(|own| own.has_changes()) {
            let changes = Arc::new(own.take_changes(self.demands.greatest()));
            context.links.broadcast(|| LinkMessage::Announcement(changes.clone()));
            self.announced = context.fences.here(Needs::handled(context.links.peers));
            self.remote.handle_announcement(context.shard, &changes, context);
        }
    }

    pub fn introduce(&mut self, shard: ShardId) -> Introduction {
        let changes = self.own.as_mut().map(|own| own.take_changes(self.demands.greatest()));
        Introduction(shard, changes.unwrap_or_default())
    }
}
