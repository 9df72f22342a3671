//! The shard and its turn.
//!
//! A turn is `handle_time`, any number of other `handle_*` calls, `finish_turn`, and `poll_effect`
//! until it is empty. Handlers only queue output; `finish_turn` flushes each socket, each link and
//! the store once. Each submodule adds the methods for one kind of input.

mod backlog;
mod connect;
mod disconnect;
mod dispatch;
mod events;
mod exchange;
mod fan_out;
mod filter_lists;
mod herald;
mod input;
mod inspect;
mod logins;
mod peers;
mod publish;
mod reply;
mod restore;
mod retained;
mod route;
mod shared;
mod slow_readers;
mod subscribe;
mod sys_topics;

use std::collections::{BTreeMap, VecDeque};

use ahash::AHashMap;
use ringmq_codec::WireBuffer;
use ringmq_model::storage::{Change, Commit, Fetch, Recovered, StoreEvent};
use ringmq_model::{
    Call, CallId, ClientInfo, Clocks, ConnectionId, Counter, Outcome, QueueId, ShardId, Timestamp,
};

use self::backlog::Backlog;
use self::disconnect::Ending;
use self::herald::Herald;
use self::logins::Logins;
use self::retained::RetainedSet;
use crate::burst::Burst;
use crate::commons::Commons;
use crate::fence::{FenceId, Stage, Waiter};
use crate::group::Groups;
use crate::journal::Journal;
use crate::link::Links;
use crate::request::Requests;
use crate::routes::Routes;
use crate::session::{ConnectionKey, SessionId, Sessions};
use crate::timers::{Timer, Timers};
use crate::{Batch, Setup};

/// When a whole fleet times out at once, the rest is still served in between.
const TIMERS_PER_TURN: usize = 1024;

/// What a shard wants done. Effects must be carried out in order.
#[derive(Debug)]
pub enum Effect {
    Commit(Commit),
    Batch(ShardId, Batch),
    /// Answer with [`Shard::handle_sent`]. Until then the connection gets no other `Send`.
    Send(ConnectionId, WireBuffer),
    /// Write these bytes after any send under way, then close. This frees the id.
    Close(ConnectionId, WireBuffer),
    /// Bytes that still arrive are passed in as usual.
    PauseReading(ConnectionId),
    ResumeReading(ConnectionId),
    Answer(CallId, Outcome),
}

/// Who waits for a page from the store.
enum Reader {
    Session(ConnectionKey),
    Backlog(QueueId),
}

pub struct Shard {
    id: ShardId,
    setup: Setup,
    commons: Commons,
    sessions: Sessions,
    routes: Routes,
    /// Empty except while the bytes of one read, or one batch, are handled.
    burst: Burst,
    groups: Groups,
    links: Links,
    timers: Timers,
    logins: Logins,
    requests: Requests,
    herald: Herald,
    /// Empty except at the keeper.
    retained: RetainedSet,
    backlogs: BTreeMap<QueueId, Backlog>,
    fetches: AHashMap<u64, Reader>,
    effects: VecDeque<Effect>,
    /// Connections for which a wait may be over.
    woken: VecDeque<ConnectionKey>,
    /// Connections with more to do, which goes on next turn so that others are served meanwhile.
    yielded: Vec<ConnectionKey>,
    former_clients: VecDeque<ClientInfo>,
    /// Until this is synced, a crash could bring back a stored session that has ended.
    sessions_ended_by: FenceId,
    /// Tells apart connections, scans and fetches.
    serial: u64,
    started_at: Timestamp,
    sent_before_turn: u64,
    subscription_count: usize,
    shared_subscription_count: usize,
    has_hinted_at_filters: bool,
    has_work: bool,
    is_stopping: bool,
}

impl Shard {
    /// Every shard is given all of `recovered`, and takes its own part and a summary of the rest.
    pub fn new(id: ShardId, setup: Setup, recovered: &Recovered, clocks: Clocks) -> Self {
        let shard_count = setup.topology.shard_count();
        let journal = Journal::new(id, recovered.first_free_id, recovered.is_full);
        let mut shard = Self {
            id,
            commons: Commons::new(&setup, journal, clocks),
            sessions: Sessions::default(),
            routes: Routes::default(),
            burst: Burst::default(),
            groups: Groups::new(shard_count),
            links: Links::new(id, shard_count, setup.tuning),
            timers: Timers::default(),
            logins: Logins::default(),
            requests: Requests::default(),
            herald: Herald::default(),
            retained: RetainedSet::default(),
            backlogs: BTreeMap::new(),
            fetches: AHashMap::new(),
            effects: VecDeque::new(),
            woken: VecDeque::new(),
            yielded: Vec::new(),
            former_clients: VecDeque::new(),
            sessions_ended_by: FenceId::default(),
            serial: 0,
            started_at: clocks.steady,
            sent_before_turn: 0,
            subscription_count: 0,
            shared_subscription_count: 0,
            has_hinted_at_filters: false,
            has_work: true,
            is_stopping: false,
            setup,
        };
        shard.restore(recovered);
        shard
    }

