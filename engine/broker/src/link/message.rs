//! All that one shard can say to another.

use std::sync::Arc;

use ringmq_model::{
    Author, CallId, Message, Outcome, QueueId, ShardId, ShardSet, SyncRequest, Timestamp,
};

use super::PackedMessage;
use crate::ids::{Publisher, SessionId};

#[derive(Debug)]
pub enum LinkMessage {
    /// Deliver to your own subscribers.
    Publish(PackedMessage),
    /// To the retained shard: retain this, and route it.
    Relay(Box<(PackedMessage, Author)>),
    Shared(Box<(PackedMessage, SharedDelivery, Hop)>),
    /// The sender's subscribers on a topic filter have changed.
    Interest {
        filter: Box<[u8]>,
        interest: Interest,
    },
    /// The sender's members of a shared group have changed.
    Members {
        group: Arc<str>,
        counts: MemberCounts,
    },
    /// From the retained shard: whether new messages for a group must queue behind a backlog.
    Backlog {
        group: Arc<str>,
        exists: bool,
    },
    /// To the retained shard: send the retained messages for `filter` that come after a topic.
    Scan {
        scan: ScanKey,
        filter: Box<[u8]>,
        after: Option<Box<[u8]>>,
        bytes_max: usize,
    },
    Page {
        scan: ScanKey,
        page: RetainedPage,
    },
    /// Pause this publisher until then. A time that has passed ends the pause.
    Pause {
        publisher: Publisher,
        until: Timestamp,
    },
    Request(RequestMessage),
    /// To the retained shard: a subscription looked like a filter while filters are off.
    FilterHint(Box<str>),
    /// Says nothing, but must be confirmed like any other message.
    Ping,
}

/// A shared group's message on its way to one member.
#[derive(Clone, Debug)]
pub struct SharedDelivery {
    pub group: Arc<str>,
    /// The shards whose members may not read the topic.
    pub denied: ShardSet,
    /// The stored entry that it is moving out of. Whoever ends it removes that entry, in
    /// the same commit that stores the message anew.
    pub source: Option<(QueueId, u64)>,
    /// It has waited before, and is outside its next reader's limit.
    pub is_paced: bool,
}

impl SharedDelivery {
    pub fn new(group: Arc<str>) -> Self {
        Self { group, denied: ShardSet::EMPTY, source: None, is_paced: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    ToMember,
    /// The shard had no member for it after all.
    Returned,
    ToBacklog,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScanKey {
    pub session: SessionId,
    pub serial: u64,
}

#[derive(Debug)]
pub struct RetainedPage {
    /// Each with the client id of its author.
    pub messages: Vec<(Message, Arc<str>)>,
    /// The topic to go on after, unless this was the last page.
    pub next: Option<Box<[u8]>>,
}

/// What a shard tells the others about its non-shared subscribers on a topic filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    None,
    Volatile,
    /// A QoS 1 or 2 message may need the store.
    Durable,
}

/// One shard's members of a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemberCounts {
    pub members: u32,
    /// Members whose session is stored.
    pub stored: u32,
    pub online: u32,
    /// Online members that have fallen behind.
    pub congested: u32,
}

impl MemberCounts {
    pub fn ready(&self) -> u32 {
        self.online - self.congested
    }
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
    /// Whether the sender wants to see what is published on a response topic.
    Watch(Box<[u8]>, bool),
    Reply(Box<ReplyProbe>),
}

/// A message that may be a reply, on its way past the shards that watch its topic. It answers the
/// oldest request that it finds there, and no other.
#[derive(Debug)]
pub struct ReplyProbe {
    pub message: Message,
    pub remaining: ShardSet,
    pub oldest: Option<(CallId, ShardId)>,
}
