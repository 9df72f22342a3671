//! The steps of a CONNECT (3.1.4).

use ringmq_access::Identity;
use ringmq_codec::{ReasonCode, Violation};
use ringmq_model::{ConnectionId, Counter, Endpoint};

use super::Shard;
use crate::connect_request::ConnectRequest;
use crate::effect::Effect;
use crate::ids::SessionId;
use crate::session::{DisconnectReason, Login};
use crate::subscribe::Leaving;

impl Shard {
    /// Takes an authenticated client whose id has its home here. The bytes after its CONNECT
    /// follow through [`Self::handle_bytes`].
    pub fn handle_connect(
        &mut self,
        connection: ConnectionId,
        request: ConnectRequest,
        identity: Identity,
        endpoint: Endpoint,
    ) {
        let permissions = self.context.setup.policy.permissions(&identity, &request.client_id);
        let receive_maximum = request.receive_maximum;
        let mut login = Login { connection, request, identity, permissions, endpoint };
        let held =
            self.held_wills.find_own(&login.request.client_id, &login.identity, &self.context);
        if let Err(violation) = self.check_login(&mut login, !held.is_empty()) {
            let connack = login.request.refuse(violation);
            return self.context.effects.push_back(Effect::Close(connection, connack.into()));
        }
        held.into_iter().for_each(|will| self.drop_held_will(will));
        let resumed = self.take_over(&login);
        let id = self.sessions.connect(login, resumed, &mut self.context);
        self.presence().report_connected(id, receive_maximum);
        self.shared_groups().report_change(id);
        self.sync_requests().resume_requests(id);
    }

    fn check_login(&mut self, login: &mut Login, has_held_will: bool) -> Result<(), Violation> {
        if self.drain.is_some() {
            // Not logged, since a whole fleet keeps trying.
            self.context.count(Counter::RefusedDraining);
            let reason = DisconnectReason::DRAINED.detail;
            return Err(Violation::new(ReasonCode::USE_ANOTHER_SERVER, reason));
        }
        self.sessions.check_login(login, has_held_will, &mut self.context)
    }

    /// Closes the client id's old connection, and returns its session if that is to be resumed.
    fn take_over(&mut self, Login { request, identity, .. }: &Login) -> Option<SessionId> {
        let id = self.sessions.find(&request.client_id, &self.context)?;
        if self.sessions.is_connected(id) {
            self.context.count(Counter::SessionsTakenOver);
            match request.clean_start {
                true => self.close(id, DisconnectReason::DISCARDED),
                false => self.close(id, DisconnectReason::TAKEN_OVER),
            }
        }
        // Its timers may be due and not yet fired.
        self.review_offline_session(id);
        let id = self.sessions.find(&request.client_id, &self.context)?;
        // A deleted user's session gives way to another user, who must not inherit its messages.
        if request.clean_start || !self.sessions[id].is_open_to(identity) {
            self.end_session(id, Leaving::ForNow);
            return None;
        }
        self.context.count(Counter::SessionsResumed);
        self.subscribing().resume(id);
        Some(id)
    }
}
