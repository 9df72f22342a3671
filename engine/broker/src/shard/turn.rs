//! The start and the end of a turn, and the input that comes from no client.

use ringmq_codec::WireBuffer;
use ringmq_model::storage::{Change, StoreEvent};
use ringmq_model::{Author, Call, CallId, Clocks, ConnectionId, Counter, Outcome, Timestamp};

use super::Shard;
use crate::commit::PageReader;
use crate::context::ShardContext;
use crate::effect::Effect;
use crate::fence::Waiter;
use crate::ids::SessionId;
use crate::link::GroupMessage;
use crate::session::{DisconnectReason, WaitReason};
use crate::timers::Timer;

/// When a whole fleet times out or hangs up at once, the rest is still served in between. A turn
/// takes on so many of those in any case, and more while its budget lasts.
const ENDINGS_PER_TURN_MIN: usize = 16;
const ENDINGS_PER_TURN_MAX: usize = 1024;

impl Shard {
    /// Timers fire in [`Self::finish_turn`], after input that may make them needless. Only tokens
    /// expire here, before any input that they would admit.
    #[inline]
    pub fn handle_time(&mut self, clocks: Clocks) {
        self.context.clocks = clocks;
        self.context.work.begin_turn();
        for _ in 0..ENDINGS_PER_TURN_MAX {
            let Some(id) = self.context.timers.pop_expired_token(clocks.wall) else { return };
            self.expel(id, Counter::TokensExpired, DisconnectReason::TOKEN_EXPIRED);
        }
    }

    /// The last [`Effect::Send`] is written. `spent` is its buffer, which will be used again.
    #[inline]
    pub fn handle_sent(&mut self, connection: ConnectionId, spent: WireBuffer) {
        self.context.memory.recycle(spent);
        if let Some(mut client) = self.sessions.on_connection(connection) {
            client.handle_sent(&mut self.context);
        }
    }

    pub fn handle_store(&mut self, event: StoreEvent) {
        match event {
            StoreEvent::Synced(number) => {
                self.context.commit.handle_synced(number);
                self.resume_drain();
            }
            StoreEvent::Full(is_full) => {
                self.context.commit.is_full = is_full;
                if !is_full {
                    self.begin_drain_pass();
                }
            }
            StoreEvent::QueueSize(size) => self.queue_limit().handle_size(size),
            StoreEvent::Page { token, entries, next } => {
                match self.context.commit.take_reader(token) {
                    Some(PageReader::Session(key)) => {
                        if let Some(mut client) = self.sessions.still_connected(key) {
                            client.load_page(entries, next, &mut self.context);
                        }
                    }
                    Some(PageReader::Group(id, queue)) => {
                        self.shared_groups().load_page(id, queue, entries, next)
                    }
                    Some(PageReader::Abandoned(queue)) => {
                        self.shared_groups().move_abandoned_page(queue, &entries, next)
                    }
                    Some(PageReader::Trim(queue)) => self.queue_limit().trim(queue, &entries, next),
                    None => {}
                }
            }
        }
    }

    pub fn handle_call(&mut self, id: CallId, call: Call) {
        match call {
            Call::Sync => {
                _ = self
                    .context
                    .fences
                    .wait(self.context.everything(), Waiter::Call { id, had_audience: true })
            }
            _ if self.context.is_stopping => self.context.answer(id, Outcome::Stopping),
            Call::Request(request) => self.sync_requests().start_request(id, request),
            Call::Publish { message, client_id } => {
                self.handle_api_publish(id, &message, Author::broker(client_id.into()))
            }
        }
    }

    /// The caller is gone, and will get no outcome.
    pub fn handle_hangup(&mut self, call: CallId) {
        self.sync_requests().handle_hangup(call);
    }

    /// Closes every connection and ends every request. Turns must go on, on all shards, until
    /// each [`Self::is_settled`].
    pub fn handle_stop(&mut self) {
        self.context.is_stopping = true;
        self.sync_requests().stop_requests();
        self.sessions.ids().into_iter().for_each(|id| self.close(id, DisconnectReason::SHUTDOWN));
    }

