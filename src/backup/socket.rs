//! How `ringmq ctl backup` gets a backup: it connects to an abstract Unix socket, and reads one line
//! of JSON that accepts or refuses, and then the archive.
//!
//! Over HTTP every byte would pass through a shard, and an API key could fetch all the others.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ringmq_runtime::Control;

use super::content::Content;
use super::timed_writer::TimedWriter;
use crate::command_socket;
use crate::data_directory::Addresses;

const COMMAND: &str = "backup";
/// How long either side waits for the other. A caller that hangs must not keep files on disk.
pub const SILENCE_MAX: Duration = Duration::from_secs(60);

pub fn listen(broker: &Addresses, control: Control, data_directory: PathBuf) -> io::Result<()> {
    let answer = move |caller| admit(caller, control.clone(), data_directory.clone());
    command_socket::listen(broker, COMMAND, answer)
}

/// Gives the archive, which may yet end early.
pub fn request(broker: &Addresses, data_directory: &Path) -> Result<BufReader<UnixStream>> {
    let stream = command_socket::connect(broker, COMMAND, data_directory)?;
    stream.set_read_timeout(Some(SILENCE_MAX))?;
    let (mut stream, mut line) = (BufReader::new(stream), String::new());
    let verdict = stream.read_line(&mut line).ok().and_then(|_| serde_json::from_str(&line).ok());
    let verdict: Result<(), String> = verdict.context("the broker did not answer; see its log")?;
    verdict.map(|()| stream).map_err(|cause| anyhow!("the broker makes no backup: {cause}"))
}

fn admit(caller: UnixStream, control: Control, data_directory: PathBuf) {
    if !command_socket::is_trusted(&caller) {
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
