//! Short ways to write changes.

use ringmq_codec::QoS;
use ringmq_model::storage::{
    Change, DeliveryOptions, Entry, Fetch, HeldWill, Owner, SessionRecord, StoreEvent, WillRecord,
};
use ringmq_model::{
    Author, Message, MessageId, MessageRef, QueueId, Retained, Timestamp, WallTime,
};

pub fn message(topic: &str, payload: &[u8], expires_at: Option<u64>) -> Message {
    let (topic, expires_at) = (topic.as_bytes(), expires_at.map(Timestamp));
    MessageRef { topic, payload, qos: QoS::AtLeastOnce, expires_at, ..Default::default() }
        .to_message()
}

pub fn held_will() -> HeldWill {
    let message = message("w", b"gone", None);
    let will = WillRecord { message, delay_seconds: 30, expiry_seconds: Some(60) };
    let author = Author { client_id: "pump".into(), username: Some("ada".into()) };
    HeldWill { author, is_verified: true, due_at: Timestamp(300), will }
}

pub fn session(disconnected_at: Option<u64>, unsent_from: u64) -> SessionRecord {
    SessionRecord {
        client_id: "meter-7".into(),
        user: None,
        has_password: false,
        expiry_seconds: u32::MAX,
        created_at: WallTime(1),
        disconnected_at: disconnected_at.map(Timestamp),
        unsent_from,
        reserved_request_ids: 0,
        will: None,
    }
}

pub fn retained(topic: &str, payload: &[u8]) -> Retained {
    Retained {
        message: message(topic, payload, None),
        author: Author { client_id: "author".into(), username: None },
        published_at: WallTime(5),
    }
}

pub fn entry(position: u64, id: u64, message: Message) -> Entry {
    Entry {
        position,
        id: MessageId(id),
        message,
        options: DeliveryOptions::default(),
        is_released: false,
    }
}

pub fn put_queue(queue: u64, owner: Owner) -> Change {
    Change::PutQueue { queue: QueueId(queue), owner: Box::new(owner) }
}

pub fn enqueue(queue: u64, entry: Entry) -> Change {
    Change::Enqueue { queue: QueueId(queue), entry }
}

/// Enqueues a message that no other queue holds.
pub fn enqueue_own(queue: u64, position: u64, payload_size: usize) -> Change {
    let message = message("t", &vec![position as u8; payload_size], None);
    enqueue(queue, entry(position, queue << 32 | position, message))
}

pub fn dequeue(queue: u64, position: u64) -> Change {
    Change::Dequeue { queue: QueueId(queue), position }
}

pub fn retain(id: u64, retained: Retained) -> Change {
    Change::Retain { id: MessageId(id), retained: Box::new(retained) }
}

pub fn whole(queue: u64) -> Fetch {
    Fetch { token: 0, queue: QueueId(queue), positions: 0..u64::MAX, bytes_max: usize::MAX }
}

/// A page's entries, and where to go on.
pub fn page(event: StoreEvent) -> (Vec<Entry>, u64) {
    match event {
        StoreEvent::Page { entries, next, .. } => (entries, next),
        other => panic!("expected a page, got {other:?}"),
    }
}