    /// Whether all that this shard has sent is handled, and all that it has changed is stored.
    pub fn is_settled(&self) -> bool {
        let ShardContext { fences, links, commit, settled, .. } = &self.context;
        fences.is_idle()
            && links.is_all_confirmed()
            && commit.is_all_synced()
            && settled.is_empty()
            && self.deferred.is_empty()
    }

    /// Whether this turn has done its share, so that further batches should wait for the next.
    #[inline]
    pub fn is_turn_spent(&self) -> bool {
        self.context.work.is_turn_spent()
    }

    /// Whether it has sent itself a batch that it should be given before its clients' input.
    #[inline]
    pub fn awaits_own_batch(&self) -> bool {
        !self.loopback.is_empty()
    }

    /// Whether this turn sends several messages each to many sockets. Writing those sockets takes
    /// milliseconds, and more messages would add next to nothing, so a moment's wait for them pays.
    pub fn is_broadcasting(&self) -> bool {
        const SOCKETS_MIN: usize = 256;
        let sockets = self.context.dirty.len();
        sockets >= SOCKETS_MIN
            && self.context.sent_count() - self.sent_before_turn >= 2 * sockets as u64
    }

    pub fn finish_turn(&mut self) {
        let ShardContext { fences, links, commit, .. } = &mut self.context;
        fences.advance(links, commit);
        while let Some(waiter) = self.context.fences.pop_ready() {
            self.handle_waiter(waiter);
        }
        self.fire_timers();
        self.close_ended();
        self.resume_overspent();
        self.continue_review();
        if self.sessions.has_leftovers()
            && let Some(id) = self.subscribing().continue_endings()
        {
            self.deferred.note_ended(id);
        }
        self.fan_out().continue_deferred();
        self.retained.expire(&mut self.context);
        self.context.memory.free_old_spares(self.context.now());
        let context = &mut self.context;
        let count = context.dirty_from_broadcast.len();
        let due = ..count.min(context.setup.tuning.broadcast_sockets_per_turn);
        context.dirty.extend(context.dirty_from_broadcast.drain(due));
        self.settle();
        debug_assert!(self.burst.is_empty());
        self.sent_before_turn = self.context.sent_count();
        self.routes.announce(&mut self.context);
        self.retained.review_room(&mut self.context);
        self.hand_over();
    }

    /// Closes this turn's fences, and makes effects of its commit and its batches.
    fn hand_over(&mut self) {
        let context = &mut self.context;
        if context.is_stopping && !context.links.is_all_confirmed() && context.fences.is_idle() {
            context.fences.want(context.everything());
        }
        context.woken.extend(context.yielded.drain(..));
        self.has_work = context.fences.close(&mut context.links, &context.commit)
            || !context.woken.is_empty()
            || !context.ended.is_empty()
            || (!context.overspent.is_empty() && context.work.has_room_for_overspent())
            || !context.dirty_from_broadcast.is_empty()
            || !self.deferred.is_empty()
            || self.sessions.has_leftovers()
            || self.review.is_some();
        // The commit goes first, so that the store has each cause before its effects elsewhere.
        let ShardContext { links, commit, counters, effects, .. } = context;
        effects.extend(commit.take_commit().map(Effect::Commit));
        if links.take_common_order() {
            let mut batches = Vec::new();
            links.flush(commit, counters, |to, batch| batches.push((to, batch)));
            effects.push_back(Effect::OrderedBatches(batches));
        } else {
            links.flush(commit, counters, |to, batch| effects.push_back(Effect::Batch(to, batch)));
        }
    }