    /// Timers fire in [`Self::finish_turn`], after input that may make them needless. Only tokens
    /// expire here, before any input that they would admit.
    #[inline]
    pub fn handle_time(&mut self, clocks: Clocks) {
        self.commons.clocks = clocks;
        self.expire_tokens();
    }

    /// The last [`Effect::Send`] is written. `spent` is its buffer, which will be used again.
    #[inline]
    pub fn handle_sent(&mut self, connection: ConnectionId, spent: WireBuffer) {
        self.commons.memory.recycle(spent);
        let Some(id) = self.sessions.of_connection(connection) else { return };
        let session = &mut self.sessions[id];
        let has_more = session.has_more_to_send();
        let connection = session.connected();
        connection.handle_sent(&mut self.commons);
        if has_more {
            connection.mark_dirty(&mut self.commons);
        }
        if std::mem::take(&mut connection.hold.awaits_output) {
            self.woken.push_back(connection.key);
        }
    }

    pub fn handle_store(&mut self, event: StoreEvent) {
        match event {
            StoreEvent::Synced(commit) => self.commons.journal.handle_synced(commit),
            StoreEvent::Full(is_full) => self.commons.journal.is_full = is_full,
            StoreEvent::Page { token, entries, next } => match self.fetches.remove(&token) {
                Some(Reader::Session(key)) => {
                    if let Some(session) = self.sessions.still_connected(key) {
                        session.load_page(entries, next, &mut self.commons);
                    }
                }
                Some(Reader::Backlog(queue)) => self.move_backlog_page(queue, &entries, next),
                None => {}
            },
        }
    }

    pub fn handle_call(&mut self, id: CallId, call: Call) {
        match call {
            Call::Sync => {
                self.commons.fences.wait(Stage::Synced, Waiter::Call { id, had_audience: true });
            }
            _ if self.is_stopping => self.answer(id, Outcome::Stopping),
            Call::Request(request) => self.start_request(id, request),
            Call::Publish { message, client_id } => self.publish_for_call(id, message, client_id),
        }
    }

    /// Closes every connection and ends every request. Turns must go on, on all shards, until
    /// each [`Self::is_settled`].
    pub fn handle_stop(&mut self) {
        self.is_stopping = true;
        self.stop_requests();
        for id in self.sessions.ids() {
            self.evict(id, Ending::SHUTDOWN);
        }
    }

    /// Whether all that this shard has sent is handled, and all that it has changed is stored.
    pub fn is_settled(&self) -> bool {
        self.herald.is_idle() && self.commons.fences.is_idle() && self.is_caught_up(Stage::Synced)
    }

    /// Whether this turn sends several messages each to many sockets. Writing those sockets takes
    /// milliseconds, and more messages would add next to nothing, so a moment's wait for them pays.
    pub fn is_broadcasting(&self) -> bool {
        const SOCKETS_MIN: usize = 256;
        let sockets = self.commons.dirty.len();
        sockets >= SOCKETS_MIN && self.sent_count() - self.sent_before_turn >= 2 * sockets as u64
    }

    fn sent_count(&self) -> u64 {
        [Counter::Qos0Sent, Counter::Qos1Sent, Counter::Qos2Sent]
            .map(|qos| self.commons.counters[qos])
            .iter()
            .sum()
    }

    pub fn finish_turn(&mut self) {
        self.woken.extend(self.yielded.drain(..));
        self.commons.fences.advance(&mut self.links, &self.commons.journal);
        while let Some(waiter) = self.commons.fences.pop_ready() {
            self.handle_waiter(waiter);
        }
        self.fire_timers();
        self.expire_retained();
        self.commons.memory.free_old_spares(self.commons.now());
        self.settle();
        debug_assert!(self.burst.is_empty());
        self.sent_before_turn = self.sent_count();

        let Commons { fences, journal, counters, .. } = &mut self.commons;
        if self.is_stopping && !self.links.is_all_confirmed() && fences.is_idle() {
            fences.want();
        }
        self.has_work = fences.close(&mut self.links, journal) || !self.yielded.is_empty();
        // The commit goes first, so that the store has each cause before its effects elsewhere.
        self.effects.extend(journal.take_commit().map(Effect::Commit));
        self.links.flush(fences, journal, counters, &mut self.effects);
    }

