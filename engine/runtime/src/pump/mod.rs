//! One shard's loop. A turn is:
//!
//! 1. Wait in the ring.
//! 2. Pass bytes and mail to the shard, to streams and to newcomers.
//! 3. Give newcomers their share of time.
//! 4. Poll the tasks, so that an HTTP request becomes a call.
//! 5. Finish the shard's turn, and carry out its effects.
//! 6. Poll the tasks again, so that an outcome becomes an HTTP response.

mod admission;
mod events;
mod layers;
mod login;
mod newcomers;
mod refusals;
mod reload;
mod sockets;
mod streams;

use std::{
    mem,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures_channel::oneshot;
use futures_lite::future;
use ringmq_broker::{Effect, RefusalLog, Shard};
use ringmq_model::{Call, Clocks, ListeningTime, Outcome, ShardId, ShardSet};
use ringmq_ring::{Gather, Ring, SocketId};
use rustix::time::{ClockId, clock_gettime};

pub(crate) use self::{
    admission::Handover,
    login::{Checked, random_bytes},
};
use self::{newcomers::Newcomers, sockets::Sockets};
use crate::{
    Access, Control, HttpService, Local, ShardLoad, Stream, clock::wall_time, control::Shared,
    mailbox::Mail,
};

/// Further mail waits a turn, so that the sockets are not neglected.
const MAIL_PER_TURN_MAX: usize = 1024;
/// Further waits for input before a broadcast is written.
const TOP_UPS_MAX: usize = 6;
const TOP_UP_TIME: Duration = Duration::from_micros(200);
/// Reading a thread's CPU time is a system call.
const LOAD_INTERVAL: Duration = Duration::from_millis(100);
/// A sleep notices neither a step of the wall clock nor a suspend, and hides a shorter pause. So
/// while anything has a deadline, the clocks are read this often.
const SLEEP_MAX: Duration = Duration::from_millis(250);
/// How long the last bytes may take to leave when the broker stops.
const FAREWELL_TIME_MAX: Duration = Duration::from_secs(1);

pub(crate) struct Pump {
    id: ShardId,
    shard: Shard,
    sockets: Sockets,
    gather: Gather,
    shared: Arc<Shared>,
    local: Local,
    serve_http: Box<dyn Fn(Stream)>,
    newcomers: Newcomers,
    refusals: RefusalLog,
    access: Arc<Access>,
    reload_count: u64,
    /// Connections that have not been checked since the last reload.
    unchecked: Vec<SocketId>,
    /// When admission last ran out of time, while it has work left.
    interrupted_at: Option<Instant>,
    /// Shards that have been sent mail in this turn.
    unrung: ShardSet,
    turns: u64,
    load_due: ListeningTime,
    is_stopping: bool,
    exit_by: Option<ListeningTime>,
}

impl Pump {
    pub fn new(
        id: ShardId,
        shard: Shard,
        clocks: Clocks,
        ring: Ring,
        control: Control,
        http: Arc<dyn HttpService>,
    ) -> Self {
        let shared = control.0.clone();
        let local = Local::new(id, clocks, control);
        Self {
            id,
            shard,
            sockets: Sockets::new(ring),
            gather: Gather::new(Gather::DEFAULT_WINDOW_MAX, Instant::now()),
            serve_http: http.start(local.clone()),
            local,
            newcomers: Newcomers::default(),
            refusals: RefusalLog::default(),
            access: shared.access(),
            reload_count: 0,
            unchecked: Vec::new(),
            interrupted_at: None,
            unrung: ShardSet::EMPTY,
            turns: 0,
            load_due: ListeningTime(0),
            is_stopping: false,
            exit_by: None,
            shared,
        }
    }

    pub fn run(mut self) {
        let mut gather = Duration::ZERO;
        let mut timeout = Some(Duration::ZERO);
        while !self.may_exit() {
            self.wait(timeout, gather);
            let instant = Instant::now();
            let mut clocks = self.local.clocks();
            clocks.advance(self.shared.clock.now(), wall_time(), timeout.unwrap_or(Duration::MAX));
            self.turn(clocks);
            (timeout, gather) = (self.timeout(), self.gather.window(instant));
        }
        self.shared.mailbox(self.id).close();
    }

    fn turn(&mut self, clocks: Clocks) {
        self.local.0.clocks.set(clocks);
        self.shard.handle_time(clocks);
        self.take_up_reload();
        self.handle_events();
        self.top_up_broadcast();
        self.admit();

        self.local.0.timers.fire(clocks.listening);
        self.local.0.tasks.run();
        self.local.0.calls.hand_to(&mut self.shard);
        self.shard.finish_turn();
        while let Some(effect) = self.shard.poll_effect() {
            self.carry_out(effect);
        }
        for shard in mem::take(&mut self.unrung).iter() {
            self.shared.mailbox(shard).doorbell.ring();
        }
        self.local.0.tasks.run();
        if self.exit_by.is_some() {
            self.local.0.tasks.cancel_all();
        }
        self.flush_streams();
        self.publish_load();
    }

    /// Returns whether there were any.
    fn handle_events(&mut self) -> bool {
        let mut had_events = false;
        while let Some(event) = self.sockets.ring.next_event() {
            self.handle_event(event);
            had_events = true;
        }
        had_events
    }

    /// Publishers that a turn's end has once split apart would each get a round of sends for good.
    fn top_up_broadcast(&mut self) {
        for _ in 0..TOP_UPS_MAX {
            if !self.shard.is_broadcasting() {
                return;
            }
            self.wait(Some(TOP_UP_TIME), TOP_UP_TIME);
            if !self.handle_events() {
                return;
            }
        }
    }

    fn wait(&mut self, timeout: Option<Duration>, gather: Duration) {
        self.sockets.ring.wait(timeout, gather).expect("a ring that started keeps working");
    }

    fn listening_time(&self) -> ListeningTime {
        self.local.clocks().listening
    }

    fn timeout(&self) -> Option<Duration> {
        let local = &self.local.0;
        if local.tasks.are_runnable() || local.calls.has_unsent() || self.interrupted_at.is_some() {
            return Some(Duration::ZERO);
        }
        let clocks = self.local.clocks();
        let own = [local.timers.deadline(), self.newcomers.deadline(), self.exit_by];
        let deadlines =
            own.into_iter().flatten().map(|at| clocks.when(at)).chain(self.shard.deadline());
        deadlines.min().map(|deadline| deadline.since(clocks.steady).min(SLEEP_MAX))
    }

    fn may_exit(&self) -> bool {
        self.exit_by
            .is_some_and(|at| at <= self.listening_time() || self.sockets.ring.socket_count() == 0)
    }

    #[inline]
    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Send(connection, buffer) => {
                self.sockets.send(self.sockets.socket_of(connection), buffer);
            }
            Effect::Close(connection, last) => {
                self.sockets.close(self.sockets.socket_of(connection), last);
                self.shared.meters.connections.fetch_sub(1, Ordering::Relaxed);
            }
            Effect::PauseReading(connection) => {
                self.sockets.ring.pause(self.sockets.socket_of(connection));
            }
            Effect::ResumeReading(connection) => {
                self.sockets.ring.resume(self.sockets.socket_of(connection));
            }
            Effect::Batch(to, batch) => self.post(to, Mail::Batch(self.id, batch)),
            Effect::Commit(commit) => self.shared.store.submit(self.id, commit),
            Effect::Answer(call, outcome) => self.local.0.calls.answer(call, outcome),
        }
    }

    /// The doorbell is rung once, later in this turn.
    fn post(&mut self, to: ShardId, mail: Mail) {
        self.shared.mailbox(to).push(mail);
        self.unrung |= to.into();
    }

    fn read_mail(&mut self) {
        for _ in 0..MAIL_PER_TURN_MAX {
            let Some(mail) = self.shared.mailbox(self.id).pop() else { return };
            match mail {
                Mail::Batch(from, batch) => {
                    self.gather.record_mail();
                    self.shard.handle_batch(from, batch);
                }
                Mail::Store(event) => self.shard.handle_store(event),
                Mail::Accepted(accepted) => self.welcome(accepted),
                Mail::Checked(checked) => self.finish_check(*checked),
                Mail::Handover(handover) => self.take_over(*handover),
                Mail::Visit(visit) => visit(&mut self.shard),
                Mail::Call(call, caller) => self.call_for(*call, caller),
                Mail::Wake(task) => self.local.0.tasks.wake(task),
                Mail::Stop => self.stop(),
                Mail::Exit => self.exit_by = Some(self.listening_time() + FAREWELL_TIME_MAX),
            }
        }
        self.unrung |= self.id.into();
    }

    fn call_for(&self, call: Call, mut caller: oneshot::Sender<Outcome>) {
        let outcome = self.local.call(call);
        self.local.spawn(async move {
            let hung_up = async {
                caller.cancellation().await;
                None
            };
            if let Some(outcome) = future::or(async { Some(outcome.await) }, hung_up).await {
                // The caller may have left at the last moment.
                let _ = caller.send(outcome);
            }
        });
    }

    fn stop(&mut self) {
        self.is_stopping = true;
        self.dismiss_newcomers();
        self.shard.handle_stop();
    }

    fn publish_load(&mut self) {
        self.turns += 1;
        if self.listening_time() >= self.load_due {
            self.load_due = self.listening_time() + LOAD_INTERVAL;
            let busy = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
            self.shared.meters.loads[self.id.index()].write(ShardLoad { busy, turns: self.turns });
        }
    }
}
