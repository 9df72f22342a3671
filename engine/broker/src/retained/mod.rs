//! Retained messages (3.3.1.3).
//!
//! One shard, the *retained shard*, holds them all. It retains and routes a message in one
//! step, and what it replays to a new subscriber travels on the same links as live messages. So
//! that subscriber misses no update and never ends on a stale value.

mod replay;

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

pub use replay::Replay;
use ringmq_codec::Strictness;
use ringmq_matching::TopicMap;
use ringmq_model::storage::Change;
use ringmq_model::{Author, Counter, Message, MessageId, MessageRef, Retained, Timestamp};

use crate::context::ShardContext;
use crate::link::RetainedPage;
use crate::sys_topics::description_for;

/// The topics that one page may look at, and that one turn may expire.
const STEPS_MAX: usize = 4096;

/// Empty on every other shard.
#[derive(Default)]
pub struct RetainedSet {
    messages: TopicMap<Retained>,
    expiries: BTreeSet<(Timestamp, Box<[u8]>)>,
}

impl RetainedSet {
    /// What was stored without strict mode stays, but its operator should know.
    pub fn restore(&mut self, stored: &[Retained], strictness: Strictness) {
        stored.iter().for_each(|retained| self.set(retained));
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
        self.set(&retained);
        // Also when there was nothing to clear: an earlier clearing may not be synced yet.
        context.commit.record(Change::Retain { id, retained });
        context.count(Counter::Retained);
    }

    /// An empty payload deletes [MQTT-3.3.1-6].
    fn set(&mut self, retained: &Retained) {
        let MessageRef { topic, payload, expires_at, .. } = retained.message.view();
        let old = if payload.is_empty() {
            self.messages.remove(topic)
        } else {
            self.messages.insert(topic, retained.clone())
        };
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
        for _ in 0..STEPS_MAX {
            match self.expiries.first() {
                Some((at, topic)) if *at <= context.now() => self.delete(&topic.clone(), context),
                _ => return,
            };
        }
    }

    pub fn read_page(
        &self,
        filter: &[u8],
        after: Option<&[u8]>,
        bytes_max: usize,
        context: &ShardContext,
    ) -> RetainedPage {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        if after.is_none() {
            messages.extend(description_for(filter, context).map(|it| (it, Arc::from(""))));
        }
        let next =
            self.messages.scan(filter, after, STEPS_MAX, |_, Retained { message, author, .. }| {
                if !message.view().has_expired(context.now()) {
                    bytes += message.size() + size_of::<Retained>();
                    messages.push((message.clone(), Arc::clone(&author.client_id)));
                }
                if bytes < bytes_max { Continue(()) } else { Break(()) }
            });
        RetainedPage { messages, next }
    }
}
