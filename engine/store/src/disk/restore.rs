//! Makes a store of a snapshot's files.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use super::files::{Appender, Directory, damaged, numbered_name};
use super::index::{FILE_EXTENSIONS, MANIFEST};
use super::recovery::{INDEX, JOURNAL};
use super::{Disk, head, segment};
use crate::backend::Backend;
use crate::error::{Result, StoreError};

const CHUNK_BYTES: u64 = 256 << 10;

/// Takes the files of a [`Snapshot`](crate::Snapshot), in any order. Unless [`finish`](Self::finish)
/// succeeds, the directory is no store, and the caller is to remove it.
pub struct Restore {
    root: Directory,
}

impl Restore {
    /// `directory` must not exist.
    pub fn begin(directory: &Path) -> Result<Self> {
        if directory.exists() {
            let cause = ErrorKind::AlreadyExists.into();
            return Err(StoreError::Io { action: "create", path: directory.into(), cause });
        }
        let root = Directory::create(directory)?;
        // With these, a snapshot without files is not taken for a new store.
        Directory::create(&root.join(JOURNAL))?;
        Directory::create(&root.join(INDEX))?;
        Ok(Self { root })
    }

    /// Refuses any name that a store does not use, so none leads out of the directory.
    pub fn add(&mut self, name: &str, mut content: impl Read) -> Result<()> {
        if !is_store_file(name) {
            return Err(damaged(Path::new(name), "is not a file of a store"));
        }
        let path = self.root.join(name);
        let unreadable =
            |cause: io::Error| StoreError::Io { action: "receive", path: path.clone(), cause };
        let (mut file, mut chunk) = (Appender::create(path.clone())?, Vec::new());
        while content.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk).map_err(unreadable)? > 0 {
            file.append(&chunk)?;
            chunk.clear();
        }
        file.finish().map(drop)
    }

    /// Checks every byte as a start does, and makes the store durable.
    pub fn finish(self) -> Result<()> {
        Disk::open(self.root.path())?.0.close()
    }
}

fn is_store_file(name: &str) -> bool {
    let is_numbered = |file: &str, extension: &str| {
        let number = file.split_once('.').and_then(|(stem, _)| stem.parse().ok());
        number.is_some_and(|number| file == numbered_name(number, extension))
    };
    match name.split_once('/') {
        None => name == head::NAME,
        Some((JOURNAL, file)) => is_numbered(file, segment::EXTENSION),
        Some((INDEX, MANIFEST)) => true,
        Some((INDEX, file)) => FILE_EXTENSIONS.iter().any(|extension| is_numbered(file, extension)),
        Some(_) => false,
    }
}
