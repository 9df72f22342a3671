//! A client's state, with or without a connection (4.1).

mod acknowledgement;
mod aliases;
mod congestion;
mod connection;
mod delivery;
mod filter_list;
mod live_entries;
mod outbox;
mod request_ids;
mod scans;
mod subscription_cost;
mod subscriptions;
mod table;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use acknowledgement::{RequestAck, ack_kind};
pub use connection::{Connection, ConnectionKey, Heading};
pub use delivery::Offer;
pub use filter_list::{FilterAction, FilterList};
pub use outbox::{Outbox, Queued, RequestFlight};
use ringmq_access::{Identity, Permissions};
use ringmq_codec::{PacketId, Version};
use ringmq_model::storage::{Change, Owner, SessionRecord, WillRecord};
use ringmq_model::{
    Author, ClientInfo, Departure, Endpoint, QueueId, Timestamp, Traffic, WallTime,
};
use scans::Scans;
use subscriptions::Subscriptions;
pub use table::{SessionId, Sessions};

use crate::Refused;
use crate::commons::Commons;
use crate::group::GroupId;
use crate::journal::Journal;
use crate::routes::Subscriber;
use crate::setup::ClientHash;

pub struct Session {
    pub client_id: Arc<str>,
    pub client: ClientHash,
    /// The verified user. No other may take the session over.
    pub owner: Option<Arc<str>>,
    /// The password file proved the owner.
    pub has_password: bool,
    /// Its owner has been deleted. It keeps what it has, and its subscriptions are not routed.
    pub is_suspended: bool,
    /// Set if the session outlives its connection, and so is in the store.
    pub queue: Option<QueueId>,
    pub connection: Option<Connection>,
    pub permissions: Permissions,
    pub outbox: Outbox,
    pub subscriptions: Subscriptions,
    pub memberships: BTreeMap<GroupId, Subscriber>,
    pub scans: Scans,
    /// The ids of QoS 2 messages received and not yet released.
    pub incoming: BTreeSet<PacketId>,
    pub will: Option<Box<WillRecord>>,
    pub expiry_seconds: u32,
    pub created_at: WallTime,
    pub disconnected_at: Option<Timestamp>,
    pub timer: Option<Timestamp>,
    pub arrival: Option<Box<Arrival>>,
    pub departure: Option<Box<Departure>>,
    pub traffic: Traffic,
}

/// How the latest connection began.
pub struct Arrival {
    pub at: WallTime,
    pub endpoint: Endpoint,
    pub username: Option<Arc<str>>,
    pub version: Version,
    pub keep_alive_seconds: u16,
    pub clean_start: bool,
}

impl Session {
    pub fn new(
        client_id: Arc<str>,
        client: ClientHash,
        queue: Option<QueueId>,
        created_at: WallTime,
    ) -> Self {
        Self {
            client_id,
            client,
            owner: None,
            has_password: false,
            is_suspended: false,
            queue,
            connection: None,
            permissions: Permissions::default(),
            outbox: Outbox::default(),
            subscriptions: Subscriptions::default(),
            memberships: BTreeMap::new(),
            scans: Scans::default(),
            incoming: BTreeSet::new(),
            will: None,
            expiry_seconds: 0,
            created_at,
            disconnected_at: None,
            timer: None,
            arrival: None,
            departure: None,
            traffic: Traffic::default(),
        }
    }

    /// For code that runs only while the client is connected, such as a packet's handler.
    #[inline]
    pub fn connected(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("the session is connected")
    }

    /// Whether anything beside the encoded output waits for the connection.
    #[inline]
    pub fn has_more_to_send(&self) -> bool {
        self.outbox.has_waiting()
            || !self.outbox.unsent_requests.is_empty()
            || !self.scans.is_empty()
            || self.outbox.congestion.is_some()
    }

    /// Whether the reader is ready for the next page of retained messages.
    pub fn wants_retained(&self, commons: &Commons) -> bool {
        const WAITING_COUNT_MAX: u64 = 256;
        !self.scans.is_empty()
            && self.outbox.memory_bytes() < commons.page_bytes()
            && self.outbox.waiting_count() < WAITING_COUNT_MAX
    }

    /// Whether a client may resume it: it is that user's, or nobody's.
    pub fn is_open_to(&self, identity: &Identity) -> bool {
        self.owner.as_deref().is_none_or(|owner| Some(owner) == identity.user())
    }

    pub fn username(&self) -> Option<&Arc<str>> {
        self.owner.as_ref().or_else(|| self.arrival.as_ref()?.username.as_ref())
    }

    /// The client, for the log of refusals.
    pub fn refused<'a>(&'a self, topic: Option<&'a [u8]>) -> Refused<'a> {
        Refused {
            client_id: Some(&self.client_id),
            user: self.username().map(|name| &**name),
            address: self.arrival.as_ref().map(|arrival| arrival.endpoint.address),
            topic,
        }
    }

    pub fn author(&self) -> Author {
        Author { client_id: Arc::clone(&self.client_id), username: self.username().cloned() }
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        let since = self.disconnected_at.filter(|_| self.expiry_seconds != u32::MAX)?;
        Some(since.plus_seconds(self.expiry_seconds))
    }

    pub fn will_is_due_at(&self) -> Option<Timestamp> {
        Some(self.disconnected_at?.plus_seconds(self.will.as_ref()?.delay_seconds))
    }

    /// Writes the session's own record to the store, if it belongs there.
    pub fn save(&self, journal: &mut Journal) {
        let Some(queue) = self.queue else { return };
        let record = SessionRecord {
            client_id: Arc::clone(&self.client_id),
            user: self.owner.clone(),
            has_password: self.has_password,
            expiry_seconds: self.expiry_seconds,
            created_at: self.created_at,
            disconnected_at: self.disconnected_at,
            unsent_from: self.outbox.unsent_from,
            reserved_request_ids: self.outbox.reserved_request_ids,
            will: self.will.as_deref().cloned(),
        };
        journal.record(Change::PutQueue { queue, owner: Box::new(Owner::Session(record)) });
    }

    pub fn info(&self) -> ClientInfo {
        let (arrival, connection) = (self.arrival.as_ref(), self.connection.as_ref());
        ClientInfo {
            client_id: Arc::clone(&self.client_id),
            username: self.username().cloned(),
            is_connected: connection.is_some(),
            endpoint: arrival.map(|arrival| arrival.endpoint),
            version: arrival.map(|arrival| arrival.version),
            connected_at: arrival.map(|arrival| arrival.at),
            keep_alive_seconds: arrival.map_or(0, |arrival| arrival.keep_alive_seconds),
            clean_start: arrival.is_some_and(|arrival| arrival.clean_start),
            expiry_seconds: self.expiry_seconds,
            is_stored: self.queue.is_some(),
            created_at: self.created_at,
            departure: self.departure.as_deref().copied(),
            subscription_count: self.subscriptions.len(),
            inflight_count: self.outbox.inflight_count(),
            inflight_max: connection.map_or(0, |connection| connection.window.into()),
            queue_len: self.outbox.live_waiting_count(),
            queue_bytes: self.outbox.memory_bytes()
                + connection.map_or(0, Connection::unsent_bytes),
            traffic: self.traffic,
        }
    }
}
