//! The end of a connection, of a will's delay and of a session.

use ringmq_codec::{Notice, Packet, PropertyId, ReasonCode, Violation};
use ringmq_model::storage::Change;
use ringmq_model::{Counter, Departure};

use super::{Effect, Shard};
use crate::hello::encode_with_reason;
use crate::session::{ConnectionKey, SessionId};
use crate::timers::Timer;

/// Why a connection ends.
#[derive(Clone, Copy)]
pub struct Ending {
    reason: &'static str,
    pub detail: &'static str,
    /// For the DISCONNECT that an MQTT 5 client is sent.
    code: Option<ReasonCode>,
}

impl Ending {
    pub const NORMAL: Self =
        Self { reason: "normal", detail: "the client sent DISCONNECT", code: None };
    pub const CLOSED: Self = Self {
        reason: "tcp_closed",
        detail: "the connection closed without DISCONNECT",
        code: None,
    };
    pub const KEEP_ALIVE: Self = Self::told(
        ReasonCode::KEEP_ALIVE_TIMEOUT,
        "keepalive_timeout",
        "nothing arrived for 1.5 keep-alive periods",
    );
    pub const TAKEN_OVER: Self = Self::told(
        ReasonCode::SESSION_TAKEN_OVER,
        "takenover",
        "another connection resumed the session",
    );
    pub const DISCARDED: Self = Self::told(
        ReasonCode::SESSION_TAKEN_OVER,
        "discarded",
        "another connection started a clean session",
    );
    pub const KICKED: Self =
        Self::told(ReasonCode::ADMINISTRATIVE_ACTION, "kicked", "an operator ended the session");
    pub const SHUTDOWN: Self = Self::told(
        ReasonCode::SERVER_SHUTTING_DOWN,
        "server_shutting_down",
        "the broker is stopping",
    );
    pub const REVOKED: Self = Self::told(
        ReasonCode::NOT_AUTHORIZED,
        "not_authorized",
        "the credentials are no longer valid",
    );
    pub const TOKEN_EXPIRED: Self =
        Self::told(ReasonCode::MAXIMUM_CONNECT_TIME, "expired", "the token has expired");
    const QUEUE_FULL: Self = Self::told(
        ReasonCode::QUOTA_EXCEEDED,
        "queue_full",
        "more QoS 1 and 2 messages wait than the client's queue may hold",
    );

    const fn told(code: ReasonCode, reason: &'static str, detail: &'static str) -> Self {
        Self { reason, detail, code: Some(code) }
    }
}

impl From<Violation> for Ending {
    fn from(violation: Violation) -> Self {
        let reason = match violation.code {
            ReasonCode::MALFORMED_PACKET => "frame_error",
            ReasonCode::PACKET_TOO_LARGE => "frame_too_large",
            ReasonCode::NOT_AUTHORIZED => "not_authorized",
            ReasonCode::QUOTA_EXCEEDED => "quota_exceeded",
            _ => "protocol_error",
        };
        Self::told(violation.code, reason, violation.reason)
    }
}

impl Shard {
    /// Closes the session's connection, if it has one, after handling what that has already sent.
    pub(super) fn evict(&mut self, id: SessionId, ending: Ending) {
        if let Some(connection) = &mut self.sessions[id].connection {
            connection.is_leaving = true;
            let ending = self.handle_unread(id, &[]).unwrap_or(ending);
            self.disconnect(id, ending);
        }
    }

    pub(super) fn evict_slow_reader(&mut self, key: ConnectionKey) {
        if let Some(session) = self.sessions.still_connected(key) {
            let topic = session.outbox.newest().map(|queued| queued.held.message.view().topic);
            let cause = format_args!("closed a connection: {}", Ending::QUEUE_FULL.detail);
            self.commons.note_refusal(Counter::SlowReadersClosed, session.refused(topic), &cause);
            self.evict(key.session, Ending::QUEUE_FULL);
        }
    }

