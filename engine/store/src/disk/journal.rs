//! Appends to the journal. A step that fails for lack of room loses nothing, and can be repeated.

use std::path::PathBuf;

use ringmq_model::storage::{Change, Unrouted};

use super::changes::ChangeWriter;
use super::encoding::Stored;
use super::files::{Directory, Handle, discard, numbered_name};
use super::head::Head;
use super::segment::{EXTENSION, HEADER_BYTES, Opening, write_header};
use crate::error::{Result, unless_fatal};

/// A record ends with the first commit that takes it past this.
const RECORD_BYTES: usize = 2 << 20;
/// A segment has this name until its first record is synced.
const NEW_SEGMENT: &str = "segment.new";

pub struct Journal {
    directory: Directory,
    head_file: Handle,
    head: Head,
    segment: Handle,
    /// Set until the segment, its name and the head are known to be durable. It holds the bytes
    /// just before `head.synced_length` that have to be written again for that.
    unconfirmed: Option<Vec<u8>>,
    /// The records after `head.synced_length`, which a failed sync may drop from the kernel. The
    /// next record follows them: room for its header, then its content so far.
    buffer: Vec<u8>,
    /// Where the next record begins in `buffer`.
    sealed: usize,
    /// How much of `buffer` the kernel has.
    written: usize,
    /// The segment has its blocks up to here, so that no other program can take them.
    allocated: u64,
    /// The length of the segment's first record. Zero for one that was resumed.
    opening_length: u64,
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
    ///
    /// `tail` is what was replayed past the last known sync. If a sync of it failed, Linux has
    /// marked its pages clean, and another sync would report success without writing them.
    pub fn resume(
        directory: Directory,
        head_file: Handle,
        head: Head,
        tail: Vec<u8>,
        closed: ClosedSegments,
    ) -> Result<Self> {
        discard(&directory.join(NEW_SEGMENT));
        let segment = Handle::writable(directory.numbered(head.segment, EXTENSION))?;
        let mut journal = Self {
            directory,
            head_file,
            head,
            allocated: segment.allocated()?,
            segment,
            unconfirmed: Some(tail),
            buffer: vec![0; HEADER_BYTES],
            sealed: 0,
            written: 0,
            opening_length: 0,
            changes: ChangeWriter::default(),
            closed,
        };
        // Without room, the first write tries again.
        _ = unless_fatal(journal.confirm())?;
        Ok(journal)
    }

    /// Writes the segment that `head` names, for a new store.
    pub fn create(directory: &Directory, head: Head) -> Result<()> {
        let record = first_record(head, &Opening::default(), std::iter::empty());
        directory.write(&numbered_name(head.segment, EXTENSION), &record)
    }

    pub fn segment_number(&self) -> u64 {
        self.head.segment
    }

    fn length(&self) -> u64 {
        self.head.synced_length + self.sealed as u64
    }

    /// The bytes that the next checkpoint would free.
    pub fn size(&self) -> u64 {
        self.closed.size + self.length()
    }

    /// The bytes that were written since the last checkpoint began.
    pub fn growth(&self) -> u64 {
        self.size() - self.opening_length
    }

    /// Keeps about `headroom` bytes allocated past the end, in few calls.
    pub fn allocate(&mut self, headroom: u64) -> Result<()> {
        let start = self.allocated.max(self.head.synced_length + self.written as u64);
        let end = self.length() + headroom;
        if start + headroom / 4 < end {
            self.segment.allocate(start, end - start)?;
            self.allocated = end;
        }
        Ok(())
    }

    /// Nothing is appended before this, so an earlier release refuses the store by its head before
    /// it could meet a record that is new to it.
    pub fn confirm(&mut self) -> Result<()> {
        let Some(tail) = &self.unconfirmed else { return Ok(()) };
        let length = self.head.synced_length;
        if self.segment.length()? > length {
            self.segment.truncate(length)?;
            self.allocated = length;
        }
        self.segment.write_at(length - tail.len() as u64, tail)?;
        self.segment.sync()?;
        // The head must never name a file that a power cut can take away.
        self.directory.sync()?;
        self.write_head()?;
        self.head_file.sync()?;
        self.unconfirmed = None;
        Ok(())
    }

