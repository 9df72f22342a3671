//! A connection's way in: handshakes, CONNECT, login, and the handover to its home shard.
//!
//! Input is only buffered when it arrives. The event loop asks for the work on it in small steps,
//! so that a burst of new connections waits while connected clients are served.

mod pending;

use std::{fmt::Display, mem, os::fd::OwnedFd, sync::Arc};

use ringmq_broker::{ConnectRequest, Refusal};
use ringmq_model::{ListeningTime, ShardId};
use ringmq_ring::{Chunk, SocketId};
use ringmq_transport::{Flow, Transport};

pub(super) use self::pending::PendingConnections;
use self::pending::{PendingConnection, QueuedLogin, Stage};
use super::{
    refusals::Refusals,
    sockets::{SocketState, Sockets},
};
use crate::{
    access::Access,
    auth::{AuthFailure, AuthRequest, AuthResult, Authenticated},
    control::Shared,
    layers::Layers,
    mailbox::{Mail, Mailer},
    new_connection::{Accepted, Handover, NewConnection},
    random::fresh_client_id,
    stats::RejectReason,
};

/// A client that has sent this much behind its CONNECT is not read until it is admitted.
const EARLY_BYTES_MAX: usize = 4 << 10;

pub(super) struct Admission<'a> {
    pub pending: &'a mut PendingConnections,
    pub sockets: &'a mut Sockets,
    pub refusals: &'a mut Refusals,
    pub mailer: &'a mut Mailer,
    pub access: &'a Arc<Access>,
    pub shared: &'a Shared,
    pub shard_id: ShardId,
    pub now: ListeningTime,
}

/// A connection that is no longer pending, and is to be served on this shard.
pub(super) struct Admitted {
    pub socket: SocketId,
    pub connection: NewConnection,
    /// `None` for HTTP.
    pub client: Option<Authenticated>,
}

