//! Appends to the journal.

use std::path::PathBuf;

use ringmq_model::storage::{Change, Unrouted};

use super::changes::ChangeWriter;
use super::encoding::Stored;
use super::files::{Directory, Handle, numbered_name};
use super::head::Head;
use super::segment::{EXTENSION, HEADER_BYTES, Opening, write_header};
use crate::error::Result;

/// A record ends with the first commit that takes it past this.
const RECORD_BYTES: usize = 2 << 20;

pub struct Journal {
    directory: Directory,
    head_file: Handle,
    head: Head,
    segment: Handle,
    length: u64,
    /// The length of the segment's first record. Zero for one that was resumed.
    opening_length: u64,
    /// The next record: room for its header, then its content so far.
    record: Vec<u8>,
    changes: ChangeWriter,
    /// The earlier segments that no checkpoint has been given yet.
    closed: ClosedSegments,
}

#[derive(Debug, Default)]
pub struct ClosedSegments {
    pub paths: Vec<PathBuf>,
    pub size: u64,
}

impl Journal {
    /// Goes on from the end of `head`, and cuts off whatever follows that.
    pub fn resume(
        directory: Directory,
        head_file: Handle,
        head: Head,
        closed: ClosedSegments,
    ) -> Result<Self> {
        let segment = Handle::writable(directory.numbered(head.segment, EXTENSION))?;
        let length = head.synced_length;
        if segment.length()? > length {
            segment.truncate(length)?;
        }
        let (record, changes) = (vec![0; HEADER_BYTES], ChangeWriter::default());
        let mut journal = Self {
            directory,
            head_file,
            head,
            segment,
            length,
            opening_length: 0,
            record,
            changes,
            closed,
        };
        // The process that wrote what was replayed may have died before it synced.
        journal.directory.sync()?;
        journal.sync_segment()?;
        // An earlier release must refuse the store before it holds a record that is new to it.
        journal.head_file.sync()?;
        Ok(journal)
    }

    /// Writes the segment that `head` names, for a new store.
    pub fn create(directory: &Directory, head: Head) -> Result<()> {
        let mut record = vec![0; HEADER_BYTES];
        Opening::default().put(&mut record);
        write_header(&mut record, head.salt().at(head.segment), 0, 0);
        directory.write(&numbered_name(head.segment, EXTENSION), &record)
    }

    pub fn segment_number(&self) -> u64 {
        self.head.segment
    }

    /// The bytes that the next checkpoint would free.
    pub fn size(&self) -> u64 {
        self.closed.size + self.length
    }

    /// The bytes that were written since the last checkpoint began.
    pub fn growth(&self) -> u64 {
        self.size() - self.opening_length
    }

    pub fn push(&mut self, change: &Change) {
        self.changes.put(change, &mut self.record);
    }

    pub fn is_write_due(&self) -> bool {
        self.record.len() >= RECORD_BYTES
    }

    /// Writes what was pushed as one record. False if there was nothing.
    pub fn write(&mut self) -> Result<bool> {
        if self.record.len() == HEADER_BYTES {
            return Ok(false);
        }
        let salt = self.head.salt().at(self.head.segment);
        write_header(&mut self.record, salt, self.length, self.head.synced_length);
        self.segment.write_at(self.length, &self.record)?;
        self.length += self.record.len() as u64;
        self.record.truncate(HEADER_BYTES);
        self.record.shrink_to(2 * RECORD_BYTES);
        self.changes.end_record();
        Ok(true)
    }

    pub fn sync(&mut self) -> Result<()> {
        if self.head.synced_length < self.length { self.sync_segment() } else { Ok(()) }
    }

    fn sync_segment(&mut self) -> Result<()> {
        self.segment.sync()?;
        self.head.synced_length = self.length;
        self.head_file.write_at(0, &self.head.to_bytes())
    }

    /// Makes everything durable, the head too.
    pub fn settle(&mut self) -> Result<()> {
        self.write()?;
        self.sync()?;
        self.head_file.sync()
    }

    /// Begins a segment, and hands over the earlier ones.
    pub fn rotate(
        &mut self,
        unrouted: Vec<Unrouted>,
        carried: impl Iterator<Item = Change>,
    ) -> Result<ClosedSegments> {
        self.write()?;
        self.sync()?;
        Opening { previous_length: self.length, unrouted }.put(&mut self.record);
        carried.for_each(|change| self.push(&change));

        self.head = Head { segment: self.head.segment + 1, synced_length: 0, ..self.head };
        let segment = Handle::create(self.directory.numbered(self.head.segment, EXTENSION))?;
        self.closed.paths.push(std::mem::replace(&mut self.segment, segment).path);
        self.closed.size += std::mem::take(&mut self.length);
        // The head must never name a file that a power cut can take away.
        self.directory.sync()?;
        self.settle()?;
        self.opening_length = self.length;
        Ok(std::mem::take(&mut self.closed))
    }
}
