//! `ringmq ctl backup`: writes what the broker sends to a new file, and checks it on the way.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;

use super::{terminal, views};
use crate::backup::archive::{self, Fault};
use crate::backup::interrupt::Interrupt;
use crate::backup::socket::{self, SILENCE_MAX};
use crate::data_directory::Addresses;

/// On the broker's disk, a sync of the journal may have to wait for one of this file.
const SYNC_BYTES: u64 = 8 << 20;

pub fn run(data_dir: &Path, path: &Path, json: bool) -> Result<String> {
    let exists = || anyhow!("{} exists; name a new file, or remove that one", path.display());
    let unwritable = || format!("cannot write {}", path.display());
    if path.symlink_metadata().is_ok() {
        return Err(exists());
    }
    let broker = Addresses::find(data_dir)?;
    let absolute = std::path::absolute(path).with_context(unwritable)?;
    let directory = absolute.parent().with_context(unwritable)?;
    let opened_directory = File::open(directory).with_context(unwritable)?;
    let interrupt = Interrupt::watch().context("cannot watch for signals")?;
    // It has mode 0600, and is removed when it is dropped.
    let mut builder = tempfile::Builder::new();
    let partial = builder.prefix("ringmq-backup-").suffix(".partial").tempfile_in(directory);
    let partial = partial.with_context(unwritable)?;

    let source = socket::request(&broker, data_dir)?;
    let mut download = Download { source, file: partial.as_file(), path, size: 0, interrupt };
    match archive::read(&mut download, |_, _| Ok(())) {
        Ok(()) => {}
        Err(Fault::Unreadable(error)) => bail!("{error}; no backup was written"),
        Err(Fault::UnknownVersion(_)) => {
            bail!("the broker is of another release; use its `ringmq`")
        }
        Err(_) => bail!("the broker did not finish the backup, so none was written; see its log"),
    }
    let size = download.size;
    partial.as_file().sync_all().with_context(unwritable)?;
    match partial.persist_noclobber(path).map_err(io::Error::from) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(exists()),
        renamed => renamed.and_then(|_| opened_directory.sync_all()).with_context(unwritable)?,
    }
    Ok(match json {
        true => {
            terminal::json(&json!({"code": "OK", "file": path.to_string_lossy(), "bytes": size}))
        }
        false => {
            format!("Wrote a backup of {} to {}.\n", views::size(&size.into()), path.display())
        }
    })
}

/// Writes to the file whatever is read from the broker.
struct Download<'a, R> {
    source: R,
    file: &'a File,
    path: &'a Path,
    size: u64,
    interrupt: Interrupt,
}

impl<R> Download<'_, R> {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        let before = self.size;
        self.size += bytes.len() as u64;
        if self.size / SYNC_BYTES > before / SYNC_BYTES { self.file.sync_data() } else { Ok(()) }
    }
}

impl<R: Read> Read for Download<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.interrupt.check()?;
        let count = self.source.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => {
                io::Error::other(format!("the broker sent nothing for {SILENCE_MAX:?}"))
            }
            _ => error,
        })?;
        let appended = self.append(&buffer[..count]);
        let unwritable = |error| format!("cannot write {}: {error}", self.path.display());
        appended.map(|()| count).map_err(|error| io::Error::other(unwritable(error)))
    }
}
