//! The wills of drained clients, until those are back or their grace is over.
//!
//! Each is a record of its own in the store. So its session ends, expires or resumes as it would
//! have without it.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_access::Identity;
use ringmq_model::QueueId;
use ringmq_model::storage::{Change, HeldWill, Owner};

use crate::context::ShardContext;
use crate::ids::{ClientHash, CommitId};
use crate::timers::Timer;

/// Its places in the tables and the timers, and what the store keeps in memory, beside its text.
const HELD_WILL_BYTES: usize = size_of::<HeldWill>() + 128 + 384;

#[derive(Default)]
pub struct HeldWills {
    wills: BTreeMap<QueueId, Box<HeldWill>>,
    /// By the hash of the client id, under which several users may each have left one.
    by_client: BTreeSet<(u64, QueueId)>,
    /// The commit of the latest one, and the bytes of those since the store last had them all.
    latest_commit: CommitId,
    unsynced_bytes: usize,
}

impl HeldWills {
    pub fn len(&self) -> usize {
        self.wills.len()
    }

    /// Whether further ones should wait for a sync. Otherwise they could overrun the store's quota
    /// before it says that it is full.
    pub fn is_ahead_of_store(&self, context: &ShardContext) -> bool {
        self.unsynced_bytes > context.setup.tuning.unsynced_bytes_max
            && !context.commit.has_synced(self.latest_commit)
    }

    pub fn hold(&mut self, held: HeldWill, context: &mut ShardContext) {
        if context.commit.has_synced(self.latest_commit) {
            self.unsynced_bytes = 0;
        }
        let (queue, owner) = (context.commit.fresh_queue_id(), Owner::Will(held.clone()));
        context.commit.record(Change::PutQueue { queue, owner: Box::new(owner) });
        self.latest_commit = context.commit.latest_awaited();
        self.unsynced_bytes += size_of::<HeldWill>() + held.size();
        self.restore(queue, held, context);
    }

    /// Takes up one that the store has.
    pub fn restore(&mut self, id: QueueId, held: HeldWill, context: &mut ShardContext) {
        context.state.replace(0, HELD_WILL_BYTES + held.size());
        context.timers.set(held.due_at, Timer::HeldWill(id));
        self.by_client.insert((context.setup.topology.hash(&held.author.client_id).0, id));
        self.wills.insert(id, Box::new(held));
    }

    /// It leaves the store in this turn's commit.
    pub fn remove(&mut self, id: QueueId, context: &mut ShardContext) -> (ClientHash, HeldWill) {
        let held = *self.wills.remove(&id).expect("only a will that is held has an id");
        let client_hash = context.setup.topology.hash(&held.author.client_id);
        self.by_client.remove(&(client_hash.0, id));
        context.timers.cancel(held.due_at, Timer::HeldWill(id));
        context.state.replace(HELD_WILL_BYTES + held.size(), 0);
        context.commit.record(Change::DeleteQueue { queue: id });
        (client_hash, held)
    }

    /// Those of a client id, whoever left them.
    pub fn find(&self, client_id: &str, context: &ShardContext) -> Vec<QueueId> {
        if self.wills.is_empty() {
            return Vec::new();
        }
        let hash = context.setup.topology.hash(client_id).0;
        let ids = self.by_client.range((hash, QueueId(0))..=(hash, QueueId(u64::MAX)));
        ids.map(|&(_, id)| id).filter(|id| *self.wills[id].author.client_id == *client_id).collect()
    }

    /// Those that a login would end.
    pub fn find_own(
        &self,
        client_id: &str,
        identity: &Identity,
        context: &ShardContext,
    ) -> Vec<QueueId> {
        let mut ids = self.find(client_id, context);
        ids.retain(|id| is_own(&self.wills[id], identity));
        ids
    }
}

/// A name that was only sent still counts for a verified user, since the restart may be the one
/// that turns authentication on.
fn is_own(held: &HeldWill, identity: &Identity) -> bool {
    match identity.user() {
        Some(user) => held.author.username.as_deref() == Some(user),
        None => !held.is_verified,
    }
}
