//! The turn: submit, wait, collect, hand out.

use std::{
    collections::VecDeque,
    io,
    mem::{self, ManuallyDrop},
    time::{Duration, Instant},
};

use io_uring::{cqueue, opcode, types::Fd};
use slab::Slab;

use crate::{
    Chunk, Doorbell, Event, RingError, SocketId,
    buffers::Buffers,
    event::Queued,
    operation::Operation,
    queues::Queues,
    send::{Message, Send},
    socket::{Linger, Phase, Socket},
};

/// Collecting stops here, so that a steady flood cannot keep the user from flushing. With more,
/// what a turn has read leaves the cache before it is sent.
const EVENTS_PER_TURN_MAX: usize = 512;
/// A gather window ends early with this many events.
const GATHERED_ENOUGH: usize = 256;
/// Since Linux 6.13 an enter runs only 20 deferred operations, and may leave more without
/// saying so. One that yields this many completions has probably hit that limit.
const FULL_ENTER_COMPLETIONS: usize = 8;
/// How long `Sent` events may wait for another event to end the sleep.
/// A much shorter timer costs measurable CPU.
const QUIET_DELAY_MAX: Duration = Duration::from_millis(100);
/// Stands in for no timeout, without which the kernel would end the wait with the gather window.
const TIMEOUT_MAX: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub struct RingConfig {
    /// How long a closed socket may take to write its last bytes and see the peer's EOF.
    pub linger: Duration,
    /// Whether to use incrementally consumed receive buffers where the kernel has them.
    pub incremental_buffers: bool,
}

impl Default for RingConfig {
    fn default() -> Self {
        Self { linger: Duration::from_secs(5), incremental_buffers: true }
    }
}

/// An io_uring and the sockets on it. It stays on the thread that made it.
pub struct Ring {
    pub(crate) queues: Queues,
    /// Dropped only once the kernel is known to have let go of it.
    pub(crate) buffers: ManuallyDrop<Buffers>,
    pub(crate) sockets: Slab<Socket>,
    pub(crate) adopted: u32,
    pub(crate) sends: Slab<Send>,
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    pub(crate) spare_messages: Vec<Box<Message>>,
    /// Sockets whose receive ran out of buffers before it got anything, and after.
    pub(crate) starved: VecDeque<SocketId>,
    pub(crate) stalled: VecDeque<SocketId>,
    pub(crate) linger: Duration,
    pub(crate) lingers: VecDeque<Linger>,
    pub(crate) events: VecDeque<Queued>,
    /// How many of `events` are `Sent` events that need not end this wait.
    pub(crate) quiet_events: usize,
    pub(crate) turn: u64,
    completions: Vec<cqueue::Entry>,
    doorbell: Doorbell,
}

impl Ring {
    pub fn new(config: RingConfig) -> Result<Self, RingError> {
        Self::with_doorbell(config, Doorbell::new()?)
    }

    /// A ring that answers a doorbell which was made, and perhaps handed out, beforehand.
    pub fn with_doorbell(config: RingConfig, doorbell: Doorbell) -> Result<Self, RingError> {
        let queues = Queues::new()?;
        // SAFETY: `drop` frees the buffers only after it has cancelled every receive.
        let buffers =
            unsafe { Buffers::register(&queues.submitter(), config.incremental_buffers)? };
        let mut ring = Self {
            queues,
            buffers: ManuallyDrop::new(buffers),
            sockets: Slab::new(),
            adopted: 0,
            sends: Slab::new(),
            spare_messages: Vec::new(),
            starved: VecDeque::new(),
            stalled: VecDeque::new(),
            linger: config.linger,
            lingers: VecDeque::new(),
            events: VecDeque::new(),
            quiet_events: 0,
            turn: 0,
            completions: Vec::new(),
            doorbell,
        };
        ring.watch_doorbell();
        // A seccomp filter may allow the setup and still refuse to enter.
        ring.queues.enter().map_err(RingError::explain)?;
        Ok(ring)
    }

    /// Submits all that was asked for since the last wait, and collects all that is ready.
    ///
    /// If nothing is, it sleeps for up to `timeout`: `None` has no limit and zero never sleeps.
    /// It may return early, and without events. With a `gather` window (see
    /// [`Gather`](crate::Gather)) it lets events accumulate for that long; kernels before 6.12
    /// ignore the window.
    pub fn wait(&mut self, timeout: Option<Duration>, gather: Duration) -> io::Result<()> {
        self.turn += 1;
        self.quiet_events = 0;
        if self.events.is_empty() {
            self.buffers.recycle();
            self.restart_receives();
        }
        let due = self.expire_lingers();
        self.submit()?;

        let until_due = due.map(|due| due.saturating_duration_since(Instant::now()));
        let until_sent = (self.quiet_events > 0).then_some(QUIET_DELAY_MAX);
        let timeout = [timeout, until_due, until_sent].into_iter().flatten().min();
        let slept = self.sleep(timeout, gather);
        if self.doorbell.answer() {
            self.report(Event::Doorbell);
        }
        slept?;
        self.collect()
    }