    pub(super) fn disconnect(&mut self, id: SessionId, ending: Ending) {
        let now = self.commons.now();
        self.end_congestion(id);
        let session = &mut self.sessions[id];
        let Some(mut connection) = session.connection.take() else { return };
        tracing::debug!(client_id = ?session.client_id, "disconnected: {}", ending.detail);

        let mut last = connection.take_last_output(&mut self.commons);
        if connection.is_gated_by_store() {
            // It confirms something that is not stored yet.
            last.clear();
        } else if let Some(code) = ending.code.filter(|_| connection.version.is_v5()) {
            last.tail().extend(encode_with_reason(
                ending.detail,
                connection.packet_size_max,
                |properties| {
                    Packet::Disconnect(Notice { code, properties }).to_vec(connection.version)
                },
            ));
        }
        self.effects.push_back(Effect::Close(connection.id, last));
        self.logins.unwatch_token(id, &connection.identity);
        self.timers.reset(&mut connection.hold.until, None, Timer::Hold(connection.key));

        session.disconnected_at = Some(now);
        session.departure = Some(Box::new(Departure {
            at: self.commons.clocks.wall,
            reason: ending.reason,
            detail: ending.detail,
        }));
        let shared = session.unload(&mut self.commons);
        if session.expiry_seconds > 0 {
            session.save(&mut self.commons.journal);
        }
        self.sessions.set_connection(connection.id, None);
        self.commons.connection_count -= 1;
        self.commons.count(Counter::Disconnected);

        self.fail_unsent_requests(id);
        self.set_memberships_online(id, false);
        self.herald.follow(connection.lane);
        self.report_disconnected(id);
        self.review_offline_session(id);
        for (held, group) in shared {
            self.pass_on(&held, group);
        }
    }

    /// Publishes the will and ends the session, each if its time has come.
    pub(super) fn review_offline_session(&mut self, id: SessionId) {
        let now = self.commons.now();
        let Some(session) = self.sessions.get_mut(id) else { return };
        if session.expires_at().is_some_and(|expiry| expiry <= now) {
            self.commons.counters[Counter::SessionsExpired] +=
                u64::from(session.expiry_seconds > 0);
            return self.end_session(id);
        }
        if session.will_is_due_at().is_some_and(|due| due <= now) {
            self.publish_will(id);
            self.sessions[id].save(&mut self.commons.journal);
        }
        self.arm_session_timer(id);
    }

    /// The session must be offline.
    pub(super) fn end_session(&mut self, id: SessionId) {
        self.remember_former_client(id);
        self.set_suspended(id, true);
        self.publish_will(id); // [MQTT-3.1.2-8]
        let mut session = self.sessions.remove(id);
        self.timers.reset(&mut session.timer, None, Timer::Session(id));
        let Some(queue) = session.queue else { return };
        self.sessions_ended_by = self.commons.fences.want();
        if session.outbox.may_store_shared
            && session.outbox.has_waiting()
            && !self.groups.is_empty()
        {
            self.adopt_orphan(queue, session.outbox.open_positions(), session.outbox.unsent_from);
        } else {
            self.commons.counters[Counter::DroppedSessionEnded] += session.outbox.waiting_count();
            self.commons.journal.record(Change::DeleteQueue { queue });
        }
    }

    /// DISCONNECT from the client (3.14).
    pub(super) fn handle_farewell(
        &mut self,
        id: SessionId,
        notice: Notice<'_>,
    ) -> Result<(), Violation> {
        let session = &mut self.sessions[id];
        if let Some(seconds) = notice.properties.integer(PropertyId::SessionExpiryInterval) {
            if session.expiry_seconds == 0 && seconds > 0 {
                return Err(Violation::protocol(
                    "a session expiry of 0 cannot be raised at DISCONNECT",
                ));
            }
            session.expiry_seconds = seconds;
        }
        if notice.code == ReasonCode::SUCCESS {
            session.will = None; // [MQTT-3.14.4-3]
        }
        Ok(())
    }

    /// Ends a client's connection and its session. Returns whether there was one.
    pub fn kick(&mut self, client_id: &str) -> bool {
        let Some(id) = self.find_session(client_id) else { return false };
        self.disconnect(id, Ending::KICKED);
        if let Some(id) = self.find_session(client_id) {
            self.end_session(id);
        }
        true
    }
}
