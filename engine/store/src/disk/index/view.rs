//! The index at one moment, and the ways to read it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ringmq_model::storage::Entry;
use ringmq_model::{Message, QueueId, Retained};

use super::pack::{self, PackInfo, PackReader};
use super::records::{BodyLocation, IndexedEntry, Key};
use super::scan::Scan;
use super::table::Table;
use crate::disk::files::{Directory, damaged};
use crate::disk::salt::Salt;
use crate::error::Result;
use crate::queue::Queue;

#[derive(Clone, Debug)]
pub struct View {
    pub(super) directory: Arc<Directory>,
    pub(super) salt: Salt,
    /// The first segment of the journal that it does not cover.
    pub segment: u64,
    pub first_free_id: u64,
    /// Oldest first.
    pub tables: Vec<Arc<Table>>,
    /// By id.
    pub packs: BTreeMap<u64, PackInfo>,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub size: u64,
    pub table_size: u64,
    pub pack_size_max: u64,
    pub records: u64,
    pub removals: u64,
}

impl View {
    pub(super) fn add_up(&mut self) {
        let tables = || self.tables.iter().map(|table| table.info);
        let pack_sizes = || self.packs.values().map(|pack| pack.size);
        let table_size = tables().map(|table| table.size).sum();
        self.totals = Totals {
            size: table_size + pack_sizes().sum::<u64>(),
            table_size,
            pack_size_max: pack_sizes().max().unwrap_or(0),
            records: tables().map(|table| table.records).sum(),
            removals: tables().map(|table| table.removals).sum(),
        };
    }

    /// The path and size of each table and pack.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, u64)> {
        let tables = self.tables.iter().map(|table| (table.file.path.clone(), table.info.size));
        let pack = |it: &PackInfo| (self.directory.numbered(it.number, pack::EXTENSION), it.size);
        tables.chain(self.packs.values().map(pack))
    }

    pub(super) fn open_pack(&self, info: PackInfo) -> Result<PackReader> {
        PackReader::open(&self.directory, self.salt, info)
    }

    /// The entries of one queue, from a position on.
    pub fn entries(
        &self,
        queue: QueueId,
        from: u64,
    ) -> Result<impl Iterator<Item = Result<(u64, IndexedEntry)>>> {
        let mut scan = Scan::new(&self.tables, Key::Entry(queue, from))?;
        let position = move |key: Key<'_>| match key {
            Key::Entry(id, position) if id == queue => Some(position),
            _ => None,
        };
        Ok(std::iter::from_fn(move || scan.next_value(position).transpose()).fuse())
    }

    pub fn visit_queues(&self, mut visit: impl FnMut(QueueId, Queue)) -> Result<()> {
        let mut scan = Scan::new(&self.tables, Key::FIRST)?;
        let id = |key: Key<'_>| if let Key::Queue(id) = key { Some(id) } else { None };
        while let Some((id, queue)) = scan.next_value(id)? {
            visit(id, queue);
        }
        Ok(())
    }

    pub fn visit_retained(&self, mut visit: impl FnMut(Retained)) -> Result<()> {
        let mut scan = Scan::new(&self.tables, Key::Retained(&[]))?;
        let is_retained = |key: Key<'_>| matches!(key, Key::Retained(_)).then_some(());
        while let Some(((), retained)) = scan.next_value(is_retained)? {
            visit(retained);
        }
        Ok(())
    }

    /// Those of deleted queues too.
    pub fn visit_entries(
        &self,
        mut visit: impl FnMut(QueueId, u64, IndexedEntry) -> Result<()>,
    ) -> Result<()> {
        let mut scan = Scan::new(&self.tables, Key::Entry(QueueId(0), 0))?;
        let place = |key: Key<'_>| if let Key::Entry(id, at) = key { Some((id, at)) } else { None };
        while let Some(((id, position), entry)) = scan.next_value(place)? {
            visit(id, position, entry)?;
        }
        Ok(())
    }
}

/// Reads messages, keeping the last pack open.
pub struct BodyReader<'a> {
    view: &'a View,
    pack: Option<PackReader>,
}

impl<'a> BodyReader<'a> {
    pub fn new(view: &'a View) -> Self {
        Self { view, pack: None }
    }

    /// Reads the message only if the entry does not give its size.
    pub fn weigh(&mut self, entry: &IndexedEntry) -> Result<usize> {
        let read_size = || self.read(entry.body).map(|message| message.size());
        entry.message_size.map_or_else(read_size, Ok).map(Entry::weight_for)
    }

    pub fn read(&mut self, body: BodyLocation) -> Result<Message> {
        let pack = match &mut self.pack {
            Some(pack) if pack.info.id == body.pack => pack,
            other => {
                let lacking =
                    || damaged(self.view.directory.path(), format!("lacks pack {}", body.pack));
                let info = self.view.packs.get(&body.pack).ok_or_else(lacking)?;
                other.insert(self.view.open_pack(*info)?)
            }
        };
        pack.message(body.slot)
    }
}
