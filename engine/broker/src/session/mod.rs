//! A client's state (4.1), its connection, and the queue between them.

mod acknowledgement;
mod aliases;
mod connect;
mod connection;
mod delivery;
mod disconnect;
mod disconnect_reason;
mod filter_list;
mod group_tickets;
mod incoming;
mod keep_alive;
mod live_entries;
mod outbox;
mod pause_allowance;
mod requests;
mod scans;
mod slow_reader;
mod state_size;
mod subscription_cost;
mod subscriptions;
mod table;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use connect::Login;
pub use connection::{Connection, EncodedBurst, Phase, PublishHeader, WaitReason};
pub use delivery::{Delivery, Loss};
pub use disconnect::AbandonedQueue;
pub use disconnect_reason::DisconnectReason;
pub use filter_list::{FilterAction, FilterList};
pub use incoming::{MEMORY_FULL, NoRoom, STORE_FULL};
pub use outbox::Queued;
pub use requests::RequestAck;
use ringmq_access::Permissions;
use ringmq_codec::{PacketId, Version};
use ringmq_model::storage::{Change, Owner, RecoveredQueue, SessionRecord, WillRecord};
use ringmq_model::{
    Author, ClientInfo, Disconnection, Endpoint, MessageRef, MqttSettings, QueueId, Timestamp,
    Traffic, WallTime,
};
pub use table::Sessions;
pub use waiting::DROPPED_OLDEST;

use self::pause_allowance::ReaderAllowance;
use self::{outbox::Outbox, requests::Requests, scans::Scans, subscriptions::Subscriptions};
use crate::context::ShardContext;
use crate::ids::ClientHash;
use crate::refusal_log::Refused;
use crate::subscriber::{Demand, Subscriber};
use crate::sys_topics::{is_bridge_state, is_sys_topic};

/// A session, and its connection if it has one.
#[derive(Default)]
pub struct Client {
    pub session: Session,
    connection: Option<Connection>,
}

// The allocator's next size would cost each idle client 128 bytes more.
const _: () = assert!(size_of::<Client>() <= 768);

/// A client that has a connection. Whatever needs one is a method of this.
pub struct Connected<'a> {
    pub session: &'a mut Session,
    pub connection: &'a mut Connection,
}

#[derive(Default)]
pub struct Session {
    pub client_id: Arc<str>,
    pub client_hash: ClientHash,
    /// Set if the session outlives its connection, and so is in the store.
    pub queue: Option<QueueId>,
    pub subscriptions: Subscriptions,
    /// Its subscriptions are not routed, because its owner has been deleted or it is ending.
    pub is_suspended: bool,
    /// What the store holds in its queue, as last reported.
    pub stored_bytes: u64,
    /// That is too much, so the publishes that it subscribes to are refused.
    pub is_refusing: bool,
    /// By the name of the group.
    pub memberships: BTreeMap<Arc<str>, Subscriber>,
    pub scans: Scans,
    pub requests: Requests,
    pub will: Option<Box<WillRecord>>,
    pub permissions: Permissions,

    /// The verified user. No other may take the session over.
    owner: Option<Arc<str>>,
    /// The password file proved the owner.
    has_password: bool,
    outbox: Outbox,
    /// The ids of QoS 2 messages received and not yet released.
    incoming: BTreeSet<PacketId>,
    expiry_seconds: u32,
    created_at: WallTime,
    disconnected_at: Option<Timestamp>,
    timer: Option<Timestamp>,
    last_connect: Option<Box<ConnectInfo>>,
    last_disconnect: Option<Box<Disconnection>>,
    traffic: Traffic,
    allowance: ReaderAllowance,
    state_bytes: usize,
}

/// How a connection began.
struct ConnectInfo {
    at: WallTime,
    endpoint: Endpoint,
    version: Version,
    keep_alive_seconds: u16,
    clean_start: bool,
    username: Option<Arc<str>>,
}

impl Client {
    #[inline]
    pub fn connected(&mut self) -> Option<Connected<'_>> {
        Some(Connected { connection: self.connection.as_mut()?, session: &mut self.session })
    }

    #[inline]
    pub fn connection(&self) -> Option<&Connection> {
        self.connection.as_ref()
    }

    pub fn info(&self) -> ClientInfo {
        let (session, connection) = (&self.session, self.connection());
        let connect = session.last_connect.as_ref();
        ClientInfo {
            client_id: Arc::clone(&session.client_id),
            username: session.username().cloned(),
            is_connected: connection.is_some(),
            endpoint: connect.map(|connect| connect.endpoint),
            version: connect.map(|connect| connect.version),
            connected_at: connect.map(|connect| connect.at),
            keep_alive_seconds: connect.map_or(0, |connect| connect.keep_alive_seconds),
            clean_start: connect.is_some_and(|connect| connect.clean_start),
            expiry_seconds: session.expiry_seconds,
            is_stored: session.queue.is_some(),
            created_at: session.created_at,
            last_disconnect: session.last_disconnect.as_deref().copied(),
            subscription_count: session.subscriptions.len(),
            inflight_count: session.inflight_count(),
            inflight_max: connection.map_or(0, |connection| connection.window.into()),
            queue_len: session.outbox.live_waiting_count(),
            queue_bytes: session.outbox.memory_bytes()
                + connection.map_or(0, Connection::unsent_bytes),
            traffic: session.traffic,
        }
    }
}

