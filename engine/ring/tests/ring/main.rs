//! The ring on real loopback sockets.

mod closing;
mod support;
mod transfer;
mod waiting;
