//! Connections that are accepted and not yet admitted, and the queues in which they wait.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use ahash::AHashMap;
use ringmq_model::ListeningTime;
use ringmq_ring::SocketId;

use crate::{
    auth::{AuthRequest, Authenticated},
    new_connection::NewConnection,
};

/// One shard's logins in the pool. The rest wait on the shard, where a client that gives up is
/// noticed before its password is hashed.
const LOGINS_IN_POOL_MAX: usize = 16;

pub(super) struct PendingConnection {
    /// The order of arrival, which also tells it from later connections with the same [`SocketId`].
    pub serial: u64,
    pub stage: Stage,
    pub connection: NewConnection,
    /// Input that has not been through the layers.
    pub raw_input: Vec<u8>,
    /// Its part of [`PendingConnections::buffered_len`].
    counted_len: usize,
    deadline: ListeningTime,
    /// Time spent waiting for the broker does not count towards the deadline.
    waiting_since: Option<ListeningTime>,
}

pub(super) enum Stage {
    /// None of its input has been looked at.
    Accepted,
    /// In a PROXY, TLS or WebSocket handshake, or short of a whole CONNECT.
    Handshaking,
    /// Its login is in the pool, or waits for room there.
    Authenticating,
    /// The ring is releasing its socket, for the handover to its home shard.
    Releasing(Authenticated),
}

pub(super) struct QueuedLogin {
    pub socket: SocketId,
    pub request: AuthRequest,
    pub connect_len: usize,
}

#[derive(Default)]
pub(crate) struct PendingConnections {
    all: AHashMap<SocketId, Box<PendingConnection>>,
    last_serial: u64,
    /// Those with input to look at, by serial. Serving the oldest first finishes handshakes
    /// instead of starting more.
    ready: BTreeMap<u64, SocketId>,
    /// Logins that wait for room in the pool, by serial.
    logins: BTreeMap<u64, QueuedLogin>,
    logins_in_pool: usize,
    deadlines: BTreeSet<(ListeningTime, SocketId)>,
    buffered_len: usize,
}

impl PendingConnections {
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
            || (self.logins_in_pool < LOGINS_IN_POOL_MAX && !self.logins.is_empty())
    }

    pub fn deadline(&self) -> Option<ListeningTime> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub(super) fn insert(
        &mut self,
        socket: SocketId,
        connection: NewConnection,
        deadline: ListeningTime,
    ) {
        self.last_serial += 1;
        let pending = PendingConnection {
            serial: self.last_serial,
            stage: Stage::Accepted,
            connection,
            raw_input: Vec::new(),
            counted_len: 0,
            deadline,
            waiting_since: None,
        };
        self.all.insert(socket, Box::new(pending));
        self.deadlines.insert((deadline, socket));
    }

    pub(super) fn remove(&mut self, socket: SocketId) -> PendingConnection {
        let pending = self.all.remove(&socket).expect("the connection is pending");
        self.ready.remove(&pending.serial);
        self.logins.remove(&pending.serial);
        self.deadlines.remove(&(pending.deadline, socket));
        self.buffered_len -= pending.counted_len;
        if self.all.is_empty() {
            // Frees the memory that a burst of connections took.
            self.all.shrink_to(64);
        }
        *pending
    }

    pub(super) fn of(&mut self, socket: SocketId) -> &mut PendingConnection {
        self.all.get_mut(&socket).expect("the connection is pending")
    }

    pub(super) fn sockets(&self) -> Vec<SocketId> {
        self.all.keys().copied().collect()
    }

    /// The bytes held for all of them.
    pub(super) fn buffered_len(&self) -> usize {
        self.buffered_len
    }

    /// Brings `buffered_len` up to date, and returns this connection's part of it.
    pub(super) fn recount(&mut self, socket: SocketId, in_layers: usize) -> usize {
        let serial = self.of(socket).serial;
        let in_login = self.logins.get(&serial).map_or(0, |login| login.connect_len);
        let pending = self.of(socket);
        let len = pending.raw_input.len() + pending.connection.unread.len() + in_layers + in_login;
        let before = mem::replace(&mut pending.counted_len, len);
        self.buffered_len = self.buffered_len - before + len;
        len
    }

    pub(super) fn mark_ready(&mut self, socket: SocketId, now: ListeningTime) {
        let serial = self.of(socket).serial;
        self.ready.insert(serial, socket);
        self.pause_deadline(socket, now);
    }

    pub(super) fn pop_ready(&mut self, now: ListeningTime) -> Option<SocketId> {
        let (_, socket) = self.ready.pop_first()?;
        self.resume_deadline(socket, now);
        Some(socket)
    }

    pub(super) fn queue_login(&mut self, login: QueuedLogin, now: ListeningTime) {
        self.pause_deadline(login.socket, now);
        let pending = self.of(login.socket);
        pending.stage = Stage::Authenticating;
        let serial = pending.serial;
        self.logins.insert(serial, login);
    }

    /// The oldest queued login, if the pool has room for it.
    pub(super) fn pop_login(&mut self) -> Option<QueuedLogin> {
        let has_room = self.logins_in_pool < LOGINS_IN_POOL_MAX;
        self.logins.first_entry().filter(|_| has_room).map(|entry| entry.remove())
    }

    pub(super) fn has_logins_in_pool(&self) -> bool {
        self.logins_in_pool > 0
    }

    pub(super) fn login_entered_pool(&mut self) {
        self.logins_in_pool += 1;
    }

    /// Returns whether its connection is still there.
    pub(super) fn login_left_pool(&mut self, socket: SocketId, serial: u64) -> bool {
        self.logins_in_pool -= 1;
        self.all.get(&socket).is_some_and(|pending| pending.serial == serial)
    }

    fn pause_deadline(&mut self, socket: SocketId, now: ListeningTime) {
        let pending = self.of(socket);
        pending.waiting_since.get_or_insert(now);
        let deadline = pending.deadline;
        self.deadlines.remove(&(deadline, socket));
    }

    pub(super) fn resume_deadline(&mut self, socket: SocketId, now: ListeningTime) {
        let pending = self.of(socket);
        if let Some(since) = pending.waiting_since.take() {
            let deadline = pending.deadline + now.since(since);
            pending.deadline = deadline;
            self.deadlines.insert((deadline, socket));
        }
    }

    pub(super) fn first_overdue(&self, now: ListeningTime) -> Option<SocketId> {
        self.deadlines.first().filter(|&&(deadline, _)| deadline <= now).map(|&(_, socket)| socket)
    }
}
