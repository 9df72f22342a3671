//! Who wants which topics: this shard's own subscribers, every shared group, and a summary of the
//! other shards. They share one map, so that a publish is matched once.

use ringmq_matching::{Expression, Facts, FilterMap, PredicateIndex};
use ringmq_model::{MessageRef, ShardId, ShardSet};
use smallvec::SmallVec;

use super::Subscribers;
use crate::ids::{GroupId, SessionId};
use crate::link::Interest;
use crate::selector::Selector;
use crate::session::Subscriber;

/// All who subscribe to one topic filter with one expression, or with none.
#[derive(Default)]
pub struct Audience {
    pub subscribers: Subscribers,
    /// Sorted.
    pub groups: SmallVec<[GroupId; 2]>,
}

impl Audience {
    #[inline]
    fn is_empty(&self) -> bool {
        self.subscribers.len() == 0 && self.groups.is_empty()
    }
}

#[derive(Default)]
pub struct Route {
    pub plain: Audience,
    filtered: Option<Box<PredicateIndex<Audience>>>,
    subscriber_count: u32,
    durable_count: u32,
    /// Other shards with subscribers.
    pub remote: ShardSet,
    remote_durable: ShardSet,
    /// Other shards that wait for a reply on this topic.
    watchers: ShardSet,
}

impl Route {
    fn interest(&self) -> Interest {
        match (self.subscriber_count, self.durable_count) {
            (0, _) => Interest::None,
            (_, 0) => Interest::Volatile,
            _ => Interest::Durable,
        }
    }

    #[inline]
    fn has_audience(&self) -> bool {
        !self.plain.is_empty() || self.filtered.is_some() || !self.remote.is_empty()
    }

    fn edit_audience(&mut self, expression: Option<&Expression>, edit: impl FnOnce(&mut Audience)) {
        let Some(expression) = expression else { return edit(&mut self.plain) };
        let index = self.filtered.get_or_insert_default();
        let audience = index.get_or_default(expression);
        edit(audience);
        if audience.is_empty() {
            index.remove(expression);
            self.filtered.take_if(|index| index.is_empty());
        }
    }
}

/// Who is to get one message.
#[derive(Default)]
pub struct Matches<'a> {
    /// A session may be in several of these.
    pub subscribers: SmallVec<[&'a Subscribers; 4]>,
    pub groups: SmallVec<[GroupId; 4]>,
    pub remote: ShardSet,
    pub watchers: ShardSet,
    /// Some subscription matches the topic, whatever its expression says.
    pub has_audience: bool,
    /// Some non-shared subscription on any shard may store it.
    pub is_durable: bool,
    /// Subscriptions of this shard whose expression does not hold.
    pub filtered_out: u64,
    /// What finding them took, in nodes of the indexes.
    pub steps: usize,
}

impl<'a> Matches<'a> {
    #[inline]
    fn add(&mut self, audience: &'a Audience) {
        if audience.subscribers.len() > 0 {
            self.subscribers.push(&audience.subscribers);
        }
        if !audience.groups.is_empty() {
            self.groups.extend_from_slice(&audience.groups);
        }
    }
}

#[derive(Default)]
pub struct Routes {
    map: FilterMap<Route>,
    /// Topic filters with a non-shared subscriber on this shard.
    topic_count: usize,
    subscription_count: usize,
}

impl Routes {
    pub fn is_empty(&self) -> bool {
        self.map.is_empty()
    }

    /// Of this shard's non-shared subscriptions: their distinct topic filters, and their number.
    pub fn counts(&self) -> (usize, usize) {
        (self.topic_count, self.subscription_count)
    }

    pub fn get(&self, filter: &[u8]) -> Option<&Route> {
        self.map.get(filter)
    }

    #[inline]
    pub fn find<'a>(&'a self, message: &MessageRef<'_>, matches: &mut Matches<'a>) {
        let mut filtered = SmallVec::<[&Route; 4]>::new();
        let steps = self.map.for_each_match(message.topic, |route| {
            matches.add(&route.plain);
            matches.remote |= route.remote;
            matches.watchers |= route.watchers;
            matches.has_audience |= route.has_audience();
            matches.is_durable |= route.durable_count > 0 || !route.remote_durable.is_empty();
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

    /// A session's non-shared subscriptions without an expression that match `topic`.
    pub fn plain_subscriptions(
        &self,
        topic: &[u8],
        session: SessionId,
    ) -> SmallVec<[Subscriber; 2]> {
        let mut found = SmallVec::new();
        self.map.for_each_match(topic, |route| {
            found.extend(route.plain.subscribers.get(session).copied())
        });
        found
    }

    /// Changes a route, and returns this shard's interest in it if that changed too.
    fn edit(&mut self, filter: &[u8], edit: impl FnOnce(&mut Route)) -> Option<Interest> {
        let route = self.map.get_or_default(filter);
        let (before, count_before) = (route.interest(), route.subscriber_count as usize);
        edit(route);
        let after = route.interest();
        self.subscription_count =
            self.subscription_count + route.subscriber_count as usize - count_before;
        if !route.has_audience() && route.watchers.is_empty() {
            self.map.remove(filter);
        }
        self.topic_count += usize::from(after != Interest::None);
        self.topic_count -= usize::from(before != Interest::None);
        (after != before).then_some(after)
    }

    /// Adds, replaces or removes a session's subscription.
    pub fn set_subscriber(
        &mut self,
        selector: &Selector<'_>,
        session: SessionId,
        new: Option<Subscriber>,
    ) -> Option<Interest> {
        self.edit(selector.base.as_bytes(), |route| {
            let mut old = None;
            route.edit_audience(selector.expression.as_ref(), |audience| {
                old = audience.subscribers.remove(session);
                new.into_iter().for_each(|new| audience.subscribers.insert(new));
            });
            let durable = |subscriber: Option<Subscriber>| {
                u32::from(subscriber.is_some_and(|s| s.is_durable))
            };
            route.subscriber_count =
                route.subscriber_count + u32::from(new.is_some()) - u32::from(old.is_some());
            route.durable_count = route.durable_count + durable(new) - durable(old);
        })
    }

    pub fn set_group(&mut self, selector: &Selector<'_>, group: GroupId, exists: bool) {
        self.edit(selector.base.as_bytes(), |route| {
            route.edit_audience(selector.expression.as_ref(), |audience| {
                match audience.groups.binary_search(&group) {
                    Err(index) if exists => audience.groups.insert(index, group),
                    Ok(index) if !exists => _ = audience.groups.remove(index),
                    _ => {}
                }
            });
        });
    }

    /// At a start, for each stored subscription of another shard.
    pub fn add_remote_interest(&mut self, filter: &[u8], shard: ShardId, is_durable: bool) {
        self.edit(filter, |route| {
            route.remote.set(shard, true);
            route.remote_durable.set(shard, is_durable || route.remote_durable.contains(shard));
        });
    }

    pub fn set_remote_interest(&mut self, filter: &[u8], shard: ShardId, interest: Interest) {
        self.edit(filter, |route| {
            route.remote.set(shard, interest != Interest::None);
            route.remote_durable.set(shard, interest == Interest::Durable);
        });
    }

    pub fn watchers(&self, topic: &[u8]) -> ShardSet {
        self.get(topic).map_or(ShardSet::EMPTY, |route| route.watchers)
    }

    pub fn set_watcher(&mut self, topic: &[u8], shard: ShardId, is_watching: bool) {
        self.edit(topic, |route| route.watchers.set(shard, is_watching));
    }
}