    /// The next event of this turn.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            let event = match self.events.pop_front()? {
                Queued::Event(event) => self.is_wanted(&event).then_some(event),
                Queued::Finished(socket) => self.finish(socket),
            };
            if event.is_some() {
                return event;
            }
        }
    }

    /// The socket of a transfer that is this many events ahead, whose state is worth a
    /// [`prefetch`](crate::prefetch). It may be closed by then.
    #[inline]
    pub fn socket_ahead(&self, distance: usize) -> Option<SocketId> {
        match self.events.get(distance)? {
            Queued::Event(Event::Received { socket, .. } | Event::Sent { socket, .. }) => {
                Some(*socket)
            }
            _ => None,
        }
    }

    /// The bytes of an [`Event::Received`].
    ///
    /// # Panics
    ///
    /// If the chunk is from another ring, or its buffer has gone back to the kernel in a wait.
    #[inline]
    pub fn received(&self, chunk: &Chunk) -> &[u8] {
        self.buffers.read(chunk)
    }

    #[inline]
    pub(crate) fn report(&mut self, event: Event) {
        self.events.push_back(Queued::Event(event));
    }

    #[inline]
    fn is_wanted(&self, event: &Event) -> bool {
        match event {
            Event::Received { socket, .. } | Event::Sent { socket, .. } => {
                !self.sockets[socket.index()].phase.is_closed()
            }
            Event::Ended { socket, .. } => {
                matches!(self.sockets[socket.index()].phase, Phase::Open | Phase::Paused)
            }
            _ => true,
        }
    }

    /// Submitting apart from sleeping lets a short write be continued, and keeps the sends'
    /// completions from ending the sleep.
    fn submit(&mut self) -> io::Result<()> {
        while self.queues.has_unsubmitted() {
            self.queues.enter()?;
            self.reap();
        }
        Ok(())
    }

    fn sleep(&mut self, timeout: Option<Duration>, gather: Duration) -> io::Result<()> {
        let ready = self.events.len() - self.quiet_events;
        let gathers = !gather.is_zero() && self.queues.can_gather() && ready < GATHERED_ENOUGH;
        let is_busy =
            (ready > 0 && !gathers) || !self.starved.is_empty() || !self.stalled.is_empty();
        if is_busy || timeout == Some(Duration::ZERO) || !self.doorbell.try_sleep() {
            return Ok(());
        }
        if gathers {
            let limit = if ready > 0 { gather } else { TIMEOUT_MAX };
            let timeout = timeout.unwrap_or(limit).min(limit);
            self.queues.sleep(GATHERED_ENOUGH - ready, gather, Some(timeout))
        } else {
            self.queues.sleep(1, Duration::ZERO, timeout.map(|timeout| timeout.min(TIMEOUT_MAX)))
        }
    }

    /// Runs the deferred work. A sleep does only as much of it as it waited for.
    fn collect(&mut self) -> io::Result<()> {
        loop {
            self.queues.enter()?;
            let is_drained = match self.reap() {
                0 => true,
                1..FULL_ENTER_COMPLETIONS => !self.queues.has_deferred_work(),
                _ => false,
            };
            let is_full = self.events.len() - self.quiet_events >= EVENTS_PER_TURN_MAX;
            if is_drained || is_full || self.buffers.are_half_spent() {
                return Ok(());
            }
        }
    }

    /// Turns the completions into events, and returns how many there were.
    fn reap(&mut self) -> usize {
        let mut completions = mem::take(&mut self.completions);
        self.queues.take_completions(&mut completions);
        let count = completions.len();
        for completion in completions.drain(..) {
            let (operation, index) = Operation::decode(completion.user_data());
            match operation {
                Operation::Receive => self.complete_receive(SocketId(index), &completion),
                Operation::CancelReceive => self.retry_cancel_receive(SocketId(index)),
                Operation::Send => self.complete_send(SocketId(index), &completion),
                Operation::Doorbell if cqueue::more(completion.flags()) => {}
                Operation::Doorbell => self.watch_doorbell(),
            }
        }
        self.completions = completions;
        count
    }

    fn watch_doorbell(&mut self) {
        let poll = opcode::PollAdd::new(Fd(self.doorbell.raw_fd()), libc::POLLIN as u32);
        // SAFETY: the entry names no memory, and the ring keeps the descriptor open.
        unsafe { self.queues.push(poll.multi(true).build().user_data(Operation::Doorbell.on(0))) };
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // Closing an io_uring cancels in the background, too late for the memory freed here.
        loop {
            if self.queues.cancel_all().is_err() {
                return mem::forget(mem::take(&mut self.sends));
            }
            if self.reap() == 0 {
                break;
            }
        }
        // SAFETY: no operation is left, and the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.buffers) };
    }
}
