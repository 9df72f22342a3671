//! One broker for each data directory, and how to find that broker.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, BufReader};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ringmq_runtime::Protocol;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const ADDRESSES_FILE: &str = "addresses.json";
/// The directory itself stays unlocked, as `ringmq passwd` locks the directory of the file it edits.
const LOCK_FILE: &str = "lock";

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
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                bail!("{}: {error}; run this as the broker's user", unreadable())
            }
            _ => bail!(
                "no broker is running on the data directory {}; name the right one with --data-dir",
                directory.display()
            ),
        }
    }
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
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
            Err(TryLockError::WouldBlock) => bail!(
                "{} is in use by another broker; stop that one, or choose another data directory",
                path.display()
            ),
        }
    }

    pub fn store_path(&self) -> PathBuf {
        self.path.join("store")
    }

    /// The addresses can be found for as long as the result is kept.
    pub fn announce(&self, addresses: &Addresses) -> Result<File> {
        let path = self.path.join(ADDRESSES_FILE);
        let write = || -> io::Result<File> {
            let file = NamedTempFile::new_in(&self.path)?;
            file.as_file().lock()?;
            serde_json::to_writer_pretty(&file, addresses)?;
            Ok(file.persist(&path)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A power cut must not take the directory away after the store has synced what is in it.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing_count = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let mut parents = path.ancestors().skip(1).take(missing_count);
    parents.try_for_each(|parent| File::open(parent)?.sync_all())
}