    fn write_head(&self) -> Result<()> {
        self.head_file.write_at(0, &self.head.to_bytes())
    }

    pub fn push(&mut self, change: &Change) {
        self.changes.put(change, &mut self.buffer);
    }

    pub fn is_write_due(&self) -> bool {
        self.buffer.len() - self.sealed >= RECORD_BYTES
    }

    /// Writes what was pushed as one record. False if there was nothing.
    pub fn write(&mut self) -> Result<bool> {
        if self.buffer.len() > self.sealed + HEADER_BYTES {
            let (salt, offset) = (self.head.salt().at(self.head.segment), self.length());
            write_header(&mut self.buffer[self.sealed..], salt, offset, self.head.synced_length);
            self.sealed = self.buffer.len();
            self.buffer.extend([0; HEADER_BYTES]);
            self.changes.end_record();
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<bool> {
        self.confirm()?;
        let unwritten = &self.buffer[self.written..self.sealed];
        self.segment.write_at(self.head.synced_length + self.written as u64, unwritten)?;
        self.written = self.sealed;
        Ok(!unwritten.is_empty())
    }

    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        if std::mem::take(&mut self.written) == 0 {
            return Ok(());
        }
        self.segment.sync()?;
        self.head.synced_length = self.length();
        let synced = self.buffer.drain(..std::mem::take(&mut self.sealed)).len();
        self.buffer.shrink_to(2 * synced.max(RECORD_BYTES));
        // The head may be behind, so a copy-on-write file system without room stops nothing here.
        unless_fatal(self.write_head()).map(drop)
    }

    /// Makes everything durable, the head too.
    pub fn settle(&mut self) -> Result<()> {
        self.write()?;
        self.sync()?;
        self.head_file.sync()
    }

    /// Begins a segment with `headroom` allocated, and hands over the earlier ones. They are
    /// needed until [`confirm`](Self::confirm) has succeeded.
    pub fn rotate(
        &mut self,
        unrouted: Vec<Unrouted>,
        carried: impl Iterator<Item = Change>,
        headroom: u64,
    ) -> Result<ClosedSegments> {
        self.write()?;
        self.sync()?;
        let previous_length = self.length();
        let head = Head { segment: self.head.segment + 1, ..self.head };
        let record = first_record(head, &Opening { previous_length, unrouted }, carried);
        let made = self.make_segment(head.segment, &record, headroom);
        let segment = made.inspect_err(|_| discard(&self.directory.join(NEW_SEGMENT)))?;

        let previous = std::mem::replace(&mut self.segment, segment);
        self.opening_length = record.len() as u64;
        self.allocated = self.opening_length + headroom;
        self.head = Head { synced_length: self.opening_length, ..head };
        self.unconfirmed = Some(Vec::new());
        // Only gives back its headroom, which goes with the file in any case.
        _ = unless_fatal(previous.truncate(previous_length))?;
        self.closed.paths.push(previous.path);
        self.closed.size += previous_length;
        Ok(std::mem::take(&mut self.closed))
    }

    fn make_segment(&self, number: u64, record: &[u8], headroom: u64) -> Result<Handle> {
        let mut segment = Handle::create(self.directory.join(NEW_SEGMENT))?;
        segment.allocate(0, record.len() as u64 + headroom)?;
        segment.write_at(0, record)?;
        segment.sync()?;
        self.directory.rename(NEW_SEGMENT, &numbered_name(number, EXTENSION))?;
        segment.path = self.directory.numbered(number, EXTENSION);
        Ok(segment)
    }
}

fn first_record(head: Head, opening: &Opening, carried: impl Iterator<Item = Change>) -> Vec<u8> {
    let (mut record, mut changes) = (vec![0; HEADER_BYTES], ChangeWriter::default());
    opening.put(&mut record);
    carried.for_each(|change| changes.put(&change, &mut record));
    write_header(&mut record, head.salt().at(head.segment), 0, 0);
    record
}
