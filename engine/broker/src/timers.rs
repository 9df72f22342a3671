use std::collections::BTreeSet;

use ringmq_model::{CallId, Timestamp};

use crate::session::{ConnectionKey, SessionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Keep-alive while connected; will delay or expiry while not.
    Session(SessionId),
    /// The end of a publisher's pause.
    Hold(ConnectionKey),
    /// The end of the grace of a reader whose queue is past its limit.
    Grace(ConnectionKey),
    /// The deadline of a request that is still looking for its device.
    Dispatch(CallId),
    /// The deadline of a request at its device's shard, or the end of its grace.
    Exchange(CallId),
}

#[derive(Default)]
pub struct Timers(BTreeSet<(Timestamp, Timer)>);

impl Timers {
    pub fn set(&mut self, at: Timestamp, timer: Timer) {
        self.0.insert((at, timer));
    }

    pub fn cancel(&mut self, at: Timestamp, timer: Timer) {
        self.0.remove(&(at, timer));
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

    pub fn next(&self) -> Option<Timestamp> {
        self.0.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        self.next().filter(|at| *at <= now)?;
        self.0.pop_first().map(|(_, timer)| timer)
    }
}
