//! The steps at the end of a connection, and at the end of a session.

use ringmq_model::Counter;

use super::Shard;
use crate::ids::{ConnectionKey, SessionId};
use crate::session::{Client, DisconnectReason, Phase};
use crate::subscribe::Leaving;

impl Shard {
    /// Closes the session's connection, if it has one, after handling what that has already sent.
    pub(super) fn close(&mut self, id: SessionId, reason: DisconnectReason) {
        if let Some(client) = self.sessions.connected(id) {
            client.connection.phase = Phase::Closing;
            let reason = self.handle_unread(id, &[]).unwrap_or(reason);
            self.disconnect(id, reason);
        }
    }

    pub(super) fn close_slow_reader(&mut self, key: ConnectionKey) {
        if let Some(client) = self.sessions.still_connected(key) {
            let refused = client.session.refused(client.session.newest_topic());
            let reason = DisconnectReason::QUEUE_FULL;
            self.context.note_refusal(Counter::SlowReadersClosed, refused, &reason);
            self.close(key.session, reason);
        }
    }

    /// Closes a connection whose login no longer holds, and handles nothing more that it has sent.
    pub(super) fn expel(&mut self, id: SessionId, counter: Counter, reason: DisconnectReason) {
        self.context.note_refusal(counter, self.sessions[id].refused(None), &reason);
        self.disconnect(id, reason);
    }

    pub(super) fn disconnect(&mut self, id: SessionId, reason: DisconnectReason) {
        self.hold_will_if_drained(id, reason);
        self.sessions.end_congestion(id, &mut self.context);
        if !self.sessions.disconnect(id, reason, &mut self.context) {
            return;
        }
        self.context.work.spend_on_session();
        self.sync_requests().fail_unsent_requests(id);
        if self.sessions[id].outlives_connection() {
            self.shared_groups().report_change(id);
        } else {
            let is_kicked = reason.name == DisconnectReason::KICKED.name;
            self.subscribing()
                .begin_ending(id, if is_kicked { Leaving::ForGood } else { Leaving::ForNow });
        }
        self.presence().report_disconnected(id);
        self.review_offline_session(id);
    }

    pub(super) fn handle_session_timer(&mut self, id: SessionId) {
        let Some(mut client) = self.sessions.connected(id) else {
            return self.review_offline_session(id);
        };
        if client.is_silent(self.context.clocks.listening) {
            self.context.count(Counter::KeepAliveTimeouts);
            self.disconnect(id, DisconnectReason::KEEP_ALIVE);
        } else {
            client.watch_silence(&mut self.context);
        }
    }

    /// Publishes the will and ends the session, each if its time has come.
    pub(super) fn review_offline_session(&mut self, id: SessionId) {
        let Some(Client { session, .. }) = self.sessions.get_mut(id) else { return };
        if session.expires_at().is_some_and(|expiry| expiry <= self.context.now()) {
            self.context.counters[Counter::SessionsExpired] +=
                u64::from(session.outlives_connection());
            return self.end_session(id, Leaving::ForNow);
        }
        self.presence().publish_will_if_due(id);
        self.sessions.watch_expiry(id, &mut self.context);
    }

    /// The session must be offline.
    pub(super) fn end_session(&mut self, id: SessionId, leaving: Leaving) {
        self.context.work.spend_on_session();
        self.subscribing().begin_ending(id, leaving);
        self.presence().publish_will(id); // [MQTT-3.1.2-8]
        self.deferred.note_ended(id);
        if let Some(queue) = self.sessions.end(id, &mut self.context) {
            self.shared_groups().adopt(queue);
        }
    }

    /// Ends a client's connection and its session, and publishes its held will. Returns whether
    /// there was any of these.
    pub fn kick(&mut self, client_id: &str) -> bool {
        let held = self.held_wills.find(client_id, &self.context);
        held.iter().for_each(|&will| self.publish_held_will(will));
        let Some(id) = self.sessions.find(client_id, &self.context) else {
            return !held.is_empty();
        };
        self.disconnect(id, DisconnectReason::KICKED);
        if let Some(id) = self.sessions.find(client_id, &self.context) {
            self.end_session(id, Leaving::ForGood);
        }
        true
    }
}
