//! One shard's event loop. A turn is:
//!
//! 1. Wait in the ring.
//! 2. Pass bytes and mail to the shard, to HTTP streams and to pending connections.
//! 3. Spend a bounded time on handshakes, logins and reload checks.
//! 4. Run the tasks, so that an HTTP request becomes a call.
//! 5. Finish the shard's turn, and carry out its effects.
//! 6. Run the tasks again, so that an outcome becomes an HTTP response.
//!
//! The modules below never see the [`EventLoop`]. Each is lent only what it may touch.

mod admission;
mod dispatch;
mod establish;
mod http_streams;
mod refusals;
mod reload;
mod sockets;

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use ringmq_broker::{Effect, Shard};
use ringmq_model::{Clocks, ListeningTime};
use ringmq_ring::{Event, Gather, Ring};
use rustix::time::{ClockId, clock_gettime};

use self::{
    admission::{Admission, Admitted, PendingConnections},
    dispatch::Dispatch,
    establish::Establish,
    http_streams::HttpStreams,
    refusals::Refusals,
    reload::ReloadChecks,
    sockets::Sockets,
};
use crate::{
    clock::wall_time,
    control::Shared,
    local::{HttpService, Local},
    mailbox::{Mail, Mailer},
    stats::ShardLoad,
};

/// Further mail waits a turn, so that the sockets are not neglected.
const MAIL_PER_TURN_MAX: usize = 1024;
/// Step 3 gets as long as the rest of the last turn took, within these bounds.
const SLICE_MIN: Duration = Duration::from_micros(500);
const SLICE_MAX: Duration = Duration::from_millis(10);
/// How often, and for how long each time, a turn waits for more input before a broadcast.
const BROADCAST_WAITS_MAX: usize = 6;
const BROADCAST_WAIT: Duration = Duration::from_micros(200);
/// Reading a thread's CPU time is a system call.
const LOAD_INTERVAL: Duration = Duration::from_millis(100);
/// A sleep notices neither a step of the wall clock nor a suspend, and hides a shorter pause. So
/// while anything has a deadline, the clocks are read this often.
const SLEEP_MAX: Duration = Duration::from_millis(250);
/// How often the thread gives up its pages of memory that other threads have emptied.
const COLLECT_INTERVAL: Duration = Duration::from_secs(5);
/// How long the last bytes may take to leave when the broker stops.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(1);

pub(crate) struct EventLoop {
    shard: Shard,
    sockets: Sockets,
    gather: Gather,
    shared: Arc<Shared>,
    local: Local,
    mailer: Mailer,
    http_streams: HttpStreams,
    pending: PendingConnections,
    refusals: Refusals,
    reload: ReloadChecks,
    /// When step 3 ran out of time, if it did in the last turn.
    slice_ended_at: Option<Instant>,
    turns: u64,
    load_due: ListeningTime,
    is_stopping: bool,
    exit_by: Option<ListeningTime>,
}

impl EventLoop {
    pub fn new(shard: Shard, ring: Ring, local: Local, http: Arc<dyn HttpService>) -> Self {
        let shared = local.control().0.clone();
        Self {
            shard,
            sockets: Sockets::new(ring),
            gather: Gather::new(Gather::DEFAULT_WINDOW_MAX, Instant::now()),
            mailer: Mailer::new(shared.mailboxes.clone()),
            http_streams: HttpStreams::new(http.start(local.clone())),
            pending: PendingConnections::default(),
            refusals: Refusals::new(shared.clone()),
            reload: ReloadChecks::new(shared.access()),
            slice_ended_at: None,
            turns: 0,
            load_due: ListeningTime(0),
            is_stopping: false,
            exit_by: None,
            shared,
            local,
        }
    }

    pub fn run(mut self) {
        let mut gather = Duration::ZERO;
        let mut timeout = Some(Duration::ZERO);
        let mut collect_at = Instant::now() + COLLECT_INTERVAL;
        while !self.may_exit() {
            self.wait(timeout.or(Some(COLLECT_INTERVAL)), gather);
            let instant = Instant::now();
            if instant >= collect_at {
                collect_at = instant + COLLECT_INTERVAL;
                mimalloc::collect(false);
            }
            let mut clocks = self.local.clocks();
            clocks.advance(self.shared.clock.now(), wall_time(), timeout.unwrap_or(Duration::MAX));
            self.turn(clocks);
            (timeout, gather) = (self.timeout(), self.gather.window(instant));
        }
        self.shared.mailbox(self.local.shard()).close();
    }