impl Session {
    /// Takes up a stored session, and stores what the restart has changed in it.
    pub fn restore(
        queue: &RecoveredQueue,
        record: &SessionRecord,
        context: &mut ShardContext,
    ) -> Self {
        let mut session = Self {
            client_id: Arc::clone(&record.client_id),
            client_hash: context.setup.topology.hash(&record.client_id),
            queue: Some(queue.id),
            subscriptions: queue.subscriptions.iter().cloned().collect(),
            is_suspended: context.setup.is_deleted(record.user.as_deref(), record.has_password),
            stored_bytes: queue.bytes,
            requests: Requests::restore(record.reserved_request_ids),
            will: record.will.clone().map(Box::new),
            owner: record.user.clone(),
            has_password: record.has_password,
            incoming: queue.incoming.iter().copied().collect(),
            expiry_seconds: context.setup.settings.cap_expiry(record.expiry_seconds),
            created_at: record.created_at,
            // The time of a crash is unknown, and too early a guess would expire the session.
            disconnected_at: Some(record.disconnected_at.unwrap_or(context.now())),
            ..Self::default()
        };
        session.outbox.restore(queue, record.disconnected_at.map(|_| record.unsent_from));
        if record.disconnected_at.is_none() || session.outbox.unsent_from != record.unsent_from {
            session.save(context);
        }
        session.update_size(context);
        session
    }

    /// Follows reloaded settings.
    pub fn apply_settings(&mut self, settings: &MqttSettings) {
        self.expiry_seconds = settings.cap_expiry(self.expiry_seconds);
        if settings.max_mqueue_len.is_none() {
            self.outbox.stop_counting_live();
        }
    }

    /// What its subscriptions mean for a QoS 1 or 2 message.
    pub fn demand(&self) -> Demand {
        match self.queue {
            None => Demand::Volatile,
            Some(_) if self.is_refusing => Demand::Refusing,
            Some(_) => Demand::Durable,
        }
    }

    /// Writes the session's own record to the store, if it belongs there.
    pub fn save(&self, context: &mut ShardContext) {
        self.record(context, |queue| {
            let record = SessionRecord {
                client_id: Arc::clone(&self.client_id),
                user: self.owner.clone(),
                has_password: self.has_password,
                expiry_seconds: self.expiry_seconds,
                created_at: self.created_at,
                disconnected_at: self.disconnected_at,
                unsent_from: self.outbox.unsent_from,
                reserved_request_ids: self.requests.reserved_id_count,
                will: self.will.as_deref().cloned(),
            };
            Change::PutQueue { queue, owner: Box::new(Owner::Session(record)) }
        });
    }

    /// Records a change if the session is stored, and returns whether it is.
    #[inline]
    pub fn record(
        &self,
        context: &mut ShardContext,
        change: impl FnOnce(QueueId) -> Change,
    ) -> bool {
        self.queue.map(|queue| context.commit.record(change(queue))).is_some()
    }

    #[inline]
    pub fn may_receive(&self, topic: &[u8]) -> bool {
        self.permissions.is_unrestricted() || self.permissions.may_receive(topic)
    }

    #[inline]
    fn inflight_count(&self) -> usize {
        self.outbox.inflight.len() + self.requests.flights.len()
    }

    /// Whether anything beside the encoded output waits for the connection.
    #[inline]
    pub fn has_more_to_send(&self) -> bool {
        self.outbox.has_waiting()
            || !self.requests.unsent.is_empty()
            || !self.scans.is_empty()
            || self.outbox.congestion.is_some()
    }

    fn username(&self) -> Option<&Arc<str>> {
        self.owner.as_ref().or_else(|| self.last_connect.as_ref()?.username.as_ref())
    }

    /// The client, for the log of refusals.
    pub fn refused<'a>(&'a self, topic: Option<&'a [u8]>) -> Refused<'a> {
        Refused {
            client_id: Some(&self.client_id),
            user: self.username().map(|name| &**name),
            address: self.last_connect.as_ref().map(|connect| connect.endpoint.address),
            topic,
        }
    }

    pub fn author(&self) -> Author {
        Author { client_id: Arc::clone(&self.client_id), username: self.username().cloned() }
    }
}

/// No client may forge what the broker says under `$SYS`.
#[inline]
fn may_publish(permissions: &Permissions, message: &MessageRef<'_>) -> bool {
    let MessageRef { topic, qos, retain, .. } = *message;
    (!is_sys_topic(topic) || is_bridge_state(topic))
        && (permissions.is_unrestricted() || permissions.may_publish_as(topic, qos, retain))
}
