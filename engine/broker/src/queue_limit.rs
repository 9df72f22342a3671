//! `mqtt.max_mqueue_size`: what one session or group may hold in the store.
//!
//! The store reports sizes. From half of the limit a queue is *large*, and is named to the operator.
//! At the limit it has publishes refused, or loses its oldest messages.

use std::collections::BTreeMap;

use ringmq_model::storage::{Change, Entry, QueueSize};
use ringmq_model::{FullQueue, LargeQueue, QueueId, QueueOwner};

use crate::commit::PageReader;
use crate::context::ShardContext;
use crate::fence::{Needs, Waiter};
use crate::ids::{GroupId, SessionId};
use crate::routing::Routes;
use crate::selector::SHARE_PREFIX;
use crate::session::{DROPPED_OLDEST, Sessions};
use crate::shared_group::{Groups, SharedGroups};
use crate::subscribe::Subscribing;

/// What one step of dropping reads from the store.
const TRIM_BYTES_MAX: u64 = 2 << 20;

#[derive(Clone, Copy)]
pub enum Holder {
    Session(SessionId),
    Group(GroupId),
}

impl Holder {
    /// `None` if it has no stored queue, or is gone.
    fn queue(self, sessions: &Sessions, groups: &Groups) -> Option<QueueId> {
        match self {
            Self::Session(id) => sessions.get(id)?.queue,
            Self::Group(id) => groups.get(id)?.queue_id(),
        }
    }

    fn size(self, sessions: &Sessions, groups: &Groups) -> (u64, bool) {
        match self {
            Self::Session(id) => (sessions[id].stored_bytes, sessions[id].is_refusing),
            Self::Group(id) => (groups[id].stored_bytes, groups[id].is_refusing),
        }
    }

    fn owner(self, sessions: &Sessions, groups: &Groups) -> QueueOwner {
        match self {
            Self::Session(id) => QueueOwner::Session(sessions[id].client_id.clone()),
            Self::Group(id) => QueueOwner::Group(groups[id].subscription()),
        }
    }
}

struct Large {
    holder: Holder,
    /// A step of dropping is under way.
    is_trimming: bool,
    /// What lies before this position has been dropped, or may not be.
    trimmed_to: u64,
}

/// Some of them may have ended.
#[derive(Default)]
pub struct LargeQueues {
    queues: BTreeMap<QueueId, Large>,
    len_after_pruning: usize,
}

impl LargeQueues {
    /// The largest that exist, up to `count_max`.
    pub fn list(&self, count_max: usize, sessions: &Sessions, groups: &Groups) -> Vec<LargeQueue> {
        let holders = self.queues.iter().map(|(&queue, large)| (queue, large.holder));
        let live = holders.filter(|(queue, holder)| holder.queue(sessions, groups) == Some(*queue));
        let mut sizes = Vec::from_iter(live.map(|(_, it)| (it.size(sessions, groups), it)));
        sizes.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
        let describe = |((bytes, is_refusing), holder): (_, Holder)| LargeQueue {
            owner: holder.owner(sessions, groups),
            bytes,
            is_refusing,
        };
        sizes.into_iter().take(count_max).map(describe).collect()
    }
}

pub struct QueueLimit<'a> {
    pub large_queues: &'a mut LargeQueues,
    pub routes: &'a mut Routes,
    pub groups: &'a mut Groups,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}

