//! Writes one checkpoint's table and pack.

use std::collections::hash_map;
use std::sync::Arc;

use ahash::AHashMap;
use ringmq_model::storage::Entry;
use ringmq_model::{MessageId, QueueId};

use super::pack::{self, PackWriter};
use super::records::{BodyLocation, IndexedEntry, Key};
use super::table::{self, TableWriter};
use super::{Index, NewFiles, View};
use crate::disk::encoding::Stored;
use crate::disk::pending::{Frozen, Mark};
use crate::error::Result;
use crate::retained::is_deletion;

/// Where the messages of one checkpoint's entries lie. The next checkpoint points there too, if
/// another shard enqueues one of them late.
///
/// No merge frees them before that: one that began earlier does not know their pack or sees the
/// entries that passed them on, and one that begins now sees this checkpoint's entries.
pub type BodyLocations = AHashMap<MessageId, BodyLocation>;

impl Index {
    /// Takes the last checkpoint's locations, and returns this one's. A failure changes nothing.
    pub fn add(&self, frozen: &Frozen, earlier_bodies: &BodyLocations) -> Result<BodyLocations> {
        let (view, mut files) = (Arc::clone(&self.view()), NewFiles::default());
        let number = self.fresh_number(&mut files, table::EXTENSION);
        let mut writer = Writer {
            index: self,
            view: &view,
            table: TableWriter::create(&view.directory, view.salt, number)?,
            pack: None,
            files,
            earlier_bodies,
            bodies: BodyLocations::default(),
            buffer: Vec::new(),
        };
        writer.write(frozen)?;
        let table = writer.table.finish(frozen.removals)?;
        let pack = writer.pack.map(PackWriter::finish).transpose()?;
        self.edit(writer.files, |view| {
            (view.segment, view.first_free_id) = (frozen.segment, frozen.first_free_id);
            view.tables.push(Arc::new(table));
            view.packs.extend(pack.map(|pack| (pack.id, pack)));
        })?;
        Ok(writer.bodies)
    }
}

struct Writer<'a> {
    index: &'a Index,
    view: &'a View,
    table: TableWriter,
    pack: Option<PackWriter>,
    files: NewFiles,
    earlier_bodies: &'a BodyLocations,
    bodies: BodyLocations,
    buffer: Vec<u8>,
}

impl Writer<'_> {
    fn write(&mut self, frozen: &Frozen) -> Result<()> {
        for (&id, record) in &frozen.queues {
            self.table.push(Key::Queue(id), record.as_deref().unwrap_or_default())?;
        }
        for (topic, retained) in &frozen.retained.by_topic {
            self.push(Key::Retained(topic), Some(retained).filter(|it| !is_deletion(it)))?;
        }
        let mut marks = frozen.marks.0.iter().peekable();
        for (queue, entry) in &frozen.entries {
            let place = (*queue, entry.position);
            while let Some((&marked, &mark)) = marks.next_if(|(marked, _)| **marked <= place) {
                // After a restart, a new entry may take the position of one that is gone.
                if marked != place {
                    self.push_mark(marked, mark)?;
                }
            }
            self.push_entry(*queue, entry)?;
        }
        marks.try_for_each(|(&marked, &mark)| self.push_mark(marked, mark))
    }

    fn push(&mut self, key: Key<'_>, value: Option<&impl Stored>) -> Result<()> {
        self.buffer.clear();
        value.inspect(|value| value.put(&mut self.buffer));
        self.table.push(key, &self.buffer)
    }

    fn push_mark(&mut self, (queue, position): (QueueId, u64), mark: Mark) -> Result<()> {
        let found = match mark {
            Mark::Released => self.view.entries(queue, position)?.next().transpose()?,
            Mark::Gone => None,
        };
        let released = found
            .filter(|(found_at, _)| *found_at == position)
            .map(|(_, entry)| IndexedEntry { is_released: true, ..entry });
        self.push(Key::Entry(queue, position), released.as_ref())
    }

    fn push_entry(&mut self, queue: QueueId, entry: &Entry) -> Result<()> {
        let indexed = IndexedEntry {
            body: self.locate(entry)?,
            id: entry.id,
            expires_at: entry.message.view().expires_at,
            options: entry.options.clone(),
            is_released: entry.is_released,
            message_size: Some(entry.message.size()),
        };
        self.push(Key::Entry(queue, entry.position), Some(&indexed))
    }

    /// Messages are packed in the order of their entries, so a queue reads them in one stretch.
    fn locate(&mut self, entry: &Entry) -> Result<BodyLocation> {
        let vacant = match self.bodies.entry(entry.id) {
            hash_map::Entry::Occupied(known) => return Ok(*known.get()),
            hash_map::Entry::Vacant(vacant) => vacant,
        };
        if let Some(earlier) = self.earlier_bodies.get(&entry.id) {
            return Ok(*vacant.insert(*earlier));
        }
        let pack = match &mut self.pack {
            Some(pack) => pack,
            none => {
                let View { directory, salt, .. } = self.view;
                let number = self.index.fresh_number(&mut self.files, pack::EXTENSION);
                none.insert(PackWriter::create(directory, *salt, number, number)?)
            }
        };
        let slot = pack.next_slot();
        self.buffer.clear();
        entry.message.put(&mut self.buffer);
        pack.push(slot, &self.buffer)?;
        Ok(*vacant.insert(BodyLocation { pack: pack.id(), slot }))
    }
}
