//! All that one shard can say to another.

use std::sync::Arc;

use ringmq_access::Permissions;
use ringmq_matching::{Fingerprint, SearchCursor};
use ringmq_model::{
    Author, CallId, Message, Outcome, QueueId, ShardId, ShardSet, SyncRequest, Timestamp,
};

use super::{Announcement, PackedMessage, Snapshot};
use crate::ids::{ClientHash, ConnectionKey, Publisher, SessionId, Ticket};
use crate::subscriber::Subscriber;

#[derive(Debug)]
pub enum LinkMessage {
    /// Deliver to your own subscribers and groups.
    Publish(PackedMessage),
    /// How the sender's subscriptions changed in one turn.
    Announcement(Arc<Announcement>),
    /// The new snapshot of the part with this number.
    Snapshot(usize, Arc<Snapshot>),
    Retained(RetainedMessage),
    Group(GroupMessage),
    Request(RequestMessage),
    /// Pause this publisher until then. A time that has passed ends the pause.
    Pause {
        publisher: Publisher,
        until: Timestamp,
    },
    /// To the first shard: a subscription looked like a filter while filters are off.
    FilterHint(Box<str>),
    /// Says nothing, but must be confirmed like any other message.
    Ping,
}

/// What shards say to each other about retained messages.
#[derive(Debug)]
pub enum RetainedMessage {
    /// To the topic's home.
    Keep(Box<(PackedMessage, Author)>),
    Search(PageRequest),
    Page(Box<RetainedPage>),
    /// Whether the sender has no memory left for more.
    Full(bool),
    /// To a topic's home that is full: would a message of this size take no more than the old one?
    AskToReplace(ConnectionKey, Box<[u8]>, usize),
    MayReplace(ConnectionKey, bool),
}

/// One round of one session's replays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoundKey {
    pub session: SessionId,
    pub serial: u64,
}

#[derive(Debug)]
pub struct PageRequest {
    pub round: RoundKey,
    /// The same for all shards. Each works through those that name it, in this order.
    pub searches: Arc<[Search]>,
    /// Within the first that names it.
    pub cursor: SearchCursor,
    pub bytes_max: usize,
    /// The page holds a message even if that is too large for it, so that the round gets on.
    pub must_progress: bool,
}

#[derive(Debug)]
pub struct Search {
    pub serial: u64,
    pub filter: Box<[u8]>,
    pub shards: ShardSet,
}

#[derive(Debug)]
pub struct RetainedPage {
    pub round: RoundKey,
    /// Each with the serial of its search, and its author.
    pub messages: Vec<(u64, Message, Publisher)>,
    /// The searches with a lower serial are complete, and the one with this goes on at the cursor.
    pub next: (u64, SearchCursor),
}

/// What a shared group's home and its members' shards say to each other.
#[derive(Debug)]
pub enum GroupMessage {
    Membership(Box<Membership>),
    /// The answer to a membership that asked for one.
    InForce(ConnectionKey),
    Deliver(Box<(PackedMessage, Assignment)>),
    Settle(Ticket, Settlement),
    /// Move this entry of an ended session's queue into the group's.
    Requeue(Box<(PackedMessage, Arc<str>, StoredAt)>),
}

#[derive(Debug)]
pub struct Membership {
    pub group: Arc<str>,
    pub client: ClientHash,
    pub state: MemberState,
    /// Answer with `InForce` once every shard routes by it.
    pub confirm_to: Option<ConnectionKey>,
}

#[derive(Debug)]
pub enum MemberState {
    /// If it was the last member, a stored backlog waits for the next only if it `may_return`.
    Gone {
        may_return: bool,
    },
    Present {
        is_stored: bool,
        online: Option<OnlineMember>,
    },
}

#[derive(Debug)]
pub struct OnlineMember {
    pub connection: ConnectionKey,
    pub subscriber: Subscriber,
    /// How many messages it takes unacknowledged.
    pub window: u16,
    pub permissions: Permissions,
    pub is_congested: bool,
}

/// A group's message on its way to the member that is to get it.
#[derive(Debug)]
pub struct Assignment {
    pub connection: ConnectionKey,
    pub subscriber: Subscriber,
    /// `None` for a message at QoS 0, which the group does not keep.
    pub ticket: Option<Ticket>,
    /// For a delivery at QoS 2, which moves into a stored session's own queue: the group's name,
    /// and the entry that it moves out of.
    pub origin: Option<(Arc<str>, Option<StoredAt>)>,
}

#[derive(Clone, Copy, Debug)]
pub struct StoredAt {
    pub queue: QueueId,
    pub position: u64,
}

/// What became of a message that a member was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Done,
    /// It goes back into the group's queue.
    Returned,
}

/// What shards say to each other about a request.
#[derive(Debug)]
pub enum RequestMessage {
    /// How many receivers do you have?
    Count(CallId, Arc<SyncRequest>),
    Counted(CallId, usize),
    /// Check again, then send it and answer with `Done`.
    Deliver(CallId, Arc<SyncRequest>, Timestamp),
    Done(CallId, Outcome),
    /// Answer with `Appeared` once you have a receiver.
    Await(CallId, Arc<SyncRequest>),
    Appeared(CallId),
    /// Forget an `Await` or a `Deliver`.
    Cancel(CallId),
    /// Whether the sender wants to see the replies of a kind on a response topic.
    Watch(ReplyKind, Fingerprint, bool),
    /// Whether the sender wants to be told of watches for replies with Correlation Data.
    WantWatches(bool),
    /// The answer to that: all such watches so far.
    Watches(Vec<Fingerprint>),
    Reply(Box<ReplyProbe>),
}

/// How a reply is told from other messages on its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReplyKind {
    Correlated,
    /// It has no Correlation Data, and answers an MQTT 3 device's oldest request.
    InOrder,
}

/// A message that may be a reply, on its way past the shards that watch its topic. It answers the
/// oldest request that it finds there, and no other.
#[derive(Debug)]
pub struct ReplyProbe {
    pub message: Message,
    pub remaining: ShardSet,
    pub oldest: Option<(CallId, ShardId)>,
}
