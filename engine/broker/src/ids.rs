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
    /// Messages with the same one keep their order.
    pub client_hash: ClientHash,
    /// A shard above a session, or one of the two constants. It is one word because it is copied
    /// for each message, and copying narrow fields that were just written stalls the processor.
    origin: u64,
}

impl Publisher {
    /// Of a message that no client has sent, or that was stored and no longer knows who did.
    pub const UNKNOWN: Self = Self::about(ClientHash(0));
    const BROKER: u64 = u64::MAX;
    const NO_SESSION: u64 = u64::MAX - 1;

    /// For a message that the client has sent.
    #[inline]
    pub fn client(client_hash: ClientHash, session: Option<(ShardId, SessionId)>) -> Self {
        let pack = |(shard, id): (ShardId, SessionId)| u64::from(shard.0) << 32 | u64::from(id.0);
        Self { client_hash, origin: session.map_or(Self::NO_SESSION, pack) }
    }

    /// For an event.
    pub const fn about(client_hash: ClientHash) -> Self {
        Self { client_hash, origin: Self::BROKER }
    }

    /// The session to pause for a slow reader. A will or an API call has none.
    #[inline]
    pub fn session(&self) -> Option<(ShardId, SessionId)> {
        let Self { origin, .. } = *self;
        (origin < Self::NO_SESSION)
            .then_some((ShardId((origin >> 32) as u8), SessionId(origin as u32)))
    }

    /// For No Local.
    #[inline]
    pub fn is(&self, client_hash: ClientHash) -> bool {
        self.client_hash == client_hash && self.origin != Self::BROKER
    }
}

/// A shared group's place at its home.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(pub u32);

/// Stands for a group's message while a member has it. Each is settled exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub home: ShardId,
    pub number: u32,
}

/// A shard's commits are numbered from 1, so the default names one that is synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitId(pub u64);

/// How far what was sent to a shard has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Handled,
    /// What it was to store is also on disk.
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
