//! Reads several tables as one.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use super::records::Key;
use super::table::{Cursor, Table};
use crate::disk::encoding::{Stored, decode};
use crate::error::Result;

/// Yields each key once, in order, with its value from the newest table that has it.
pub struct Scan<'a> {
    sources: BinaryHeap<Box<Source<'a>>>,
    /// The key that was yielded last. Empty before the first.
    yielded: Vec<u8>,
}

pub struct Record<'a> {
    pub key: Key<'a>,
    /// Empty if the key was deleted.
    pub value: &'a [u8],
    cursor: &'a Cursor<'a>,
}

impl Record<'_> {
    pub fn decode<T: Stored>(&self) -> Result<T> {
        decode(self.value).ok_or_else(|| self.cursor.malformed())
    }
}

impl<'a> Scan<'a> {
    /// `tables` are oldest first.
    pub fn new(tables: &'a [Arc<Table>], from: Key<'_>) -> Result<Self> {
        let mut key = Vec::new();
        from.spell(&mut key);
        let mut sources = BinaryHeap::new();
        for (recency, table) in tables.iter().enumerate() {
            let cursor = Cursor::seek(table, &key)?;
            sources.extend(cursor.map(|cursor| Box::new(Source { cursor, recency })));
        }
        Ok(Self { sources, yielded: Vec::new() })
    }

    /// Deletions too.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        while let Some(mut source) = self.sources.peek_mut() {
            if source.cursor.key != self.yielded {
                break;
            }
            if !source.cursor.advance()? {
                PeekMut::pop(source);
            }
        }
        let Some(source) = self.sources.peek() else { return Ok(None) };
        let cursor = &source.cursor;
        self.yielded.clone_from(&cursor.key);
        let key = Key::parse(&cursor.key).ok_or_else(|| cursor.malformed())?;
        Ok(Some(Record { key, value: cursor.value(), cursor }))
    }

    /// The next value, with what `select` makes of its key. `None` at a key that it refuses.
    pub fn next_value<K, T: Stored>(
        &mut self,
        select: impl Fn(Key<'_>) -> Option<K>,
    ) -> Result<Option<(K, T)>> {
        while let Some(record) = self.next_record()? {
            let Some(selected) = select(record.key) else { break };
            if !record.value.is_empty() {
                return Ok(Some((selected, record.decode()?)));
            }
        }
        Ok(None)
    }
}

/// The greatest is the one on the lowest key and, among those, the newest.
struct Source<'a> {
    cursor: Cursor<'a>,
    recency: usize,
}

impl Ord for Source<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.cursor.key.cmp(&self.cursor.key).then(self.recency.cmp(&other.recency))
    }
}

impl PartialOrd for Source<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Source<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Source<'_> {}
