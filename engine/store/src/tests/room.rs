//! The quota, the reserve, and how space comes back.

use std::time::SystemTime;

use ringmq_model::storage::{Change, Owner};
use ringmq_model::{ByteSize, QueueId, Timestamp};
use tempfile::tempdir;

use super::samples::*;
use super::{MODES, Running, settings, size_on_disk, wait_until};
use crate::{Mode, Store, StoreSettings};

const QUOTA: u64 = 2 << 20;

fn with_quota(mode: Mode) -> StoreSettings {
    StoreSettings { max_size: Some(ByteSize(QUOTA)), ..settings(mode) }
}

/// Enqueues on queue 1 until the shards are told to stop. Returns the number of entries.
fn fill(store: &mut Running, mut after_commit: impl FnMut()) -> u64 {
    store.commit([put_queue(1, Owner::Nobody)]);
    let mut count = 0;
    while !store.is_full[0] {
        store.commit((count..count + 10).map(|position| enqueue_own(1, position, 1000)));
        count += 10;
        after_commit();
        assert!(count * 1000 < QUOTA);
    }
    assert!(count * 1000 > QUOTA / 2, "full after only {count} entries");
    count
}

#[test]
fn a_full_store_loses_nothing_and_reopens_by_itself_once_drained() {
    const LATE_COUNT: u64 = 200;
    for mode in MODES {
        let directory = tempdir().unwrap();
        let mut store = Running::start(directory.path(), &with_quota(mode));
        let count = fill(&mut store, || assert!(size_on_disk(directory.path()) < QUOTA));
        // Commits that were under way still count. They outweigh all that a checkpoint may free.
        store.commit((count..count + LATE_COUNT).map(|position| enqueue_own(1, position, 1000)));
        store.wait_until_full_is(true);
        assert_eq!(store.positions(1), Vec::from_iter(0..count + LATE_COUNT));

        store.commit((0..count).step_by(2).map(|position| dequeue(1, position)));
        store.wait_until_full_is(false);
        wait_until("the size has halved", || store.handle.stats().size < QUOTA * 2 / 3);
        assert_eq!(store.entries(1).len() as u64, count / 2 + LATE_COUNT);
    }
}

#[test]
fn a_store_that_was_full_starts_full_and_has_room_once_the_queue_is_deleted() {
    let directory = tempdir().unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    store.commit([put_queue(1, Owner::Nobody)]);
    store.commit((0..3000).map(|position| enqueue_own(1, position, 1000)));
    drop(store);

    let mut store = Running::start(directory.path(), &with_quota(Mode::Sync));
    assert!(store.recovered.is_full && store.handle.stats().is_full);
    store.commit([Change::DeleteQueue { queue: QueueId(1) }]);
    store.wait_until_full_is(false);
    wait_until("the space is back", || size_on_disk(directory.path()) < 20_000);
}

#[test]
fn a_disk_below_the_reserve_makes_the_store_full() {
    let directory = tempdir().unwrap();
    let settings = StoreSettings { min_free_space: Some(ByteSize(1 << 60)), ..Default::default() };
    let mut store = Running::start(directory.path(), &settings);
    assert!(store.recovered.is_full);
    store.commit([put_queue(1, Owner::Nobody), enqueue_own(1, 0, 10)]);
    assert_eq!(store.positions(1), [0]);
}

#[test]
fn space_comes_back_after_a_backlog_is_drained() {
    let directory = tempdir().unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    store.commit([put_queue(1, Owner::Nobody)]);
    store.commit((0..1000).map(|position| enqueue_own(1, position, 1000)));
    let journal = directory.path().join("journal");
    wait_until("the backlog is in the index", || size_on_disk(&journal) < 1000);
    store.commit((0..999).map(|position| dequeue(1, position)));
    wait_until("the space is back", || size_on_disk(directory.path()) < 2000);
    wait_until("the statistics say so", || store.handle.stats().size < 2000);
    assert_eq!(store.positions(1), [999]);
}

#[test]
fn expired_entries_are_swept_unless_a_client_may_have_them() {
    let soon = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + 100;
    let expiries = [Some(1), Some(1), None, Some(soon), Some(u64::MAX)];
    let owners = [
        Owner::Session(session(None, 0)),
        Owner::Session(session(Some(1), 1)),
        Owner::Group("g".into()),
    ];
    for mode in MODES {
        let directory = tempdir().unwrap();
        let mut store = Running::start(directory.path(), &settings(mode));
        for (queue, owner) in (0..).zip(owners.clone()) {
            let entries = (0..).zip(expiries).map(|(position, expiry)| {
                enqueue(queue, entry(position, 10 + position, message("t", b"x", expiry)))
            });
            store.commit([put_queue(queue, owner)].into_iter().chain(entries));
        }
        wait_until("five have expired", || store.handle.stats().expired_entries == 5);
        assert_eq!(store.positions(0), [0, 1, 2, 3, 4]);
        assert_eq!(store.positions(1), [0, 2, 4]);
        assert_eq!(store.positions(2), [2, 4]);

        store.commit([put_queue(0, owners[1].clone()), put_queue(1, Owner::Nobody)]);
        wait_until("eight have expired", || store.handle.stats().expired_entries == 8);
        assert_eq!(store.positions(0), [0, 2, 4]);
        assert_eq!(store.positions(1), [2, 4]);
    }
}

#[test]
fn entries_in_the_index_expire_after_a_restart_and_give_their_space_back() {
    let directory = tempdir().unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    store.commit([put_queue(1, Owner::Session(session(None, 0)))]);
    let expired = message("t", &[0; 100], Some(1));
    store.commit((0..5000).map(|at| enqueue(1, entry(at, 10 + at, expired.clone()))));
    let journal = directory.path().join("journal");
    wait_until("the backlog is in the index", || size_on_disk(&journal) < 1000);
    drop(store);

    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    store.commit([put_queue(1, Owner::Session(session(Some(1), 0)))]);
    wait_until("all have expired", || store.handle.stats().expired_entries == 5000);
    wait_until("the space is back", || size_on_disk(directory.path()) < 1000);
    drop(store);
    assert_eq!(Running::start(directory.path(), &settings(Mode::Sync)).positions(1), []);
}

#[test]
fn an_open_store_gives_the_lifetimes_of_a_queue_before_it_starts() {
    let directory = tempdir().unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    store.commit([put_queue(1, Owner::Session(session(None, 0)))]);
    store.commit([enqueue_own(1, 0, 10), enqueue_own(1, 1, 100_000)]);
    let journal = directory.path().join("journal");
    wait_until("the backlog is in the index", || size_on_disk(&journal) < 1000);
    store.commit([dequeue(1, 0), enqueue(1, entry(5, 9, message("t", b"x", Some(7))))]);
    drop(store);

    let (mut store, mut recovered) = Store::open(directory.path(), &settings(Mode::Sync)).unwrap();
    store.read_lifetimes(&mut recovered).unwrap();
    assert_eq!(recovered.queues[0].lifetimes, [(1, None), (5, Some(Timestamp(7)))]);
}