    fn turn(&mut self, clocks: Clocks) {
        self.local.0.timers.set_clocks(clocks);
        self.shard.handle_time(clocks);
        self.refresh_access();
        if self.shard.awaits_own_batch() {
            self.handle_mail();
        }
        self.handle_events();
        self.wait_for_more_publishes();
        self.run_slice();
        self.admission().close_overdue();

        self.local.0.timers.fire();
        self.local.0.tasks.run();
        self.local.0.calls.hand_to(&mut self.shard);
        self.shard.finish_turn();
        while let Some(effect) = self.shard.poll_effect() {
            self.handle_effect(effect);
        }
        self.mailer.flush();
        self.local.0.tasks.run();
        if self.exit_by.is_some() {
            self.local.0.tasks.cancel_all();
        }
        self.http_streams.flush(&mut self.sockets);
        self.report_load();
    }

    /// Returns whether there were any.
    fn handle_events(&mut self) -> bool {
        let mut had_events = false;
        while let Some(event) = self.sockets.ring.next_event() {
            had_events = true;
            self.dispatch().prefetch_upcoming();
            match event {
                Event::Received { socket, chunk } => {
                    self.gather.record(socket);
                    match self.sockets.is_pending(socket) {
                        true => self.admission().handle_received(socket, &chunk),
                        false => self.dispatch().handle_received(socket, &chunk),
                    }
                }
                Event::Sent { socket, buffer } => self.dispatch().handle_sent(socket, buffer),
                Event::Ended { socket, .. } => match self.sockets.is_pending(socket) {
                    true => self.admission().handle_ended(socket),
                    false => self.dispatch().handle_ended(socket),
                },
                Event::Released { socket, fd } => self.admission().handle_released(socket, fd),
                Event::Doorbell => self.handle_mail(),
            }
        }
        had_events
    }

    fn handle_mail(&mut self) {
        let id = self.local.shard();
        for _ in 0..MAIL_PER_TURN_MAX {
            let Some(mail) = self.shared.mailbox(id).pop() else { return };
            match mail {
                Mail::Batch(from, batch) => {
                    self.gather.record_mail();
                    self.shard.handle_batch(from, batch);
                    if self.shard.is_turn_spent() {
                        break;
                    }
                }
                Mail::Store(event) => self.shard.handle_store(event),
                Mail::Accepted(accepted) => {
                    self.refresh_access();
                    self.admit(|admission| admission.handle_accepted(accepted));
                }
                Mail::AuthResult { socket, serial, result } => {
                    self.admit(|admission| admission.handle_auth_result(socket, serial, *result));
                }
                Mail::Handover(handover) => {
                    self.admit(|admission| Some(admission.handle_handover(*handover)));
                }
                Mail::Visit(visit) => visit(&mut self.shard),
                Mail::Call(call, caller) => self.local.call_for(*call, caller),
                Mail::Wake(task) => self.local.0.tasks.wake(task),
                Mail::Stop => {
                    self.is_stopping = true;
                    self.admission().close_all();
                    self.shard.handle_stop();
                }
                Mail::Exit => self.exit_by = Some(self.now() + DRAIN_TIME_MAX),
            }
        }
        self.mailer.wake(id);
    }

    /// A broadcast costs one send for each subscriber, however many messages it holds. Without
    /// this wait, publishers that once fell into different turns would stay there and each pay it.
    fn wait_for_more_publishes(&mut self) {
        for _ in 0..BROADCAST_WAITS_MAX {
            if !self.shard.is_broadcasting() {
                return;
            }
            self.wait(Some(BROADCAST_WAIT), BROADCAST_WAIT);
            if !self.handle_events() {
                return;
            }
        }
    }

