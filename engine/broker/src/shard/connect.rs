//! A client arrives (3.1.4), and the checks that let it stay.

use std::sync::Arc;
use std::time::Duration;

use ringmq_access::{Identity, Permissions};
use ringmq_codec::{ConnAck, PropertyId, PropertyList, ReasonCode, Violation};
use ringmq_model::{ConnectionId, Counter, Endpoint, ListeningTime};

use super::logins::WILL_DROPPED;
use super::publish::{STORE_FULL, may_publish};
use super::sys_topics::is_bridge_state;
use super::{Effect, Ending, Shard};
use crate::fence::Stage;
use crate::session::{Arrival, Connection, ConnectionKey, Session, SessionId};
use crate::timers::Timer;
use crate::{Hello, Refused};

/// Paho refuses a larger Maximum Packet Size than the largest Remaining Length.
const ANNOUNCED_PACKET_SIZE_MAX: u64 = 268_435_455;

impl Shard {
    /// Takes an authenticated client whose id has its home here. The bytes after its CONNECT
    /// follow through [`Self::handle_bytes`].
    pub fn handle_connect(
        &mut self,
        connection: ConnectionId,
        mut hello: Hello,
        identity: Identity,
        endpoint: Endpoint,
    ) {
        let permissions = self.setup.policy.permissions(&identity, &hello.client_id);
        if let Err(violation) = self.check_arrival(&mut hello, &identity, &permissions, endpoint) {
            return self
                .effects
                .push_back(Effect::Close(connection, hello.refuse(violation).into()));
        }
        let resumed = self.take_over(&hello, &identity);
        let id = resumed.unwrap_or_else(|| self.open_session(&hello));
        let connack = self.agree_on_terms(&mut hello);

        let clocks = self.commons.clocks;
        self.set_suspended(id, false);
        self.logins.watch_token(id, &identity);
        let key = ConnectionKey { session: id, serial: self.fresh_serial() as u32 };
        self.sessions.set_connection(connection, Some(id));
        let session = &mut self.sessions[id];
        session.owner = identity.user().map(Arc::from);
        session.has_password = identity.has_password();
        session.permissions = permissions;
        session.expiry_seconds = hello.expiry_seconds;
        session.disconnected_at = None;
        // This drops a will that was still waiting out its delay [MQTT-3.1.3-9].
        session.will = hello.will.take();
        session.arrival = Some(Box::new(Arrival {
            at: clocks.wall,
            endpoint,
            username: hello.username.take(),
            version: hello.version,
            keep_alive_seconds: hello.keep_alive_seconds,
            clean_start: hello.clean_start,
        }));
        session.save(&mut self.commons.journal);

        let connection = Connection::new(
            connection,
            key,
            &hello,
            identity,
            &self.setup.settings,
            clocks.listening,
        );
        let connection = session.connection.insert(connection);
        let properties = connack.as_properties();
        let connack =
            ConnAck { session_present: resumed.is_some(), code: ReasonCode::SUCCESS, properties };
        connection.write(&mut self.commons, |out| connack.encode(hello.version, out));
        // A client that is told of a new session must never be given its old one again.
        if session.queue.is_some()
            || !self.commons.fences.has_passed(Stage::Synced, self.sessions_ended_by)
        {
            connection.gate_until(Stage::Synced, &mut self.commons);
        }
        self.commons.connection_count += 1;
        self.commons.count(Counter::Connected);
        tracing::debug!(client_id = ?hello.client_id, address = %endpoint.address, "connected");

        self.arm_session_timer(id);
        self.report_connected(id, hello.receive_maximum);
        self.line_up_behind_herald(key);
        self.set_memberships_online(id, true);
        self.resume_requests(id);
    }

    /// Runs before anyone is evicted, so that a refusal harms no one.
    fn check_arrival(
        &mut self,
        hello: &mut Hello,
        identity: &Identity,
        permissions: &Permissions,
        endpoint: Endpoint,
    ) -> Result<(), Violation> {
        if self.is_stopping {
            return Err(Violation::new(ReasonCode::SERVER_UNAVAILABLE, "the broker is stopping"));
        }
        let denial = |reason| Violation { code: ReasonCode::NOT_AUTHORIZED, reason };
        let existing = self.find_session(&hello.client_id).map(|id| &self.sessions[id]);
        let is_another_users =
            existing.is_some_and(|session| !session.is_suspended && !session.is_open_to(identity));
        let is_new_to_store =
            hello.expiry_seconds > 0 && existing.is_none_or(|session| session.queue.is_none());
        let forbidden_will =
            hello.will.take_if(|will| !may_publish(permissions, &will.message.view()));
        let refused = Refused {
            client_id: Some(&hello.client_id),
            user: identity.user().or(hello.username.as_deref()),
            address: Some(endpoint.address),
            topic: forbidden_will.as_ref().map(|will| will.message.view().topic),
        };
        // The policy may have been replaced while the socket was on its way here.
        let (counter, violation) = if !self.setup.policy.still_admits(identity) {
            (Counter::Revoked, denial("the credentials are no longer valid"))
        } else if is_another_users {
            (Counter::ClientIdsRefused, denial("the client id belongs to another user's session"))
        // Every Mosquitto bridge leaves such a will, and does well without it.
        } else if refused.topic.is_some_and(|topic| !is_bridge_state(topic)) {
            (Counter::WillsRefused, denial("the client may not publish to its will topic"))
        } else if is_new_to_store && self.commons.journal.is_full {
            (Counter::SessionsRefused, STORE_FULL)
        } else {
            if forbidden_will.is_some() {
                self.commons.note_refusal(Counter::RefusedNotAuthorized, refused, &WILL_DROPPED);
            }
            return Ok(());
        };
        let cause = format_args!("refused a connection: {}", violation.reason);
        self.commons.note_refusal(counter, refused, &cause);
        Err(violation)
    }

