//! A client that keeps the standard's rules, and its QoS state for as long as its session lasts.

mod reading;
mod sending;
mod session;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ringmq_codec::{AckKind, Packet, PacketId};
use ringmq_model::Timestamp;

use super::Context;
use super::world::Profile;
use crate::SocketId;
use crate::history::Filter;

pub struct Client {
    pub id: String,
    index: usize,
    profile: Profile,
    connection: Option<Connection>,
    session: Option<Session>,
    /// Its latest CONNECT got no answer.
    is_unanswered: bool,
    /// It cannot tell which session the broker has, so it starts clean until it is answered.
    must_clean: bool,
    /// Sync requests that it has yet to answer.
    requests: VecDeque<usize>,
}

struct Session {
    session_record: usize,
    last_id: PacketId,
    outgoing: Vec<Outgoing>,
    /// QoS 2 messages received and not released.
    incoming: BTreeSet<PacketId>,
}

struct Outgoing {
    id: PacketId,
    message: usize,
    awaits: AckKind,
}

struct Connection {
    socket: SocketId,
    is_accepted: bool,
    /// It has sent DISCONNECT, and waits for the close.
    is_leaving: bool,
    /// Each with the receipt that it settles.
    owed: VecDeque<(AckKind, PacketId, Option<usize>)>,
    /// The messages that count against its Receive Maximum.
    unacknowledged: BTreeSet<PacketId>,
    changes: BTreeMap<PacketId, Change>,
    aliases: Vec<String>,
    last_sent: Timestamp,
    open_pings: usize,
    /// Its latest packet was a PINGREQ.
    is_probing: bool,
}

/// A SUBSCRIBE or UNSUBSCRIBE that awaits its answer.
struct Change {
    filters: Vec<Filter>,
    /// The subscriptions that came before it. Those of a SUBSCRIBE follow, one per filter.
    subscription_count: usize,
}

impl Client {
    pub fn new(index: usize, profile: Profile) -> Self {
        Self {
            id: format!("c{index}"),
            index,
            profile,
            connection: None,
            session: None,
            is_unanswered: false,
            must_clean: false,
            requests: VecDeque::new(),
        }
    }

    pub fn is_v5(&self) -> bool {
        self.profile.version.is_v5()
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub fn keep_alive(&mut self, context: &mut Context) {
        let seconds = self.profile.keep_alive_seconds.into();
        let is_due = |connection: &Connection| {
            connection.last_sent.plus_seconds(seconds) <= context.machine.now()
        };
        if seconds > 0 && self.connection.as_ref().is_some_and(is_due) {
            self.ping(context);
        }
    }

    pub fn toggle_reading(&mut self, context: &mut Context) {
        if let Some(connection) = &self.connection {
            context.machine[connection.socket].has_stopped_reading ^= true;
        }
    }

    /// Comes back, and asks whether the broker has read all that it sent.
    pub fn probe(&mut self, context: &mut Context) {
        match &self.connection {
            Some(connection) => context.machine[connection.socket].has_stopped_reading = false,
            None => self.connect(context),
        }
        if !self.is_held() {
            self.ping(context);
        }
    }

    /// Reads and answers all that it can. Returns how much that was.
    pub fn catch_up(&mut self, context: &mut Context) -> usize {
        let mut count = self.read(context) + self.acknowledge(usize::MAX, context);
        while let Some(request) = self.next_request() {
            self.reply(request, context);
            count += 1;
        }
        count
    }

    pub fn is_held(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| connection.open_pings > 0 || connection.is_leaving)
    }

    pub fn is_at_rest(&self) -> bool {
        !self.is_held()
            && self
                .connection
                .as_ref()
                .is_some_and(|connection| connection.is_probing && connection.changes.is_empty())
            && self.session.as_ref().is_some_and(|session| session.outgoing.is_empty())
    }

    fn ping(&mut self, context: &mut Context) {
        if let Some((connection, _)) = self.sender() {
            connection.send(&Packet::PingReq, context);
            connection.open_pings += 1;
        }
    }

    /// Its connection and session, if it may send. After a clean start it need not wait for CONNACK.
    fn sender(&mut self) -> Option<(&mut Connection, &mut Session)> {
        let is_clean = self.must_clean;
        let connection = self
            .connection
            .as_mut()
            .filter(|connection| !connection.is_leaving && (connection.is_accepted || is_clean));
        connection.zip(self.session.as_mut())
    }
}

impl Connection {
    fn new(socket: SocketId, now: Timestamp) -> Self {
        Self {
            socket,
            is_accepted: false,
            is_leaving: false,
            owed: VecDeque::new(),
            unacknowledged: BTreeSet::new(),
            changes: BTreeMap::new(),
            aliases: Vec::new(),
            last_sent: now,
            open_pings: 0,
            is_probing: false,
        }
    }

    fn send(&mut self, packet: &Packet<'_>, context: &mut Context) {
        (self.last_sent, self.is_probing) = (context.machine.now(), *packet == Packet::PingReq);
        context.machine.send(self.socket, packet);
    }
}

impl Session {
    /// The lowest that is free, as some clients choose it, so that ids are soon used again.
    fn fresh_id(&mut self) -> PacketId {
        let mut ids = std::iter::successors(Some(PacketId::FIRST), |id| Some(id.next()));
        ids.find(|id| self.outgoing.iter().all(|other| other.id != *id)).expect("one is free")
    }

    /// For SUBSCRIBE and UNSUBSCRIBE, from a range that messages do not use.
    fn fresh_change_id(&mut self) -> PacketId {
        self.last_id = self.last_id.next();
        self.last_id
    }
}
