//! When a will is due, and when it is not.

use super::{ConnectionRecord, History, Kind};
use crate::Moment;

impl History {
    /// The same client's later connections that reached a shard.
    fn successors(&self, index: usize) -> impl Iterator<Item = &ConnectionRecord> {
        let client = self.connections[index].client;
        self.connections[index + 1..]
            .iter()
            .filter(move |it| it.client == client && it.opened.is_some())
    }

    /// Whether the delay was over by `moment`, counted from the end of the connection.
    fn has_waited(&self, index: usize, moment: Moment) -> bool {
        let connection = &self.connections[index];
        let seconds = connection.will_delay_seconds.min(connection.expiry_seconds);
        connection.closed.is_some_and(|closed| closed.time.plus_seconds(seconds) <= moment.time)
    }

    pub(super) fn is_will_due(&self, index: usize) -> bool {
        let connection = &self.connections[index];
        let (Some(opened), Some(closed), Some(_)) =
            (connection.opened, connection.closed, connection.accepted)
        else {
            return false;
        };
        let next = self.successors(index).next().filter(|next| next.accepted.is_some());
        let has_lost_power = self.has_lost_power_since(opened);
        // After a power cut, the delay may count from the restart.
        let is_timed = |opened| !has_lost_power && self.has_waited(index, opened);
        !connection.has_dropped_will
            && (connection.expiry_seconds > 0 || !has_lost_power)
            && (self.has_waited(index, closed)
                || next.is_some_and(|next| next.is_clean || next.opened.is_some_and(is_timed)))
    }

    fn may_end_early(&self, index: usize) -> bool {
        self.connections[index].is_cut_short || self.successors(index).any(|next| next.is_clean)
    }

    pub(super) fn check_will_delay(&self, copy: usize, at: Moment) {
        let (message, (index, _)) = (self.message_of(copy), self.copies[copy].position);
        let is_early =
            message.kind == Kind::Will && !self.has_waited(index, at) && !self.may_end_early(index);
        assert!(!is_early, "the will {message:?} came before its delay was over");
    }

    pub(super) fn judge_wills(&mut self) {
        for (index, connection) in self.connections.iter().enumerate() {
            let (Some(will), Some(closed)) = (connection.will, connection.closed) else { continue };
            let is_dropped = connection.has_dropped_will
                && connection.disconnect_reason == Some("normal")
                && !self.has_lost_power_since(closed);
            let is_back_in_time = !connection.is_cut_short
                && connection.accepted.is_some()
                && self.successors(index).next().is_some_and(|next| {
                    !next.is_clean
                        && next.accepted.is_some()
                        && next.opened.is_some_and(|opened| !self.has_waited(index, opened))
                });
            if is_dropped || is_back_in_time {
                let will = self.message_of(will);
                assert!(will.receipts.is_empty(), "the will {will:?} should have been dropped");
                self.coverage.add("wills dropped", (closed > self.last_quiet_phase).into());
            }
        }
    }
}
