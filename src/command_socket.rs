//! The Unix sockets over which `ringmq ctl` gives the commands that do not go through the HTTP API.
//!
//! Each command has one. They are abstract, so they leave nothing on the disk.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use crate::data_directory::{Addresses, broker_user};

/// Accepting fails only for want of descriptors or memory, which takes time to pass.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Gives each caller to `answer`, on a thread of the command's own.
pub fn listen(
    broker: &Addresses,
    command: &str,
    answer: impl Fn(UnixStream) + Send + 'static,
) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address_of(broker, command)?)?;
    let serve = move || {
        for caller in listener.incoming() {
            caller.map_or_else(|_| thread::sleep(PAUSE_AFTER_ERROR), &answer);
        }
    };
    thread::Builder::new().name(format!("ctl-{command}")).spawn(serve).map(drop)
}

/// Whether the caller could also signal the broker and read its data directory.
pub fn is_trusted(caller: &UnixStream) -> bool {
    socket_peercred(caller).is_ok_and(|peer| peer.uid.is_root() || peer.uid == geteuid())
}

pub fn connect(broker: &Addresses, command: &str, data_directory: &Path) -> Result<UnixStream> {
    let stream = UnixStream::connect_addr(&address_of(broker, command)?).context(
        "cannot reach the broker; run this in its container, and restart it if it was upgraded",
    )?;
    // Outside the broker's container, anyone may have taken the socket's name.
    let user = socket_peercred(&stream)?.uid.as_raw();
    ensure!(
        user == broker_user(data_directory)?,
        "the broker's socket is held by a process of user {user}; run this in the broker's container"
    );
    Ok(stream)
}

/// Containers that share a network may share a process id, but not a port.
fn address_of(broker: &Addresses, command: &str) -> io::Result<SocketAddr> {
    let (pid, http) = (broker.pid, broker.http.address);
    SocketAddr::from_abstract_name(format!("ringmq/{pid}/{http}/{command}"))
}
