//! One file of the journal: a series of records, each written by one system call.
//!
//! | Bytes | |
//! |---|---|
//! | 8 | The length of the content |
//! | 8 | How much of the segment was synced before this record was written |
//! | 4 | The checksum of the content |
//! | 4 | The checksum of these 20 bytes |
//! | | The content |
//!
//! The first record is an [`Opening`] followed by changes; the others hold only changes.

use ringmq_model::storage::Unrouted;

use super::encoding::stored_record;
use super::files::{Directory, Handle};
use super::salt::Salt;
use crate::error::Result;

pub const EXTENSION: &str = "journal";
pub const HEADER_BYTES: usize = 24;

/// With the changes that follow it, this is all that a checkpoint left out of the index. A replay
/// that comes through the previous segment has that already.
#[derive(Debug, Default)]
pub struct Opening {
    pub previous_length: u64,
    pub unrouted: Vec<Unrouted>,
}

stored_record!(Opening: previous_length, unrouted);

/// Fills in the first [`HEADER_BYTES`] of a record that is to lie at `offset`.
pub fn write_header(record: &mut [u8], segment_salt: Salt, offset: u64, synced_length: u64) {
    let salt = segment_salt.at(offset);
    let (header, content) = record.split_at_mut(HEADER_BYTES);
    header[..8].copy_from_slice(&(content.len() as u64).to_le_bytes());
    header[8..16].copy_from_slice(&synced_length.to_le_bytes());
    header[16..20].copy_from_slice(&salt.checksum(content));
    let checksum = salt.checksum(&header[..20]);
    header[20..].copy_from_slice(&checksum);
}

/// A segment, read whole.
pub struct Segment {
    pub file: Handle,
    salt: Salt,
    bytes: Vec<u8>,
    /// Just past the last record that was read.
    pub offset: usize,
}

struct Record<'a> {
    content: &'a [u8],
    synced_length: u64,
}

impl Segment {
    pub fn read(directory: &Directory, number: u64, store_salt: Salt) -> Result<Self> {
        let file = Handle::read_only(directory.numbered(number, EXTENSION))?;
        Ok(Self { bytes: file.read_all()?, file, salt: store_salt.at(number), offset: 0 })
    }

    /// `None` at the end, or at a record that is not whole.
    pub fn next_record(&mut self) -> Option<&[u8]> {
        let start = self.offset + HEADER_BYTES;
        self.offset = start + self.record_at(self.offset)?.content.len();
        Some(&self.bytes[start..self.offset])
    }

    fn record_at(&self, offset: usize) -> Option<Record<'_>> {
        let (header, rest) = self.bytes[offset..].split_first_chunk::<HEADER_BYTES>()?;
        let length = u64::from_le_bytes(*header.first_chunk()?);
        let synced_length = u64::from_le_bytes(*header[8..].first_chunk()?);
        let content = rest.get(..usize::try_from(length).ok().filter(|length| *length > 0)?)?;
        let salt = self.salt.at(offset as u64);
        salt.unseal(header)?;
        (salt.checksum(content) == header[16..20]).then_some(Record { content, synced_length })
    }

    /// What was read from `offset` on.
    pub fn tail(&self, offset: u64) -> Vec<u8> {
        self.bytes[offset as usize..self.offset].to_vec()
    }

    /// The bytes after the last record that was read.
    pub fn rest(&self) -> usize {
        self.bytes.len() - self.offset
    }

    /// Fails unless what follows the records read so far can be a torn write. It cannot be if it
    /// was ever synced, which `synced_length` or a later record may show.
    pub fn check_end(&self, synced_length: u64) -> Result<()> {
        let later = (self.offset..self.bytes.len()).filter_map(|offset| self.record_at(offset));
        let synced_length = later.map(|record| record.synced_length).fold(synced_length, u64::max);
        if synced_length <= self.offset as u64 {
            Ok(())
        } else if synced_length > self.bytes.len() as u64 {
            let length = self.bytes.len();
            Err(self.file.damaged(format!("has {length} bytes, but {synced_length} were synced")))
        } else {
            Err(self.file.damaged(format!("fails its checksum at byte {}", self.offset)))
        }
    }
}
