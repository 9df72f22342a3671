//! Merges tables into one, and frees the messages that no entry holds any more.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use ringmq_model::QueueId;

use super::pack::{PackInfo, PackWriter};
use super::records::{BodyLocation, IndexedEntry, Key};
use super::scan::Scan;
use super::table::TableWriter;
use super::{Index, View};
use crate::error::Result;

/// A table is merged with the newer ones once they are this many times its size.
const GROWTH_FACTOR: u64 = 4;
/// Smaller tables count as this size, so that they too are merged a few at a time.
const TABLE_SIZE_MIN: u64 = 64 << 10;
/// A pack is rewritten once one part in this many is unused.
const SLACK_PARTS: u64 = 3;
const THOROUGH_SLACK_PARTS: u64 = 32;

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
    /// Only one merge runs at a time, and checkpoints only append tables meanwhile.
    pub fn merge(&self, merge: Merge) -> Result<()> {
        let view = Arc::clone(&self.view());
        let (from, mut census) = match merge {
            Merge::Newest { from } => (from, None),
            Merge::Reclaim { .. } => (0, Some(Census::new(&view))),
        };
        let inputs = &view.tables[from..];
        let mut output = TableWriter::create(&view.directory, view.salt, self.fresh_number())?;
        let mut scan = Scan::new(inputs, Key::FIRST)?;
        while let Some(record) = scan.next_record()? {
            if self.is_closing() {
                return Ok(());
            }
            let is_kept = match (&mut census, record.key) {
                (None, _) => true,
                _ if record.value.is_empty() => false,
                (Some(census), Key::Queue(id)) => census.queues.insert(id),
                (Some(_), Key::Retained(_)) => true,
                (Some(census), Key::Entry(id, _)) if census.queues.contains(&id) => {
                    census.hold(record.decode::<IndexedEntry>()?.body);
                    true
                }
                (Some(_), Key::Entry(..)) => false,
            };
            if is_kept {
                output.push(record.key, record.value)?;
            }
        }
        let removals = inputs.iter().map(|table| table.info.removals).sum();
        let table = Arc::new(output.finish(if census.is_some() { 0 } else { removals })?);
        self.edit(|edited| {
            edited.tables.splice(from..view.tables.len(), [table]);
            edited.packs.retain(|id, _| !census.as_ref().is_some_and(|it| it.is_unused(*id)));
        })?;

        // Closing the old tables is what gives their space back.
        drop(scan);
        drop(view);
        if let (Some(census), Merge::Reclaim { is_thorough }) = (census, merge) {
            let slack_parts = if is_thorough { THOROUGH_SLACK_PARTS } else { SLACK_PARTS };
            for pack in census.packs.values().take_while(|_| !self.is_closing()) {
                self.shrink(pack, slack_parts)?;
            }
        }
        Ok(())
    }

    /// Rewrites a pack without its unused messages, if they are enough of it.
    fn shrink(&self, pack: &PackCensus, slack_parts: u64) -> Result<()> {
        let PackCensus { info, held_count, .. } = *pack;
        if held_count == 0 || held_count == info.message_count {
            return Ok(());
        }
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
        let mut writer =
            PackWriter::create(&view.directory, view.salt, info.id, self.fresh_number())?;
        for slot in info.slots().filter(|slot| pack.is_held(*slot)) {
            writer.push(slot, reader.spelling(slot)?)?;
        }
        let rewritten = writer.finish()?;
        self.edit(|view| _ = view.packs.insert(info.id, rewritten))
    }
}

/// What a merge of all tables has found to be alive.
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
    fn new(view: &View) -> Self {
        let unheld = |&info: &PackInfo| {
            let held = vec![0; info.slots().end.div_ceil(8) as usize];
            (info.id, PackCensus { info, held, held_count: 0 })
        };
        Self { queues: AHashSet::new(), packs: view.packs.values().map(unheld).collect() }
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
    fn is_held(&self, slot: u32) -> bool {
        self.held[slot as usize / 8] & 1 << (slot % 8) != 0
    }
}
