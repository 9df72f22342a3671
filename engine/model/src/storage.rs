//! What shards and the store say to each other.
//!
//! The store applies [`Commit`]s whole, in the one order in which they were submitted by all
//! shards, and a crash keeps a prefix of that order. A shard submits its commit before it sends
//! that turn's batches to other shards, so no effect is ever kept without its cause.

use std::ops::Range;
use std::sync::Arc;

use ringmq_codec::{PacketId, QoS, SubscriptionOptions};

use crate::{Author, Message, MessageId, QueueId, Retained, Timestamp, WallTime};

/// One turn's work of one shard.
#[derive(Debug, Default)]
pub struct Commit {
    /// Grows with each commit of the shard.
    pub number: u64,
    /// The shard waits for [`StoreEvent::Synced`]. Otherwise the sync may be put off briefly.
    pub is_awaited: bool,
    pub changes: Vec<Change>,
    /// Each is answered by one [`StoreEvent::Page`], once this commit is applied. So a page may
    /// hold what is not synced yet.
    pub fetches: Vec<Fetch>,
}

/// A change that names a queue or an entry that is gone does nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Creates a queue or replaces its owner. Subscriptions and incoming ids go unless the new
    /// owner is a session; entries stay.
    PutQueue {
        queue: QueueId,
        owner: Box<Owner>,
    },
    /// Removes a queue with all that belongs to it.
    DeleteQueue {
        queue: QueueId,
    },
    PutSubscription {
        queue: QueueId,
        subscription: Box<SubscriptionRecord>,
    },
    DeleteSubscription {
        queue: QueueId,
        filter: Arc<str>,
    },
    /// The session's client has sent a QoS 2 PUBLISH with this id and not yet released it.
    PutIncoming {
        queue: QueueId,
        id: PacketId,
    },
    DeleteIncoming {
        queue: QueueId,
        id: PacketId,
    },
    /// Positions grow within a queue.
    Enqueue {
        queue: QueueId,
        entry: Entry,
    },
    /// Sets [`Entry::is_released`].
    Release {
        queue: QueueId,
        position: u64,
    },
    /// Entries leave in any order, though mostly from the front.
    Dequeue {
        queue: QueueId,
        position: u64,
    },
    /// An empty payload deletes. `id` matters only to [`Recipient::Retained`].
    Retain {
        id: MessageId,
        retained: Box<Retained>,
    },
    /// A QoS 2 message is on its way to other shards, whose commits a crash may cut off. Until
    /// `EndRouting` the store notes who got it, and recovery reports it as [`Unrouted`].
    BeginRouting {
        id: MessageId,
        message: Box<Retained>,
    },
    EndRouting {
        id: MessageId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Session(SessionRecord),
    /// The queue of the shared group with this name.
    Group(Arc<str>),
    /// The queue of a session that ended, kept until its shared entries have moved on.
    Nobody,
    /// A will that a drain holds. Its queue stays empty.
    Will(HeldWill),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionRecord {
    pub client_id: Arc<str>,
    /// The verified user that owns the session.
    pub user: Option<Arc<str>>,
    /// The password file proved `user`.
    pub has_password: bool,
    /// `u32::MAX` is for ever.
    pub expiry_seconds: u32,
    pub created_at: WallTime,
    /// `None` while the client is connected.
    pub disconnected_at: Option<Timestamp>,
    /// Entries below this position may have reached the client. The store drops an expired entry
    /// of a session by itself only from here on, and only while the client is disconnected.
    pub unsent_from: u64,
    /// How many of the packet ids of sync requests the client may hold unreleased.
    pub reserved_request_ids: u16,
    pub will: Option<WillRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WillRecord {
    pub message: Message,
    pub delay_seconds: u32,
    /// The Message Expiry Interval, which runs from publication.
    pub expiry_seconds: Option<u32>,
}

/// The will of a drained client, apart from its session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldWill {
    pub author: Author,
    /// The client proved its user name, and did not only send it.
    pub is_verified: bool,
    /// When it is published, unless the client is back.
    pub due_at: Timestamp,
    pub will: WillRecord,
}

impl HeldWill {
    /// The bytes of its names and its message.
    pub fn size(&self) -> usize {
        self.author.size() + self.will.message.size()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubscriptionRecord {
    /// The whole string, with `$share/` prefix and expression. It is the key.
    pub filter: Arc<str>,
    /// Whether the first `?` starts an expression. That depends on the version and the settings
    /// at the time of SUBSCRIBE.
    pub has_expression: bool,
    pub options: SubscriptionOptions,
    pub identifier: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub position: u64,
    pub id: MessageId,
    pub message: Message,
    pub options: DeliveryOptions,
    /// QoS 2: the client has sent PUBREC, so PUBREL is what remains to be sent.
    pub is_released: bool,
}

/// How one receiver gets a message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeliveryOptions {
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: Box<[u32]>,
    /// The shared group through which it came.
    pub group: Option<Arc<str>>,
    /// Set in a shared group's own queue.
    pub arrival: Option<Arrival>,
}

/// How a message came into a shared group's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub at: Timestamp,
    /// Equal for one publisher's messages within one run of the broker.
    pub publisher_hash: u32,
}

/// Asks for the entries of `queue` within `positions`, from the front, until they hold `bytes_max`
/// of [`Entry::weight`]. A page holds at least one, if there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetch {
    /// Returned with the page.
    pub token: u64,
    pub queue: QueueId,
    pub positions: Range<u64>,
    pub bytes_max: usize,
}

