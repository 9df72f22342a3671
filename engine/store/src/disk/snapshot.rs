//! The store at one moment, as the files that a crash at that moment could have left.
//!
//! Tables, packs and closed segments never change, and the open segment only grows. So a snapshot
//! pins those files, notes where the journal ends, and makes a head and a manifest to match. It
//! writes nothing, and the store's thread takes no part.

use std::io::{self, Cursor, Read};
use std::sync::{Arc, Mutex, Weak};

use super::files::{Handle, numbered_name};
use super::index::{Index, MANIFEST};
use super::journal::Journal;
use super::pins::Pin;
use super::recovery::{INDEX, JOURNAL};
use super::{Disk, head, lock, segment};
use crate::error::{Result, StoreError};

/// Takes snapshots from any thread, and does not keep the store open.
pub(crate) struct SnapshotSource {
    journal: Weak<Mutex<Journal>>,
    index: Weak<Index>,
}

impl Disk {
    pub fn snapshot_source(&self) -> SnapshotSource {
        SnapshotSource {
            journal: Arc::downgrade(&self.journal),
            index: Arc::downgrade(&self.index),
        }
    }
}

impl SnapshotSource {
    pub fn take(&self) -> Result<Snapshot> {
        let (journal, index) =
            self.journal.upgrade().zip(self.index.upgrade()).ok_or(StoreError::Stopped)?;
        // While the journal is locked, no checkpoint can get ahead of the end that is noted here.
        let journal = lock(&journal);
        let (head, tail) = journal.end();
        // Until this is dropped, no file of the view and no segment that follows it is discarded.
        let view = index.view();
        let segment_paths = Vec::from_iter((view.segment..=head.segment).map(|n| journal.path(n)));
        drop(journal);

        let mut parts = vec![
            Part::in_memory(head::NAME.into(), head.to_bytes()),
            Part::in_memory(
                format!("{INDEX}/{MANIFEST}"),
                index.manifest_of(&view).seal(head.salt()),
            ),
        ];
        // The journal comes first, as the next checkpoint already makes it obsolete.
        for (number, path) in (view.segment..).zip(segment_paths) {
            let name = format!("{JOURNAL}/{}", numbered_name(number, segment::EXTENSION));
            parts.push(Part::on_disk(name, index.pins().pin(path), None));
        }
        let open_segment = parts.last_mut().expect("the journal has a segment");
        open_segment.file_length = Some(head.synced_length - tail.len() as u64);
        open_segment.tail = tail;
        for (path, size) in view.files() {
            let name = format!("{INDEX}/{}", path.file_name().unwrap_or_default().display());
            parts.push(Part::on_disk(name, index.pins().pin(path), Some(size)));
        }
        Ok(Snapshot(parts.into_iter()))
    }
}

/// The files of a store that has every commit reported as synced before it was taken, and no part
/// of any commit. [`Restore`](crate::Restore) makes a store of them.
///
/// The running store keeps each file on disk until that file, or the snapshot, is dropped.
pub struct Snapshot(std::vec::IntoIter<Part>);

impl Iterator for Snapshot {
    type Item = Result<SnapshotFile>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(Part::open)
    }
}

/// The start of a file on disk, followed by bytes in memory. Either may be absent.
struct Part {
    name: String,
    file: Option<Pin>,
    /// `None` for all of the file.
    file_length: Option<u64>,
    tail: Vec<u8>,
}

impl Part {
    fn in_memory(name: String, tail: Vec<u8>) -> Self {
        Self { name, file: None, file_length: None, tail }
    }

    fn on_disk(name: String, file: Pin, file_length: Option<u64>) -> Self {
        Self { name, file: Some(file), file_length, tail: Vec::new() }
    }

    fn open(self) -> Result<SnapshotFile> {
        let open = |pin: Pin| Handle::read_only(pin.path().into()).map(|file| (file, pin));
        let file = self.file.map(open).transpose()?;
        let file_length = match &file {
            Some((file, _)) => self.file_length.map_or_else(|| file.length(), Ok)?,
            None => 0,
        };
        let (name, tail) = (self.name, Cursor::new(self.tail));
        Ok(SnapshotFile { name, file, offset: 0, file_length, tail })
    }
}

/// Reading it gives exactly [`size`](Self::size) bytes, or an error.
pub struct SnapshotFile {
    name: String,
    file: Option<(Handle, Pin)>,
    offset: u64,
    file_length: u64,
    tail: Cursor<Vec<u8>>,
}

impl SnapshotFile {
    /// Its path within the store, such as `index/manifest`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn size(&self) -> u64 {
        self.file_length + self.tail.get_ref().len() as u64
    }
}

impl Read for SnapshotFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some((file, _)) = self.file.as_ref().filter(|_| self.offset < self.file_length) else {
            return self.tail.read(buffer);
        };
        let count = (self.file_length - self.offset).min(buffer.len() as u64) as usize;
        file.fill_at(self.offset, &mut buffer[..count]).map_err(io::Error::other)?;
        self.offset += count as u64;
        Ok(count)
    }
}
