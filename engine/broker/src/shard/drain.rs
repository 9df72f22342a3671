//! A drain: the shard takes no clients, disconnects those that it has, and holds their wills.

use std::time::Duration;

use ringmq_model::{ConnectionId, Counter, Timestamp};

use super::Shard;
use crate::ids::SessionId;
use crate::pace::Pace;
use crate::session::DisconnectReason;
use crate::timers::Timer;

/// The connection ids that one step looks at to find one in use.
const SEARCH_MAX: usize = 1024;

pub(super) struct Drain {
    grace: Duration,
    pace: Pace,
    /// The next connection id to look at. No client comes in, so one pass finds them all.
    cursor: usize,
    /// `None` while it waits for a sync, and once the pass is over.
    timer: Option<Timestamp>,
    is_pass_over: bool,
}

impl Shard {
    /// Disconnects the clients evenly over `duration`. All shards are given the same, so the pace
    /// of the whole broker does not depend on where its clients are. Replaces a drain under way.
    pub fn begin_drain(&mut self, duration: Duration, grace: Duration) {
        self.cancel_drain();
        let context = &self.context;
        let place = (context.shard, context.setup.topology.shard_count());
        let pace = Pace::new(context.connection_count, duration, context.now(), place);
        self.drain = Some(Drain { grace, pace, cursor: 0, timer: None, is_pass_over: false });
        self.begin_drain_pass();
    }

    /// Takes clients again. The wills that are held stay so.
    pub fn cancel_drain(&mut self) {
        if let Some(mut drain) = self.drain.take() {
            self.context.timers.reset(&mut drain.timer, None, Timer::Drain);
        }
    }

    /// The clients that a drain has passed over, because the store has no room for their wills.
    /// Zero until it has disconnected all others.
    pub fn undrainable_count(&self) -> usize {
        let is_over = self.drain.as_ref().is_some_and(|drain| drain.is_pass_over);
        if is_over { self.context.connection_count } else { 0 }
    }

    pub(super) fn begin_drain_pass(&mut self) {
        if let Some(drain) = &mut self.drain {
            (drain.cursor, drain.is_pass_over) = (0, false);
            self.resume_drain();
        }
    }

    #[inline]
    pub(super) fn resume_drain(&mut self) {
        if let Some(drain) = &mut self.drain {
            let next_at = (!drain.is_pass_over).then(|| drain.pace.next_at());
            self.context.timers.reset(&mut drain.timer, next_at, Timer::Drain);
        }
    }

    /// Disconnects at most one client, so a turn's limits on timers keep it short.
    pub(super) fn handle_drain_timer(&mut self) {
        let Some(drain) = &mut self.drain else { return };
        let (sessions, context) = (&self.sessions, &mut self.context);
        drain.timer = None;
        if self.held_wills.is_ahead_of_store(context) {
            return;
        }
        let end = sessions.connection_id_end();
        let found = (drain.cursor..end.min(drain.cursor + SEARCH_MAX)).find_map(|index| {
            drain.cursor = index + 1;
            sessions.of_connection(ConnectionId(index as u32))
        });
        let leaving =
            found.filter(|&id| drain.grace.is_zero() || sessions[id].has_room_for_will(context));
        match leaving {
            Some(_) => drain.pace.note_step(context.now()),
            None => context.work.spend_on_session(),
        }
        drain.is_pass_over = drain.cursor >= end;
        self.resume_drain();
        if let Some(id) = leaving {
            self.context.count(Counter::Drained);
            self.close(id, DisconnectReason::DRAINED);
        }
    }

    /// Comes before a connection ends. A stop during a drain holds wills too. A client that leaves
    /// for any other reason is really gone.
    pub(super) fn hold_will_if_drained(&mut self, id: SessionId, reason: DisconnectReason) {
        let Some(Drain { grace, .. }) = self.drain else { return };
        if !grace.is_zero()
            && [DisconnectReason::DRAINED.name, DisconnectReason::SHUTDOWN.name]
                .contains(&reason.name)
            && self.sessions[id].has_room_for_will(&self.context)
            && let Some(held) = self.sessions[id].take_will_to_hold(grace, &mut self.context)
        {
            self.held_wills.hold(held, &mut self.context);
        }
    }
}
