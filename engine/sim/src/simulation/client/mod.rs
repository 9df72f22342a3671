//! A client that keeps the standard's rules, and its QoS state for as long as its session lasts.

mod reading;
mod sending;
mod session;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ringmq_codec::{AckKind, Packet, PacketId};
use ringmq_model::Timestamp;

use super::Stage;
use super::world::Profile;
use crate::SocketId;
use crate::history::Filter;

pub struct Client {
    pub id: String,
    index: usize,
    profile: Profile,
    link: Option<Link>,
    session: Option<Session>,
    /// Its latest CONNECT got no answer.
    is_unanswered: bool,
    /// It cannot tell which session the broker has, so it starts clean until it is answered.
    must_clean: bool,
    /// Sync requests that it has yet to answer.
    requests: VecDeque<usize>,
}

struct Session {
    life: usize,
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

/// A connection.
struct Link {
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
    /// The grants that came before it. Those of a SUBSCRIBE follow, one per filter.
    grant_count: usize,
}

impl Client {
    pub fn new(index: usize, profile: Profile) -> Self {
        Self {
            id: format!("c{index}"),
            index,
            profile,
            link: None,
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
        self.link.is_some()
    }

    pub fn keep_alive(&mut self, stage: &mut Stage) {
        let seconds = self.profile.keep_alive_seconds.into();
        let is_due = |link: &Link| link.last_sent.plus_seconds(seconds) <= stage.cluster.now();
        if seconds > 0 && self.link.as_ref().is_some_and(is_due) {
            self.ping(stage);
        }
    }

    pub fn toggle_reading(&mut self, stage: &mut Stage) {
        if let Some(link) = &self.link {
            stage.cluster[link.socket].is_deaf ^= true;
        }
    }

    /// Comes back, and asks whether the broker has read all that it sent.
    pub fn probe(&mut self, stage: &mut Stage) {
        match &self.link {
            Some(link) => stage.cluster[link.socket].is_deaf = false,
            None => self.connect(stage),
        }
        if !self.is_held() {
            self.ping(stage);
        }
    }

    /// Reads and answers all that it can. Returns how much that was.
    pub fn catch_up(&mut self, stage: &mut Stage) -> usize {
        let mut count = self.read(stage) + self.acknowledge(usize::MAX, stage);
        while let Some(request) = self.next_request() {
            self.reply(request, stage);
            count += 1;
        }
        count
    }

    pub fn is_held(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.open_pings > 0 || link.is_leaving)
    }

    pub fn is_at_rest(&self) -> bool {
        !self.is_held()
            && self.link.as_ref().is_some_and(|link| link.is_probing && link.changes.is_empty())
            && self.session.as_ref().is_some_and(|session| session.outgoing.is_empty())
    }

    fn ping(&mut self, stage: &mut Stage) {
        if let Some((link, _)) = self.speaker() {
            link.send(&Packet::PingReq, stage);
            link.open_pings += 1;
        }
    }

    /// After a clean start it need not wait for CONNACK.
    fn speaker(&mut self) -> Option<(&mut Link, &mut Session)> {
        let is_clean = self.must_clean;
        let link =
            self.link.as_mut().filter(|link| !link.is_leaving && (link.is_accepted || is_clean));
        link.zip(self.session.as_mut())
    }
}

impl Link {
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

    fn send(&mut self, packet: &Packet<'_>, stage: &mut Stage) {
        (self.last_sent, self.is_probing) = (stage.cluster.now(), *packet == Packet::PingReq);
        stage.cluster.send(self.socket, packet);
    }
}

impl Session {
    /// The lowest that is free, as some clients choose it, so that ids are soon used again.
    fn fresh_id(&mut self) -> PacketId {
        let mut ids = std::iter::successors(Some(PacketId::FIRST), |id| Some(id.next()));
        ids.find(|id| self.outgoing.iter().all(|other| other.id != *id)).expect("one is free")
    }

    /// Apart from those of messages.
    fn fresh_change_id(&mut self) -> PacketId {
        self.last_id = self.last_id.next();
        self.last_id
    }
}
