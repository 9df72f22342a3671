//! Why a connection's packets lie unhandled. It is read again when no reason is left.

use ringmq_model::Timestamp;

use super::{Connection, Phase};
use crate::context::ShardContext;
use crate::fence::Waiter;
use crate::ids::{FenceId, Stage, Staged};
use crate::timers::Timer;

#[derive(Clone, Copy)]
pub enum WaitReason {
    /// Other shards have yet to handle what it has caused so far.
    OtherShards,
    /// That has yet to be stored as well.
    Store,
    /// Its output holds a CONNACK, SUBACK or UNSUBACK that is not true yet, so none may leave.
    Confirmation,
    /// It publishes faster than its rate, or than a reader can take.
    Pause,
    /// Wills and events from before it connected have yet to be published.
    InternalPublishes,
    /// The client does not read the answers to its packets.
    UnreadOutput,
    /// Another reason has ended, and the shard has yet to wake it.
    Wake,
}

impl WaitReason {
    #[inline]
    fn bit(self) -> u8 {
        1 << self as u8
    }

    fn of(stage: Stage) -> Self {
        if stage == Stage::Synced { Self::Store } else { Self::OtherShards }
    }
}

#[derive(Default)]
pub struct Waits {
    reasons: u8,
    /// For `OtherShards` and `Store`.
    fences: Staged<FenceId>,
    confirmation: Option<(Stage, FenceId)>,
    pause_ends: Option<Timestamp>,
    /// The latest fences that will wake it.
    wakes: Staged<FenceId>,
}

impl Connection {
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.waits.reasons != 0
    }

    #[inline]
    pub fn waits_for(&self, reason: WaitReason) -> bool {
        self.waits.reasons & reason.bit() != 0
    }

    pub fn begin_wait(&mut self, reason: WaitReason) {
        self.waits.reasons |= reason.bit();
    }

    #[inline]
    pub fn end_wait(&mut self, reason: WaitReason, context: &mut ShardContext) {
        if self.waits_for(reason) {
            self.waits.reasons = self.waits.reasons & !reason.bit() | WaitReason::Wake.bit();
            context.woken.push_back(self.key);
        }
    }

    /// Has the shard wake this connection when the open fence reaches `stage`.
    #[inline]
    pub fn wake_at(&mut self, stage: Stage, context: &mut ShardContext) -> FenceId {
        if self.waits.wakes[stage] != context.fences.open() {
            self.waits.wakes[stage] = context.fences.wait(stage, Waiter::Connection(self.key));
        }
        self.waits.wakes[stage]
    }

    /// Waits until the open fence reaches `stage`.
    pub fn wait_for_fence(&mut self, stage: Stage, context: &mut ShardContext) {
        self.waits.fences[stage] = self.wake_at(stage, context);
        self.begin_wait(WaitReason::of(stage));
    }

    /// Keeps the output back, and later packets with it, until the open fence reaches `stage`.
    pub fn hold_confirmation(&mut self, stage: Stage, context: &mut ShardContext) {
        let stage = self.held_confirmation().filter(|&it| it == Stage::Synced).unwrap_or(stage);
        self.waits.confirmation = Some((stage, self.wake_at(stage, context)));
        self.begin_wait(WaitReason::Confirmation);
    }

    pub fn held_confirmation(&self) -> Option<Stage> {
        self.waits.confirmation.map(|(stage, _)| stage)
    }

    /// Whether a further SUBACK could share the wait of the one before it.
    pub fn may_share_confirmation(&self, context: &ShardContext) -> bool {
        self.waits.confirmation.is_some_and(|(_, fence)| fence == context.fences.open())
            && !self.waits_for(WaitReason::UnreadOutput)
            && self.unfinished_filters.is_none()
    }

    /// Pauses a publisher until a time, or with `None` lets it go on.
    pub fn pause_until(&mut self, until: Option<Timestamp>, context: &mut ShardContext) {
        context.timers.reset(&mut self.waits.pause_ends, until, Timer::Pause(self.key));
        match until {
            Some(_) => self.begin_wait(WaitReason::Pause),
            None => self.end_wait(WaitReason::Pause, context),
        }
    }

    /// Drops the reasons that are over. Returns whether that has ended the wait.
    pub(super) fn review_waits(&mut self, context: &ShardContext) -> bool {
        let (was_waiting, waits) = (self.is_waiting(), &mut self.waits);
        let has_passed = |stage, fence| context.fences.has_passed(stage, fence);
        waits.confirmation.take_if(|&mut (stage, fence)| has_passed(stage, fence));
        for (reason, is_over) in [
            (WaitReason::OtherShards, has_passed(Stage::Handled, waits.fences[Stage::Handled])),
            (WaitReason::Store, has_passed(Stage::Synced, waits.fences[Stage::Synced])),
            (WaitReason::Confirmation, waits.confirmation.is_none()),
            (WaitReason::UnreadOutput, self.phase == Phase::Ended),
            (WaitReason::Wake, true),
        ] {
            waits.reasons &= !(u8::from(is_over) * reason.bit());
        }
        was_waiting && waits.reasons == 0
    }
}