    #[inline]
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.context.effects.pop_front()
    }

    /// When the next turn is due, if no input comes before.
    pub fn deadline(&self) -> Option<Timestamp> {
        if self.has_work {
            return Some(self.context.now());
        }
        let timer = self.context.timers.next(&self.context.clocks);
        timer.into_iter().chain(self.retained.next_expiry()).min()
    }

    fn handle_waiter(&mut self, waiter: Waiter) {
        match waiter {
            Waiter::Connection(key) => self.context.woken.push_back(key),
            Waiter::Call { id, had_audience: true } => self.context.answer(id, Outcome::Done),
            Waiter::Call { id, had_audience: false } => {
                self.context.answer(id, Outcome::NoSubscribers)
            }
            Waiter::Work(key) => {
                self.context.work.note_caught_up();
                self.context.overspent.push_back(key);
            }
            Waiter::EndRouting(id) => self.context.commit.record(Change::EndRouting { id }),
            Waiter::Membership(shard, key) => {
                self.shared_groups().tell(shard, GroupMessage::InForce(key))
            }
            Waiter::Abandoned(queue) => self.shared_groups().continue_abandoned(queue),
            Waiter::Trimmed(queue) => self.queue_limit().end_trim(queue),
        }
    }

    #[inline]
    fn has_time_after(&self, ending_count: usize) -> bool {
        ending_count < ENDINGS_PER_TURN_MIN
            || (ending_count < ENDINGS_PER_TURN_MAX && !self.is_turn_spent())
    }

    fn close_ended(&mut self) {
        let mut count = 0;
        while self.has_time_after(count)
            && let Some(key) = self.context.ended.pop_front()
        {
            self.wake(key);
            count += 1;
        }
    }

    fn resume_overspent(&mut self) {
        while self.context.work.has_room_for_overspent()
            && let Some(key) = self.context.overspent.pop_front()
        {
            if let Some(client) = self.sessions.still_connected(key) {
                client.connection.end_wait(WaitReason::Work, &mut self.context);
                self.wake(key);
            }
            if self.is_turn_spent() {
                return;
            }
        }
    }

    fn fire_timers(&mut self) {
        let mut count = 0;
        while self.has_time_after(count) {
            count += 1;
            match self.context.timers.pop_due(self.context.now()) {
                Some(Timer::Session(id)) => self.handle_session_timer(id),
                Some(Timer::Pause(key)) => {
                    if let Some(client) = self.sessions.still_connected(key) {
                        client.connection.pause_until(None, &mut self.context);
                    }
                }
                Some(Timer::Grace(key)) => self.context.woken.push_back(key),
                Some(Timer::Dispatch(call)) => self.sync_requests().time_out_dispatch(call),
                Some(Timer::DeviceRequest(call)) => self.sync_requests().time_out_at_device(call),
                Some(Timer::Watches) => self.sync_requests().review_watches(),
                Some(Timer::Group(id)) => self.shared_groups().handle_timer(id),
                Some(Timer::Drain) => self.handle_drain_timer(),
                Some(Timer::HeldWill(id)) => self.publish_held_will(id),
                None => break,
            }
        }
    }

    /// Works off all that this turn's input has set in motion. Sockets are flushed last, so that
    /// each is written once.
    fn settle(&mut self) {
        loop {
            self.sessions.apply_slowdowns(&mut self.context);
            if let Some(key) = self.context.overflowed.pop() {
                self.close_slow_reader(key);
            } else if let Some(key) = self.context.woken.pop_front() {
                self.wake(key);
            } else if !self.context.settled.is_empty() {
                self.shared_groups().report_settled();
            } else if self.groups.has_dirty() {
                self.shared_groups().review_dirty();
            } else if self.context.dirty.is_empty() {
                return;
            } else {
                let mut index = 0;
                while let Some(&id) = self.context.dirty.get(index) {
                    self.flush(id);
                    index += 1;
                }
                self.context.dirty.clear();
            }
        }
    }

    #[inline]
    fn flush(&mut self, id: SessionId) {
        match self.sessions.connected(id) {
            Some(mut client) if !client.session.has_more_to_send() => {
                client.flush(&mut self.context)
            }
            Some(_) => self.refill_and_flush(id),
            None => {}
        }
    }

    fn refill_and_flush(&mut self, id: SessionId) {
        self.sync_requests().send_requests(id);
        let Some(mut client) = self.sessions.connected(id) else { return };
        client.send_waiting(&mut self.context);
        if !client.session.scans.is_empty() {
            self.replay().ask_for_pages(id);
        }
        if self.sessions.review_congestion(id, &mut self.context) {
            self.shared_groups().report_change(id);
        }
        if let Some(mut client) = self.sessions.connected(id) {
            client.flush(&mut self.context);
        }
    }
}
