//! The shard's side of the store: this turn's changes, and what is not yet synced.

use std::collections::VecDeque;
use std::ops::Range;

use ahash::AHashMap;
use ringmq_model::storage::{Change, Commit, Fetch};
use ringmq_model::{MessageId, QueueId, ShardId};

use crate::ids::{CommitId, ConnectionKey, GroupId};

/// Who waits for a page from the store.
pub enum PageReader {
    Session(ConnectionKey),
    Group(GroupId, QueueId),
    /// The queue of a session that has ended.
    Abandoned(QueueId),
    /// A full queue, whose oldest messages are to be dropped.
    Trim(QueueId),
}

pub struct CommitBuffer {
    readers: AHashMap<u64, PageReader>,
    fetch_count: u64,
    open: Commit,
    open_bytes: usize,
    /// The number and size of each awaited commit that is under way.
    unsynced: VecDeque<(u64, usize)>,
    unsynced_bytes: usize,
    /// The first commit of each change that takes several turns, and the last once that is known.
    long_changes: VecDeque<(u64, Option<u64>)>,
    /// The last commit that is on disk, with all of each long change that it has a part of.
    synced: u64,
    latest_awaited: u64,
    awaited_changes: u64,
    next_id: u64,
    pub is_full: bool,
}

impl CommitBuffer {
    pub fn new(shard: ShardId, first_free_id: u64, is_full: bool) -> Self {
        Self {
            readers: AHashMap::new(),
            fetch_count: 0,
            open: Commit { number: 1, ..Commit::default() },
            open_bytes: 0,
            unsynced: VecDeque::new(),
            unsynced_bytes: 0,
            long_changes: VecDeque::new(),
            synced: 0,
            latest_awaited: 0,
            awaited_changes: 0,
            next_id: first_free_id + u64::from(shard.0),
            is_full,
        }
    }

    /// Shards draw from interleaved sequences, so their ids never meet.
    #[inline]
    fn fresh_id(&mut self) -> u64 {
        self.next_id += ShardId::COUNT_MAX as u64;
        self.next_id
    }

    #[inline]
    pub fn fresh_message_id(&mut self) -> MessageId {
        MessageId(self.fresh_id())
    }

    pub fn fresh_queue_id(&mut self) -> QueueId {
        QueueId(self.fresh_id())
    }

    pub fn record(&mut self, change: Change) {
        let bytes = size_of::<Change>()
            + match &change {
                Change::Enqueue { entry, .. } => {
                    entry.message.size() + size_of_val(&*entry.options.subscription_ids)
                }
                // The names go to the disk with each message, and may be far longer than it is.
                Change::Retain { retained, .. } => retained.message.size() + retained.author.size(),
                Change::BeginRouting { message, .. } => {
                    message.message.size() + message.author.size()
                }
                _ => 0,
            };
        // A crash that forgets one of these repeats work, and breaks no promise.
        if !matches!(change, Change::Dequeue { .. } | Change::EndRouting { .. }) {
            self.await_all();
            self.open_bytes += bytes;
            self.unsynced_bytes += bytes;
        }
        self.open.changes.push(change);
    }

    /// Has fences wait for all that is recorded in this turn.
    pub fn await_all(&mut self) {
        self.open.is_awaited = true;
        self.latest_awaited = self.open.number;
        self.awaited_changes += 1;
    }

    /// Until a matching [`Self::end_long_change`] is synced, this turn's commit does not count as synced.
    pub fn begin_long_change(&mut self) {
        self.await_all();
        self.long_changes.push_back((self.open.number, None));
    }

    /// They end in the order in which they began.
    pub fn end_long_change(&mut self) {
        self.await_all();
        let index = self.long_changes.partition_point(|(_, last)| last.is_some());
        self.long_changes[index].1 = Some(self.open.number);
    }

    pub fn fetch(
        &mut self,
        reader: PageReader,
        queue: QueueId,
        positions: Range<u64>,
        bytes_max: usize,
    ) {
        self.fetch_count += 1;
        self.readers.insert(self.fetch_count, reader);
        self.open.fetches.push(Fetch { token: self.fetch_count, queue, positions, bytes_max });
    }

    pub fn take_reader(&mut self, token: u64) -> Option<PageReader> {
        self.readers.remove(&token)
    }

    pub fn has_readers(&self) -> bool {
        !self.readers.is_empty()
    }

    /// Grows with each change that an acknowledgement must wait for.
    #[inline]
    pub fn awaited_changes(&self) -> u64 {
        self.awaited_changes
    }

    /// The commit that holds the latest of those changes.
    pub fn latest_awaited(&self) -> CommitId {
        CommitId(self.latest_awaited)
    }

    pub fn synced(&self) -> CommitId {
        CommitId(self.synced)
    }

    #[inline]
    pub fn has_synced(&self, commit: CommitId) -> bool {
        self.synced >= commit.0
    }

    pub fn is_all_synced(&self) -> bool {
        self.synced >= self.latest_awaited
    }

    pub fn unsynced_bytes(&self) -> usize {
        self.unsynced_bytes
    }

    pub fn take_commit(&mut self) -> Option<Commit> {
        if self.open.changes.is_empty() && self.open.fetches.is_empty() && !self.open.is_awaited {
            return None;
        }
        if self.open.is_awaited {
            self.unsynced.push_back((self.open.number, std::mem::take(&mut self.open_bytes)));
        }
        let next = Commit { number: self.open.number + 1, ..Commit::default() };
        Some(std::mem::replace(&mut self.open, next))
    }

    pub fn handle_synced(&mut self, commit: u64) {
        while self
            .long_changes
            .pop_front_if(|(_, last)| last.is_some_and(|it| it <= commit))
            .is_some()
        {}
        let whole = self.long_changes.front().map_or(commit, |(first, _)| commit.min(first - 1));
        self.synced = self.synced.max(whole);
        while let Some((_, bytes)) = self.unsynced.pop_front_if(|(number, _)| *number <= commit) {
            self.unsynced_bytes -= bytes;
        }
    }
}
