//! The disk store without its thread, so that tests choose when it checkpoints and merges.

mod damage;
mod differential;
mod failed_sync;
mod format;
mod snapshot;
mod space;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ringmq_model::storage::{Change, Entry};
use tempfile::{TempDir, tempdir};

use super::Disk;
use super::index::Merge;
use crate::backend::Backend;
use crate::error::Result;
use crate::tests::files;
use crate::tests::samples::{page, whole};

impl Disk {
    fn commit(&mut self, changes: impl IntoIterator<Item = Change>) {
        changes.into_iter().for_each(|change| self.apply(&change).unwrap());
        self.write().unwrap();
        self.sync().unwrap();
    }

    fn sync(&mut self) -> Result<()> {
        self.end_sync(self.begin_sync()())
    }

    fn checkpoint(&mut self, young_weight: u64) {
        self.begin_checkpoint(young_weight).unwrap();
        self.sync().unwrap();
        self.upkeep.finish_checkpoint();
    }

    fn reclaim(&mut self) {
        self.begin_merge(Merge::Reclaim { is_thorough: true });
        self.upkeep.finish_merge();
    }

    fn entries(&mut self, queue: u64) -> Vec<Entry> {
        page(self.fetch(&whole(queue)).unwrap()).0
    }
}

/// A store's files, by their path within it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Image(BTreeMap<PathBuf, Vec<u8>>);

impl Image {
    fn of(directory: &Path) -> Self {
        let read = |path: PathBuf| {
            (path.strip_prefix(directory).unwrap().to_owned(), fs::read(&path).unwrap())
        };
        Self(files(directory).into_iter().map(read).collect())
    }

    fn restore(&self) -> TempDir {
        let directory = tempdir().unwrap();
        for (name, bytes) in &self.0 {
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        directory
    }

    /// The files whose path begins with `prefix`.
    fn part(&self, prefix: &str) -> Self {
        let mut part = self.clone();
        part.0.retain(|name, _| name.starts_with(prefix));
        part
    }

    fn without(mut self, prefix: impl AsRef<Path>) -> Self {
        self.0.retain(|name, _| !name.starts_with(&prefix));
        self
    }

    fn overlaid(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    fn edited(&self, name: impl AsRef<Path>, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut image = self.clone();
        edit(image.0.get_mut(name.as_ref()).unwrap());
        image
    }
}
