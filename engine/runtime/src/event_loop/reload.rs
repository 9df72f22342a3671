//! Applying a reload to open connections. The shard ends those whose password or token is gone.
//! This finds those whose certificate is no longer accepted, or that may no longer be anonymous.

use std::sync::{Arc, atomic::Ordering};

use ringmq_broker::Shard;
use ringmq_ring::SocketId;
use ringmq_transport::TransportError;

use super::{
    refusals::Refusals,
    sockets::{Owner, SocketState, Sockets},
};
use crate::{access::Access, auth::Authenticated, control::Shared, stats::RejectReason};

#[derive(Debug, thiserror::Error)]
pub(super) enum Revocation {
    #[error("its listener no longer admits anonymous clients")]
    Anonymous,
    #[error("its password or token is no longer valid")]
    Credentials,
    #[error("its certificate is no longer accepted: {0}")]
    Certificate(#[from] TransportError),
}

pub(super) struct ReloadChecks {
    access: Arc<Access>,
    reload_count: u64,
    /// Connections that have not been checked since the last reload.
    unchecked: Vec<SocketId>,
}

impl ReloadChecks {
    pub fn new(access: Arc<Access>) -> Self {
        Self { access, reload_count: 0, unchecked: Vec::new() }
    }

    /// What is in force on this shard.
    pub fn access(&self) -> &Arc<Access> {
        &self.access
    }

    pub fn has_work(&self) -> bool {
        !self.unchecked.is_empty()
    }

    /// Puts the latest reload in force, if it is not yet.
    #[inline]
    pub fn refresh(&mut self, shared: &Shared, shard: &mut Shard, sockets: &Sockets) {
        let reload_count = shared.reload_count.load(Ordering::Acquire);
        if reload_count != self.reload_count {
            (self.reload_count, self.access) = (reload_count, shared.access());
            shard.handle_policy(self.access.policy.clone(), self.access.has_certificate_users());
            self.unchecked = sockets.states.iter().map(|state| state.socket).collect();
        }
    }

    /// Checks one connection, since a certificate costs a signature check. Returns it if it must end.
    pub fn check_next(&mut self, sockets: &Sockets, refusals: &mut Refusals) -> Option<SocketId> {
        let socket = self.unchecked.pop()?;
        if self.unchecked.is_empty() {
            self.unchecked = Vec::new();
        }
        let state = sockets.states.get(socket).filter(|state| !state.has_ended)?;
        let is_anonymous = match state.owner {
            // It is checked when it is admitted.
            Owner::Admission => return None,
            Owner::Shard { is_anonymous } => is_anonymous,
            Owner::HttpTask(_) => false,
        };
        let cause = self.check(state, is_anonymous).err()?;
        refusals.record(RejectReason::Revoked, sockets.peer_of(socket), None, &cause);
        Some(socket)
    }

    /// Checks a connection that has just been admitted, if a reload came after it was accepted.
    pub fn check_admitted(
        &self,
        state: &SocketState,
        accepted_under: &Arc<Access>,
        client: Option<&Authenticated>,
    ) -> Result<(), Revocation> {
        if Arc::ptr_eq(accepted_under, &self.access) {
            return Ok(());
        }
        let identity = client.and_then(|client| client.identity.as_ref());
        if identity.is_some_and(|identity| !self.access.policy.is_still_valid(identity)) {
            return Err(Revocation::Credentials);
        }
        self.check(state, client.is_some() && identity.is_none())
    }

    fn check(&self, state: &SocketState, is_anonymous: bool) -> Result<(), Revocation> {
        let listener = self.access.listener(state.listener);
        if is_anonymous && !listener.allows_anonymous {
            return Err(Revocation::Anonymous);
        }
        if let (Some(transport), Some(server)) = (state.transport(), &listener.layers.tls) {
            transport.verify_peer(server)?;
        }
        Ok(())
    }
}
