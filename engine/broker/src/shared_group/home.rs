//! A group's life at its home: its members come and go, its backlog is read, and it ends.

use std::sync::Arc;

use ringmq_model::storage::{Change, Entry, RecoveredQueue};
use ringmq_model::{Counter, QueueId, ShardId};

use super::SharedGroups;
use super::queue::Queue;
use crate::commit::PageReader;
use crate::fence::Waiter;
use crate::ids::{ClientHash, GroupId};
use crate::link::{GroupMessage, MemberState, Membership};
use crate::selector::Selector;
use crate::subscriber::Demand;
use crate::timers::Timer;

/// A group reads for many members at once, so it takes this many of one reader's pages.
const PAGES_AT_ONCE: usize = 8;

impl SharedGroups<'_> {
    pub(super) fn handle_membership(&mut self, from: ShardId, membership: Membership) {
        let Membership { group: name, client, state, confirm_to } = membership;
        let id = self.groups.find_or_add(&name);
        let group = &mut self.groups[id];
        let (is_stored, online, may_return) = match state {
            MemberState::Present { is_stored, online } => (Some(is_stored), online, false),
            MemberState::Gone { may_return } => (None, None, may_return),
        };
        group.members.set(client, is_stored);
        let grace = self.context.setup.settings.shared_backlog_grace.0;
        group.ends_at = (group.members.len() == 0 && may_return && group.queue.id.is_some())
            .then(|| self.context.now() + grace);
        if let Some(state) = online {
            let key = group.members.set_online(client, from, state, self.context);
            group.is_loaded = true;
            self.serve(id, key);
        } else {
            for item in group.members.set_offline(client) {
                group.reserved_count -= 1;
                group.reserved_bytes -= item.bytes();
                group.queue.insert(item);
            }
        }
        self.update_route(id);
        self.groups.mark_dirty(id);
        if let Some(key) = confirm_to {
            match self.routes.unannounced(self.context) {
                needs if needs.is_nothing() => self.tell(from, GroupMessage::InForce(key)),
                needs => _ = self.context.fences.wait(needs, Waiter::Membership(from, key)),
            }
        }
    }

    /// At a start, for a stored session of any shard, if this one is the group's home.
    pub fn restore_member(&mut self, name: &Arc<str>, client: ClientHash) {
        let id = self.groups.find_or_add(name);
        self.groups[id].members.set(client, Some(true));
        self.update_route(id);
    }

    /// At a start, after the members, if this shard is the group's home.
    pub fn restore_queue(&mut self, name: &Arc<str>, stored: &RecoveredQueue) {
        let id = self.groups.find_or_add(name);
        let group = &mut self.groups[id];
        if group.queue.id.is_some() {
            return self.work_off(stored.id, stored.positions.clone());
        }
        group.queue = Queue::restore(stored.id, stored.positions.clone());
        group.stored_bytes = stored.bytes;
        let grace = self.context.setup.settings.shared_backlog_grace.0;
        group.ends_at = (group.members.len() == 0).then(|| self.context.now() + grace);
        self.update_route(id);
        self.groups.mark_dirty(id);
    }

    /// Keeps the routes in step with the group, and ends it if nothing keeps it.
    pub fn update_route(&mut self, id: GroupId) {
        let group = &mut self.groups[id];
        let has_messages = group.has_messages();
        group.ends_at.take_if(|at| *at <= self.context.now() || !has_messages);
        let demand = match group.members.len() > 0 || group.ends_at.is_some() {
            true if group.is_refusing => Some(Demand::Refusing),
            true if group.is_durable() => Some(Demand::Durable),
            true => Some(Demand::Volatile),
            false => None,
        };
        let old = std::mem::replace(&mut group.routed, demand);
        if old != demand {
            self.routes.set_group(&Selector::of_group(&group.name), id, old, demand);
        }
        if demand.is_none() {
            self.context.counters[Counter::DroppedSessionEnded] += group.queue.len();
            if let Some(queue) = group.queue.id {
                self.context.commit.record(Change::DeleteQueue { queue });
            }
            group.queue.clear();
            (group.stored_bytes, group.is_refusing) = (0, false);
        }
    }

    /// Does what this turn's changes call for.
    pub fn review_dirty(&mut self) {
        while let Some(id) = self.groups.pop_dirty() {
            self.review(id);
        }
    }

    fn review(&mut self, id: GroupId) {
        self.dispatch(id);
        self.update_route(id);
        let (group, context) = (&mut self.groups[id], &mut *self.context);
        let is_idle = !group.has_online_member() && group.flight_count == 0;
        if is_idle && !group.queue.is_fetching() && std::mem::take(&mut group.is_loaded) {
            group.queue.unload();
        }
        // While no member is online, only the oldest message is read.
        let ahead = group.queue.head().map(|_| group.queue.bytes());
        let bytes_max = match group.has_online_member() {
            true if group.reserved_bytes + ahead.unwrap_or(0) > context.client_bytes_max() / 2 => {
                None
            }
            true => Some(PAGES_AT_ONCE * context.page_bytes()),
            false => ahead.is_none().then_some(1),
        };
        if let Some(bytes_max) = bytes_max.filter(|_| !context.is_stopping)
            && let Some((queue, positions)) = group.queue.begin_fetch()
        {
            context.commit.fetch(PageReader::Group(id, queue), queue, positions, bytes_max);
        }
        let expiry = group.queue.head().and_then(|item| item.message().expires_at);
        let due = expiry.into_iter().chain(group.ends_at).min();
        if group.timer != due {
            context.timers.reset(&mut group.timer, due, Timer::Group(id));
        }
        if group.routed.is_none() && group.flight_count == 0 {
            self.groups.remove(id);
        }
    }

    pub fn handle_timer(&mut self, id: GroupId) {
        self.groups[id].timer = None;
        self.groups.mark_dirty(id);
    }

    pub fn load_page(&mut self, id: GroupId, queue: QueueId, entries: Vec<Entry>, next: u64) {
        if self.groups.get(id).is_some_and(|group| group.queue.id == Some(queue)) {
            self.groups[id].queue.load(entries, next, self.context.now(), &self.context.memory);
            self.groups.mark_dirty(id);
        }
    }
}
