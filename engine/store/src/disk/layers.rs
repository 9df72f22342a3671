//! Reads a queue through the three places where its entries lie, oldest first: the index, the
//! checkpoint that is being written, and the ledger.

use ringmq_model::QueueId;
use ringmq_model::storage::{Entry, Fetch, Lifetime, StoreEvent};

use super::index::records::IndexedEntry;
use super::index::{BodyReader, View};
use super::pending::{Frozen, Marks};
use crate::backend::lifetime_of;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::page::fill_page;

pub struct Layers<'a> {
    pub view: &'a View,
    /// `None` once `view` holds it.
    pub frozen: Option<&'a Frozen>,
    pub marks: &'a Marks,
    pub ledger: &'a Ledger,
}

impl Layers<'_> {
    pub fn fetch(&self, fetch: &Fetch) -> Result<StoreEvent> {
        let (queue, from) = (fetch.queue, fetch.positions.start);
        let mut bodies = BodyReader::new(self.view);
        let indexed = self.indexed(queue, from)?.map(|found| {
            let (position, IndexedEntry { id, body, options, is_released, .. }) = found?;
            Ok(Entry { position, id, message: bodies.read(body)?, options, is_released })
        });
        fill_page(fetch, indexed.chain(self.in_memory(queue, from).map(Ok)))
    }

    pub fn lifetimes(&self, queue: QueueId, from: u64, count: usize) -> Result<Vec<Lifetime>> {
        let indexed = self
            .indexed(queue, from)?
            .map(|found| found.map(|(position, entry)| (position, entry.expires_at)));
        let in_memory = self.in_memory(queue, from).map(lifetime_of).map(Ok);
        indexed.chain(in_memory).take(count).collect()
    }

    /// The positions and weights of up to `count` entries that have left the ledger.
    pub fn weights(&self, queue: QueueId, from: u64, count: usize) -> Result<Vec<(u64, usize)>> {
        let mut bodies = BodyReader::new(self.view);
        let indexed = self.indexed(queue, from)?.map(|found| {
            let (position, entry) = found?;
            Ok((position, bodies.weigh(&entry)?))
        });
        let frozen = self.frozen(queue, from).map(|entry| Ok((entry.position, entry.weight())));
        indexed.chain(frozen).take(count).collect()
    }

    fn indexed(
        &self,
        queue: QueueId,
        from: u64,
    ) -> Result<impl Iterator<Item = Result<(u64, IndexedEntry)>>> {
        let has_any = self.ledger.queues.get(&queue).is_some_and(|it| from < it.indexed.end);
        let entries = has_any.then(|| self.view.entries(queue, from)).transpose()?;
        Ok(entries.into_iter().flatten().filter_map(move |mut found| {
            let mut marks = self.frozen.map(|frozen| &frozen.marks).into_iter().chain([self.marks]);
            let is_gone = found.as_mut().is_ok_and(|(position, entry)| {
                !marks.all(|marks| marks.survives(queue, *position, &mut entry.is_released))
            });
            (!is_gone).then_some(found)
        }))
    }

    fn in_memory(&self, queue: QueueId, from: u64) -> impl Iterator<Item = Entry> {
        self.frozen(queue, from).chain(self.ledger.entries(queue, from))
    }

    fn frozen(&self, queue: QueueId, from: u64) -> impl Iterator<Item = Entry> {
        let frozen = self.frozen.filter(|_| self.ledger.queues.contains_key(&queue));
        let frozen = frozen.into_iter().flat_map(move |frozen| frozen.entries(queue, from));
        frozen.cloned().filter_map(move |mut entry| {
            self.marks.survives(queue, entry.position, &mut entry.is_released).then_some(entry)
        })
    }
}