    pub(super) fn find_session(&self, client_id: &str) -> Option<SessionId> {
        self.sessions.find(self.setup.topology.hash(client_id), client_id)
    }

    /// Closes the client id's old connection, and returns its session if that is to be resumed.
    fn take_over(&mut self, hello: &Hello, identity: &Identity) -> Option<SessionId> {
        let id = self.find_session(&hello.client_id)?;
        if self.sessions[id].connection.is_some() {
            self.commons.count(Counter::SessionsTakenOver);
            self.evict(id, if hello.clean_start { Ending::DISCARDED } else { Ending::TAKEN_OVER });
        }
        // Its timers may be due and not yet fired.
        self.review_offline_session(id);
        let id = self.find_session(&hello.client_id)?;
        // A deleted user's session gives way to another user, who must not inherit its messages.
        if hello.clean_start || !self.sessions[id].is_open_to(identity) {
            self.end_session(id);
            return None;
        }
        self.commons.count(Counter::SessionsResumed);
        Some(id)
    }

    fn open_session(&mut self, hello: &Hello) -> SessionId {
        let queue = (hello.expiry_seconds > 0).then(|| self.commons.journal.fresh_queue_id());
        let client = self.setup.topology.hash(&hello.client_id);
        self.sessions.insert(Session::new(
            Arc::clone(&hello.client_id),
            client,
            queue,
            self.commons.clocks.wall,
        ))
    }

    /// Caps the keep-alive, and returns the properties of the CONNACK.
    fn agree_on_terms(&self, hello: &mut Hello) -> PropertyList {
        let (settings, mut properties) = (&self.setup.settings, PropertyList::default());
        if !hello.version.is_v5() {
            return properties;
        }
        properties
            .integer(PropertyId::ReceiveMaximum, settings.receive_maximum.get().into())
            .integer(PropertyId::TopicAliasMaximum, settings.max_topic_alias.into())
            .integer(
                PropertyId::MaximumPacketSize,
                settings.max_packet_size.0.clamp(1, ANNOUNCED_PACKET_SIZE_MAX) as u32,
            );
        if hello.is_id_assigned {
            properties.bytes(PropertyId::AssignedClientIdentifier, &*hello.client_id);
        }
        if let Some(cap) = settings.server_keepalive
            && !(1..=cap.get()).contains(&hello.keep_alive_seconds)
        {
            hello.keep_alive_seconds = cap.get();
            properties.integer(PropertyId::ServerKeepAlive, cap.get().into());
        }
        properties
    }

    /// Set for the earliest thing that could be due. Traffic does not move it; it is checked and
    /// set again when it fires.
    pub(super) fn arm_session_timer(&mut self, id: SessionId) {
        let session = &mut self.sessions[id];
        let due = match &session.connection {
            Some(_) => silence_ends_at(session).map(|at| self.commons.clocks.when(at)),
            None => session.will_is_due_at().into_iter().chain(session.expires_at()).min(),
        };
        self.timers.reset(&mut session.timer, due, Timer::Session(id));
    }

    pub(super) fn handle_session_timer(&mut self, id: SessionId) {
        let (session, now) = (&mut self.sessions[id], self.commons.clocks.listening);
        let Some(connection) = &mut session.connection else {
            return self.review_offline_session(id);
        };
        if connection.hold.is_active && !connection.hold.awaits_output {
            connection.last_heard = now;
        }
        if silence_ends_at(session).is_some_and(|limit| limit <= now) {
            self.commons.count(Counter::KeepAliveTimeouts);
            return self.disconnect(id, Ending::KEEP_ALIVE);
        }
        self.arm_session_timer(id);
    }
}

/// One and a half periods after the client was last heard [MQTT-3.1.2-22].
fn silence_ends_at(session: &Session) -> Option<ListeningTime> {
    let seconds = session.arrival.as_ref()?.keep_alive_seconds;
    let last_heard = session.connection.as_ref()?.last_heard;
    (seconds > 0).then(|| last_heard + Duration::from_millis(u64::from(seconds) * 1500))
}
