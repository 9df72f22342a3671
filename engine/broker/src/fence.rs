//! How a shard waits for other shards and for the store.
//!
//! A [`Fence`] names what must catch up with a moment: some shards, the store, or both. Each of
//! those is a [`Lane`] that advances by itself, so nobody waits for a lane that it did not name.

use std::collections::VecDeque;
use std::ops::BitOrAssign;

use ringmq_model::{CallId, MessageId, QueueId, ShardId, ShardSet};

use crate::commit::CommitBuffer;
use crate::ids::{ConnectionKey, Stage, Staged};
use crate::link::Links;

/// What a wait is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// These shards have handled all that they were sent.
    pub handled: ShardSet,
    /// These have on disk all that they were sent to store.
    pub synced: ShardSet,
    /// This shard's own changes are on disk.
    pub commit: bool,
}

impl Needs {
    pub const NOTHING: Self = Self::handled(ShardSet::EMPTY);
    pub const COMMIT: Self = Self { commit: true, ..Self::NOTHING };

    #[inline]
    pub const fn handled(shards: ShardSet) -> Self {
        Self { handled: shards, synced: ShardSet::EMPTY, commit: false }
    }

    pub fn synced(shards: ShardSet) -> Self {
        Self { synced: shards, ..Self::NOTHING }
    }

    #[inline]
    pub fn is_nothing(&self) -> bool {
        (self.handled | self.synced).is_empty() && !self.commit
    }

    #[inline]
    fn lanes(self) -> impl Iterator<Item = Lane> {
        let handled = self.handled.iter().map(|shard| Lane::Link(shard, Stage::Handled));
        let synced = self.synced.iter().map(|shard| Lane::Link(shard, Stage::Synced));
        handled.chain(synced).chain(self.commit.then_some(Lane::Commit))
    }
}

impl BitOrAssign for Needs {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.handled |= other.handled;
        self.synced |= other.synced;
        self.commit |= other.commit;
    }
}

/// It passes once its needs hold for all that the shard had done by the end of one turn. The
/// default has no needs, and so has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fence {
    turn: u64,
    pub needs: Needs,
}

#[derive(Clone, Copy, Debug)]
pub enum Waiter {
    Connection(ConnectionKey),
    /// Answer the call with `Done`, or with `NoSubscribers`.
    Call {
        id: CallId,
        had_audience: bool,
    },
    EndRouting(MessageId),
    /// The other shards have done what a connection spent its work budget on.
    Work(ConnectionKey),
    /// Tell a member's shard that every shard knows what its change did to the group.
    Membership(ShardId, ConnectionKey),
    /// A page of an ended session's queue has moved on.
    Abandoned(QueueId),
    /// The oldest messages of a full queue are gone.
    Trimmed(QueueId),
}

/// Something that confirms a count which only grows.
#[derive(Clone, Copy)]
enum Lane {
    Link(ShardId, Stage),
    Commit,
}

#[derive(Default)]
struct Progress {
    /// Turns that it has yet to catch up with, each with the count that it must confirm for that.
    marks: VecDeque<(u64, u64)>,
    passed_turn: u64,
    waiters: VecDeque<(Fence, Waiter)>,
}

pub struct Fences {
    turn: u64,
    /// The lanes that someone waits for in this turn.
    wanted: Needs,
    /// Those with marks.
    behind: Needs,
    links: Box<[Staged<Progress>]>,
    commit: Progress,
    ready: VecDeque<Waiter>,
}

impl Fences {
    pub fn new(shard_count: usize) -> Self {
        Self {
            turn: 1,
            wanted: Needs::NOTHING,
            behind: Needs::NOTHING,
            links: (0..shard_count).map(|_| Staged::default()).collect(),
            commit: Progress::default(),
            ready: VecDeque::new(),
        }
    }

    /// The fence behind what is done now. It need not pass until someone waits with these needs.
    #[inline]
    pub fn here(&self, needs: Needs) -> Fence {
        Fence { turn: self.turn, needs }
    }

    pub fn is_of_this_turn(&self, fence: Fence) -> bool {
        fence.turn == self.turn
    }

    /// `waiter` comes out of [`Self::pop_ready`] once, when the returned fence has passed.
    pub fn wait(&mut self, needs: Needs, waiter: Waiter) -> Fence {
        let fence = self.here(needs);
        self.want(needs);
        needs.lanes().for_each(|lane| self.progress_mut(lane).waiters.push_back((fence, waiter)));
        if needs.is_nothing() {
            self.ready.push_back(waiter);
        }
        fence
    }

    /// Asks for the confirmations at the end of this turn.
    pub fn want(&mut self, needs: Needs) {
        self.wanted |= needs;
    }

    #[inline]
    pub fn has_passed(&self, fence: Fence) -> bool {
        fence.needs.is_nothing()
            || fence.needs.lanes().all(|lane| self.progress(lane).passed_turn >= fence.turn)
    }

    pub fn is_idle(&self) -> bool {
        self.wanted.is_nothing() && self.behind.is_nothing() && self.ready.is_empty()
    }

    #[inline]
    fn progress(&self, lane: Lane) -> &Progress {
        match lane {
            Lane::Link(shard, stage) => &self.links[shard.index()][stage],
            Lane::Commit => &self.commit,
        }
    }

    #[inline]
    fn progress_mut(&mut self, lane: Lane) -> &mut Progress {
        match lane {
            Lane::Link(shard, stage) => &mut self.links[shard.index()][stage],
            Lane::Commit => &mut self.commit,
        }
    }

    /// Ends the turn. Returns whether a waiter is ready without further input.
    #[inline]
    pub fn close(&mut self, links: &mut Links, commit: &CommitBuffer) -> bool {
        let (wanted, turn) = (std::mem::take(&mut self.wanted), self.turn);
        self.turn += 1;
        if !wanted.is_nothing() {
            for lane in wanted.lanes() {
                let mark = match lane {
                    Lane::Link(shard, stage) => links.ask(shard, stage),
                    Lane::Commit => commit.latest_awaited().0,
                };
                self.progress_mut(lane).marks.push_back((turn, mark));
            }
            self.behind |= wanted;
            self.advance(links, commit);
        }
        !self.ready.is_empty()
    }

    pub fn advance(&mut self, links: &Links, commit: &CommitBuffer) {
        for lane in self.behind.lanes() {
            let confirmed = match lane {
                Lane::Link(shard, stage) => links.confirmed(shard, stage),
                Lane::Commit => commit.synced().0,
            };
            let progress = self.progress_mut(lane);
            while let Some((turn, _)) = progress.marks.pop_front_if(|it| it.1 <= confirmed) {
                progress.passed_turn = turn;
            }
            let (passed_turn, is_behind) = (progress.passed_turn, !progress.marks.is_empty());
            match lane {
                Lane::Link(shard, Stage::Handled) => self.behind.handled.set(shard, is_behind),
                Lane::Link(shard, Stage::Synced) => self.behind.synced.set(shard, is_behind),
                Lane::Commit => self.behind.commit = is_behind,
            }
            // A waiter is listed in each of its lanes, and the last of those to pass releases it.
            while let Some((fence, waiter)) =
                self.progress_mut(lane).waiters.pop_front_if(|it| it.0.turn <= passed_turn)
            {
                if self.has_passed(fence) {
                    self.ready.push_back(waiter);
                }
            }
        }
    }

    pub fn pop_ready(&mut self) -> Option<Waiter> {
        self.ready.pop_front()
    }
}
