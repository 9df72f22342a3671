use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use ringmq_model::ConnectionId;
use slab::Slab;

use super::{ConnectionKey, Session};
use crate::setup::ClientHash;

/// A session's place in its shard. It is used again after the session ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(u32);

/// A shard's sessions, by place, by client id and by connection.
#[derive(Default)]
pub struct Sessions {
    /// Boxed, so that growing neither stalls the shard nor leaves the old copy resident.
    slab: Slab<Box<Session>>,
    by_client: HashTable<SessionId>,
    by_connection: Vec<Option<SessionId>>,
}

impl Sessions {
    pub fn len(&self) -> usize {
        self.slab.len()
    }

    pub fn insert(&mut self, session: Session) -> SessionId {
        let hash = session.client.0;
        let id = SessionId(self.slab.insert(Box::new(session)) as u32);
        self.by_client.insert_unique(hash, id, |id| self.slab[id.0 as usize].client.0);
        id
    }

    pub fn remove(&mut self, id: SessionId) -> Session {
        let session = self.slab.remove(id.0 as usize);
        if let Ok(entry) = self.by_client.find_entry(session.client.0, |other| *other == id) {
            entry.remove();
        }
        *session
    }

    #[inline]
    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.slab.get_mut(id.0 as usize).map(Box::as_mut)
    }

    pub fn find(&self, client: ClientHash, client_id: &str) -> Option<SessionId> {
        self.by_client.find(client.0, |&id| *self[id].client_id == *client_id).copied()
    }

    pub fn find_by_hash(&self, client: ClientHash) -> Option<SessionId> {
        self.by_client.find(client.0, |&id| self[id].client == client).copied()
    }

    /// The session, if that very connection is still its own.
    #[inline]
    pub fn still_connected(&mut self, key: ConnectionKey) -> Option<&mut Session> {
        let session = self.get_mut(key.session)?;
        session
            .connection
            .as_ref()
            .is_some_and(|connection| connection.key == key)
            .then_some(session)
    }

    #[inline]
    pub fn of_connection(&self, connection: ConnectionId) -> Option<SessionId> {
        *self.by_connection.get(connection.0 as usize)?
    }

    pub fn set_connection(&mut self, connection: ConnectionId, session: Option<SessionId>) {
        let index = connection.0 as usize;
        if self.by_connection.len() <= index {
            self.by_connection.resize(index + 1, None);
        }
        self.by_connection[index] = session;
    }

    pub fn ids(&self) -> Vec<SessionId> {
        self.slab.iter().map(|(index, _)| SessionId(index as u32)).collect()
    }

    /// Visits places from `cursor` on until their costs add up to `steps_max`. An empty one costs 1.
    pub fn scan(
        &self,
        cursor: usize,
        steps_max: usize,
        mut visit: impl FnMut(&Session) -> usize,
    ) -> Option<usize> {
        let mut steps = 0;
        (cursor..self.slab.capacity()).find(|&index| {
            let is_spent = steps >= steps_max.max(1);
            if !is_spent {
                steps += self.slab.get(index).map_or(1, |session| visit(session));
            }
            is_spent
        })
    }
}

impl Index<SessionId> for Sessions {
    type Output = Session;

    #[inline]
    fn index(&self, id: SessionId) -> &Session {
        &self.slab[id.0 as usize]
    }
}

impl IndexMut<SessionId> for Sessions {
    #[inline]
    fn index_mut(&mut self, id: SessionId) -> &mut Session {
        &mut self.slab[id.0 as usize]
    }
}
