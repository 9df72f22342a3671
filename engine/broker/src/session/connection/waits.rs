//! Why a connection's packets lie unhandled. It is read again when no reason is left.

use ringmq_model::Timestamp;

use super::{Connection, Phase};
use crate::context::ShardContext;
use crate::fence::{Fence, Needs, Waiter};
use crate::ids::CommitId;
use crate::timers::Timer;

#[derive(Clone, Copy)]
pub enum WaitReason {
    /// Other shards or the store have yet to catch up with what it has caused.
    Fence,
    /// Its output holds a CONNACK, SUBACK or UNSUBACK that is not true yet, so none may leave.
    Confirmation,
    /// Some of its own acknowledgements must leave first.
    Acknowledgements,
    /// The home of its retained message is full, and is being asked whether that one fits.
    RetainedRoom,
    /// It publishes faster than its rate, or than a reader can take.
    Pause,
    /// It has spent its work budget, and waits for its turn to get another.
    Work,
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
}

/// A SUBACK waits for one round of retained messages, so that these come before whatever is
/// published after it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum FirstPages {
    #[default]
    NotAwaited,
    ToBeAsked,
    Asked,
}

#[derive(Default)]
pub struct Waits {
    reasons: u8,
    /// For `Fence` and `Confirmation`.
    fence: Fence,
    /// A confirmation also waits for these two: pages, and the homes of groups that it has joined or left.
    first_pages: FirstPages,
    group_count: u32,
    /// The answer for `RetainedRoom`.
    may_retain: Option<bool>,
    pause_ends: Option<Timestamp>,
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

    /// Has the shard wake this connection when the returned fence has passed.
    #[inline]
    pub fn wake_at(&mut self, needs: Needs, context: &mut ShardContext) -> Fence {
        match needs.is_nothing() {
            true => context.fences.here(needs),
            false => context.fences.wait(needs, Waiter::Connection(self.key)),
        }
    }

    /// Has the shard wake this connection when the returned commit is synced.
    pub fn wake_when_synced(&mut self, context: &mut ShardContext) -> CommitId {
        self.wake_at(Needs::COMMIT, context);
        context.commit.latest_awaited()
    }

    fn extend_fence(&mut self, mut needs: Needs, context: &mut ShardContext) {
        if !context.fences.has_passed(self.waits.fence) {
            needs |= self.waits.fence.needs;
        }
        self.waits.fence = self.wake_at(needs, context);
    }

    /// Waits until `needs` hold, and at least until the next turn.
    pub fn wait_for(&mut self, needs: Needs, context: &mut ShardContext) {
        if needs.is_nothing() {
            context.yielded.push(self.key);
        }
        self.extend_fence(needs, context);
        self.begin_wait(WaitReason::Fence);
    }

    /// Keeps the output back, and later packets with it, until all that it waits for has come.
    pub fn hold_confirmation(&mut self, needs: Needs, context: &mut ShardContext) {
        if !needs.is_nothing() || self.waits.group_count > 0 || self.awaits_pages() {
            self.extend_fence(needs, context);
            self.begin_wait(WaitReason::Confirmation);
        }
    }

    /// Whether the output confirms something that the store may not have yet.
    pub(in crate::session) fn confirms_commit(&self) -> bool {
        self.waits_for(WaitReason::Confirmation) && self.waits.fence.needs.commit
    }

    /// Whether a further SUBACK could share the wait of the one before it.
    pub fn may_share_confirmation(&self, context: &ShardContext) -> bool {
        self.waits.reasons == WaitReason::Confirmation.bit()
            && context.fences.is_of_this_turn(self.waits.fence)
    }

    pub fn await_group(&mut self) {
        self.waits.group_count += 1;
    }

    pub fn note_group_answer(&mut self, context: &mut ShardContext) {
        self.waits.group_count -= 1;
        if self.waits.group_count == 0 && self.waits_for(WaitReason::Confirmation) {
            context.woken.push_back(self.key);
        }
    }

    /// The connection's next flush asks for them.
    pub fn await_pages(&mut self, context: &mut ShardContext) {
        self.mark_dirty(context);
        self.waits.first_pages = FirstPages::ToBeAsked;
    }

    pub fn awaits_pages(&self) -> bool {
        self.waits.first_pages != FirstPages::NotAwaited
    }

    pub fn note_round(&mut self) {
        if self.awaits_pages() {
            self.waits.first_pages = FirstPages::Asked;
        }
    }

    pub fn end_round(&mut self, context: &mut ShardContext) {
        if self.waits.first_pages == FirstPages::Asked {
            self.release_from_pages(context);
        }
    }

    pub fn release_from_pages(&mut self, context: &mut ShardContext) {
        if std::mem::take(&mut self.waits.first_pages) != FirstPages::NotAwaited
            && self.waits_for(WaitReason::Confirmation)
        {
            context.woken.push_back(self.key);
        }
    }

    pub fn handle_retained_room(&mut self, may_retain: bool, context: &mut ShardContext) {
        self.waits.may_retain = Some(may_retain);
        self.end_wait(WaitReason::RetainedRoom, context);
    }

    /// The home's answer, which is about the first unread packet.
    pub fn take_retained_room(&mut self) -> Option<bool> {
        self.waits.may_retain.take()
    }

    pub(in crate::session) fn pause_end(&self) -> Option<Timestamp> {
        self.waits.pause_ends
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
    pub(super) fn review_waits(&mut self, has_acknowledged: bool, context: &ShardContext) -> bool {
        if !self.is_waiting() {
            return false;
        }
        let has_passed = context.fences.has_passed(self.waits.fence);
        let is_confirmed = has_passed && self.waits.group_count == 0 && !self.awaits_pages();
        for (reason, is_over) in [
            (WaitReason::Fence, has_passed),
            (WaitReason::Confirmation, is_confirmed),
            (WaitReason::Acknowledgements, has_acknowledged),
            (WaitReason::UnreadOutput, self.phase == Phase::Ended),
            (WaitReason::Wake, true),
        ] {
            self.waits.reasons &= !(u8::from(is_over) * reason.bit());
        }
        !self.is_waiting()
    }
}
