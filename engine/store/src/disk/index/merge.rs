//! Merges tables into one, and frees the messages that no entry holds any more.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use ringmq_model::QueueId;

use super::pack::{self, PackInfo, PackWriter};
use super::records::{BodyLocation, IndexedEntry, Key};
use super::scan::{Record, Scan};
use super::table::{self, TableWriter};
use super::{Index, NewFiles, View};
use crate::error::Result;

/// A table is merged with the newer ones once they are this many times its size.
const GROWTH_FACTOR: u64 = 4;
/// Smaller tables count as this size, so that they too are merged a few at a time.
const TABLE_SIZE_MIN: u64 = 64 << 10;
/// A pack is rewritten once one part in this many is unused.
const SLACK_PARTS: u64 = 3;
const THOROUGH_SLACK_PARTS: u64 = 32;
/// A merge asks whether it may go on after this much input.
const CHECK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Merge {
    /// The tables from this one on, to keep them few. Deletions stay, as they hide older records.
    Newest { from: usize },
    /// All tables, and then the packs.
    Reclaim { is_thorough: bool },
}

impl Merge {
    /// The merge that keeps the number of tables logarithmic, if one is needed.
    pub fn for_balance(view: &View) -> Option<Self> {
        let (mut newer_size, mut from) = (0, None);
        for (index, table) in view.tables.iter().enumerate().rev() {
            let size = table.info.size.max(TABLE_SIZE_MIN);
            if newer_size >= GROWTH_FACTOR * size {
                from = Some(index);
            }
            newer_size += size;
        }
        from.map(|from| match from {
            0 => Self::Reclaim { is_thorough: false },
            from => Self::Newest { from },
        })
    }
}

impl Index {
    /// Gives up, and returns false, if the store closes or the disk falls below `free_min` bytes.
    /// Only one merge runs at a time, and checkpoints only append tables meanwhile.
    pub fn merge(&self, merge: Merge, free_min: u64) -> Result<bool> {
        let is_thorough = match merge {
            Merge::Newest { from } => return self.merge_tables(from, None, free_min),
            Merge::Reclaim { is_thorough } => is_thorough,
        };
        let mut census = Census::default();
        if !self.merge_tables(0, Some(&mut census), free_min)? {
            return Ok(false);
        }
        let slack_parts = if is_thorough { THOROUGH_SLACK_PARTS } else { SLACK_PARTS };
        for pack in census.packs.values().filter(|pack| pack.is_partly_held()) {
            if !self.may_go_on(free_min.saturating_add(pack.info.size)) {
                return Ok(false);
            }
            self.shrink(pack, slack_parts)?;
        }
        Ok(true)
    }

    fn may_go_on(&self, free_min: u64) -> bool {
        !self.is_closing() && self.view().directory.space().is_none_or(|disk| disk.free >= free_min)
    }

    /// With a census, drops what is dead and the packs that nothing points to.
    fn merge_tables(
        &self,
        from: usize,
        mut census: Option<&mut Census>,
        free_min: u64,
    ) -> Result<bool> {
        let view = Arc::clone(&self.view());
        if let Some(census) = &mut census {
            census.packs =
                view.packs.iter().map(|(&id, &info)| (id, PackCensus::new(info))).collect();
        }
        let (inputs, mut files) = (&view.tables[from..], NewFiles::default());
        let number = self.fresh_number(&mut files, table::EXTENSION);
        let mut output = TableWriter::create(&view.directory, view.salt, number)?;
        let mut scan = Scan::new(inputs, Key::FIRST)?;
        let mut unchecked_bytes = CHECK_BYTES;
        while let Some(record) = scan.next_record()? {
            if unchecked_bytes >= CHECK_BYTES {
                unchecked_bytes = 0;
                if !self.may_go_on(free_min) {
                    return Ok(false);
                }
            }
            unchecked_bytes += 1 + record.value.len();
            if census.as_mut().map_or(Ok(true), |census| census.count(&record))? {
                output.push(record.key, record.value)?;
            }
        }
        let removals = inputs.iter().map(|table| table.info.removals).sum();
        let table = Arc::new(output.finish(if census.is_some() { 0 } else { removals })?);
        self.edit(files, |edited| {
            edited.tables.splice(from..view.tables.len(), [table]);
            edited.packs.retain(|id, _| !census.as_ref().is_some_and(|it| it.is_unused(*id)));
        })?;
        Ok(true)
    }

    /// Rewrites a pack without its unused messages, if they are enough of it.
    fn shrink(&self, pack: &PackCensus, slack_parts: u64) -> Result<()> {
        let info = pack.info;
        let view = Arc::clone(&self.view());
        let mut reader = view.open_pack(info)?;
        let mut unused_size = 0;
        for slot in info.slots().filter(|slot| !pack.is_held(*slot)) {
            let extent = reader.extent(slot)?;
            unused_size += extent.end - extent.start;
        }
        if unused_size * slack_parts < info.size {
            return Ok(());
        }
        let mut files = NewFiles::default();
        let number = self.fresh_number(&mut files, pack::EXTENSION);
        let mut writer = PackWriter::create(&view.directory, view.salt, info.id, number)?;
        for slot in info.slots().filter(|slot| pack.is_held(*slot)) {
            writer.push(slot, reader.encoded_message(slot)?)?;
        }
        let rewritten = writer.finish()?;
        self.edit(files, |view| _ = view.packs.insert(info.id, rewritten))
    }
}

/// What a merge of all tables has found to be alive.
#[derive(Default)]
struct Census {
    queues: AHashSet<QueueId>,
    /// By id. Packs that were added since the merge began are not among them.
    packs: AHashMap<u64, PackCensus>,
}

struct PackCensus {
    info: PackInfo,
    /// A bit for each slot.
    held: Vec<u8>,
    held_count: u32,
}

impl Census {
    /// Takes the records in order, and returns whether each is alive.
    fn count(&mut self, record: &Record<'_>) -> Result<bool> {
        match record.key {
            _ if record.value.is_empty() => return Ok(false),
            Key::Entry(id, _) if !self.queues.contains(&id) => return Ok(false),
            Key::Entry(..) => self.hold(record.decode::<IndexedEntry>()?.body),
            Key::Queue(id) => _ = self.queues.insert(id),
            Key::Retained(_) => {}
        }
        Ok(true)
    }

    fn hold(&mut self, BodyLocation { pack, slot }: BodyLocation) {
        let pack = self.packs.get_mut(&pack).expect("a live entry's pack is in the manifest");
        pack.held_count += u32::from(!pack.is_held(slot));
        pack.held[slot as usize / 8] |= 1 << (slot % 8);
    }

    fn is_unused(&self, pack: u64) -> bool {
        self.packs.get(&pack).is_some_and(|pack| pack.held_count == 0)
    }
}

impl PackCensus {
    fn new(info: PackInfo) -> Self {
        Self { info, held: vec![0; info.slots().end.div_ceil(8) as usize], held_count: 0 }
    }

    fn is_partly_held(&self) -> bool {
        (1..self.info.message_count).contains(&self.held_count)
    }

    fn is_held(&self, slot: u32) -> bool {
        self.held[slot as usize / 8] & 1 << (slot % 8) != 0
    }
}