    /// Step 3 of the turn.
    #[inline]
    fn run_slice(&mut self) {
        let has_work = |this: &Self| this.pending.has_work() || this.reload.has_work();
        let last_ended_at = self.slice_ended_at.take();
        if !has_work(self) {
            return;
        }
        let start = Instant::now();
        let other_work = last_ended_at.map_or(Duration::ZERO, |at| start - at);
        let end = start + other_work.clamp(SLICE_MIN, SLICE_MAX);
        while has_work(self) && self.slice_ended_at.is_none() {
            if let Some(socket) = self.reload.check_next(&self.sockets, &mut self.refusals) {
                self.dispatch().handle_revoked(socket);
            }
            self.admit(|admission| admission.start_next_login());
            self.admit(|admission| admission.continue_next_handshake());
            self.slice_ended_at = Some(Instant::now()).filter(|&now| now >= end);
        }
    }

    #[inline]
    fn handle_effect(&mut self, effect: Effect) {
        let (id, sockets) = (self.local.shard(), &mut self.sockets);
        match effect {
            Effect::Send(connection, buffer) => sockets.send(sockets.socket_of(connection), buffer),
            Effect::Close(connection, last) => {
                sockets.close(sockets.socket_of(connection), last);
                self.shared.meters.connections.fetch_sub(1, Ordering::Relaxed);
            }
            Effect::PauseReading(connection) => sockets.ring.pause(sockets.socket_of(connection)),
            Effect::ResumeReading(connection) => sockets.ring.resume(sockets.socket_of(connection)),
            Effect::Batch(to, batch) => self.mailer.post(to, Mail::Batch(id, batch)),
            Effect::OrderedBatches(batches) => {
                // Only the pushes happen under the lock. The receivers are woken afterwards.
                let _order = self.shared.common_order.lock().expect("no holder panics");
                batches.into_iter().for_each(|(to, it)| self.mailer.post(to, Mail::Batch(id, it)));
            }
            Effect::Commit(commit) => self.shared.store.submit(id, commit),
            Effect::Answer(call, outcome) => self.local.0.calls.answer(call, outcome),
        }
    }

    /// Runs one step of admission, and establishes the connection that it admits, if any.
    fn admit(&mut self, step: impl FnOnce(&mut Admission) -> Option<Admitted>) {
        let Some(admitted) = step(&mut self.admission()) else { return };
        self.refresh_access();
        let is_stopping = self.is_stopping;
        let Self { sockets, shard, refusals, http_streams, reload, shared, .. } = self;
        Establish { sockets, shard, refusals, http_streams, reload, shared, is_stopping }
            .run(admitted);
    }

    #[inline]
    fn admission(&mut self) -> Admission<'_> {
        let (shard_id, now) = (self.local.shard(), self.now());
        let Self { pending, sockets, refusals, mailer, reload, shared, .. } = self;
        let access = reload.access();
        Admission { pending, sockets, refusals, mailer, access, shared, shard_id, now }
    }

    #[inline]
    fn dispatch(&mut self) -> Dispatch<'_> {
        let Self { sockets, shard, refusals, .. } = self;
        Dispatch { sockets, shard, refusals }
    }

    #[inline]
    fn refresh_access(&mut self) {
        self.reload.refresh(&self.shared, &mut self.shard, &self.sockets);
    }

    fn wait(&mut self, timeout: Option<Duration>, gather: Duration) {
        self.sockets.ring.wait(timeout, gather).expect("a ring that started keeps working");
    }

    fn now(&self) -> ListeningTime {
        self.local.clocks().listening
    }

    fn timeout(&self) -> Option<Duration> {
        let local = &self.local.0;
        if local.tasks.are_runnable() || local.calls.has_unsent() || self.slice_ended_at.is_some() {
            return Some(Duration::ZERO);
        }
        let clocks = self.local.clocks();
        let own = [local.timers.deadline(), self.pending.deadline(), self.exit_by];
        let deadlines =
            own.into_iter().flatten().map(|at| clocks.when(at)).chain(self.shard.deadline());
        deadlines.min().map(|deadline| deadline.since(clocks.steady).min(SLEEP_MAX))
    }

    fn may_exit(&self) -> bool {
        self.exit_by.is_some_and(|at| at <= self.now() || self.sockets.ring.socket_count() == 0)
    }

    fn report_load(&mut self) {
        self.turns += 1;
        if self.now() >= self.load_due {
            self.load_due = self.now() + LOAD_INTERVAL;
            let busy = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
            let meter = &self.shared.meters.loads[self.local.shard().index()];
            meter.write(ShardLoad { busy, turns: self.turns });
        }
    }
}
