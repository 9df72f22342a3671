//! Retained messages (3.3.1.3).
//!
//! A topic's *home* keeps its retained message. The publisher's shard routes the message as it does
//! any other, and sends the home a copy. That turn is in the common order, as are those that ask for
//! a page of a replay or send one. So the home and all subscribers agree on which value is the last.

mod recent_updates;
mod replay;
mod room;
mod search;

use std::collections::BTreeSet;

pub use replay::Replay;
use ringmq_matching::TopicMap;
use ringmq_model::storage::Change;
use ringmq_model::{
    Author, Counter, Message, MessageId, MessageRef, Retained, ShardSet, Timestamp,
};

use self::recent_updates::RecentUpdates;
use crate::context::ShardContext;
use crate::message::RoutedMessage;

/// The messages that one turn may expire.
const EXPIRIES_PER_TURN: usize = 1024;

pub struct RetainedSet {
    /// Those whose home is this shard.
    messages: TopicMap<Retained>,
    expiries: BTreeSet<(Timestamp, Box<[u8]>)>,
    /// The shards that have no memory left for more, as far as this one has heard.
    full_homes: ShardSet,
    /// By home.
    recent: Box<[RecentUpdates]>,
}

impl RetainedSet {
    pub fn restore(stored: &[Retained], context: &mut ShardContext) -> Self {
        let topology = context.setup.topology.clone();
        let mut set = Self {
            messages: TopicMap::default(),
            expiries: BTreeSet::new(),
            full_homes: ShardSet::EMPTY,
            recent: (0..topology.shard_count()).map(|_| RecentUpdates::default()).collect(),
        };
        for retained in stored {
            if topology.home_of_topic(retained.message.view().topic) == context.shard {
                set.set(retained, context);
            }
        }
        set
    }

    /// What was stored without strict mode stays, but its operator should know.
    pub fn warn_of_refusable(stored: &[Retained], context: &ShardContext) {
        let strictness = context.setup.settings.strictness();
        let messages = stored.iter().map(|retained| retained.message.view());
        let mut refusable = messages.filter(|it| !strictness.accepts(it.topic, it.properties));
        if let Some(first) = refusable.next() {
            tracing::warn!(
                count = 1 + refusable.count(),
                example = &*String::from_utf8_lossy(first.topic),
                "some retained messages hold characters that mqtt.strict_mode refuses, and common \
                 clients disconnect when they get one; delete them through the HTTP API"
            );
        }
    }

    /// Some may have just expired.
    pub fn messages(&self) -> &TopicMap<Retained> {
        &self.messages
    }

    pub fn retain(
        &mut self,
        id: MessageId,
        message: Message,
        author: Author,
        context: &mut ShardContext,
    ) {
        let retained = Box::new(Retained { message, author, published_at: context.clocks.wall });
        self.set(&retained, context);
        // Also when there was nothing to clear: an earlier clearing may not be synced yet.
        context.commit.record(Change::Retain { id, retained });
        context.count(Counter::Retained);
    }

    /// An empty payload deletes [MQTT-3.3.1-6].
    fn set(&mut self, retained: &Retained, context: &mut ShardContext) {
        let MessageRef { topic, payload, expires_at, .. } = retained.message.view();
        let old = if payload.is_empty() {
            self.messages.remove(topic)
        } else {
            self.messages.insert(topic, retained.clone())
        };
        context.state.replace(old.as_ref().map_or(0, room::bytes_of), room::bytes_of(retained));
        if let Some(expiry) = old.as_ref().and_then(|old| old.message.view().expires_at) {
            self.expiries.remove(&(expiry, topic.into()));
        }
        if let Some(expiry) = expires_at.filter(|_| !payload.is_empty()) {
            self.expiries.insert((expiry, topic.into()));
        }
    }

    /// Subscribers are not told. Returns whether there was one.
    pub fn delete(&mut self, topic: &[u8], context: &mut ShardContext) -> bool {
        let Some(author) = self.messages.get(topic).map(|it| it.author.clone()) else {
            return false;
        };
        let message = MessageRef { topic, retain: true, ..MessageRef::default() }.to_message();
        self.retain(context.commit.fresh_message_id(), message, author, context);
        true
    }

    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.expiries.first().map(|(at, _)| *at)
    }

    pub fn expire(&mut self, context: &mut ShardContext) {
        for _ in 0..EXPIRIES_PER_TURN {
            match self.expiries.first() {
                Some((at, topic)) if *at <= context.now() => self.delete(&topic.clone(), context),
                _ => return,
            };
        }
    }

    /// For a message with the retain flag that has come over a link to be delivered.
    pub fn note_update(&mut self, routed: &mut RoutedMessage<'_>, context: &ShardContext) {
        self.recent[context.setup.topology.home_of_topic(routed.message.topic).index()]
            .note(routed);
    }
}
