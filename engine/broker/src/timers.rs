use std::collections::BTreeSet;

use ringmq_model::{CallId, Clocks, QueueId, Timestamp, WallTime};

use crate::ids::{ConnectionKey, GroupId, SessionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Keep-alive while connected; will delay or expiry while not.
    Session(SessionId),
    /// The end of a publisher's pause.
    Pause(ConnectionKey),
    /// The end of the grace of a reader whose queue is past its limit.
    Grace(ConnectionKey),
    /// The deadline of a request that is still looking for its device.
    Dispatch(CallId),
    /// The deadline of a request at its device's shard, or the end of its grace.
    DeviceRequest(CallId),
    /// The time to check whether the other shards' watches are still of use here.
    Watches,
    /// A group's oldest message expires, or its grace ends.
    Group(GroupId),
    /// The next step of a drain.
    Drain,
    /// The end of a drained client's grace.
    HeldWill(QueueId),
}

#[derive(Default)]
pub struct Timers {
    due: BTreeSet<(Timestamp, Timer)>,
    /// By the wall clock, which may be set at any time. The other timers do not follow it.
    token_ends: BTreeSet<(WallTime, SessionId)>,
}

impl Timers {
    pub fn set(&mut self, at: Timestamp, timer: Timer) {
        self.due.insert((at, timer));
    }

    pub fn cancel(&mut self, at: Timestamp, timer: Timer) {
        self.due.remove(&(at, timer));
    }

    /// Moves a timer whose time its owner keeps in `slot`.
    pub fn reset(&mut self, slot: &mut Option<Timestamp>, at: Option<Timestamp>, timer: Timer) {
        if let Some(old) = std::mem::replace(slot, at) {
            self.cancel(old, timer);
        }
        if let Some(at) = at {
            self.set(at, timer);
        }
    }

    pub fn set_token_end(&mut self, at: WallTime, id: SessionId, is_set: bool) {
        if is_set {
            self.token_ends.insert((at, id))
        } else {
            self.token_ends.remove(&(at, id))
        };
    }

    pub fn next(&self, clocks: &Clocks) -> Option<Timestamp> {
        let token_end =
            self.token_ends.first().map(|(at, _)| clocks.steady + at.since(clocks.wall));
        self.due.first().map(|(at, _)| *at).into_iter().chain(token_end).min()
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        self.due.first().filter(|(at, _)| *at <= now)?;
        self.due.pop_first().map(|(_, timer)| timer)
    }

    #[inline]
    pub fn pop_expired_token(&mut self, now: WallTime) -> Option<SessionId> {
        self.token_ends.first().filter(|(at, _)| *at <= now)?;
        self.token_ends.pop_first().map(|(_, id)| id)
    }
}
