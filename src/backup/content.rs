//! What a backup takes from a running broker.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use ringmq_http_gateway::{ADMIN_PASSWORD_FILE, API_KEY_FILE, SYNC_REQUEST_FILE};
use ringmq_runtime::Control;
use ringmq_store::Snapshot;

use super::archive;
use crate::clock_file::ClockFile;
use crate::data_directory::STORE_DIRECTORY;

/// The data directory's files beside the store. Each is replaced in one step, and may be absent.
pub const SMALL_FILES: [&str; 4] =
    [API_KEY_FILE, ADMIN_PASSWORD_FILE, SYNC_REQUEST_FILE, ClockFile::NAME];

pub struct Content {
    store: Snapshot,
    small_files: Vec<(&'static str, Vec<u8>)>,
}

impl Content {
    pub fn gather(control: &Control, data_directory: &Path) -> Result<Self> {
        let (store, mut small_files) = (control.store_snapshot()?, Vec::new());
        for name in SMALL_FILES {
            let path = data_directory.join(name);
            match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                read => {
                    let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
                    small_files.push((name, bytes));
                }
            }
        }
        Ok(Self { store, small_files })
    }

    pub fn write(self, sink: impl Write) -> io::Result<()> {
        archive::write(sink, |archive| {
            for (name, bytes) in self.small_files {
                archive.add(name, bytes.len() as u64, &bytes[..])?;
            }
            for file in self.store {
                let file = file.map_err(io::Error::other)?;
                archive.add(&format!("{STORE_DIRECTORY}/{}", file.name()), file.size(), file)?;
            }
            Ok(())
        })
    }
}
