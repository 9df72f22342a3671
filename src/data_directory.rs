//! One broker for each data directory, and how to find that broker.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, BufReader, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ringmq_runtime::Protocol;
use ringmq_store::is_lack_of_room;
use serde::{Deserialize, Serialize};

const ADDRESSES_FILE: &str = "addresses.json";
/// The directory itself stays unlocked, as `ringmq passwd` locks the directory of the file it edits.
pub const LOCK_FILE: &str = "lock";
pub const STORE_DIRECTORY: &str = "store";
/// It exists from the start of a restore until all is in place.
pub const RESTORE_DIRECTORY: &str = "restore.partial";

/// Where a running broker listens, with the ports that the kernel chose for port 0.
#[derive(Serialize, Deserialize)]
pub struct Addresses {
    pub pid: u32,
    pub listeners: Vec<MqttAddress>,
    pub http: HttpAddress,
}

#[derive(Serialize, Deserialize)]
pub struct MqttAddress {
    pub protocol: Protocol,
    pub address: SocketAddr,
}

#[derive(Serialize, Deserialize)]
pub struct HttpAddress {
    pub address: SocketAddr,
    pub tls: bool,
}

impl HttpAddress {
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.address)
    }
}

impl Addresses {
    /// Those of the broker that runs on `directory`. A file that a crash left behind does not
    /// count, as its port may belong to anyone by now.
    pub fn find(directory: &Path) -> Result<Self> {
        let path = directory.join(ADDRESSES_FILE);
        let unreadable = || format!("cannot read {}", path.display());
        match File::open(&path) {
            Ok(file) if matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) => {
                serde_json::from_reader(BufReader::new(file)).with_context(unreadable)
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                bail!("{}: {error}; run this as the broker's user", unreadable())
            }
            _ => bail!(
                "no broker is running on the data directory {}; name the right one with --data-dir",
                directory.display()
            ),
        }
    }
}

/// The user id of the broker that [`Addresses::find`] has found.
pub fn broker_user(directory: &Path) -> Result<u32> {
    let path = directory.join(ADDRESSES_FILE);
    Ok(path.metadata().with_context(|| format!("cannot read {}", path.display()))?.uid())
}

/// A data directory that this process holds. The kernel frees the locks however the process ends.
pub struct DataDirectory {
    path: PathBuf,
    _lock: File,
}

impl DataDirectory {
    pub fn claim(path: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {} as the data directory", path.display());
        create_durably(path).with_context(unusable)?;
        let lock = File::create(path.join(LOCK_FILE)).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) if path.join(RESTORE_DIRECTORY).exists() => bail!(
                "{} holds a restore that did not finish; empty it, and restore again",
                path.display()
            ),
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
            Err(TryLockError::WouldBlock) => bail!(
                "{} is in use by another broker; stop that one, or choose another data directory",
                path.display()
            ),
        }
    }

    pub fn store_path(&self) -> PathBuf {
        self.path.join(STORE_DIRECTORY)
    }

    /// The addresses can be found for as long as the result is kept. A disk without room for them
    /// is no reason not to serve.
    pub fn announce(&self, addresses: &Addresses) -> Result<Option<File>> {
        let path = self.path.join(ADDRESSES_FILE);
        let text = serde_json::to_string_pretty(addresses)?;
        let fill = |file: &mut File| file.lock().and_then(|()| file.write_all(text.as_bytes()));
        match ringmq_atomic_file::replace(&path, fill) {
            Err(error) if is_lack_of_room(&error) => {
                let cure = "`ringmq ctl` cannot find this broker until it restarts with room";
                let warn =
                    |_: &_| tracing::warn!("the disk has no room for {}; {cure}", path.display());
                Ok(overwrite(&path, &text).inspect_err(warn).ok())
            }
            replaced => {
                replaced.map(Some).with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}

/// Reuses the inode and the block of the last run's file. The lock comes last, as it tells readers
/// that the text counts.
fn overwrite(path: &Path, json: &str) -> io::Result<File> {
    let mut file = File::options().write(true).open(path)?;
    let width = file.metadata()?.len() as usize;
    let mut padded = Vec::from(json);
    padded.resize(width.max(json.len()), b' ');
    file.write_all(&padded)?;
    file.lock()?;
    Ok(file)
}

/// A power cut must not take away the directory, or a file in it that this run relies on. The last
/// run may have ended between making a name and syncing it, so those that exist are synced too.
fn create_durably(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let path = path.canonicalize()?;
    let device = path.metadata()?.dev();
    // The broker has made no directory that it cannot open, or that is on another file system.
    let directories = path.ancestors().map_while(|ancestor| File::open(ancestor).ok());
    directories
        .take_while(|directory| directory.metadata().is_ok_and(|it| it.dev() == device))
        .try_for_each(|directory| match directory.sync_all() {
            // Some file systems cannot sync a directory, which `memory` mode does not need.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            synced => synced,
        })
}
