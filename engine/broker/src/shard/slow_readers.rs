//! What a reader that falls behind means for its groups, its publishers and itself.

use ringmq_model::Timestamp;

use super::Shard;
use crate::session::SessionId;
use crate::timers::Timer;

impl Shard {
    /// Runs whenever a reader with a queue has been sent what it can take.
    pub(super) fn review_congestion(&mut self, id: SessionId) {
        let session = &mut self.sessions[id];
        let (key, has_caught_up) = (session.connected().key, session.has_caught_up(&self.commons));
        let Some(congestion) = &mut session.outbox.congestion else { return };
        if has_caught_up {
            return self.end_congestion(id);
        }
        let is_news = !std::mem::replace(&mut congestion.is_announced, true);
        if congestion.is_overdrawn {
            congestion.is_overdrawn = self.commons.clocks.listening < congestion.grace_ends;
            let due =
                congestion.is_overdrawn.then_some(self.commons.clocks.when(congestion.grace_ends));
            self.timers.reset(&mut congestion.timer, due, Timer::Grace(key));
            if due.is_none() {
                session.enforce_limit(&mut self.commons);
            }
        }
        if is_news {
            self.count_as_congested(id, 1);
        }
    }

    pub(super) fn end_congestion(&mut self, id: SessionId) {
        let session = &mut self.sessions[id];
        let Some(mut congestion) = session.outbox.congestion.take() else { return };
        self.timers.reset(&mut congestion.timer, None, Timer::Grace(session.connected().key));
        if congestion.is_announced {
            self.count_as_congested(id, -1);
        }
        if self.commons.clocks.listening < congestion.grace_ends {
            self.apply_slowdowns();
            for publisher in congestion.slowed {
                self.slow_publisher(publisher, Timestamp::default());
            }
        }
    }
}
