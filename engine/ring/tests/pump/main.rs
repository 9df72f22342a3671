//! The ring on real loopback sockets.

mod closing;
mod listening;
mod support;
mod transfer;
mod waiting;
