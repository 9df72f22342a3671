//! A pack: a file of messages in numbered slots, written once.
//!
//! It is the messages, each followed by its checksum, and then the offset at which each slot
//! begins and the last one ends (eight little-endian bytes each). A slot may be empty. No part of
//! a pack stays in memory, however many there are.

use std::ops::Range;

use ringmq_model::Message;

use crate::disk::encoding::{decode, stored_record};
use crate::disk::files::{Appender, Directory, Handle};
use crate::disk::salt::Salt;
use crate::error::{Result, StoreError};

pub const EXTENSION: &str = "pack";
const OFFSET_BYTES: u64 = 8;
/// A reader's first read. Each one that follows on from the last is twice as long, up to the most.
const READ_AHEAD_MIN: u64 = 512;
const READ_AHEAD_MAX: u64 = 128 << 10;

/// What the manifest says of a pack.
#[derive(Clone, Copy, Debug)]
pub struct PackInfo {
    /// What entries call it: the number of its first file.
    pub id: u64,
    pub number: u64,
    pub size: u64,
    pub first_slot: u32,
    pub slot_count: u32,
    /// The slots that are not empty.
    pub message_count: u32,
}

stored_record!(PackInfo: id, number, size, first_slot, slot_count, message_count);

impl PackInfo {
    pub fn slots(&self) -> Range<u32> {
        self.first_slot..self.first_slot + self.slot_count
    }

    fn offsets_start(&self) -> u64 {
        self.size - OFFSET_BYTES * (u64::from(self.slot_count) + 1)
    }
}

pub struct PackWriter {
    file: Appender,
    info: PackInfo,
    salt: Salt,
    offsets: Vec<u8>,
}

impl PackWriter {
    pub fn create(directory: &Directory, store_salt: Salt, id: u64, number: u64) -> Result<Self> {
        Ok(Self {
            file: Appender::create(directory.numbered(number, EXTENSION))?,
            info: PackInfo { id, number, size: 0, first_slot: 0, slot_count: 0, message_count: 0 },
            salt: store_salt.at(number),
            offsets: Vec::new(),
        })
    }

    pub fn id(&self) -> u64 {
        self.info.id
    }

    pub fn next_slot(&self) -> u32 {
        self.info.slots().end
    }

    /// Slots grow, and those that are skipped stay empty.
    pub fn push(&mut self, slot: u32, message: &[u8]) -> Result<()> {
        if self.info.message_count == 0 {
            self.info.first_slot = slot;
        }
        while self.next_slot() <= slot {
            self.offsets.extend(self.file.length().to_le_bytes());
            self.info.slot_count += 1;
        }
        self.info.message_count += 1;
        self.file.append(message)?;
        self.file.append(&self.salt.at(slot.into()).checksum(message))
    }

    pub fn finish(mut self) -> Result<PackInfo> {
        self.offsets.extend(self.file.length().to_le_bytes());
        self.file.append(&self.offsets)?;
        self.info.size = self.file.length();
        self.file.finish()?;
        Ok(self.info)
    }
}

pub struct PackReader {
    pub info: PackInfo,
    file: Handle,
    salt: Salt,
    offsets: Window,
    messages: Window,
}

impl PackReader {
    pub fn open(directory: &Directory, store_salt: Salt, info: PackInfo) -> Result<Self> {
        Ok(Self {
            info,
            file: Handle::read_only(directory.numbered(info.number, EXTENSION))?,
            salt: store_salt.at(info.number),
            offsets: Window::default(),
            messages: Window::default(),
        })
    }

    pub fn check_whole(&mut self) -> Result<()> {
        self.file.expect_length(self.info.size)?;
        for slot in self.info.slots() {
            if !self.extent(slot)?.is_empty() {
                self.encoded_message(slot)?;
            }
        }
        Ok(())
    }

    /// Where the slot's message and checksum lie.
    pub fn extent(&mut self, slot: u32) -> Result<Range<u64>> {
        if !self.info.slots().contains(&slot) {
            return Err(bad_slot(&self.file, slot));
        }
        let offsets_start = self.info.offsets_start();
        let at = offsets_start + OFFSET_BYTES * u64::from(slot - self.info.first_slot);
        let pair = self.offsets.read(&self.file, at..at + 2 * OFFSET_BYTES, self.info.size)?;
        let [start, end] = [0, 1].map(|index| u64::from_le_bytes(pair.as_chunks().0[index]));
        let is_sound = start <= end && end <= offsets_start;
        is_sound.then_some(start..end).ok_or_else(|| bad_slot(&self.file, slot))
    }

    /// The slot's message, as it is stored.
    pub fn encoded_message(&mut self, slot: u32) -> Result<&[u8]> {
        let extent = self.extent(slot)?;
        let sealed = self.messages.read(&self.file, extent, self.info.size)?;
        self.salt.at(slot.into()).unseal(sealed).ok_or_else(|| bad_slot(&self.file, slot))
    }

    pub fn message(&mut self, slot: u32) -> Result<Message> {
        decode(self.encoded_message(slot)?).ok_or_else(|| bad_slot(&self.file, slot))
    }
}

fn bad_slot(file: &Handle, slot: u32) -> StoreError {
    file.damaged(format!("fails its checksum at message {slot}"))
}

/// The part of a file that was read last.
#[derive(Default)]
struct Window {
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    fn read(&mut self, file: &Handle, wanted: Range<u64>, file_size: u64) -> Result<&[u8]> {
        let held = self.start..=self.start + self.bytes.len() as u64;
        if !(held.contains(&wanted.start) && held.contains(&wanted.end)) {
            let ahead = if held.contains(&wanted.start) { 2 * self.bytes.len() as u64 } else { 0 };
            let ahead = ahead.clamp(READ_AHEAD_MIN, READ_AHEAD_MAX);
            let end = wanted.end.max(wanted.start + ahead).min(file_size);
            file.read_at(wanted.start, end - wanted.start, &mut self.bytes)?;
            self.start = wanted.start;
        }
        Ok(&self.bytes[(wanted.start - self.start) as usize..(wanted.end - self.start) as usize])
    }
}
