//! What the shards are told of the size of each queue.

use ringmq_model::ShardId;
use ringmq_model::storage::{Change, Commit, Owner, StoreEvent};
use tempfile::tempdir;

use super::samples::*;
use super::{MODES, Running, settings, size_on_disk, wait_until};
use crate::{MemoryStore, Mode};

/// An entry of this weight.
fn weighing(queue: u64, position: u64, weight: usize) -> Change {
    enqueue_own(queue, position, weight - 65)
}

/// The owners and sizes that one turn with these changes reports.
fn turn(store: &mut MemoryStore, changes: &[Change]) -> Vec<(String, u64)> {
    changes.iter().for_each(|change| store.apply(change));
    store.take_queue_sizes().iter().map(|size| (size.owner.to_string(), size.bytes)).collect()
}

#[test]
fn a_size_is_reported_once_it_has_moved_by_a_step_or_is_back_at_zero() {
    let mut store = MemoryStore::default();
    store.apply(&put_queue(1, Owner::Group("g".into())));
    for (changes, reported) in [
        (vec![weighing(1, 0, 4000)], None),
        (vec![dequeue(1, 0)], None),
        (vec![weighing(1, 1, 9000), dequeue(1, 1)], None),
        (vec![weighing(1, 2, 4000), weighing(1, 3, 96)], Some(4096)),
        (vec![weighing(1, 4, 300_000), weighing(1, 5, 15_904)], Some(320_000)),
        (vec![weighing(1, 6, 9900)], None),
        (vec![weighing(1, 7, 100)], Some(330_000)),
        ([2, 3, 4, 5, 6, 6].map(|at| dequeue(1, at)).into(), Some(100)),
        (vec![dequeue(1, 7)], Some(0)),
    ] {
        let expected = Vec::from_iter(reported.map(|bytes| ("g".to_owned(), bytes)));
        assert_eq!(turn(&mut store, &changes), expected);
    }
}

#[test]
fn only_the_queues_of_sessions_and_groups_are_reported() {
    let mut store = MemoryStore::default();
    let owners = [Owner::Nobody, Owner::Group("g".into()), Owner::Session(session(None, 0))];
    (0..).zip(owners).for_each(|(queue, owner)| store.apply(&put_queue(queue, owner)));
    let reports = turn(&mut store, &[2, 0, 1].map(|queue| weighing(queue, 0, 5000)));
    assert_eq!(reports, [("meter-7".into(), 5000), ("g".into(), 5000)]);
}

/// The shards and sizes that are reported ahead of the page of a commit with these changes.
fn reports_before_page(store: &mut Running, from: u8, changes: Vec<Change>) -> Vec<(u8, u64)> {
    let commit = Commit { changes, fetches: vec![whole(1)], ..Commit::default() };
    store.handle.submit(ShardId(from), commit);
    let mut reports = Vec::new();
    loop {
        match store.next_event() {
            (shard, StoreEvent::QueueSize(size)) => reports.push((shard.0, size.bytes)),
            (_, StoreEvent::Page { .. }) => return reports,
            _ => {}
        }
    }
}

#[test]
fn a_size_goes_ahead_of_a_page_to_the_shard_that_last_added_to_the_queue() {
    for mode in MODES {
        let directory = tempdir().unwrap();
        let mut store = Running::start(directory.path(), &settings(mode));
        store.commit([put_queue(1, Owner::Group("g".into()))]);
        assert_eq!(reports_before_page(&mut store, 1, vec![weighing(1, 0, 5000)]), [(1, 5000)]);
        assert_eq!(reports_before_page(&mut store, 0, vec![dequeue(1, 0)]), [(1, 0)]);
    }
}

#[test]
fn a_size_follows_uneven_entries_through_the_index_a_restart_and_a_sweep() {
    let directory = tempdir().unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    let expired = enqueue(1, entry(3, 9, message("t", &[0; 20_000 - 65], Some(1))));
    store.commit([put_queue(1, Owner::Session(session(None, 0)))]);
    store.commit([weighing(1, 0, 100), weighing(1, 1, 100_000), weighing(1, 2, 100), expired]);
    let journal = directory.path().join("journal");
    wait_until("the backlog is in the index", || size_on_disk(&journal) < 1000);
    drop(store);

    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    assert_eq!(store.recovered.queues[0].bytes, 120_200);
    for (changes, bytes) in [
        (vec![dequeue(1, 1), dequeue(1, 1)], 20_200),
        (vec![put_queue(1, Owner::Session(session(Some(1), 0)))], 200),
        (vec![dequeue(1, 3), dequeue(1, 0), dequeue(1, 2)], 0),
    ] {
        store.handle.submit(ShardId(0), Commit { changes, ..Commit::default() });
        let sizes = std::iter::repeat_with(|| store.next_event()).filter_map(|event| match event {
            (shard, StoreEvent::QueueSize(size)) => Some((shard.0, size.bytes)),
            _ => None,
        });
        assert_eq!(sizes.take(2).collect::<Vec<_>>(), [(0, bytes), (1, bytes)]);
    }
}
