//! Opens a store. Everything is read and checked before anything is written, so a start that
//! fails leaves the directory as it was.

use std::path::Path;
use std::sync::{Arc, Mutex};

use ringmq_model::Retained;
use ringmq_model::storage::Recovered;

use super::Disk;
use super::changes::read_changes;
use super::encoding::take;
use super::files::{Directory, Handle, remove};
use super::head::{self, Head};
use super::index::{BodyReader, Index, View};
use super::journal::{ClosedSegments, Journal};
use super::open_record::OpenRecord;
use super::pending::Pending;
use super::segment::{self, Opening, Segment};
use super::spare::Spare;
use super::upkeep::Upkeep;
use super::weights::WeightCache;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::retained::is_deletion;

pub const JOURNAL: &str = "journal";
pub const INDEX: &str = "index";
/// The head of a store whose creation has not finished.
const NEW_HEAD: &str = "head.new";
const FIRST_SEGMENT: u64 = 1;

impl Disk {
    pub fn open(path: &Path) -> Result<(Self, Recovered)> {
        let root = Directory::create(path)?;
        root.lock()?;
        let has = |name| root.join(name).exists();
        if !has(head::NAME) && (has(NEW_HEAD) || !(has(JOURNAL) || has(INDEX))) {
            create(&root)?;
        }

        let head = Head::read(&root)?;
        let index = Index::open(Directory::open(root.join(INDEX))?, head.salt())?;
        let segments = Directory::open(root.join(JOURNAL))?;
        let view = Arc::clone(&index.view());
        let mut state = State::load(&view)?;
        let (end, tail, closed) = state.replay(&segments, head, view.segment)?;
        let recovered = state.recover(&view)?;

        // The last run may have ended between making a name and syncing it.
        root.sync()?;
        // First, as it makes durable the manifest that lets old segments go.
        index.tidy()?;
        for number in segments.numbers(segment::EXTENSION)? {
            if !(view.segment..=end.segment).contains(&number) {
                remove(&segments.numbered(number, segment::EXTENSION))?;
            }
        }
        // A restored backup may have lost its modes.
        let head_file = Handle::writable(root.join(head::NAME))?;
        head_file.make_private()?;
        segments.make_private()?;
        let spare = Spare::reclaim(&root);
        let journal =
            Arc::new(Mutex::new(Journal::resume(segments, head_file, end, tail, closed)?));
        let (State { ledger, pending }, index) = (state, Arc::new(index));
        let (record, upkeep, weights) = (OpenRecord::new(), Upkeep::new(), WeightCache::default());
        let disk = Self {
            root,
            journal,
            record,
            index,
            ledger,
            pending,
            upkeep,
            weights,
            spare,
            space: None,
        };
        Ok((disk, recovered))
    }
}

fn create(root: &Directory) -> Result<()> {
    let head = Head { store_id: fastrand::u64(..), segment: FIRST_SEGMENT, synced_length: 0 };
    root.write(NEW_HEAD, &head.to_bytes())?;
    Journal::create(&Directory::create(&root.join(JOURNAL))?, head)?;
    Index::create(&Directory::create(&root.join(INDEX))?, head.salt(), FIRST_SEGMENT)?;
    root.rename(NEW_HEAD, head::NAME)
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    pending: Pending,
}

impl State {
    fn load(view: &View) -> Result<Self> {
        let mut state = Self::default();
        state.ledger.first_free_id = view.first_free_id;
        view.visit_queues(|id, mut queue| {
            // Until `recover` has looked, any position may be in the index.
            queue.indexed = 0..u64::MAX;
            state.ledger.queues.insert(id, Box::new(queue));
        })?;
        Ok(state)
    }