    #[inline]
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// When the next turn is due, if no input comes before.
    pub fn deadline(&self) -> Option<Timestamp> {
        if self.has_work {
            return Some(self.commons.now());
        }
        let Clocks { steady, wall, .. } = self.commons.clocks;
        let token_ends = self.logins.next_token_end().map(|at| steady + at.since(wall));
        [self.timers.next(), self.retained.next_expiry(), token_ends].into_iter().flatten().min()
    }

    fn handle_waiter(&mut self, waiter: Waiter) {
        match waiter {
            Waiter::Connection(key) => self.woken.push_back(key),
            Waiter::Call { id, had_audience: true } => self.answer(id, Outcome::Done),
            Waiter::Call { id, had_audience: false } => self.answer(id, Outcome::NoSubscribers),
            Waiter::EndRouting(id) => self.commons.journal.record(Change::EndRouting { id }),
            Waiter::Backlog(queue) => self.resume_backlog(queue),
        }
    }

    fn fire_timers(&mut self) {
        for _ in 0..TIMERS_PER_TURN {
            match self.timers.pop_due(self.commons.now()) {
                Some(Timer::Session(id)) => self.handle_session_timer(id),
                Some(Timer::Hold(key)) => self.pause_until(key, None),
                Some(Timer::Grace(key)) => self.woken.push_back(key),
                Some(Timer::Dispatch(call)) => self.time_out_dispatch(call),
                Some(Timer::Exchange(call)) => self.time_out_exchange(call),
                None => break,
            }
        }
    }

    /// Works off all that this turn's input has set in motion. Sockets are flushed last, so that
    /// each is written once.
    fn settle(&mut self) {
        loop {
            self.advance_herald();
            self.apply_slowdowns();
            if let Some(key) = self.commons.overflowed.pop() {
                self.evict_slow_reader(key);
            } else if let Some(key) = self.woken.pop_front() {
                self.wake(key);
            } else if self.commons.dirty.is_empty() {
                return;
            } else {
                let mut index = 0;
                while let Some(&id) = self.commons.dirty.get(index) {
                    self.flush(id);
                    index += 1;
                }
                self.commons.dirty.clear();
            }
        }
    }

    #[inline]
    fn flush(&mut self, id: SessionId) {
        let Some(session) =
            self.sessions.get_mut(id).filter(|session| session.connection.is_some())
        else {
            return;
        };
        if session.has_more_to_send() {
            self.send_more(id);
        }
        let session = &mut self.sessions[id];
        let has_more = session.has_more_to_send();
        let connection = session.connected();
        if let Some(output) = connection.take_output(&mut self.commons) {
            // The pump does not wake for a small send that completes at once.
            if has_more && !connection.has_room(&self.commons) {
                self.yielded.push(connection.key);
            }
            let (connection, len) = (connection.id, output.len() as u64);
            session.traffic.bytes_sent += len;
            self.commons.counters[Counter::BytesSent] += len;
            self.effects.push_back(Effect::Send(connection, output));
        }
    }

    fn send_more(&mut self, id: SessionId) {
        self.send_requests(id);
        let session = &mut self.sessions[id];
        if let Some(fetch) = session.send_waiting(&mut self.commons) {
            let reader = Reader::Session(session.connected().key);
            self.fetch(reader, fetch);
        }
        if self.sessions[id].wants_retained(&self.commons) {
            self.ask_for_retained(id);
        }
        self.review_congestion(id);
    }

    fn fetch(&mut self, reader: Reader, fetch: Fetch) {
        let token = self.fresh_serial();
        self.fetches.insert(token, reader);
        self.commons.journal.fetch(Fetch { token, ..fetch });
    }

    /// Whether a fence closed now would be at `stage` already.
    fn is_caught_up(&self, stage: Stage) -> bool {
        let journal = &self.commons.journal;
        self.links.is_all_confirmed()
            && (stage == Stage::Admitted || journal.has_synced(journal.latest_awaited()))
    }

    fn answer(&mut self, call: CallId, outcome: Outcome) {
        self.effects.push_back(Effect::Answer(call, outcome));
    }

    fn fresh_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