impl QueueLimit<'_> {
    pub fn handle_size(&mut self, QueueSize { queue, owner, bytes }: QueueSize) {
        let session = self.sessions.find(&owner, self.context).map(Holder::Session);
        let mut holders = session.into_iter().chain(self.groups.find(&owner).map(Holder::Group));
        if let Some(holder) = holders.find(|it| it.queue(self.sessions, self.groups) == Some(queue))
        {
            *self.bytes_of(holder) = bytes;
            self.review(holder);
        }
    }

    fn bytes_of(&mut self, holder: Holder) -> &mut u64 {
        match holder {
            Holder::Session(id) => &mut self.sessions[id].stored_bytes,
            Holder::Group(id) => &mut self.groups[id].stored_bytes,
        }
    }

    /// Follows a change of the queue's size, or of the settings.
    pub fn review(&mut self, holder: Holder) {
        let Some(queue) = holder.queue(self.sessions, self.groups) else { return };
        let (bytes, was_refusing) = holder.size(self.sessions, self.groups);
        let (limit, was_large) =
            (self.context.limits.stored_bytes, self.large_queues.queues.contains_key(&queue));
        // A state ends a little below where it begins, so that it does not flap.
        let is_past = |mark: u64, was: bool| bytes >= if was { mark - mark / 16 } else { mark };
        let is_large = is_past(limit / 2, was_large);
        if !is_large && !was_large {
            return;
        }
        let owner = holder.owner(self.sessions, self.groups);
        if !is_large {
            self.large_queues.queues.remove(&queue);
        } else if !was_large {
            tracing::warn!(?owner, bytes, "a stored queue holds half of mqtt.max_mqueue_size");
            self.add_large(queue, holder);
        }
        let may_drop = self.may_drop(&owner);
        let is_refusing = !may_drop && is_past(limit, was_refusing);
        if is_refusing != was_refusing {
            self.set_refusing(holder, is_refusing);
            match is_refusing {
                true => tracing::warn!(
                    ?owner,
                    bytes,
                    "a stored queue is at mqtt.max_mqueue_size; the publishes that it subscribes \
                     to are refused until it is read or its session is ended"
                ),
                false => tracing::info!(?owner, bytes, "a stored queue takes publishes again"),
            }
        }
        if may_drop && bytes > limit {
            self.begin_trim(queue, bytes - (limit - limit / 16));
        }
    }

    fn add_large(&mut self, queue: QueueId, holder: Holder) {
        let LargeQueues { queues, len_after_pruning } = self.large_queues;
        if queues.len() > 2 * *len_after_pruning {
            queues.retain(|&queue, it| it.holder.queue(self.sessions, self.groups) == Some(queue));
            *len_after_pruning = queues.len();
        }
        queues.insert(queue, Large { holder, is_trimming: false, trimmed_to: 0 });
    }

    fn may_drop(&self, owner: &QueueOwner) -> bool {
        let name = match owner {
            QueueOwner::Session(client_id) => client_id,
            QueueOwner::Group(text) => {
                let name_len = text[SHARE_PREFIX.len()..].find('/').unwrap_or(0);
                &text[..SHARE_PREFIX.len() + name_len]
            }
        };
        let settings = &self.context.setup.settings;
        settings.full_queue == FullQueue::DropOldest
            && !settings.never_drop.iter().any(|it| it == name)
    }

    fn set_refusing(&mut self, holder: Holder, is_refusing: bool) {
        let Self { routes, groups, sessions, context, .. } = self;
        match holder {
            Holder::Session(id) => {
                Subscribing { routes, groups, sessions, context }.set_refusing(id, is_refusing)
            }
            Holder::Group(id) => {
                groups[id].is_refusing = is_refusing;
                groups.mark_dirty(id);
            }
        }
    }

    /// Only the store knows the sizes of the oldest messages, so they are read before they are dropped.
    fn begin_trim(&mut self, queue: QueueId, excess: u64) {
        let Some(large) = self.large_queues.queues.get_mut(&queue) else { return };
        let positions = match large.holder {
            Holder::Session(id) => self.sessions[id].stored_positions(),
            Holder::Group(id) => self.groups[id].stored_positions(),
        };
        large.trimmed_to = large.trimmed_to.max(positions.start);
        if !large.is_trimming && large.trimmed_to < positions.end && !self.context.is_stopping {
            large.is_trimming = true;
            let (positions, bytes_max) =
                (large.trimmed_to..positions.end, excess.min(TRIM_BYTES_MAX));
            self.context.commit.fetch(
                PageReader::Trim(queue),
                queue,
                positions,
                bytes_max as usize,
            );
        }
    }

    fn holder_of(&self, queue: QueueId) -> Option<Holder> {
        let holder = self.large_queues.queues.get(&queue)?.holder;
        (holder.queue(self.sessions, self.groups) == Some(queue)).then_some(holder)
    }

    pub fn trim(&mut self, queue: QueueId, entries: &[Entry], next: u64) {
        let Some(holder) = self.holder_of(queue) else { return };
        // Until the sync, the store's reports may not show what is dropped now.
        self.context.fences.wait(Needs::COMMIT, Waiter::Trimmed(queue));
        let is_being_read = match holder {
            Holder::Session(id) => self.sessions.client(id).is_fetching(),
            Holder::Group(id) => self.groups[id].is_fetching(),
        };
        let (bytes, owner) = (*self.bytes_of(holder), holder.owner(self.sessions, self.groups));
        if is_being_read || bytes <= self.context.limits.stored_bytes || !self.may_drop(&owner) {
            return;
        }
        let large = self.large_queues.queues.get_mut(&queue);
        let mut gap_start = large.map_or(next, |it| std::mem::replace(&mut it.trimmed_to, next));
        for entry in entries {
            if self.drop_stored(holder, gap_start, entry) {
                self.context.commit.record(Change::Dequeue { queue, position: entry.position });
                self.context.commit.await_all();
                let bytes = self.bytes_of(holder);
                *bytes = bytes.saturating_sub(entry.weight() as u64);
            }
            gap_start = entry.position + 1;
        }
    }

    fn drop_stored(&mut self, holder: Holder, gap_start: u64, entry: &Entry) -> bool {
        let Self { routes, groups, sessions, context, .. } = self;
        match holder {
            Holder::Session(id) => sessions.client_mut(id).drop_stored(gap_start, entry, context),
            Holder::Group(id) if groups[id].drop_stored(entry.position) => {
                groups.mark_dirty(id);
                let topic = entry.message.view().topic;
                SharedGroups { groups, routes, sessions, context }.note_loss(
                    id,
                    DROPPED_OLDEST,
                    topic,
                );
                true
            }
            Holder::Group(_) => false,
        }
    }

    pub fn end_trim(&mut self, queue: QueueId) {
        self.large_queues.queues.entry(queue).and_modify(|large| large.is_trimming = false);
        self.holder_of(queue).into_iter().for_each(|holder| self.review(holder));
    }
}
