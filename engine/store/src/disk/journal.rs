//! Appends to the journal. A step that fails for lack of room loses nothing, and can be repeated.

use std::path::PathBuf;

use ringmq_model::storage::{Change, Unrouted};

use super::changes::ChangeWriter;
use super::encoding::Stored;
use super::files::{Directory, Handle, discard, numbered_name};
use super::head::Head;
use super::open_record::{OpenRecord, RECORD_BYTES};
use super::segment::{EXTENSION, HEADER_BYTES, Opening, write_header};
use crate::error::{Result, unless_fatal};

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
    /// The records after `head.synced_length`, which a failed sync may drop from the kernel.
    unsynced: Vec<u8>,
    /// How much of `unsynced` the kernel has.
    written: usize,
    /// The segment has its blocks up to here, so that no other program can take them.
    allocated: u64,
    /// The length of the segment's first record. Zero for one that was resumed.
    opening_length: u64,
    /// Set from a rotation until the sync that completes it.
    next: Option<NextSegment>,
    /// The earlier segments that no checkpoint has been given yet.
    closed: ClosedSegments,
}

struct NextSegment {
    file: Handle,
    /// Its first record.
    opening: Vec<u8>,
    /// False after a failed sync, which may have dropped it from the kernel.
    is_written: bool,
    allocated: u64,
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
            unsynced: Vec::new(),
            written: 0,
            opening_length: 0,
            next: None,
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

    /// The segment that the next record goes to.
    pub fn segment_number(&self) -> u64 {
        self.head.segment + u64::from(self.next.is_some())
    }

    fn length(&self) -> u64 {
        self.head.synced_length + self.unsynced.len() as u64
    }

    pub fn path(&self, segment: u64) -> PathBuf {
        self.directory.numbered(segment, EXTENSION)
    }

    /// The head of a journal that is synced up to the last record, and the last bytes of its segment.
    /// Those are not to be read from the file, where a failed sync may drop them.
    pub fn end(&self) -> (Head, Vec<u8>) {
        let tail = [self.unconfirmed.as_deref().unwrap_or_default(), &self.unsynced].concat();
        (Head { synced_length: self.length(), ..self.head }, tail)
    }

    /// The bytes that the next checkpoint would free.
    pub fn size(&self) -> u64 {
        self.closed.size + if self.next.is_some() { self.opening_length } else { self.length() }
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
    fn confirm(&mut self) -> Result<()> {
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

    /// Writes the record, unless it is empty. Returns whether anything is unsynced.
    pub fn write(&mut self, record: &mut OpenRecord) -> Result<bool> {
        if self.next.is_some() {
            self.sync()?;
        }
        let salt = self.head.salt().at(self.head.segment);
        record.seal(salt, self.head.synced_length, &mut self.unsynced);
        self.flush()?;
        Ok(!self.unsynced.is_empty())
    }

    fn flush(&mut self) -> Result<()> {
        self.confirm()?;
        let unwritten = &self.unsynced[self.written..];
        self.segment.write_at(self.head.synced_length + self.written as u64, unwritten)?;
        self.written = self.unsynced.len();
        Ok(())
    }

    /// Also completes a rotation.
    pub fn sync(&mut self) -> Result<()> {
        self.sync_segment()?;
        self.enter_next_segment()?;
        self.confirm()
    }

    fn sync_segment(&mut self) -> Result<()> {
        self.flush()?;
        let synced = std::mem::take(&mut self.written);
        if synced == 0 {
            return Ok(());
        }
        self.segment.sync()?;
        self.head.synced_length = self.length();
        self.unsynced.clear();
        self.unsynced.shrink_to(2 * synced.max(RECORD_BYTES));
        // The head may be behind, so a copy-on-write file system without room stops nothing here.
        unless_fatal(self.write_head()).map(drop)
    }

    pub fn shrink(&mut self) {
        self.unsynced.shrink_to_fit();
    }

    /// Makes everything durable, the head too.
    pub fn settle(&mut self, record: &mut OpenRecord) -> Result<()> {
        self.write(record)?;
        self.sync()?;
        self.head_file.sync()
    }

    /// Ends the segment with `record`, makes the next with `headroom` allocated, and hands over the
    /// earlier ones. They are needed until the next [`sync`](Self::sync) has succeeded.
    pub fn rotate(
        &mut self,
        record: &mut OpenRecord,
        unrouted: Vec<Unrouted>,
        carried: impl Iterator<Item = Change>,
        headroom: u64,
    ) -> Result<ClosedSegments> {
        self.write(record)?;
        let previous_length = self.length();
        let head = Head { segment: self.head.segment + 1, ..self.head };
        let opening = first_record(head, &Opening { previous_length, unrouted }, carried);
        let allocated = opening.len() as u64 + headroom;
        let made = Handle::create(self.directory.join(NEW_SEGMENT)).and_then(|file| {
            file.allocate(0, allocated)?;
            file.write_at(0, &opening).map(|()| file)
        });
        let file = made.inspect_err(|_| discard(&self.directory.join(NEW_SEGMENT)))?;

        self.opening_length = opening.len() as u64;
        self.next = Some(NextSegment { file, opening, is_written: true, allocated });
        self.closed.paths.push(self.segment.path.clone());
        self.closed.size += previous_length;
        Ok(std::mem::take(&mut self.closed))
    }

    /// The current one must be synced whole.
    fn enter_next_segment(&mut self) -> Result<()> {
        let Some(next) = &mut self.next else { return Ok(()) };
        if !std::mem::take(&mut next.is_written) {
            next.file.write_at(0, &next.opening)?;
        }
        next.file.sync()?;
        let number = self.head.segment + 1;
        self.directory.rename(NEW_SEGMENT, &numbered_name(number, EXTENSION))?;
        next.file.path = self.directory.numbered(number, EXTENSION);

        std::mem::swap(&mut self.segment, &mut next.file);
        self.allocated = next.allocated;
        // Only gives back its headroom, which goes with the file in any case.
        _ = unless_fatal(next.file.truncate(self.head.synced_length))?;
        self.head = Head { segment: number, synced_length: self.opening_length, ..self.head };
        (self.next, self.unconfirmed) = (None, Some(Vec::new()));
        Ok(())
    }
}

fn first_record(head: Head, opening: &Opening, carried: impl Iterator<Item = Change>) -> Vec<u8> {
    let (mut record, mut changes) = (vec![0; HEADER_BYTES], ChangeWriter::default());
    opening.put(&mut record);
    carried.for_each(|change| changes.put(&change, &mut record));
    write_header(&mut record, head.salt().at(head.segment), 0, 0);
    record
}
