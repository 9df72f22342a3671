//! Taking up a reload. The shard ends connections whose password or token is gone; this ends those
//! whose certificate or anonymity no longer admits them.

use std::sync::atomic::Ordering;

use ringmq_ring::SocketId;
use ringmq_transport::TransportError;

use super::{
    Pump,
    login::Pass,
    sockets::{Owner, Slot, connection_of},
};
use crate::Setback;

#[derive(Debug, thiserror::Error)]
pub(super) enum Revocation {
    #[error("its listener no longer admits anonymous clients")]
    Anonymous,
    #[error("its password or token is no longer valid")]
    Credentials,
    #[error("its certificate is no longer accepted: {0}")]
    Certificate(#[from] TransportError),
}

impl Pump {
    #[inline]
    pub(super) fn take_up_reload(&mut self) {
        let reload_count = self.shared.reload_count.load(Ordering::Acquire);
        if reload_count == self.reload_count {
            return;
        }
        (self.reload_count, self.access) = (reload_count, self.shared.access());
        self.shard.handle_policy(self.access.policy.clone(), self.access.has_certificate_users());
        self.unchecked = self.sockets.slots.iter().map(|slot| slot.socket).collect();
    }

    /// A certificate costs a signature check, so this is part of admission's bounded work.
    pub(super) fn recheck_next(&mut self) {
        let Some(socket) = self.unchecked.pop() else { return };
        if self.unchecked.is_empty() {
            self.unchecked = Vec::new();
        }
        let is_anonymous = match self.sockets.slots.get(socket) {
            // Newcomers are checked when they join.
            None | Some(Slot { owner: Owner::Newcomer, .. } | Slot { has_ended: true, .. }) => {
                return;
            }
            Some(slot) => matches!(slot.owner, Owner::Shard { is_anonymous: true }),
        };
        if let Err(cause) = self.recheck(socket, is_anonymous) {
            self.note_refusal(Setback::Revoked, self.sockets.peer_of(socket), None, &cause);
            match self.sockets.slots.of(socket).owner {
                Owner::Shard { .. } => self.shard.handle_revoked(connection_of(socket)),
                _ => self.end_input(socket),
            }
        }
    }

    pub(super) fn recheck_pass(&self, socket: SocketId, pass: &Pass) -> Result<(), Revocation> {
        if pass.identity.as_ref().is_some_and(|it| !self.access.policy.is_still_valid(it)) {
            return Err(Revocation::Credentials);
        }
        self.recheck(socket, pass.identity.is_none())
    }

    pub(super) fn recheck(&self, socket: SocketId, is_anonymous: bool) -> Result<(), Revocation> {
        let Some(slot) = self.sockets.slots.get(socket) else { return Ok(()) };
        let listener = &self.access.listeners[usize::from(slot.listener)];
        if is_anonymous && !listener.allows_anonymous {
            return Err(Revocation::Anonymous);
        }
        if let (Some(layers), Some(server)) = (&slot.layers, &listener.layers.tls) {
            layers.transport.verify_peer(server)?;
        }
        Ok(())
    }
}
