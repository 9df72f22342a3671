//! How `ringmq ctl reload` asks for a reload and hears the outcome: it connects to a Unix socket.
//!
//! The HTTP API would not do, as it takes the very key and certificates that a reload replaces, and
//! may demand a client certificate. The socket is abstract, so it leaves nothing on the disk.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use ringmq_http_gateway::ReloadHook;
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use crate::data_directory::Addresses;

/// Accepting fails only for want of descriptors or memory, which takes time to pass.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub fn listen(broker: &Addresses, reload: ReloadHook) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address_of(broker)?)?;
    let serve = move || {
        for caller in listener.incoming() {
            match caller {
                Ok(caller) => answer(&caller, &reload),
                Err(_) => thread::sleep(PAUSE_AFTER_ERROR),
            }
        }
    };
    thread::Builder::new().name("reloads".into()).spawn(serve).map(drop)
}

/// Waits for the outcome of a reload, however long that takes.
pub fn request(broker: &Addresses) -> Result<Result<(), String>> {
    let stream = UnixStream::connect_addr(&address_of(broker)?).context(
        "cannot reach the broker; run this in its container, and restart it if it was upgraded",
    )?;
    let outcome = serde_json::from_reader(io::BufReader::new(stream)).ok();
    outcome.context("the broker ended before it answered; see its log")
}

/// Those may ask who could also send SIGHUP.
fn answer(caller: &UnixStream, reload: &ReloadHook) {
    let outcome = match socket_peercred(caller) {
        Ok(peer) if peer.uid.is_root() || peer.uid == geteuid() => reload(),
        _ => Err("only the broker's user and root may reload it".into()),
    };
    let _ = serde_json::to_writer(io::BufWriter::new(caller), &outcome);
}

/// Containers that share a network may share a process id, but not a port.
fn address_of(broker: &Addresses) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("ringmq/{}/{}", broker.pid, broker.http.address))
}
