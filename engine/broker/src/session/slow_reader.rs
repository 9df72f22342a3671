//! A reader that has fallen behind is *congested*. For a short grace its publishers are paused.
//! After that they go on, and its queue's limit applies. The grace is what is left of its allowance.

use ahash::RandomState;
use indexmap::IndexSet;
use ringmq_model::{Counter, ListeningTime, Timestamp};

use super::delivery::Loss;
use super::outbox::rest_after_pass;
use super::{Connected, Queued, Session, Sessions, WaitReason};
use crate::context::ShardContext;
use crate::ids::{Publisher, SessionId};
use crate::link::LinkMessage;
use crate::timers::Timer;

const QUEUE_FULL: Loss =
    (Counter::DroppedQueueFull, "dropped a QoS 0 message, as its reader's queue is full");

pub struct Congestion {
    grace_ends: ListeningTime,
    paused: IndexSet<Publisher, RandomState>,
    /// Its groups know.
    is_announced: bool,
    /// The queue has gone past its limit, which is enforced when the grace ends.
    is_over_limit: bool,
    timer: Option<Timestamp>,
    /// When the queue may next be searched for expired messages.
    next_pass_at: Timestamp,
    /// When the log was last offered one of its drops.
    logged_at: Option<Timestamp>,
}

impl Session {
    pub fn is_announced_as_congested(&self) -> bool {
        self.outbox.congestion.as_ref().is_some_and(|congestion| congestion.is_announced)
    }

    /// Of the last message that waits, if that is in memory.
    pub fn newest_topic(&self) -> Option<&[u8]> {
        self.outbox.newest().map(|queued| queued.body.message.view().topic)
    }
}

impl Connected<'_> {
    /// An empty queue takes any message, so that no limit keeps a large one from a quick reader.
    pub fn is_full(&self, more_bytes: usize, context: &ShardContext) -> bool {
        let waiting = self.session.outbox.limited_bytes;
        waiting > 0
            && waiting + self.connection.unsent_bytes() + more_bytes > context.client_bytes_max()
    }

    /// Whether the queue takes a message that has no other place to wait.
    pub(super) fn make_room(&mut self, more_bytes: usize, context: &mut ShardContext) -> bool {
        if self.is_full(more_bytes, context) {
            self.drop_expired(context);
        }
        if !self.is_full(more_bytes, context) {
            return true;
        }
        // A pause stops no message that is on its way already, and those can be more than the limit.
        let congestion = self.congestion(context);
        let is_in_grace = context.clocks.listening < congestion.grace_ends && !context.is_crowded();
        congestion.is_over_limit |= is_in_grace;
        is_in_grace
    }

    /// For a QoS 0 message that found no room. There can be millions a second, and judging one for the
    /// log costs more than delivering it, so only the first of each millisecond can get a warning.
    pub(super) fn drop_for_lack_of_room(&mut self, topic: &[u8], context: &mut ShardContext) {
        let now = context.now();
        if self.congestion(context).logged_at.replace(now) == Some(now) && context.skip_refusal() {
            self.session.count_drop(QUEUE_FULL.0, context);
        } else {
            self.session.note_loss(QUEUE_FULL, topic, context);
        }
    }

    fn congestion(&mut self, context: &mut ShardContext) -> &mut Congestion {
        self.connection.mark_dirty(context);
        let (now, whole) = (context.clocks.listening, context.setup.settings.slow_reader_grace.0);
        self.session.outbox.congestion.get_or_insert_with(|| {
            Box::new(Congestion {
                grace_ends: now + self.session.allowance.take(whole, whole, now),
                paused: IndexSet::default(),
                is_announced: false,
                is_over_limit: false,
                timer: None,
                next_pass_at: context.now(),
                logged_at: None,
            })
        })
    }

    fn drop_expired(&mut self, context: &mut ShardContext) {
        let (now, len) = (context.now(), self.session.outbox.memory_len());
        let congestion = self.congestion(context);
        if congestion.next_pass_at <= now {
            congestion.next_pass_at = now + rest_after_pass(len);
            let (unsent_from, outbox) = (self.session.outbox.unsent_from, &mut self.session.outbox);
            for queued in
                outbox.remove_if(|it| it.has_expired(now, unsent_from), &mut context.memory)
            {
                self.discard_queued(&queued, Counter::DroppedExpired, context);
            }
        }
    }

    /// Treats what was taken past the limit as if it had come after the grace.
    fn enforce_limit(&mut self, context: &mut ShardContext) {
        self.drop_expired(context);
        let room = context.limits.client_bytes.saturating_sub(self.connection.unsent_bytes());
        let (mut kept_bytes, mut has_overflowed) = (0, false);
        let is_dropped = |queued: &Queued| {
            let fits = queued.is_paced || kept_bytes == 0 || kept_bytes + queued.bytes() <= room;
            let is_dropped = !fits && !queued.options.qos.is_acknowledged();
            has_overflowed |= !fits && !is_dropped;
            kept_bytes += if is_dropped || queued.is_paced { 0 } else { queued.bytes() };
            is_dropped
        };
        for queued in self.session.outbox.remove_if(is_dropped, &mut context.memory) {
            self.session.note_loss(QUEUE_FULL, queued.body.message.view().topic, context);
        }
        if has_overflowed && self.session.queue.is_none() {
            context.overflowed.push(self.connection.key);
        }
    }

    pub(super) fn slow_down(&mut self, publisher: Publisher, context: &mut ShardContext) {
        let congestion = self.congestion(context);
        let until = context.clocks.when(congestion.grace_ends);
        if context.now() < until
            && publisher.session().is_some()
            && context.slowdowns.last() != Some(&(publisher, until))
        {
            congestion.paused.insert(publisher);
            context.slowdowns_end = context.slowdowns_end.max(until);
            context.slowdowns.push((publisher, until));
        }
    }
}

