//! The last checks on an admitted connection, which then goes to the shard or to an HTTP task.

use std::sync::atomic::Ordering;

use ringmq_broker::Shard;
use ringmq_codec::{ReasonCode, Violation, WireBuffer};
use ringmq_model::Endpoint;
use ringmq_ring::SocketId;

use super::{
    admission::Admitted,
    http_streams::HttpStreams,
    refusals::Refusals,
    reload::ReloadChecks,
    sockets::{Owner, Sockets, connection_of},
};
use crate::{
    auth::Authenticated, control::Shared, new_connection::NewConnection, stats::RejectReason,
};

pub(super) struct Establish<'a> {
    pub sockets: &'a mut Sockets,
    pub shard: &'a mut Shard,
    pub refusals: &'a mut Refusals,
    pub http_streams: &'a HttpStreams,
    pub reload: &'a ReloadChecks,
    pub shared: &'a Shared,
    pub is_stopping: bool,
}

impl Establish<'_> {
    pub fn run(mut self, Admitted { socket, connection, client }: Admitted) {
        let Some(client) = client else {
            return match self.check_reload(socket, &connection, None) {
                Ok(()) => self.http_streams.open(&mut self.sockets.states[socket], connection),
                Err(_) => self.sockets.close(socket, WireBuffer::default()),
            };
        };
        if let Err(violation) = self.check_client(socket, &connection, &client) {
            return self.sockets.close(socket, client.connect.refuse(violation).into());
        }
        let state = &mut self.sockets.states[socket];
        state.owner = Owner::Shard { is_anonymous: client.identity.is_none() };
        let listener_port = self.shared.ports[usize::from(state.listener)];
        let endpoint = Endpoint { address: connection.peer, listener_port };
        let (id, identity) = (connection_of(socket), client.identity.unwrap_or_default());
        self.shard.handle_connect(id, client.connect, identity, endpoint);
        if !connection.unread.is_empty() {
            self.shard.handle_bytes(id, &connection.unread);
        }
        if state.has_ended {
            self.shard.handle_closed(id);
        }
    }

    /// On success the client counts against `limits.max_connections`.
    fn check_client(
        &mut self,
        socket: SocketId,
        connection: &NewConnection,
        client: &Authenticated,
    ) -> Result<(), Violation> {
        if self.is_stopping {
            return Err(Violation::new(ReasonCode::SERVER_UNAVAILABLE, "the broker is stopping"));
        }
        self.check_reload(socket, connection, Some(client))?;
        let (Shared { meters, limits, .. }, connect) = (self.shared, &client.connect);
        let is_full =
            meters.connections.fetch_add(1, Ordering::Relaxed) >= limits.max_connections.get();
        if is_full && !self.shard.client(&connect.client_id).is_some_and(|it| it.is_connected) {
            meters.connections.fetch_sub(1, Ordering::Relaxed);
            let cause = "limits.max_connections is reached";
            let reason = RejectReason::ConnectionLimit;
            self.refusals.record(reason, connection.peer, Some(connect), &cause);
            return Err(Violation::new(ReasonCode::QUOTA_EXCEEDED, cause));
        }
        Ok(())
    }

    fn check_reload(
        &mut self,
        socket: SocketId,
        connection: &NewConnection,
        client: Option<&Authenticated>,
    ) -> Result<(), Violation> {
        let state = &self.sockets.states[socket];
        self.reload.check_admitted(state, &connection.access, client).map_err(|cause| {
            let connect = client.map(|client| &client.connect);
            self.refusals.record(RejectReason::Revoked, connection.peer, connect, &cause);
            Violation::new(ReasonCode::NOT_AUTHORIZED, "access has been revoked")
        })
    }
}
