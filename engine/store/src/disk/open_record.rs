//! The journal's next record, which takes changes while the earlier ones are being synced.

use ringmq_model::storage::Change;

use super::changes::ChangeWriter;
use super::salt::Salt;
use super::segment::{HEADER_BYTES, write_header};

/// A record is written after the first commit that takes it past this, unless a sync is running.
pub const RECORD_BYTES: usize = 2 << 20;

pub struct OpenRecord {
    /// Room for the header, then the content so far.
    bytes: Vec<u8>,
    changes: ChangeWriter,
}

impl OpenRecord {
    pub fn new() -> Self {
        Self { bytes: vec![0; HEADER_BYTES], changes: ChangeWriter::default() }
    }

    pub fn push(&mut self, change: &Change) {
        self.changes.put(change, &mut self.bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.len() == HEADER_BYTES
    }

    pub fn is_write_due(&self) -> bool {
        self.bytes.len() >= RECORD_BYTES
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }

    /// Moves it, unless it is empty, to the end of the records that follow `synced_length`.
    pub fn seal(&mut self, segment_salt: Salt, synced_length: u64, unsynced: &mut Vec<u8>) {
        if self.is_empty() {
            return;
        }
        let offset = synced_length + unsynced.len() as u64;
        write_header(&mut self.bytes, segment_salt, offset, synced_length);
        if unsynced.is_empty() {
            std::mem::swap(unsynced, &mut self.bytes);
        } else {
            unsynced.append(&mut self.bytes);
        }
        self.bytes.resize(HEADER_BYTES, 0);
        self.changes.end_record();
    }
}
