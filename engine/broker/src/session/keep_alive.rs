//! Finds a client that has been silent for one and a half keep-alive periods [MQTT-3.1.2-22].

use std::time::Duration;

use ringmq_model::ListeningTime;

use super::{Connected, WaitReason};
use crate::context::ShardContext;
use crate::timers::Timer;

impl Connected<'_> {
    /// Traffic does not move this timer. It is checked and set again when it fires.
    pub fn watch_silence(&mut self, context: &mut ShardContext) {
        let due = self.silence_ends_at().map(|at| context.clocks.when(at));
        let timer = Timer::Session(self.connection.key.session);
        context.timers.reset(&mut self.session.timer, due, timer);
    }

    pub fn is_silent(&mut self, now: ListeningTime) -> bool {
        // While the broker does not read, silence is not the client's doing.
        if self.connection.is_waiting() && !self.connection.waits_for(WaitReason::UnreadOutput) {
            self.connection.last_heard = now;
        }
        self.silence_ends_at().is_some_and(|limit| limit <= now)
    }

    fn silence_ends_at(&self) -> Option<ListeningTime> {
        let seconds = u64::from(self.session.last_connect.as_ref()?.keep_alive_seconds);
        (seconds > 0).then(|| self.connection.last_heard + Duration::from_millis(seconds * 1500))
    }
}