    /// Returns where the journal ends, the part of it that is not known to be synced, and the
    /// segments before the last.
    fn replay(
        &mut self,
        directory: &Directory,
        head: Head,
        first: u64,
    ) -> Result<(Head, Vec<u8>, ClosedSegments)> {
        // Up to here each segment is known to have been opened.
        let known = first.max(head.segment);
        let last = directory.numbers(segment::EXTENSION)?.into_iter().fold(known, u64::max);
        let (mut end, mut closed) = (head, ClosedSegments::default());
        let mut tail = Vec::new();
        let mut previous: Option<Segment> = None;
        for number in first..=last {
            let mut segment = Segment::read(directory, number, head.salt())?;
            let synced_length = if number == head.segment { head.synced_length } else { 0 };
            let previous_length = self.replay_segment(&mut segment, number == first)?;
            // A segment is synced whole before the next one is made.
            let whole = if number < last { segment.offset + segment.rest() } else { 0 };
            segment.check_end(synced_length.max(whole as u64))?;
            if previous_length.is_none() && (number <= known || number < last) {
                return Err(segment.file.damaged("lacks its first record"));
            }
            if segment.rest() > 0 {
                let (path, bytes) = (segment.file.path.display(), segment.rest());
                tracing::warn!(%path, bytes, "dropping a write that a crash left unfinished");
            }
            let Some(previous_length) = previous_length else { break };
            end = Head { segment: number, synced_length: segment.offset as u64, ..head };
            tail = segment.tail(synced_length);
            if let Some(previous) = previous.replace(segment) {
                previous.file.expect_length(previous_length)?;
                closed.paths.push(previous.file.path);
                closed.size += previous_length;
            }
        }
        Ok((end, tail, closed))
    }

    /// Applies the records that are whole. Returns [`Opening::previous_length`], if there is one.
    fn replay_segment(&mut self, segment: &mut Segment, is_first: bool) -> Result<Option<u64>> {
        let mut previous_length = None;
        while let Some(record) = segment.next_record() {
            let applied = match previous_length {
                Some(_) => self.apply(record),
                None => self.open(record, is_first).map(|length| previous_length = Some(length)),
            };
            applied.ok_or_else(|| {
                segment
                    .file
                    .damaged(format!("has a malformed record before byte {}", segment.offset))
            })?;
        }
        Ok(previous_length)
    }

    fn open(&mut self, mut record: &[u8], is_first: bool) -> Option<u64> {
        let opening: Opening = take(&mut record)?;
        if is_first {
            // Entries first: those that a routing has served are on its list already.
            self.apply(record)?;
            for routing in opening.unrouted {
                self.ledger.begin_routing(routing.id, routing.message, routing.served);
            }
        }
        Some(opening.previous_length)
    }

    fn apply(&mut self, record: &[u8]) -> Option<()> {
        read_changes(record, |change| self.ledger.apply(change, &mut self.pending))
    }

    fn recover(&mut self, view: &View) -> Result<Recovered> {
        let Self { ledger, pending } = self;
        ledger.queues.values_mut().for_each(|queue| queue.indexed = 0..0);
        let mut bodies = BodyReader::new(view);
        view.visit_entries(|id, position, mut entry| {
            let Some(queue) = ledger.queues.get_mut(&id) else { return Ok(()) };
            if pending.marks.survives(id, position, &mut entry.is_released) {
                queue.note_indexed(position);
                entry.expires_at.inspect(|expiry| queue.note_expiry(*expiry));
                queue.size.bytes += bodies.weigh(&entry)? as u64;
            }
            Ok(())
        })?;
        ledger.mark_sizes_reported();
        ledger.reschedule_sweep();
        Ok(ledger.recover(retained(view, pending)?))
    }
}

/// The index's retained messages with the pending ones laid over them, by topic.
fn retained(view: &View, pending: &Pending) -> Result<Vec<Retained>> {
    let mut newer = pending.retained.by_topic.iter().peekable();
    let mut all = Vec::new();
    view.visit_retained(|indexed| {
        let (topic, mut is_replaced) = (indexed.message.view().topic, false);
        while let Some((newer_topic, retained)) = newer.next_if(|(newer, _)| ***newer <= *topic) {
            is_replaced = **newer_topic == *topic;
            all.push(retained.clone());
        }
        if !is_replaced {
            all.push(indexed);
        }
    })?;
    all.extend(newer.map(|(_, retained)| retained.clone()));
    all.retain(|retained| !is_deletion(retained));
    Ok(all)
}
