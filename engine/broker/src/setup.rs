use std::sync::Arc;

use ahash::RandomState;
use ringmq_access::Policy;
use ringmq_matching::{Fingerprint, Fingerprinter};
use ringmq_model::{MqttSettings, ShardId};

use crate::ids::ClientHash;

/// What all shards of a broker are built from.
#[derive(Clone)]
pub struct Setup {
    pub topology: Topology,
    pub settings: MqttSettings,
    pub policy: Arc<Policy>,
    /// Some listener takes its users' names from their certificates.
    pub has_certificate_users: bool,
    pub node_name: Arc<str>,
    /// `limits.max_state_memory`, for all shards together.
    pub state_bytes_max: u64,
    /// The store's quota, which gives `mqtt.max_mqueue_size` its default.
    pub store_bytes_max: u64,
    pub tuning: Tuning,
}

impl Setup {
    /// Whether a session's owner is gone from the password file, and is not known some other way.
    pub(crate) fn is_deleted(&self, owner: Option<&str>, has_password: bool) -> bool {
        let has_other_users = self.policy.accepts_tokens() || self.has_certificate_users;
        (has_password || !has_other_users)
            && owner.is_some_and(|user| self.policy.has_user(user) == Some(false))
    }
}

/// Which shard is the *home* of which client id, retained topic and shared group.
#[derive(Clone, Debug)]
pub struct Topology {
    shard_count: usize,
    hasher: RandomState,
}

impl Topology {
    /// `seed` must be unguessable, or clients could choose ids that all land on one shard.
    pub fn new(shard_count: usize, seed: u64) -> Self {
        assert!((1..=ShardId::COUNT_MAX).contains(&shard_count));
        let [a, b, c, d] = [0, 16, 32, 48].map(|bits| seed.rotate_left(bits));
        Self { shard_count, hasher: RandomState::with_seeds(a, b, c, d) }
    }

    pub fn shard_count(&self) -> usize {
        self.shard_count
    }

    pub fn home_of(&self, client_id: &str) -> ShardId {
        self.shard_for(self.hash(client_id).0)
    }

    /// The shard that keeps a topic's retained message.
    pub fn home_of_topic(&self, topic: &[u8]) -> ShardId {
        self.shard_for(self.hasher.hash_one(topic))
    }

    /// The shard that keeps a shared group's queue.
    pub fn home_of_group(&self, name: &str) -> ShardId {
        self.home_of(name)
    }

    fn shard_for(&self, hash: u64) -> ShardId {
        // Hash tables use the lowest and the highest bits, so the shard comes from the middle.
        ShardId(((hash >> 24) as u32 % self.shard_count as u32) as u8)
    }

    pub(crate) fn hash(&self, client_id: &str) -> ClientHash {
        ClientHash(self.hasher.hash_one(client_id))
    }

    pub(crate) fn fingerprinter(&self) -> Fingerprinter {
        Fingerprinter::new(self.hasher.clone())
    }

    pub(crate) fn fingerprint(&self, topic: &[u8]) -> Fingerprint {
        self.fingerprinter().of_topic(topic)
    }
}

/// Sizes that shape batching but not behaviour. The simulator shrinks them to reach rare branches.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Bytes sent to one other shard and not yet confirmed, before their publishers wait.
    pub link_credit_bytes: u64,
    /// Bytes sent to the store and not yet synced, before their publishers wait.
    pub unsynced_bytes_max: usize,
    /// Encoded bytes that may wait for one socket. Further messages wait in the session's queue.
    pub write_window_bytes: usize,
    /// Bytes kept for a waiting connection before its socket is no longer read.
    pub unread_bytes_max: usize,
    /// One page of stored or retained messages.
    pub page_bytes: usize,
    /// Payloads from this size on are shared between receivers instead of copied.
    pub shared_payload_bytes_min: usize,
    /// From this many subscribers on, messages in a row are delivered together.
    pub burst_subscribers_min: usize,
    /// The work that one read may cause before its connection waits for a later turn.
    pub work_per_read: usize,
    /// From this many subscribers on, a message is a *broadcast*.
    pub broadcast_subscribers_min: usize,
    /// The sockets to which one turn writes broadcasts.
    pub broadcast_sockets_per_turn: usize,
    /// A message for more stored sessions than this is given to this many in each turn.
    pub stored_deliveries_per_turn: usize,
    /// No more changes than this to one part of the shards' summaries are worth a new snapshot.
    pub snapshot_changes_min: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            link_credit_bytes: 1 << 20,
            unsynced_bytes_max: 8 << 20,
            write_window_bytes: 1 << 20,
            unread_bytes_max: 64 << 10,
            page_bytes: 128 << 10,
            shared_payload_bytes_min: 4 << 10,
            burst_subscribers_min: 16,
            work_per_read: 32 << 10,
            broadcast_subscribers_min: 1024,
            broadcast_sockets_per_turn: 64,
            stored_deliveries_per_turn: 4096,
            snapshot_changes_min: 48,
        }
    }
}
