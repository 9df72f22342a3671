//! How a shard waits for other shards and for the store.
//!
//! A fence marks a moment: it stands behind all that the shard has sent and stored up to then. It
//! passes each [`Stage`] when all of that has. Fences pass in order, and a turn closes at most one,
//! however many wait for it. Every acknowledgement, barrier and credit is a wait for a fence.

use std::collections::VecDeque;

use ringmq_model::{CallId, MessageId, QueueId, ShardId};

use crate::commit::CommitBuffer;
use crate::ids::{ConnectionKey, FenceId, Stage, Staged};
use crate::link::Links;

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

    pub fn passed(&self) -> Staged<FenceId> {
        self.passed
    }

    /// A message came back undelivered and was sent on. Its fence must now cover that too.
    pub fn extend(&mut self) {
        self.must_extend = true;
    }

    pub fn is_idle(&self) -> bool {
        !self.is_wanted && self.closed.is_empty()
    }

    /// Ends the turn. Returns whether a fence is ready to pass without further input.
    pub fn close(&mut self, links: &mut Links, commit: &CommitBuffer) -> bool {
        if !std::mem::take(&mut self.is_wanted) {
            return false;
        }
        let marks = links.ask_for_confirmation();
        self.closed.push_back(Closed { id: self.open, marks, commit: commit.latest_awaited() });
        self.open.0 += 1;
        Stage::BOTH.into_iter().any(|stage| self.next_passes(stage, links, commit))
    }

    pub fn advance(&mut self, links: &mut Links, commit: &CommitBuffer) {
        // A message comes back ahead of its link's confirmation, so its fence has not passed yet.
        // Fences pass in order, so it is enough to extend the oldest that has not.
        if std::mem::take(&mut self.must_extend) {
            let handled = self.passed[Stage::Handled];
            if let Some(oldest) = self.closed.iter_mut().find(|fence| fence.id > handled) {
                oldest.marks = links.ask_for_confirmation();
                oldest.commit = commit.latest_awaited();
            }
        }
        while self.next_passes(Stage::Handled, links, commit) {
            self.passed[Stage::Handled].0 += 1;
        }
        while self.next_passes(Stage::Synced, links, commit) {
            self.passed[Stage::Synced].0 += 1;
            self.closed.pop_front();
        }
    }

    fn next_passes(&self, stage: Stage, links: &Links, commit: &CommitBuffer) -> bool {
        let index = self.passed[stage].0 - self.passed[Stage::Synced].0;
        self.closed.get(index as usize).is_some_and(|fence| {
            (stage == Stage::Handled || commit.has_synced(fence.commit))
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
