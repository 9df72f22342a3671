use std::{io, net::SocketAddr};

use ringmq_model::ShardId;
use ringmq_ring::RingError;
use ringmq_transport::TlsFileError;

use crate::Protocol;

/// Why listeners cannot be used as they are configured.
#[derive(Debug, thiserror::Error)]
pub enum ListenerError {
    #[error(
        "the listener on {0} can be reached from other machines but authenticates nobody. Set \
         auth.password_file or auth.jwt, or require client certificates with tls.cacertfile, or \
         set allow_anonymous = true on the listener"
    )]
    Open(SocketAddr),
    #[error(
        "the listener on {0} admits nobody: it has allow_anonymous = false, and none of \
         auth.password_file, auth.jwt and tls.cacertfile is set"
    )]
    Shut(SocketAddr),
    #[error("the {1} listener on {0} needs tls.certfile and tls.keyfile")]
    TlsMissing(SocketAddr, Protocol),
    #[error("the {1} listener on {0} would not use its tls settings. Set protocol to tls or wss")]
    TlsUnused(SocketAddr, Protocol),
    #[error("the listener on {0}: {1}")]
    TlsFile(SocketAddr, TlsFileError),
    #[error("two listeners are set to bind {0}")]
    Repeated(SocketAddr),
    #[error("adding or removing a listener, or changing its address or protocol, needs a restart")]
    Changed,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0} cores are given; there must be from 1 to {max}", max = ShardId::COUNT_MAX)]
    CoreCount(usize),
    #[error("CPU {0} does not exist, or this process may not use it. Check the list of cores")]
    Core(usize),
    #[error("cannot listen on {address}: {error}{}", bind_advice(error))]
    Bind { address: SocketAddr, error: io::Error },
    #[error(transparent)]
    Ring(#[from] RingError),
    #[error("the executor on CPU {core} could not start: {cause}")]
    Executor { core: usize, cause: String },
    #[error("a thread could not be started: {0}")]
    Thread(io::Error),
}

fn bind_advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::AddrInUse => ". Stop the program that has the port, or choose another port",
        io::ErrorKind::PermissionDenied => ". A port below 1024 needs CAP_NET_BIND_SERVICE",
        io::ErrorKind::AddrNotAvailable => ". This machine has no such address",
        _ => "",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the broker has stopped")]
pub struct Stopped;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("too much slow work is waiting")]
pub struct Busy;
