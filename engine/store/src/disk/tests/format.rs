//! `tests/format-N` is a store that a release of format version N wrote. Every release must open
//! them, so those files are never written again. They hold every kind of record, in the index and
//! in the journal.

use std::path::Path;

use ringmq_codec::{PacketId, Properties, QoS, RetainHandling, SubscriptionOptions};
use ringmq_model::storage::{
    Arrival, DeliveryOptions, Entry, HeldWill, Owner, Recipient, Recovered, RecoveredQueue,
    SessionRecord, SubscriptionRecord, Unrouted, WillRecord,
};
use ringmq_model::{
    Author, Message, MessageId, MessageRef, QueueId, Retained, Timestamp, WallTime,
};

use super::{Disk, Image};
use crate::tests::samples::*;

/// A message with nothing left at its default.
fn full_message(payload: &str) -> Message {
    MessageRef {
        topic: "plant/7/température".as_bytes(),
        properties: Properties::from_checked(b"\x26\x00\x04room\x00\x01A"),
        payload: payload.as_bytes(),
        qos: QoS::ExactlyOnce,
        retain: true,
        expires_at: Some(Timestamp(4_102_444_800_000)),
    }
    .to_message()
}

fn full_retained(payload: &str) -> Retained {
    let author = Author { client_id: "sensor".into(), username: Some("ada".into()) };
    Retained { message: full_message(payload), author, published_at: WallTime(1_800_000_000_003) }
}

fn full_session(client_id: &str, has_password: bool) -> Owner {
    Owner::Session(SessionRecord {
        client_id: client_id.into(),
        user: Some("grace".into()),
        has_password,
        expiry_seconds: 86_400,
        created_at: WallTime(1_800_000_000_001),
        disconnected_at: Some(Timestamp(1_800_000_000_002)),
        unsent_from: 3,
        reserved_request_ids: 4,
        will: Some(full_will()),
    })
}

fn full_will() -> WillRecord {
    WillRecord { message: full_message("will"), delay_seconds: 30, expiry_seconds: Some(60) }
}

fn full_held_will(client_id: &str, is_verified: bool) -> Owner {
    let author = Author { client_id: client_id.into(), username: Some("grace".into()) };
    let due_at = Timestamp(1_800_000_000_005);
    Owner::Will(HeldWill { author, is_verified, due_at, will: full_will() })
}

fn subscriptions() -> Vec<SubscriptionRecord> {
    let options = SubscriptionOptions {
        qos: QoS::ExactlyOnce,
        no_local: true,
        retain_as_published: true,
        retain_handling: RetainHandling::Never,
    };
    let full = SubscriptionRecord {
        filter: "$share/g/plant/#?room=A".into(),
        has_expression: true,
        options,
        identifier: Some(268_435_455),
    };
    let (filter, options) = ("a/+".into(), QoS::AtLeastOnce.into());
    vec![full, SubscriptionRecord { filter, has_expression: false, options, identifier: None }]
}

fn full_entry(position: u64, id: u64) -> Entry {
    let options = DeliveryOptions {
        arrival: None,
        qos: QoS::ExactlyOnce,
        retain: true,
        subscription_ids: [1, 300].into(),
        group: Some("g".into()),
    };
    Entry { options, ..entry(position, id, full_message(&id.to_string())) }
}

fn plain_entry(position: u64, id: u64) -> Entry {
    entry(position, id, message("a/b", id.to_string().as_bytes(), None))
}

fn released(entry: Entry) -> Entry {
    Entry { is_released: true, ..entry }
}

