//! A table: a file of records sorted by key, written once.
//!
//! It is a series of blocks. Each is its length (eight little-endian bytes), its records and their
//! checksum. A record is how many bytes its key shares with the one before it in the block, the
//! rest of the key, and the value. An empty value hides the key in older tables.

use std::ops::Range;

use super::records::{ENTRY_KEY_BYTES, Key};
use crate::disk::encoding::{Stored, put_bytes, stored_record, take, take_bytes};
use crate::disk::files::{Appender, Directory, Handle};
use crate::disk::salt::Salt;
use crate::error::{Result, StoreError};

pub const EXTENSION: &str = "table";
const BLOCK_BYTES: usize = 8 << 10;
const LENGTH_BYTES: u64 = 8;

/// What the manifest says of a table.
#[derive(Clone, Copy, Debug)]
pub struct TableInfo {
    pub number: u64,
    pub size: u64,
    pub records: u64,
    /// At most this many records, here or in older tables, are made obsolete by it.
    pub removals: u64,
}

stored_record!(TableInfo: number, size, records, removals);

/// The start of a key, padded with zeros. It keeps long topics out of memory.
type KeyStart = [u8; ENTRY_KEY_BYTES];

fn key_start(key: &[u8]) -> KeyStart {
    std::array::from_fn(|index| key.get(index).copied().unwrap_or(0))
}

#[derive(Debug)]
struct Block {
    first_key: KeyStart,
    offset: u64,
}

#[derive(Debug)]
pub struct Table {
    pub info: TableInfo,
    pub file: Handle,
    salt: Salt,
    blocks: Vec<Block>,
}

impl Table {
    /// Reads and checks the whole file.
    pub fn open(directory: &Directory, store_salt: Salt, info: TableInfo) -> Result<Self> {
        let file = Handle::read_only(directory.numbered(info.number, EXTENSION))?;
        file.expect_length(info.size)?;
        let mut table = Self { info, file, salt: store_salt.at(info.number), blocks: Vec::new() };
        let (mut offset, mut buffer) = (0, Vec::new());
        while offset < info.size {
            table.file.read_at(offset, LENGTH_BYTES, &mut buffer)?;
            let length = buffer.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
            let end = length.and_then(|length| length.checked_add(offset + LENGTH_BYTES));
            let end = end.filter(|end| *end <= info.size).ok_or_else(|| table.bad_block(offset))?;
            table.read_block(offset..end, &mut buffer)?;
            let mut records = &buffer[..];
            let first_key = take::<usize>(&mut records).and_then(|_| take_bytes(&mut records));
            let first_key = key_start(first_key.ok_or_else(|| table.bad_block(offset))?);
            table.blocks.push(Block { first_key, offset });
            offset = end;
        }
        Ok(table)
    }

    /// Leaves the block's records in `buffer`.
    fn read_block(&self, extent: Range<u64>, buffer: &mut Vec<u8>) -> Result<()> {
        let start = extent.start + LENGTH_BYTES;
        self.file.read_at(start, extent.end - start, buffer)?;
        let records = self.salt.at(extent.start).unseal(buffer);
        let length = records.ok_or_else(|| self.bad_block(extent.start))?.len();
        buffer.truncate(length);
        Ok(())
    }

    fn bad_block(&self, offset: u64) -> StoreError {
        self.file.damaged(format!("fails its checksum at byte {offset}"))
    }
}

pub struct TableWriter {
    file: Appender,
    info: TableInfo,
    salt: Salt,
    blocks: Vec<Block>,
    records: Vec<u8>,
    key: Vec<u8>,
    last_key: Vec<u8>,
}

impl TableWriter {
    pub fn create(directory: &Directory, store_salt: Salt, number: u64) -> Result<Self> {
        Ok(Self {
            file: Appender::create(directory.numbered(number, EXTENSION))?,
            info: TableInfo { number, size: 0, records: 0, removals: 0 },
            salt: store_salt.at(number),
            blocks: Vec::new(),
            records: Vec::new(),
            key: Vec::new(),
            last_key: Vec::new(),
        })
    }

    pub fn push(&mut self, key: Key<'_>, value: &[u8]) -> Result<()> {
        key.spell(&mut self.key);
        assert!(self.last_key < self.key, "a table's keys grow");
        let mut shared = 0;
        if self.records.is_empty() {
            self.blocks.push(Block { first_key: key_start(&self.key), offset: self.file.length() });
        } else {
            shared =
                self.key.iter().zip(&self.last_key).take_while(|(new, old)| new == old).count();
        }
        shared.put(&mut self.records);
        put_bytes(&self.key[shared..], &mut self.records);
        put_bytes(value, &mut self.records);
        std::mem::swap(&mut self.key, &mut self.last_key);
        self.info.records += 1;
        if self.records.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    fn end_block(&mut self) -> Result<()> {
        if !self.records.is_empty() {
            self.salt.at(self.file.length()).seal(&mut self.records);
            self.file.append(&(self.records.len() as u64).to_le_bytes())?;
            self.file.append(&self.records)?;
            self.records.clear();
        }
        Ok(())
    }

    pub fn finish(mut self, removals: u64) -> Result<Table> {
        self.end_block()?;
        self.blocks.shrink_to_fit();
        let info = TableInfo { size: self.file.length(), removals, ..self.info };
        Ok(Table { info, file: self.file.finish()?, salt: self.salt, blocks: self.blocks })
    }
}

/// Stands on one record of a table.
pub struct Cursor<'a> {
    table: &'a Table,
    next_block: usize,
    records: Vec<u8>,
    pub key: Vec<u8>,
    /// Within `records`. The next record follows it.
    value: Range<usize>,
}

impl<'a> Cursor<'a> {
    /// On the first record from `key` on, if there is one.
    pub fn seek(table: &'a Table, key: &[u8]) -> Result<Option<Self>> {
        let start = key_start(key);
        let next_block =
            table.blocks.partition_point(|block| block.first_key < start).saturating_sub(1);
        let mut cursor =
            Self { table, next_block, records: Vec::new(), key: Vec::new(), value: 0..0 };
        while cursor.advance()? {
            if *cursor.key >= *key {
                return Ok(Some(cursor));
            }
        }
        Ok(None)
    }

    pub fn value(&self) -> &[u8] {
        &self.records[self.value.clone()]
    }

    /// False at the end of the table.
    pub fn advance(&mut self) -> Result<bool> {
        if self.value.end == self.records.len() {
            let Table { blocks, info, .. } = self.table;
            let Some(block) = blocks.get(self.next_block) else { return Ok(false) };
            self.next_block += 1;
            let end = blocks.get(self.next_block).map_or(info.size, |next| next.offset);
            self.table.read_block(block.offset..end, &mut self.records)?;
            self.value = 0..0;
        }
        self.take_record().ok_or_else(|| self.malformed())?;
        Ok(true)
    }

    fn take_record(&mut self) -> Option<()> {
        let mut input = &self.records[self.value.end..];
        self.key.truncate(take(&mut input)?);
        self.key.extend_from_slice(take_bytes(&mut input)?);
        let length = take_bytes(&mut input)?.len();
        let end = self.records.len() - input.len();
        self.value = end - length..end;
        Some(())
    }

    pub fn malformed(&self) -> StoreError {
        self.table.file.damaged("has a malformed record")
    }
}
