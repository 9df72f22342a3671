//! A shard's clients, by place, by client id and by connection.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use ahash::AHashMap;
use hashbrown::HashTable;
use ringmq_model::storage::SubscriptionRecord;
use ringmq_model::{ClientInfo, ConnectionId};
use slab::Slab;

use super::{Client, Connected, Session};
use crate::context::ShardContext;
use crate::ids::{ClientHash, CommitId, ConnectionKey, SessionId};

const FORMER_CLIENTS_MAX: usize = 4096;
/// Longer names are not remembered, which bounds the list's memory.
const FORMER_NAME_BYTES_MAX: usize = 512;

/// The subscriptions of an ended session that are still in the routes. An empty session keeps its
/// place meanwhile, so that they lead to no other.
struct Leftover {
    id: SessionId,
    subscriptions: Box<dyn Iterator<Item = SubscriptionRecord>>,
    state_bytes: usize,
}

#[derive(Default)]
pub struct Sessions {
    /// Boxed, so that growing neither stalls the shard nor leaves the old copy resident.
    clients: Slab<Box<Client>>,
    by_client_id: HashTable<SessionId>,
    by_connection: Vec<Option<SessionId>>,
    leftovers: VecDeque<Leftover>,
    /// The last state of the sessions that ended lately.
    former: VecDeque<ClientInfo>,
    /// Stored sessions and held wills that have ended, and that a crash before this commit's sync
    /// would bring back.
    ended: AHashMap<ClientHash, CommitId>,
}

impl Sessions {
    pub fn len(&self) -> usize {
        self.by_client_id.len()
    }

    pub fn insert(&mut self, session: Session) -> SessionId {
        let hash = session.client_hash.0;
        let id =
            SessionId(self.clients.insert(Box::new(Client { session, connection: None })) as u32);
        self.by_client_id
            .insert_unique(hash, id, |id| self.clients[id.0 as usize].session.client_hash.0);
        id
    }

    pub(super) fn remove(&mut self, id: SessionId, context: &mut ShardContext) -> Session {
        let ends_slowly = self[id].ends_slowly(context);
        let mut client = match ends_slowly {
            true => std::mem::take(&mut self.clients[id.0 as usize]),
            false => self.clients.remove(id.0 as usize),
        };
        if let Ok(entry) =
            self.by_client_id.find_entry(client.session.client_hash.0, |other| *other == id)
        {
            entry.remove();
        }
        if client.session.author().size() <= FORMER_NAME_BYTES_MAX {
            self.former.drain(..usize::from(self.former.len() == FORMER_CLIENTS_MAX));
            self.former.push_back(client.info());
        }
        if self.by_client_id.len() * 8 < self.by_client_id.capacity() {
            let hash = |id: &SessionId| self.clients[id.0 as usize].session.client_hash.0;
            self.by_client_id.shrink_to(self.clients.len() * 2, hash);
        }
        let state_bytes = client.session.state_bytes;
        if ends_slowly {
            let subscriptions = std::mem::take(&mut client.session.subscriptions).into_records();
            let subscriptions = Box::new(subscriptions);
            self.leftovers.push_back(Leftover { id, subscriptions, state_bytes });
        } else {
            context.state.replace(state_bytes, 0);
        }
        client.session
    }

    #[inline]
    pub fn has_leftovers(&self) -> bool {
        !self.leftovers.is_empty()
    }

    /// The next of the session that ended first.
    pub fn take_leftover_subscription(&mut self) -> Option<(SessionId, SubscriptionRecord)> {
        let oldest = self.leftovers.front_mut()?;
        Some((oldest.id, oldest.subscriptions.next()?))
    }

    /// Comes once that session has no subscription left.
    pub fn free_oldest_place(&mut self, context: &mut ShardContext) -> Option<SessionId> {
        let Leftover { id, state_bytes, .. } = self.leftovers.pop_front()?;
        self.clients.remove(id.0 as usize);
        context.state.replace(state_bytes, 0);
        Some(id)
    }

