//! How `ringmq ctl backup` gets a backup: it connects to an abstract Unix socket, and reads one line
//! of JSON that accepts or refuses, and then the archive.
//!
//! Over HTTP every byte would pass through a shard, and an API key could fetch all the others.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use ringmq_runtime::Control;
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use super::content::Content;
use super::timed_writer::TimedWriter;
use crate::data_directory::{Addresses, broker_user};

/// How long either side waits for the other. A caller that hangs must not keep files on disk.
pub const SILENCE_MAX: Duration = Duration::from_secs(60);
/// Accepting fails only for want of descriptors or memory, which takes time to pass.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub fn listen(broker: &Addresses, control: Control, data_directory: PathBuf) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address_of(broker)?)?;
    let serve = move || {
        for caller in listener.incoming() {
            match caller {
                Ok(caller) => admit(caller, control.clone(), data_directory.clone()),
                Err(_) => thread::sleep(PAUSE_AFTER_ERROR),
            }
        }
    };
    thread::Builder::new().name("backups".into()).spawn(serve).map(drop)
}

/// Gives the archive, which may yet end early.
pub fn request(broker: &Addresses, data_directory: &Path) -> Result<BufReader<UnixStream>> {
    let stream = UnixStream::connect_addr(&address_of(broker)?).context(
        "cannot reach the broker; run this in its container, and restart it if it was upgraded",
    )?;
    // Outside the broker's container, anyone may have taken the socket's name.
    let user = socket_peercred(&stream)?.uid.as_raw();
    ensure!(
        user == broker_user(data_directory)?,
        "the broker's socket is held by a process of user {user}; run this in the broker's container"
    );
    stream.set_read_timeout(Some(SILENCE_MAX))?;
    let (mut stream, mut line) = (BufReader::new(stream), String::new());
    let verdict = stream.read_line(&mut line).ok().and_then(|_| serde_json::from_str(&line).ok());
    let verdict: Result<(), String> = verdict.context("the broker did not answer; see its log")?;
    verdict.map(|()| stream).map_err(|cause| anyhow!("the broker makes no backup: {cause}"))
}

/// Those may ask who could also read the data directory.
fn admit(caller: UnixStream, control: Control, data_directory: PathBuf) {
    if !socket_peercred(&caller).is_ok_and(|peer| peer.uid.is_root() || peer.uid == geteuid()) {
        let _ = send_verdict(&caller, Err("only its user and root may ask for one".into()));
        return;
    }
    let back_up = move || {
        let started = Instant::now();
        match answer(&caller, &control, &data_directory) {
            Ok(()) => tracing::info!(seconds = started.elapsed().as_secs(), "sent a backup"),
            Err(error) => tracing::warn!("a backup was not finished: {error:#}"),
        }
    };
    if let Err(error) = thread::Builder::new().name("backup".into()).spawn(back_up) {
        tracing::warn!("cannot start a thread for a backup: {error}");
    }
}

fn answer(caller: &UnixStream, control: &Control, data_directory: &Path) -> Result<()> {
    let mut caller = TimedWriter::new(caller, SILENCE_MAX)?;
    let content = Content::gather(control, data_directory);
    let verdict = content.as_ref().map(drop).map_err(|error| format!("{error:#}"));
    let told = send_verdict(&mut caller, verdict);
    let content = content?;
    told.and_then(|()| content.write(caller)).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => anyhow!("its caller hung up"),
        ErrorKind::TimedOut => anyhow!("its caller stalled for {SILENCE_MAX:?}"),
        _ => error.into(),
    })
}

fn send_verdict(mut caller: impl Write, verdict: Result<(), String>) -> io::Result<()> {
    caller.write_all(format!("{}\n", serde_json::to_string(&verdict)?).as_bytes())
}

/// Containers that share a network may share a process id, but not a port.
fn address_of(broker: &Addresses) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("ringmq/{}/{}/backup", broker.pid, broker.http.address))
}
