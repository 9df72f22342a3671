//! The store's thread and its disk.

use std::collections::VecDeque;

use ringmq_model::ShardId;
use ringmq_model::storage::{Commit, Fetch, Recovered, StoreEvent};
use ringmq_store::MemoryStore;

#[derive(Default)]
pub struct Disk {
    /// Nothing is synced meanwhile. Reading goes on.
    pub is_held: bool,
    /// With all that was submitted.
    applied: MemoryStore,
    synced: MemoryStore,
    /// In the order of submission.
    unsynced: VecDeque<(ShardId, Commit)>,
    fetches: VecDeque<(ShardId, Fetch)>,
    /// By shard.
    pub(super) events: Vec<VecDeque<StoreEvent>>,
    is_full: bool,
}

impl Disk {
    pub fn unsynced_count(&self) -> usize {
        self.unsynced.len()
    }

    /// What a start would find now.
    pub fn recover(&self, reads_lifetimes: bool) -> Recovered {
        let mut recovered = Recovered { is_full: self.is_full, ..self.synced.recover() };
        for queue in recovered.queues.iter_mut().filter(|_| reads_lifetimes) {
            queue.lifetimes = self.synced.lifetimes_from(queue.id, 0).collect();
        }
        recovered
    }

    /// Syncs the oldest `count` commits. Returns whether there were any.
    pub fn sync(&mut self, count: usize) -> bool {
        let count = if self.is_held { 0 } else { count.min(self.unsynced.len()) };
        self.report_sizes();
        for (shard, commit) in self.unsynced.drain(..count) {
            commit.changes.iter().for_each(|change| self.synced.apply(change));
            self.events[shard.index()].push_back(StoreEvent::Synced(commit.number));
        }
        count > 0
    }

    /// Answers the oldest `count` fetches. Returns whether there were any.
    pub fn read(&mut self, count: usize) -> bool {
        let count = count.min(self.fetches.len());
        self.report_sizes();
        for (shard, fetch) in self.fetches.drain(..count) {
            self.events[shard.index()].push_back(self.applied.fetch(&fetch));
        }
        count > 0
    }

    fn report_sizes(&mut self) {
        for size in self.applied.take_queue_sizes() {
            self.events.iter_mut().for_each(|it| it.push_back(StoreEvent::QueueSize(size.clone())));
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn set_full(&mut self, is_full: bool) {
        if std::mem::replace(&mut self.is_full, is_full) != is_full {
            self.events.iter_mut().for_each(|events| events.push_back(StoreEvent::Full(is_full)));
        }
    }

    pub(super) fn submit(&mut self, from: ShardId, mut commit: Commit) {
        commit.changes.iter().for_each(|change| self.applied.apply(change));
        self.fetches.extend(commit.fetches.drain(..).map(|fetch| (from, fetch)));
        self.unsynced.push_back((from, commit));
    }

    /// Keeps the oldest `kept_count` of the unsynced commits.
    pub(super) fn restart(&mut self, kept_count: usize, shard_count: usize) {
        self.is_held = false;
        self.sync(kept_count);
        self.unsynced.clear();
        self.fetches.clear();
        self.applied = self.synced.clone();
        self.applied.mark_sizes_reported();
        self.events = (0..shard_count).map(|_| VecDeque::new()).collect();
    }
}