impl Sessions {
    /// Runs whenever a reader with a queue has been sent what it can take. Returns whether its groups
    /// must be told that it has fallen behind or caught up.
    pub fn review_congestion(&mut self, id: SessionId, context: &mut ShardContext) -> bool {
        let Some(mut client) = self.connected(id) else { return false };
        let outbox = &mut client.session.outbox;
        let has_caught_up = outbox.memory_bytes() <= context.client_bytes_max() / 8;
        let Some(congestion) = outbox.congestion.as_mut() else { return false };
        if has_caught_up {
            return self.end_congestion(id, context);
        }
        let is_news = !std::mem::replace(&mut congestion.is_announced, true);
        if congestion.is_over_limit {
            congestion.is_over_limit = context.clocks.listening < congestion.grace_ends;
            let due =
                congestion.is_over_limit.then_some(context.clocks.when(congestion.grace_ends));
            context.timers.reset(&mut congestion.timer, due, Timer::Grace(client.connection.key));
            if due.is_none() {
                client.enforce_limit(context);
            }
        }
        is_news
    }

    /// Lets the reader's publishers go on. Returns what [`Self::review_congestion`] does.
    pub fn end_congestion(&mut self, id: SessionId, context: &mut ShardContext) -> bool {
        let Some(client) = self.connected(id) else { return false };
        let Some(mut congestion) = client.session.outbox.congestion.take() else { return false };
        context.timers.reset(&mut congestion.timer, None, Timer::Grace(client.connection.key));
        client.session.allowance.give_back(congestion.grace_ends.since(context.clocks.listening));
        if context.clocks.listening < congestion.grace_ends {
            self.apply_slowdowns(context);
            for publisher in congestion.paused {
                self.pause_publisher(publisher, Timestamp::default(), context);
            }
        }
        congestion.is_announced
    }

    #[inline]
    pub fn apply_slowdowns(&mut self, context: &mut ShardContext) {
        while let Some((publisher, until)) = context.slowdowns.pop() {
            self.pause_publisher(publisher, until, context);
        }
    }

    /// Pauses a publisher on any shard. A time that has passed ends the pause.
    pub fn pause_publisher(
        &mut self,
        publisher: Publisher,
        until: Timestamp,
        context: &mut ShardContext,
    ) {
        let Some((shard, id)) = publisher.session() else { return };
        if shard != context.shard {
            return context.links.send(shard, LinkMessage::Pause { publisher, until });
        }
        let Some(Connected { session, connection }) = self.connected(id) else { return };
        let (now, is_paused) = (context.now(), connection.waits_for(WaitReason::Pause));
        if session.client_hash != publisher.client_hash || (until > now) == is_paused {
            return;
        }
        if let Some(end) = connection.pause_end() {
            connection.allowance.give_back(end.since(now));
            return connection.pause_until(None, context);
        }
        let whole = 2 * context.setup.settings.slow_reader_grace.0;
        let pause = connection.allowance.take(until.since(now), whole, context.clocks.listening);
        if !pause.is_zero() {
            context.count(Counter::PublishersSlowed);
            connection.pause_until(Some(now + pause), context);
        }
    }
}