#[derive(Debug)]
pub enum StoreEvent {
    /// The shard's commits up to this number are as safe as the store's mode makes them.
    Synced(u64),
    /// `next` is where to go on: the end of the range asked for, if nothing in it is left.
    Page { token: u64, entries: Vec<Entry>, next: u64 },
    /// Sent to every shard when the store reaches its quota or its reserve, or has room again.
    /// Commits are still applied while it is full.
    Full(bool),
    /// The size of a session's or a group's queue differs from the last report by 4KB and by 1/32
    /// of that report, or is back at 0. It is sent once the change is applied, ahead of any page
    /// read after that. It goes to the shard that last added to the queue, or to all if none has
    /// since the start.
    QueueSize(QueueSize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSize {
    pub queue: QueueId,
    /// The client id of its session, or the name of its group.
    pub owner: Arc<str>,
    /// The sum of [`Entry::weight`].
    pub bytes: u64,
}

impl Entry {
    /// What it counts towards a page, and towards the size of its queue.
    pub fn weight(&self) -> usize {
        Self::weight_for(self.message.size())
    }

    /// The weight of an entry whose message has this size.
    pub const fn weight_for(message_size: usize) -> usize {
        message_size + 64
    }
}

/// All that the store holds, but for the entries of queues.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Recovered {
    /// Above every queue id and message id that the store has seen.
    pub first_free_id: u64,
    /// By id.
    pub queues: Vec<RecoveredQueue>,
    /// By topic.
    pub retained: Vec<Retained>,
    /// In the order of their `BeginRouting`.
    pub unrouted: Vec<Unrouted>,
    pub is_full: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct RecoveredQueue {
    pub id: QueueId,
    pub owner: Owner,
    pub subscriptions: Vec<SubscriptionRecord>,
    pub incoming: Vec<PacketId>,
    /// From the first entry to just past the last; there may be gaps. Empty if there are none.
    pub positions: Range<u64>,
    /// As in [`QueueSize`]. It counts as the first report.
    pub bytes: u64,
    /// Of each entry, in order. Left empty unless asked for.
    pub lifetimes: Vec<Lifetime>,
}

/// The position of an entry, and when its message expires.
pub type Lifetime = (u64, Option<Timestamp>);

#[derive(Debug, PartialEq, Eq)]
pub struct Unrouted {
    pub id: MessageId,
    pub message: Retained,
    /// Who got it before the crash, even if it has left their queue since.
    pub served: Vec<Recipient>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Recipient {
    /// An `Enqueue` whose options name no group.
    Queue(QueueId),
    /// An `Enqueue` whose options name this group.
    Group(Arc<str>),
    /// A `Retain`.
    Retained,
}
