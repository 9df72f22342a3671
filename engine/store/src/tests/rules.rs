//! The rules that both stores share, pinned on the one that the other is compared with.

use ringmq_codec::{PacketId, QoS};
use ringmq_model::storage::{
    Change, DeliveryOptions, Fetch, Owner, Recipient, SessionRecord, SubscriptionRecord, WillRecord,
};
use ringmq_model::{MessageId, QueueId};

use super::samples::*;
use crate::MemoryStore;

fn store_after(changes: impl IntoIterator<Item = Change>) -> MemoryStore {
    let mut store = MemoryStore::default();
    changes.into_iter().for_each(|change| store.apply(&change));
    store
}

#[test]
fn a_page_fills_from_the_front_and_says_where_to_go_on() {
    let entries = [2, 3, 5, 9].map(|position| enqueue_own(1, position, 35));
    let store = store_after([put_queue(1, Owner::Nobody)].into_iter().chain(entries));
    let fetch = |positions, bytes_max| {
        let (entries, next) = page(store.fetch(&Fetch { positions, bytes_max, ..whole(1) }));
        (entries.iter().map(|entry| entry.position).collect::<Vec<_>>(), next)
    };
    assert_eq!(fetch(0..20, 0), (vec![2], 3));
    assert_eq!(fetch(0..20, 200), (vec![2, 3], 5));
    assert_eq!(fetch(0..20, 201), (vec![2, 3, 5], 9));
    assert_eq!(fetch(3..9, 200), (vec![3, 5], 9));
    assert_eq!(fetch(9..20, 1), (vec![9], 20));
    assert_eq!(fetch(6..8, 200), (vec![], 8));
}

#[test]
fn a_queue_that_loses_its_session_keeps_only_its_entries() {
    let (queue, options) = (QueueId(1), QoS::AtLeastOnce.into());
    let subscription =
        SubscriptionRecord { filter: "a".into(), has_expression: false, options, identifier: None };
    let mut store = store_after([
        put_queue(1, Owner::Session(session(None, 0))),
        Change::PutSubscription { queue, subscription: Box::new(subscription) },
        Change::PutIncoming { queue, id: PacketId::FIRST },
        enqueue_own(1, 4, 1),
        put_queue(1, Owner::Session(session(Some(9), 5))),
    ]);
    let summary = |store: &MemoryStore| {
        let queue = store.recover().queues.remove(0);
        (queue.subscriptions.len(), queue.incoming.len(), queue.positions)
    };
    assert_eq!(summary(&store), (1, 1, 4..5));
    store.apply(&put_queue(1, Owner::Nobody));
    assert_eq!(summary(&store), (0, 0, 4..5));
}

#[test]
fn a_routing_remembers_who_was_served_even_after_they_took_it() {
    let begin =
        |id| Change::BeginRouting { id: MessageId(id), message: retained("t", b"x").into() };
    let mut shared = entry(1, 8, message("t", b"x", None));
    shared.options = DeliveryOptions { group: Some("g".into()), ..DeliveryOptions::default() };
    let recovered = store_after([
        put_queue(1, Owner::Nobody),
        begin(8),
        begin(7),
        begin(6),
        enqueue(1, entry(0, 8, shared.message.clone())),
        enqueue(2, shared.clone()),
        enqueue(1, shared),
        retain(8, retained("t", b"x")),
        dequeue(1, 0),
        Change::EndRouting { id: MessageId(7) },
    ])
    .recover();
    let served: Vec<_> = recovered.unrouted.into_iter().map(|it| (it.id.0, it.served)).collect();
    let all = vec![Recipient::Queue(QueueId(1)), Recipient::Group("g".into()), Recipient::Retained];
    assert_eq!(served, [(8, all), (6, vec![])]);
    assert_eq!(recovered.first_free_id, 9);
}

#[test]
fn subscriptions_and_wills_count_by_their_size_until_they_are_removed() {
    let (queue, options) = (QueueId(1), QoS::AtLeastOnce.into());
    let filter = |number: u64| format!("{number:01000}").into();
    let subscribe = |number| {
        let (filter, identifier) = (filter(number), None);
        let record = SubscriptionRecord { filter, has_expression: false, options, identifier };
        Change::PutSubscription { queue, subscription: Box::new(record) }
    };
    let owner = |will| Owner::Session(SessionRecord { will, ..session(None, 0) });
    let mut store = store_after([put_queue(1, owner(None))]);
    let bare = store.size();
    for count in [3, 100] {
        (0..count).chain(0..count).for_each(|number| store.apply(&subscribe(number)));
        assert!((1000 * count..1100 * count).contains(&(store.size() - bare)));
        assert_eq!(store.recover().queues[0].subscriptions.len() as u64, count);
        for number in 0..count {
            store.apply(&Change::DeleteSubscription { queue, filter: filter(number) });
        }
        assert_eq!(store.size(), bare);
    }
    let message = message("t", &[0; 4999], None);
    let will = WillRecord { message, delay_seconds: 0, expiry_seconds: None };
    store.apply(&put_queue(1, owner(Some(will))));
    assert_eq!(store.size(), bare + 5000);
}

#[test]
fn a_shared_message_counts_once_and_all_that_is_removed_stops_counting() {
    let big = message("t", &[0; 100_000], None);
    let fill = |queue| [put_queue(queue, Owner::Nobody), enqueue(queue, entry(0, 99, big.clone()))];
    let mut store = store_after((0..10).flat_map(fill).chain([retain(1, retained("r", b"x"))]));
    assert!((100_000..110_000).contains(&store.size()));
    store.apply(&dequeue(0, 0));
    store.apply(&retain(2, retained("r", b"")));
    (0..10).for_each(|queue| store.apply(&Change::DeleteQueue { queue: QueueId(queue) }));
    assert_eq!(store.size(), 0);
}