    /// The end of a stored session, or of a held will, is among the changes of this turn.
    pub fn note_ended(&mut self, client: ClientHash, context: &mut ShardContext) {
        // Only when the table would grow, so that the cost is spread.
        if self.ended.len() == self.ended.capacity() {
            self.ended.retain(|_, commit| !context.commit.has_synced(*commit));
            let len = self.ended.len();
            self.ended.shrink_to(2 * len);
            self.ended.reserve(len);
        }
        context.commit.await_all();
        self.ended.insert(client, context.commit.latest_awaited());
    }

    pub(super) fn may_come_back(&self, client: ClientHash, context: &ShardContext) -> bool {
        self.ended.get(&client).is_some_and(|&commit| !context.commit.has_synced(commit))
    }

    #[inline]
    pub fn client(&self, id: SessionId) -> &Client {
        &self.clients[id.0 as usize]
    }

    #[inline]
    pub fn client_mut(&mut self, id: SessionId) -> &mut Client {
        &mut self.clients[id.0 as usize]
    }

    /// For an id whose session may have ended.
    #[inline]
    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Client> {
        self.clients.get_mut(id.0 as usize).map(Box::as_mut)
    }

    #[inline]
    pub fn connected(&mut self, id: SessionId) -> Option<Connected<'_>> {
        self.get_mut(id)?.connected()
    }

    /// The client, if that very connection is still its own.
    #[inline]
    pub fn still_connected(&mut self, key: ConnectionKey) -> Option<Connected<'_>> {
        self.connected(key.session).filter(|client| client.connection.key == key)
    }

    pub fn is_connected(&self, id: SessionId) -> bool {
        self.client(id).connection.is_some()
    }

    pub fn find(&self, client_id: &str, context: &ShardContext) -> Option<SessionId> {
        let hash = context.setup.topology.hash(client_id);
        self.by_client_id.find(hash.0, |&id| *self[id].client_id == *client_id).copied()
    }

    pub fn find_by_hash(&self, hash: ClientHash) -> Option<SessionId> {
        self.by_client_id.find(hash.0, |&id| self[id].client_hash == hash).copied()
    }

    pub fn find_former(&self, client_id: &str) -> Option<&ClientInfo> {
        self.former.iter().rfind(|info| *info.client_id == *client_id)
    }

    #[inline]
    pub fn of_connection(&self, connection: ConnectionId) -> Option<SessionId> {
        *self.by_connection.get(connection.0 as usize)?
    }

    #[inline]
    pub fn on_connection(&mut self, connection: ConnectionId) -> Option<Connected<'_>> {
        self.connected(self.of_connection(connection)?)
    }

    pub(super) fn set_connection(&mut self, connection: ConnectionId, session: Option<SessionId>) {
        let index = connection.0 as usize;
        if self.by_connection.len() <= index {
            self.by_connection.resize(index + 1, None);
        }
        self.by_connection[index] = session;
    }

    /// Every connection's id is below this.
    pub fn connection_id_end(&self) -> usize {
        self.by_connection.len()
    }

    /// Every session's id is below this.
    pub fn place_count(&self) -> usize {
        self.clients.capacity()
    }

    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.clients.get(id.0 as usize).map(|client| &client.session)
    }

    pub fn ids(&self) -> Vec<SessionId> {
        self.clients.iter().map(|(index, _)| SessionId(index as u32)).collect()
    }

    /// Visits places from `cursor` on until their costs add up to `steps_max`. An empty one costs 1.
    pub fn scan(
        &self,
        cursor: usize,
        steps_max: usize,
        mut visit: impl FnMut(&Client) -> usize,
    ) -> Option<usize> {
        let mut steps = 0;
        (cursor..self.clients.capacity()).find(|&index| {
            let is_spent = steps >= steps_max.max(1);
            if !is_spent {
                // Only the session that keeps a leftover's place has no id.
                let client = self.clients.get(index).filter(|it| !it.session.client_id.is_empty());
                steps += client.map_or(1, |client| visit(client));
            }
            is_spent
        })
    }
}

impl Index<SessionId> for Sessions {
    type Output = Session;

    #[inline]
    fn index(&self, id: SessionId) -> &Session {
        &self.client(id).session
    }
}

impl IndexMut<SessionId> for Sessions {
    #[inline]
    fn index_mut(&mut self, id: SessionId) -> &mut Session {
        &mut self.client_mut(id).session
    }
}