impl Admission<'_> {
    pub fn handle_accepted(&mut self, accepted: Accepted) -> Option<Admitted> {
        let Accepted { fd, peer, listener: index, permit } = accepted;
        let listener = self.access.listener(index);
        let layers = Transport::accept(&listener.layers)
            .map_err(|error| self.refusals.record(RejectReason::Transport, peer, None, &error))
            .ok()?
            .map(|transport| Layers::new(transport, peer));
        let is_plain_http = listener.is_http && layers.is_none();
        let socket = self.sockets.adopt(fd, index, layers);
        let access = self.access.clone();
        let connection = NewConnection { peer, access, permit, unread: Vec::new() };
        if is_plain_http {
            return Some(Admitted { socket, connection, client: None });
        }
        self.pending.insert(socket, connection, self.now + self.shared.settings.idle_timeout.0);
        None
    }

    pub fn handle_received(&mut self, socket: SocketId, chunk: &Chunk) {
        if !self.sockets.states[socket].has_ended {
            self.pending.of(socket).raw_input.extend_from_slice(self.sockets.ring.received(chunk));
            self.schedule_input(socket);
        }
    }

    pub fn handle_ended(&mut self, socket: SocketId) {
        if !mem::replace(&mut self.sockets.states[socket].has_ended, true) {
            self.schedule_input(socket);
        }
    }

    fn schedule_input(&mut self, socket: SocketId) {
        match self.pending.of(socket).stage {
            Stage::Accepted | Stage::Handshaking => self.pending.mark_ready(socket, self.now),
            Stage::Authenticating | Stage::Releasing(_) => self.decode_input(socket),
        }
        self.limit_memory(socket);
    }

    /// Takes the oldest connection with new input as far as that input goes.
    pub fn continue_next_handshake(&mut self) -> Option<Admitted> {
        let socket = self.pending.pop_ready(self.now)?;
        let stage = mem::replace(&mut self.pending.of(socket).stage, Stage::Handshaking);
        let state = &self.sockets.states[socket];
        let needs_tls = state.transport().is_some_and(Transport::is_in_tls_handshake);
        if matches!(stage, Stage::Accepted) && state.has_ended && needs_tls {
            // The client gave up while it waited, so a key exchange would be wasted.
            self.close(socket, Vec::new());
            return None;
        }
        self.decode_input(socket);

        let state = &mut self.sockets.states[socket];
        state.layers.take_if(|layers| layers.transport.is_transparent());
        let listener = self.access.listener(state.listener);
        if listener.is_http && state.transport().is_none_or(Transport::is_established) {
            return Some(self.admit(socket, None));
        }
        let unread = &mut self.pending.of(socket).connection.unread;
        let fresh_id = || fresh_client_id(&self.shared.topology, self.shard_id);
        match ConnectRequest::read(unread, &self.shared.settings, fresh_id) {
            Ok(Some((connect, connect_len))) => {
                *unread = unread.split_off(connect_len);
                let certificate_name = (state.transport())
                    .filter(|transport| transport.has_peer_certificate())
                    .map(|transport| transport.peer_common_name().unwrap_or_default());
                let request = AuthRequest::new(connect, certificate_name, listener);
                if !request.is_slow(&self.access.policy) {
                    return self.authenticate_here(socket, request);
                }
                self.pending.queue_login(QueuedLogin { socket, request, connect_len }, self.now);
                self.limit_memory(socket);
            }
            Ok(None) if state.has_ended => self.close(socket, Vec::new()),
            Ok(None) => self.limit_memory(socket),
            Err(Refusal { violation, reply, request: connect }) => {
                let reason = RejectReason::BadConnect;
                self.reject(socket, reason, connect.as_deref(), &violation, reply);
            }
        }
        None
    }

    /// Passes the buffered input through the layers.
    fn decode_input(&mut self, socket: SocketId) {
        let PendingConnection { raw_input, connection, .. } = self.pending.of(socket);
        let raw_input = mem::take(raw_input);
        let Some(layers) = &mut self.sockets.states[socket].layers else {
            return connection.unread.extend(raw_input);
        };
        if !raw_input.is_empty() {
            let flow = layers.receive(&raw_input, &mut connection.unread);
            connection.peer = layers.peer;
            layers.flush(&mut self.sockets.ring, socket);
            if self.refusals.check_transport(flow, layers.peer) == Flow::Ended {
                self.sockets.states[socket].has_ended = true;
            }
        }
    }

    fn limit_memory(&mut self, socket: SocketId) {
        let in_layers = self.sockets.states[socket].transport().map_or(0, Transport::buffered_len);
        let len = self.pending.recount(socket, in_layers);
        let Shared { limits, topology, .. } = self.shared;
        let total_max = limits.max_handshake_memory.bytes();
        let is_full = self.pending.buffered_len() > total_max / topology.shard_count();
        let pending = self.pending.of(socket);
        match pending.stage {
            Stage::Releasing(_) => {}
            _ if is_full && len > total_max / limits.max_handshakes => {
                let cause = "limits.max_handshake_memory is reached";
                self.reject(socket, RejectReason::HandshakeMemory, None, &cause, Vec::new());
            }
            Stage::Accepted | Stage::Handshaking if pending.raw_input.is_empty() => {
                self.sockets.ring.resume(socket);
            }
            _ if len > EARLY_BYTES_MAX => self.sockets.ring.pause(socket),
            _ => {}
        }
    }

    /// Gives the oldest slow login to the pool, if that has room.
    pub fn start_next_login(&mut self) -> Option<Admitted> {
        let QueuedLogin { socket, request, .. } = self.pending.pop_login()?;
        let PendingConnection { serial, ref connection, .. } = *self.pending.of(socket);
        let has_given_up = self.sockets.states[socket].has_ended && connection.unread.is_empty();
        if has_given_up && self.pending.has_logins_in_pool() {
            self.close(socket, Vec::new());
            return None;
        }
        // Another client with the same password may have been checked meanwhile.
        if !request.is_slow(&self.access.policy) {
            return self.authenticate_here(socket, request);
        }
        self.pending.login_entered_pool();
        let policy = self.access.policy.clone();
        let use_username = self.shared.settings.use_username_as_clientid;
        let mailbox = self.shared.mailboxes[self.shard_id.index()].clone();
        self.shared.pool.submit(move || {
            let result = Box::new(request.authenticate(&policy, use_username));
            mailbox.send(Mail::AuthResult { socket, serial, result });
        });
        None
    }

    pub fn handle_auth_result(
        &mut self,
        socket: SocketId,
        serial: u64,
        result: AuthResult,
    ) -> Option<Admitted> {
        self.pending.login_left_pool(socket, serial).then(|| self.finish_login(socket, result))?
    }

    fn authenticate_here(&mut self, socket: SocketId, request: AuthRequest) -> Option<Admitted> {
        let use_username = self.shared.settings.use_username_as_clientid;
        self.finish_login(socket, request.authenticate(&self.access.policy, use_username))
    }

    fn finish_login(&mut self, socket: SocketId, result: AuthResult) -> Option<Admitted> {
        match result {
            Ok(client) if self.home_of(&client) == self.shard_id => {
                return Some(self.admit(socket, Some(client)));
            }
            Ok(client) => {
                self.pending.of(socket).stage = Stage::Releasing(client);
                self.pending.resume_deadline(socket, self.now);
                self.sockets.ring.release(socket);
            }
            Err(failure) => {
                let AuthFailure { connect, violation, cause } = *failure;
                let reply = connect.refuse(violation);
                self.reject(socket, RejectReason::Denied, Some(&connect), &cause, reply);
            }
        }
        None
    }

    /// Sends a socket that the ring has let go of to its client's home shard.
    pub fn handle_released(&mut self, socket: SocketId, fd: OwnedFd) {
        let SocketState { listener, layers, has_ended, .. } = self.sockets.states.remove(socket);
        let PendingConnection { stage, connection, .. } = self.pending.remove(socket);
        if let Stage::Releasing(client) = stage {
            let home = self.home_of(&client);
            let handover = Handover { fd, listener, layers, has_ended, connection, client };
            self.mailer.post(home, Mail::Handover(Box::new(handover)));
        }
    }

    pub fn handle_handover(&mut self, handover: Handover) -> Admitted {
        let Handover { fd, listener, layers, has_ended, connection, client } = handover;
        let socket = self.sockets.adopt(fd, listener, layers);
        self.sockets.states[socket].has_ended = has_ended;
        Admitted { socket, connection, client: Some(client) }
    }

    fn home_of(&self, client: &Authenticated) -> ShardId {
        self.shared.topology.home_of(&client.connect.client_id)
    }

    fn admit(&mut self, socket: SocketId, client: Option<Authenticated>) -> Admitted {
        self.sockets.ring.resume(socket);
        Admitted { socket, connection: self.pending.remove(socket).connection, client }
    }

    pub fn close_overdue(&mut self) {
        while let Some(socket) = self.pending.first_overdue(self.now) {
            let cause = "it did not connect within mqtt.idle_timeout";
            self.reject(socket, RejectReason::Timeout, None, &cause, Vec::new());
        }
    }

    pub fn close_all(&mut self) {
        self.pending.sockets().into_iter().for_each(|socket| self.close(socket, Vec::new()));
    }

    fn reject(
        &mut self,
        socket: SocketId,
        reason: RejectReason,
        connect: Option<&ConnectRequest>,
        cause: &dyn Display,
        reply: Vec<u8>,
    ) {
        self.refusals.record(reason, self.pending.of(socket).connection.peer, connect, cause);
        self.close(socket, reply);
    }

    fn close(&mut self, socket: SocketId, reply: Vec<u8>) {
        self.pending.remove(socket);
        self.sockets.close(socket, reply.into());
    }
}
