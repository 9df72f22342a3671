//! All that one shard can say to another.

use std::sync::Arc;

use ringmq_codec::{Properties, QoS};
use ringmq_model::{Author, Message, MessageId, MessageRef, QueueId, ShardSet, Timestamp};

use crate::group::Presence;
use crate::parcel::{Parcel, Publisher};
use crate::request::Note;
use crate::routes::Interest;
use crate::session::SessionId;

#[derive(Debug)]
pub enum Item {
    /// Deliver to your own subscribers.
    Publish(Envelope),
    /// To the keeper: retain this, and route it.
    Relay(Box<(Envelope, Author)>),
    Shared(Box<(Envelope, Errand, Leg)>),
    /// The sender's subscribers on a topic filter have changed.
    Interest {
        filter: Box<[u8]>,
        interest: Interest,
    },
    /// The sender's members of a shared group have changed.
    Presence {
        group: Arc<str>,
        presence: Presence,
    },
    /// From the keeper: whether new messages for a group must queue behind a backlog.
    Backlog {
        group: Arc<str>,
        exists: bool,
    },
    /// To the keeper: send the retained messages for `filter` that come after a topic.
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
    Slow {
        publisher: Publisher,
        until: Timestamp,
    },
    Request(Note),
    /// To the keeper: a subscription looked like a filter while filters are off.
    FilterHint(Box<str>),
    /// Says nothing, but must be confirmed like any other item.
    Ping,
}

/// A shared group's message on its way to one member.
#[derive(Clone, Debug)]
pub struct Errand {
    pub group: Arc<str>,
    /// The shards whose members may not read the topic.
    pub denied: ShardSet,
    /// The stored entry that it is moving out of. Whoever ends the errand removes that entry, in
    /// the same commit that stores the message anew.
    pub source: Option<(QueueId, u64)>,
    /// It has waited before, and is outside its next reader's limit.
    pub is_paced: bool,
}

impl Errand {
    pub fn new(group: Arc<str>) -> Self {
        Self { group, denied: ShardSet::EMPTY, source: None, is_paced: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leg {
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

/// A [`Parcel`] between shards, or in a burst.
#[derive(Debug)]
pub struct Envelope {
    id: MessageId,
    publisher: Publisher,
    body: Body,
}

#[derive(Debug)]
enum Body {
    /// Topic, properties and payload lie between these offsets in the batch's bytes.
    Inline {
        offsets: [u32; 4],
        qos: QoS,
        retain: bool,
        expires_at: Option<Timestamp>,
    },
    Shared(Message),
}

impl Envelope {
    /// Copies a small message to the end of `bytes`, and shares a large one.
    #[inline]
    pub fn pack(parcel: &mut Parcel<'_>, bytes: &mut Vec<u8>, shared_min: usize) -> Self {
        let MessageRef { topic, properties, payload, qos, retain, expires_at } = parcel.message;
        let body = if parcel.is_owned() || parcel.message.size() >= shared_min {
            Body::Shared(parcel.owned().clone())
        } else {
            let offsets = [&[], topic, properties.as_bytes(), payload].map(|part| {
                bytes.extend_from_slice(part);
                bytes.len() as u32
            });
            Body::Inline { offsets, qos, retain, expires_at }
        };
        Self { id: parcel.id, publisher: parcel.publisher, body }
    }

    #[inline]
    pub fn unpack<'a>(&'a self, bytes: &'a [u8]) -> Parcel<'a> {
        match self.body {
            Body::Shared(ref message) => Parcel::of_owned(message, self.id, self.publisher),
            Body::Inline { offsets, qos, retain, expires_at } => {
                let part =
                    |index: usize| &bytes[offsets[index] as usize..offsets[index + 1] as usize];
                let properties = Properties::from_checked(part(1));
                let message = MessageRef {
                    topic: part(0),
                    properties,
                    payload: part(2),
                    qos,
                    retain,
                    expires_at,
                };
                Parcel::new(message, self.id, self.publisher)
            }
        }
    }
}
