//! The names by which one part of a shard refers to what another owns.

use std::ops::{Index, IndexMut};

use ringmq_model::ShardId;

/// A session's place in its shard. It is used again after the session ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u32);

/// Names one connection for good, so that what waited for it cannot reach its successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionKey {
    pub session: SessionId,
    pub serial: u32,
}

/// A client id's keyed hash. It stands for the client where the id itself would be costly to carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClientHash(pub u64);

/// Where a message comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Publisher {
    pub client_hash: ClientHash,
    /// The session to pause for a slow reader. A will or an API call has none.
    pub session: Option<(ShardId, SessionId)>,
}

impl Publisher {
    /// Of a message that was stored, and so no longer knows who sent it.
    pub const UNKNOWN: Self = Self { client_hash: ClientHash(0), session: None };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(pub u32);

/// Fences are numbered from 1, so the default names one that needs no waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FenceId(pub u64);

/// How far the work behind a fence has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The other shards have handled what they were sent.
    Handled,
    /// What that changed, there and here, is also on disk.
    Synced,
}

impl Stage {
    pub const BOTH: [Self; 2] = [Self::Handled, Self::Synced];
}

/// A value for each [`Stage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Staged<T>([T; 2]);

impl<T> Index<Stage> for Staged<T> {
    type Output = T;

    #[inline]
    fn index(&self, stage: Stage) -> &T {
        &self.0[stage as usize]
    }
}

impl<T> IndexMut<Stage> for Staged<T> {
    #[inline]
    fn index_mut(&mut self, stage: Stage) -> &mut T {
        &mut self.0[stage as usize]
    }
}
