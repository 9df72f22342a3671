//! A client arrives (3.1.4), and the checks that let it in and let it stay.

use std::sync::Arc;

use ringmq_access::{Identity, Permissions};
use ringmq_codec::{ConnAck, ReasonCode, Violation};
use ringmq_model::{ConnectionId, Counter, Endpoint};

use super::{
    Client, ConnectInfo, Connected, Connection, MEMORY_FULL, STORE_FULL, Session, Sessions,
    may_publish,
};
use crate::connect_request::ConnectRequest;
use crate::context::ShardContext;
use crate::fence::Needs;
use crate::ids::{ConnectionKey, SessionId};
use crate::refusal_log::Refused;
use crate::sys_topics::is_bridge_state;

const WILL_DROPPED: &str = "dropped a will: the client may not publish to its topic";

/// An authenticated client at the shard that its id belongs to.
pub struct Login {
    pub connection: ConnectionId,
    pub request: ConnectRequest,
    pub identity: Identity,
    pub permissions: Permissions,
    pub endpoint: Endpoint,
}

impl Sessions {
    /// Runs before the client id's old connection is closed, so that a refusal harms no one.
    /// A client that `has_held_will` was here before, so memory is no reason to keep it out.
    pub fn check_login(
        &self,
        login: &mut Login,
        has_held_will: bool,
        context: &mut ShardContext,
    ) -> Result<(), Violation> {
        if context.is_stopping {
            return Err(Violation::new(ReasonCode::SERVER_UNAVAILABLE, "the broker is stopping"));
        }
        let Login { request, identity, permissions, endpoint, .. } = login;
        let denial = |reason| Violation { code: ReasonCode::NOT_AUTHORIZED, reason };
        let existing = self.find(&request.client_id, context).map(|id| &self[id]);
        let forbidden_will =
            request.will.take_if(|will| !may_publish(permissions, &will.message.view()));
        let refused = Refused {
            client_id: Some(&request.client_id),
            user: identity.user().or(request.username.as_deref()),
            address: Some(endpoint.address),
            topic: forbidden_will.as_ref().map(|will| will.message.view().topic),
        };
        let is_new_to_store = context.setup.settings.cap_expiry(request.expiry_seconds) > 0
            && existing.is_none_or(|it| it.queue.is_none());
        // The policy may have been replaced while the socket was on its way here.
        let (counter, violation) = if !context.setup.policy.is_still_valid(identity) {
            (Counter::Revoked, denial("the credentials are no longer valid"))
        } else if existing.is_some_and(|it| !it.is_suspended && !it.is_open_to(identity)) {
            (Counter::ClientIdsRefused, denial("the client id belongs to another user's session"))
        // Every Mosquitto bridge leaves such a will, and does well without it.
        } else if refused.topic.is_some_and(|topic| !is_bridge_state(topic)) {
            (Counter::WillsRefused, denial("the client may not publish to its will topic"))
        } else if is_new_to_store && context.commit.is_full {
            (Counter::SessionsRefused, STORE_FULL)
        } else if (is_new_to_store || (existing.is_none() && !has_held_will))
            && !context.state.has_room(is_new_to_store)
        {
            (Counter::SessionsRefusedMemory, MEMORY_FULL)
        } else {
            if forbidden_will.is_some() {
                context.note_refusal(Counter::RefusedNotAuthorized, refused, &WILL_DROPPED);
            }
            return Ok(());
        };
        let cause = format_args!("refused a connection: {}", violation.reason);
        context.note_refusal(counter, refused, &cause);
        Err(violation)
    }

    /// Gives the connection to the offline session that it resumes, or to a new one, and answers it.
    pub fn connect(
        &mut self,
        login: Login,
        resumed: Option<SessionId>,
        context: &mut ShardContext,
    ) -> SessionId {
        let Login { connection, mut request, identity, permissions, endpoint } = login;
        let properties = request.negotiate(&context.setup.settings);
        let id = resumed.unwrap_or_else(|| {
            self.insert(Session {
                client_id: Arc::clone(&request.client_id),
                client_hash: context.setup.topology.hash(&request.client_id),
                queue: (request.expiry_seconds > 0).then(|| context.commit.fresh_queue_id()),
                created_at: context.clocks.wall,
                ..Session::default()
            })
        });
        self.set_connection(connection, Some(id));
        let may_come_back = self.may_come_back(self[id].client_hash, context);
        let Client { session, connection: slot } = self.client_mut(id);
        session.owner = identity.user().map(Arc::from);
        session.has_password = identity.has_password();
        session.permissions = permissions;
        session.expiry_seconds = request.expiry_seconds;
        session.disconnected_at = None;
        // This drops a will that was still waiting out its delay [MQTT-3.1.3-9].
        session.will = request.will.take();
        session.last_connect = Some(Box::new(ConnectInfo {
            at: context.clocks.wall,
            endpoint,
            version: request.version,
            keep_alive_seconds: request.keep_alive_seconds,
            clean_start: request.clean_start,
            username: request.username.take(),
        }));
        session.save(context);
        session.update_size(context);

        let key = ConnectionKey { session: id, serial: context.fresh_serial() as u32 };
        let connection = slot.insert(Connection::new(connection, key, &request, identity, context));
        let (session_present, properties) = (resumed.is_some(), properties.as_properties());
        let connack = ConnAck { session_present, code: ReasonCode::SUCCESS, properties };
        connection.write(context, |out| connack.encode(request.version, out));
        // A client that is told of a new session must never be given its old one again, nor have
        // its held will published.
        if session.queue.is_some() || may_come_back {
            connection.hold_confirmation(Needs::COMMIT, context);
        }
        connection.watch_token(true, context);
        context.connection_count += 1;
        context.count(Counter::Connected);
        tracing::debug!(client_id = ?request.client_id, address = %endpoint.address, "connected");
        Connected { session, connection }.watch_silence(context);
        id
    }
}

impl Session {
    /// Whether a client may resume it: it is that user's, or nobody's.
    pub fn is_open_to(&self, identity: &Identity) -> bool {
        self.owner.as_deref().is_none_or(|owner| Some(owner) == identity.user())
    }

    pub fn has_deleted_owner(&self, context: &ShardContext) -> bool {
        context.setup.is_deleted(self.owner.as_deref(), self.has_password)
    }
}

impl Connected<'_> {
    /// Applies a reloaded policy. Returns whether that still admits the client.
    pub fn review_login(&mut self, context: &mut ShardContext) -> bool {
        let (session, identity) = (&mut *self.session, &self.connection.identity);
        session.permissions = context.setup.policy.permissions(identity, &session.client_id);
        let permissions = &session.permissions;
        if let Some(will) =
            session.will.take_if(|will| !may_publish(permissions, &will.message.view()))
        {
            let refused = session.refused(Some(will.message.view().topic));
            context.note_refusal(Counter::RefusedNotAuthorized, refused, &WILL_DROPPED);
            session.save(context);
        }
        context.setup.policy.is_still_valid(identity)
    }
}
