//! A connection on its way from the acceptor to the shard that serves it.

use std::{net::SocketAddr, os::fd::OwnedFd, sync::Arc};

use crate::{access::Access, auth::Authenticated, layers::Layers, stats::Permit};

/// A socket from the acceptor.
pub(crate) struct Accepted {
    pub fd: OwnedFd,
    pub peer: SocketAddr,
    pub listener: u16,
    pub permit: Permit,
}

/// What a connection brings to the shard or the HTTP task that will serve it.
pub(crate) struct NewConnection {
    pub peer: SocketAddr,
    /// What was in force when it was accepted.
    pub access: Arc<Access>,
    pub permit: Permit,
    /// Input that has been through the layers.
    pub unread: Vec<u8>,
}

/// An authenticated connection that moves to its client id's home shard.
pub(crate) struct Handover {
    pub fd: OwnedFd,
    pub listener: u16,
    pub layers: Option<Box<Layers>>,
    pub has_ended: bool,
    pub connection: NewConnection,
    pub client: Authenticated,
}
