//! Connections that are accepted and not yet the shard's, and the queues in which they wait.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use ahash::AHashMap;
use ringmq_model::ListeningTime;
use ringmq_ring::SocketId;

use super::login::{Applicant, Pass};
use crate::{Access, stats::Seat};

pub(super) struct Newcomer {
    /// The order of arrival, which also tells it from later newcomers on the same [`SocketId`].
    pub serial: u64,
    pub stage: Stage,
    pub peer: SocketAddr,
    /// What was in force when it was accepted.
    pub access: Arc<Access>,
    pub seat: Seat,
    /// Input that has not been through the layers.
    pub wrapped: Vec<u8>,
    pub unread: Vec<u8>,
    counted_len: usize,
    deadline: ListeningTime,
    /// While the broker keeps it waiting, its time does not run.
    waiting_since: Option<ListeningTime>,
}

pub(super) enum Stage {
    /// None of its input has been looked at.
    Silent,
    /// In a handshake, or short of a whole CONNECT.
    Greeting,
    /// Its login waits for room in the pool.
    Queued(Applicant),
    /// Its login is in the pool.
    Checking,
    /// Its socket is being released, to go to its home shard.
    Leaving(Pass),
}

#[derive(Default)]
pub(super) struct Newcomers {
    all: AHashMap<SocketId, Box<Newcomer>>,
    arrivals: u64,
    /// Those with work to be done, by serial. Serving the oldest first finishes handshakes instead
    /// of starting more.
    ready: BTreeMap<u64, SocketId>,
    /// Those in [`Stage::Queued`], by serial.
    pub queued: BTreeMap<u64, SocketId>,
    pub checking_count: usize,
    deadlines: BTreeSet<(ListeningTime, SocketId)>,
    pub buffered_len: usize,
}

impl Newcomers {
    pub fn insert(
        &mut self,
        socket: SocketId,
        peer: SocketAddr,
        access: Arc<Access>,
        seat: Seat,
        deadline: ListeningTime,
    ) {
        self.arrivals += 1;
        let newcomer = Newcomer {
            serial: self.arrivals,
            stage: Stage::Silent,
            peer,
            access,
            seat,
            wrapped: Vec::new(),
            unread: Vec::new(),
            counted_len: 0,
            deadline,
            waiting_since: None,
        };
        self.all.insert(socket, Box::new(newcomer));
        self.deadlines.insert((deadline, socket));
    }

    pub fn remove(&mut self, socket: SocketId) -> Newcomer {
        let newcomer = self.all.remove(&socket).expect("the socket is a newcomer's");
        self.ready.remove(&newcomer.serial);
        self.queued.remove(&newcomer.serial);
        self.deadlines.remove(&(newcomer.deadline, socket));
        self.buffered_len -= newcomer.counted_len;
        if self.all.is_empty() {
            // Gives back what a storm took.
            self.all.shrink_to(64);
        }
        *newcomer
    }

    pub fn of(&mut self, socket: SocketId) -> &mut Newcomer {
        self.all.get_mut(&socket).expect("the socket is a newcomer's")
    }

    pub fn contains(&self, socket: SocketId, serial: u64) -> bool {
        self.all.get(&socket).is_some_and(|newcomer| newcomer.serial == serial)
    }

    pub fn sockets(&self) -> Vec<SocketId> {
        self.all.keys().copied().collect()
    }

    /// Brings `buffered_len` up to date, and returns this newcomer's part of it.
    pub fn recount(&mut self, socket: SocketId, in_layers: usize) -> usize {
        let newcomer = self.of(socket);
        let in_login = match &newcomer.stage {
            Stage::Queued(applicant) => applicant.connect_len,
            _ => 0,
        };
        let len = newcomer.wrapped.len() + newcomer.unread.len() + in_layers + in_login;
        let before = std::mem::replace(&mut newcomer.counted_len, len);
        self.buffered_len = self.buffered_len - before + len;
        len
    }

    pub fn mark_ready(&mut self, socket: SocketId, now: ListeningTime) {
        let serial = self.of(socket).serial;
        self.ready.insert(serial, socket);
        self.stop_clock(socket, now);
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn pop_ready(&mut self, now: ListeningTime) -> Option<SocketId> {
        let (_, socket) = self.ready.pop_first()?;
        self.restart_clock(socket, now);
        Some(socket)
    }

    pub fn stop_clock(&mut self, socket: SocketId, now: ListeningTime) {
        let newcomer = self.of(socket);
        newcomer.waiting_since.get_or_insert(now);
        let deadline = newcomer.deadline;
        self.deadlines.remove(&(deadline, socket));
    }

    pub fn restart_clock(&mut self, socket: SocketId, now: ListeningTime) {
        let newcomer = self.of(socket);
        if let Some(since) = newcomer.waiting_since.take() {
            let deadline = newcomer.deadline + now.since(since);
            newcomer.deadline = deadline;
            self.deadlines.insert((deadline, socket));
        }
    }

    pub fn deadline(&self) -> Option<ListeningTime> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub fn first_overdue(&self, now: ListeningTime) -> Option<SocketId> {
        self.deadlines.first().filter(|&&(deadline, _)| deadline <= now).map(|&(_, socket)| socket)
    }
}
