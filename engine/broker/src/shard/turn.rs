//! The start and the end of a turn, and the input that comes from no client.

use ringmq_codec::WireBuffer;
use ringmq_model::storage::{Change, StoreEvent};
use ringmq_model::{Call, CallId, Clocks, ConnectionId, Counter, Outcome, Timestamp};

use super::Shard;
use crate::commit::PageReader;
use crate::context::ShardContext;
use crate::effect::Effect;
use crate::fence::Waiter;
use crate::ids::{SessionId, Stage};
use crate::presence::OnRouted;
use crate::session::DisconnectReason;
use crate::timers::Timer;

/// When a whole fleet times out at once, the rest is still served in between.
const TIMERS_PER_TURN: usize = 1024;

impl Shard {
    /// Timers fire in [`Self::finish_turn`], after input that may make them needless. Only tokens
    /// expire here, before any input that they would admit.
    #[inline]
    pub fn handle_time(&mut self, clocks: Clocks) {
        self.context.clocks = clocks;
        for _ in 0..TIMERS_PER_TURN {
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
            StoreEvent::Synced(number) => self.context.commit.handle_synced(number),
            StoreEvent::Full(is_full) => self.context.commit.is_full = is_full,
            StoreEvent::QueueSize(_) => {}
            StoreEvent::Page { token, entries, next } => {
                match self.context.commit.take_reader(token) {
                    Some(PageReader::Session(key)) => {
                        if let Some(mut client) = self.sessions.still_connected(key) {
                            client.load_page(entries, next, &mut self.context);
                        }
                    }
                    Some(PageReader::Backlog(queue)) => {
                        self.shared_groups().move_backlog_page(queue, &entries, next)
                    }
                    None => {}
                }
            }
        }
    }

    pub fn handle_call(&mut self, id: CallId, call: Call) {
        match call {
            Call::Sync => {
                _ = self.context.fences.wait(Stage::Synced, Waiter::Call { id, had_audience: true })
            }
            _ if self.context.is_stopping => self.context.answer(id, Outcome::Stopping),
            Call::Request(request) => self.sync_requests().start_request(id, request),
            Call::Publish { message, client_id } => {
                let (sender, answer) = (client_id.into(), OnRouted::Answer(id));
                self.internal_publishes.push_own(message, sender, answer, &mut self.context);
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
        self.internal_publishes.is_empty()
            && self.context.fences.is_idle()
            && self.context.is_caught_up(Stage::Synced)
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
        let ShardContext { woken, yielded, fences, links, commit, .. } = &mut self.context;
        woken.extend(yielded.drain(..));
        fences.advance(links, commit);
        while let Some(waiter) = self.context.fences.pop_ready() {
            self.handle_waiter(waiter);
        }
        self.fire_timers();
        self.retained.expire(&mut self.context);
        self.context.memory.free_old_spares(self.context.now());
        self.settle();
        debug_assert!(self.burst.is_empty());
        self.sent_before_turn = self.context.sent_count();

        let ShardContext { fences, links, commit, counters, effects, yielded, is_stopping, .. } =
            &mut self.context;
        if *is_stopping && !links.is_all_confirmed() && fences.is_idle() {
            fences.want();
        }
        self.has_work = fences.close(links, commit) || !yielded.is_empty();
        // The commit goes first, so that the store has each cause before its effects elsewhere.
        effects.extend(commit.take_commit().map(Effect::Commit));
        links.flush(fences.passed(), commit, counters, |to, batch| {
            effects.push_back(Effect::Batch(to, batch))
        });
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
            Waiter::EndRouting(id) => self.context.commit.record(Change::EndRouting { id }),
            Waiter::Backlog(queue) => self.shared_groups().resume_backlog(queue),
        }
    }

    fn fire_timers(&mut self) {
        for _ in 0..TIMERS_PER_TURN {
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
                None => break,
            }
        }
    }

    /// Works off all that this turn's input has set in motion. Sockets are flushed last, so that
    /// each is written once.
    fn settle(&mut self) {
        loop {
            self.route_internal_publishes();
            self.sessions.apply_slowdowns(&mut self.context);
            if let Some(key) = self.context.overflowed.pop() {
                self.close_slow_reader(key);
            } else if let Some(key) = self.context.woken.pop_front() {
                self.wake(key);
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
        if !client.session.scans.is_empty() && client.session.is_nearly_drained(&self.context) {
            self.replay().ask_for_pages(id);
        }
        if let Some(is_congested) = self.sessions.review_congestion(id, &mut self.context) {
            self.shared_groups().set_congested(id, is_congested);
        }
        if let Some(mut client) = self.sessions.connected(id) {
            client.flush(&mut self.context);
        }
    }
}