fn expected(version: u8) -> Recovered {
    let queue = |id, owner, positions| RecoveredQueue {
        id: QueueId(id),
        owner,
        subscriptions: Vec::new(),
        incoming: Vec::new(),
        positions,
        bytes: expected_entries(version, id).iter().map(|entry| entry.weight() as u64).sum(),
        lifetimes: Vec::new(),
    };
    let subscriber = |id, client_id, positions| RecoveredQueue {
        subscriptions: subscriptions(),
        incoming: vec![PacketId::new(65_535).unwrap()],
        ..queue(id, full_session(client_id, version >= 2), positions)
    };
    let unrouted =
        |id, served| Unrouted { id: MessageId(id), message: full_retained("q2"), served };
    let served = [Recipient::Queue(QueueId(3)), Recipient::Group("g".into()), Recipient::Retained];
    let mut queues = vec![
        subscriber(1, "indexed", 2..8),
        queue(2, Owner::Group("g".into()), 0..2),
        queue(3, Owner::Nobody, 0..1),
        queue(4, Owner::Session(session(None, 0)), 0..0),
        queue(6, full_held_will("indexed", true), 0..0),
        subscriber(11, "journaled", 1..2),
        queue(12, Owner::Group("h".into()), 5..6),
        queue(13, Owner::Nobody, 0..0),
        queue(16, full_held_will("journaled", false), 0..0),
    ];
    queues.retain(|queue| version >= 3 || !matches!(queue.owner, Owner::Will(_)));
    Recovered {
        first_free_id: 311,
        queues,
        retained: vec![retained("indexed", b"1"), retained("journaled", b"2"), full_retained("3")],
        unrouted: vec![unrouted(200, served.into()), unrouted(310, Vec::new())],
        is_full: false,
    }
}

fn expected_entries(version: u8, queue: u64) -> Vec<Entry> {
    let grouped = |mut entry: Entry| {
        let arrival = Arrival { at: Timestamp(1_800_000_000_004), publisher_hash: 0xDEAD_BEEF };
        entry.options.arrival = (version >= 3).then_some(arrival);
        entry
    };
    match queue {
        1 => vec![
            released(full_entry(2, 102)),
            released(plain_entry(4, 104)),
            full_entry(5, 105),
            plain_entry(7, 201),
        ],
        2 => vec![grouped(full_entry(0, 102)), grouped(full_entry(1, 200))],
        3 => vec![Entry { options: DeliveryOptions::default(), ..full_entry(0, 200) }],
        11 => vec![released(full_entry(1, 301))],
        12 => vec![grouped(released(full_entry(5, 301)))],
        _ => Vec::new(),
    }
}

fn fixture(version: u8) -> Image {
    Image::of(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/format-{version}")))
}

fn assert_opens_whole_and_keeps_it(image: &Image, version: u8) {
    let directory = image.restore();
    for _ in 0..2 {
        let (mut disk, recovered) = Disk::open(directory.path()).unwrap();
        assert_eq!(recovered, expected(version));
        for queue in 0..20 {
            assert_eq!(disk.entries(queue), expected_entries(version, queue), "queue {queue}");
        }
        disk.checkpoint(0);
        disk.reclaim();
        disk.root.unlock().unwrap();
    }
}

#[test]
fn a_store_of_each_format_version_opens_with_all_its_content_and_keeps_it() {
    for version in 1..=3 {
        assert_eq!(fixture(version).0[Path::new("head")][12], version);
        assert_opens_whole_and_keeps_it(&fixture(version), version);
    }
}

#[test]
fn an_upgrade_changes_only_the_head_so_a_crash_leaves_one_version_or_the_other() {
    for version in 1..=2 {
        let directory = fixture(version).restore();
        drop(Disk::open(directory.path()).unwrap());
        let upgraded = Image::of(directory.path());
        assert_eq!(upgraded.0[Path::new("head")][12], 3);
        assert_opens_whole_and_keeps_it(&upgraded, version);
        assert_eq!(upgraded.without("head"), fixture(version).without("head"));
    }
}

#[test]
fn the_size_of_a_queue_of_each_format_version_falls_exactly_as_it_drains() {
    for version in 1..=3 {
        let directory = fixture(version).restore();
        let (mut disk, recovered) = Disk::open(directory.path()).unwrap();
        let mut bytes = recovered.queues[0].bytes;
        for entry in expected_entries(version, 1) {
            disk.commit([dequeue(1, entry.position)]);
            bytes -= entry.weight() as u64;
            assert_eq!(disk.ledger.queues[&QueueId(1)].size.bytes, bytes);
        }
    }
}
