//! How a shard waits for other shards and for the store.
//!
//! A fence stands behind all that the shard has sent and stored so far. It is *admitted* when every
//! other shard has handled those messages, and *synced* when their changes and this shard's own
//! are on disk. Fences pass in order, and a turn closes at most one, however many wait for it.
//! Every acknowledgement, barrier and credit in the broker is a wait for a fence.

use std::collections::VecDeque;

use ringmq_model::{CallId, MessageId, QueueId, ShardId};

use crate::journal::Journal;
use crate::link::Links;
use crate::session::ConnectionKey;

/// The default has always passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FenceId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Admitted,
    Synced,
}

impl Stage {
    pub const BOTH: [Self; 2] = [Self::Admitted, Self::Synced];
}

/// A value for each [`Stage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Staged<T>([T; 2]);

impl<T> std::ops::Index<Stage> for Staged<T> {
    type Output = T;

    #[inline]
    fn index(&self, stage: Stage) -> &T {
        &self.0[stage as usize]
    }
}

impl<T> std::ops::IndexMut<Stage> for Staged<T> {
    #[inline]
    fn index_mut(&mut self, stage: Stage) -> &mut T {
        &mut self.0[stage as usize]
    }
}

#[derive(Debug)]
pub enum Waiter {
    Connection(ConnectionKey),
    /// Answer the call with `Done`, or with `NoSubscribers`.
    Call {
        id: CallId,
        had_audience: bool,
    },
    EndRouting(MessageId),
    Backlog(QueueId),
}

struct Closed {
    id: FenceId,
    /// How far each link must be confirmed.
    marks: Vec<(ShardId, u64)>,
    commit: u64,
}

pub struct Fences {
    open: FenceId,
    is_wanted: bool,
    must_extend: bool,
    /// Those not yet synced.
    closed: VecDeque<Closed>,
    passed: Staged<FenceId>,
    waiters: Staged<VecDeque<(FenceId, Waiter)>>,
}

impl Fences {
    pub fn new() -> Self {
        Self {
            open: FenceId(1),
            is_wanted: false,
            must_extend: false,
            closed: VecDeque::new(),
            passed: Staged::default(),
            waiters: Staged::default(),
        }
    }

    /// The fence behind what is done now. It will not pass until someone wants it.
    #[inline]
    pub fn open(&self) -> FenceId {
        self.open
    }

    /// Has the open fence closed at the end of this turn.
    #[inline]
    pub fn want(&mut self) -> FenceId {
        self.is_wanted = true;
        self.open
    }

    pub fn wait(&mut self, stage: Stage, waiter: Waiter) -> FenceId {
        self.waiters[stage].push_back((self.open, waiter));
        self.want()
    }

    #[inline]
    pub fn has_passed(&self, stage: Stage, fence: FenceId) -> bool {
        self.passed[stage] >= fence
    }

    /// A message came back undelivered and was sent on. Its fence must now cover that too.
    pub fn extend(&mut self) {
        self.must_extend = true;
    }

    pub fn is_idle(&self) -> bool {
        !self.is_wanted && self.closed.is_empty()
    }

    /// Ends the turn. Returns whether a fence is ready to pass without further input.
    pub fn close(&mut self, links: &mut Links, journal: &Journal) -> bool {
        if !std::mem::take(&mut self.is_wanted) {
            return false;
        }
        let marks = links.ask_for_confirmation();
        self.closed.push_back(Closed { id: self.open, marks, commit: journal.latest_awaited() });
        self.open.0 += 1;
        Stage::BOTH.into_iter().any(|stage| self.next_passes(stage, links, journal))
    }

    pub fn advance(&mut self, links: &mut Links, journal: &Journal) {
        // A message comes back before the confirmation of its link, so its fence is not yet
        // admitted, and cannot pass before the oldest one that is not.
        if std::mem::take(&mut self.must_extend) {
            let admitted = self.passed[Stage::Admitted];
            if let Some(oldest) = self.closed.iter_mut().find(|fence| fence.id > admitted) {
                oldest.marks = links.ask_for_confirmation();
                oldest.commit = journal.latest_awaited();
            }
        }
        while self.next_passes(Stage::Admitted, links, journal) {
            self.passed[Stage::Admitted].0 += 1;
        }
        while self.next_passes(Stage::Synced, links, journal) {
            self.passed[Stage::Synced].0 += 1;
            self.closed.pop_front();
        }
    }

    fn next_passes(&self, stage: Stage, links: &Links, journal: &Journal) -> bool {
        let index = self.passed[stage].0 - self.passed[Stage::Synced].0;
        self.closed.get(index as usize).is_some_and(|fence| {
            (stage == Stage::Admitted || journal.has_synced(fence.commit))
                && fence.marks.iter().all(|&(peer, mark)| links.confirmed(peer, stage) >= mark)
        })
    }

    pub fn pop_ready(&mut self) -> Option<Waiter> {
        Stage::BOTH.into_iter().find_map(|stage| {
            let passed = self.passed[stage];
            self.waiters[stage]
                .pop_front_if(|(fence, _)| *fence <= passed)
                .map(|(_, waiter)| waiter)
        })
    }
}

/// How a message travels from its publisher's shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Direct,
    /// Through the keeper, which retains and routes it in one step.
    Relayed,
}

/// Keeps one publisher's messages in order: it takes a path only when nothing of its own is still
/// under way on the other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lane {
    direct: FenceId,
    relayed: FenceId,
}

impl Lane {
    #[inline]
    pub fn allows(&self, path: Path, fences: &Fences) -> bool {
        let other = if path == Path::Direct { self.relayed } else { self.direct };
        fences.has_passed(Stage::Admitted, other)
    }

    #[inline]
    pub fn note(&mut self, path: Path, fences: &Fences) {
        *(if path == Path::Direct { &mut self.direct } else { &mut self.relayed }) = fences.open();
    }

    /// Whether all that it has under way is behind a fence that is closed, and so will pass.
    pub fn is_closed(&self, fences: &Fences) -> bool {
        self.direct.max(self.relayed) < fences.open()
    }

    /// Also keeps behind whatever `earlier` has under way.
    pub fn follow(&mut self, earlier: Self) {
        self.direct = self.direct.max(earlier.direct);
        self.relayed = self.relayed.max(earlier.relayed);
    }
}
