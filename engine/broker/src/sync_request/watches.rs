//! Which shards must see a message because it may be the reply to one of their requests.
//!
//! A request without `client_id` may be answered by any client, on any shard. Nearly always its device
//! answers, and no other shard need hear of it. So a shard asks to be told of the others' *watches*,
//! the response topics that they wait on, only while its own clients publish Correlation Data that
//! answers nothing here. Until it has been told, it shows such a message to every shard.
//!
//! A reply that is known by its order alone looks like any message, so all are told of those watches.

use std::time::Duration;

use ahash::AHashMap;
use ringmq_matching::Fingerprint;
use ringmq_model::{ShardId, ShardSet};

use crate::context::ShardContext;
use crate::fence::{Fence, Needs};
use crate::link::{LinkMessage, ReplyKind, RequestMessage};
use crate::timers::Timer;

/// A shard that has had no use for the others' watches for this long stops being told.
const IDLE_TIME: Duration = Duration::from_secs(10);

type Key = (ReplyKind, Fingerprint);

struct Watch {
    request_count: usize,
    visible_by: Fence,
}

#[derive(Default)]
pub struct Watches {
    own: AHashMap<Key, Watch>,
    /// The shards that want to be told of correlated ones.
    listeners: ShardSet,
    remote: AHashMap<Key, ShardSet>,
    /// The shards that tell this one. `None` while it does not want to be told.
    informers: Option<ShardSet>,
    was_used: bool,
}

fn tell(shards: ShardSet, context: &mut ShardContext, message: impl Fn() -> RequestMessage) {
    shards.iter().for_each(|shard| context.links.send(shard, LinkMessage::Request(message())));
}

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.remote.is_empty()
    }

    #[inline]
    pub fn has_remote(&self) -> bool {
        !self.remote.is_empty()
    }

    fn audience(&self, kind: ReplyKind, context: &ShardContext) -> ShardSet {
        if kind == ReplyKind::Correlated { self.listeners } else { context.links.peers }
    }

    /// Every shard shows this one such replies from the returned fence on.
    pub fn add(&mut self, kind: ReplyKind, topic: &[u8], context: &mut ShardContext) -> Fence {
        let (topic, audience) =
            (context.setup.topology.fingerprint(topic), self.audience(kind, context));
        let watch = self.own.entry((kind, topic)).or_insert_with(|| {
            tell(audience, context, || RequestMessage::Watch(kind, topic, true));
            Watch { request_count: 0, visible_by: context.fences.here(Needs::handled(audience)) }
        });
        watch.request_count += 1;
        watch.visible_by
    }

    pub fn remove(&mut self, kind: ReplyKind, topic: &[u8], context: &mut ShardContext) {
        let topic = context.setup.topology.fingerprint(topic);
        let Some(watch) = self.own.get_mut(&(kind, topic)) else { return };
        watch.request_count -= 1;
        if watch.request_count == 0 {
            self.own.remove(&(kind, topic));
            tell(self.audience(kind, context), context, || {
                RequestMessage::Watch(kind, topic, false)
            });
        }
    }

    /// The other shards that may wait for such a reply.
    pub fn watchers(
        &mut self,
        kind: ReplyKind,
        topic: &[u8],
        context: &mut ShardContext,
    ) -> ShardSet {
        let key = (kind, context.setup.topology.fingerprint(topic));
        let known = self.remote.get(&key).copied().unwrap_or_default();
        if kind == ReplyKind::InOrder || context.is_alone() {
            return known;
        }
        self.was_used = true;
        let informers = *self.informers.get_or_insert_with(|| {
            tell(context.links.peers, context, || RequestMessage::WantWatches(true));
            context.timers.set(context.now() + IDLE_TIME, Timer::Watches);
            ShardSet::EMPTY
        });
        known | (context.links.peers - informers)
    }

    pub fn handle_timer(&mut self, context: &mut ShardContext) {
        // It waits for every answer, so that none is taken for the answer to a later wish.
        if std::mem::take(&mut self.was_used) || self.informers != Some(context.links.peers) {
            return context.timers.set(context.now() + IDLE_TIME, Timer::Watches);
        }
        self.informers = None;
        self.remote.retain(|(kind, _), _| *kind == ReplyKind::InOrder);
        self.remote.shrink_to_fit();
        tell(context.links.peers, context, || RequestMessage::WantWatches(false));
    }

    pub fn handle_wish(&mut self, from: ShardId, wants: bool, context: &mut ShardContext) {
        self.listeners.set(from, wants);
        if wants {
            let correlated = self.own.keys().filter(|(kind, _)| *kind == ReplyKind::Correlated);
            let topics = correlated.map(|(_, topic)| *topic).collect();
            context.links.send(from, LinkMessage::Request(RequestMessage::Watches(topics)));
        }
    }

    pub fn handle_list(&mut self, from: ShardId, topics: Vec<Fingerprint>) {
        self.informers = self.informers.map(|informers| informers | from.into());
        topics.into_iter().for_each(|it| self.handle_watch(from, ReplyKind::Correlated, it, true));
    }

    pub fn handle_watch(
        &mut self,
        from: ShardId,
        kind: ReplyKind,
        topic: Fingerprint,
        is_on: bool,
    ) {
        if kind == ReplyKind::InOrder || self.informers.is_some_and(|it| it.contains(from)) {
            let mut shards = self.remote.remove(&(kind, topic)).unwrap_or_default();
            shards.set(from, is_on);
            self.remote.extend((!shards.is_empty()).then_some(((kind, topic), shards)));
        }
    }
}
