//! Snapshots that are taken while the store's threads commit, checkpoint and merge.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use ringmq_model::storage::Owner;
use tempfile::tempdir;

use super::samples::{dequeue, enqueue_own, put_queue};
use super::*;
use crate::StoreError;

const COMMITS: u64 = 1500;
const QUEUE_LENGTH: u64 = 100;

#[test]
fn each_snapshot_has_every_acknowledged_commit_and_no_part_of_another() {
    for mode in [Mode::Sync, Mode::Periodic] {
        let directory = tempdir().unwrap();
        // So small a quota brings on a checkpoint every few commits, and so merges.
        let settings = StoreSettings { max_size: Some(ByteSize::mebibytes(2)), ..settings(mode) };
        let mut store = Running::start(directory.path(), &settings);
        store.commit([put_queue(1, Owner::Nobody), put_queue(2, Owner::Nobody)]);
        let (handle, acknowledged) = (store.handle.clone(), &AtomicU64::new(0));
        thread::scope(|scope| {
            scope.spawn(move || {
                for position in 0..COMMITS {
                    let oldest = position.checked_sub(QUEUE_LENGTH);
                    let added = [1, 2].map(|queue| enqueue_own(queue, position, 1000));
                    let removed =
                        oldest.into_iter().flat_map(|at| [dequeue(1, at), dequeue(2, at)]);
                    store.commit(added.into_iter().chain(removed));
                    acknowledged.store(position + 1, SeqCst);
                }
            });
            loop {
                let least = acknowledged.load(SeqCst);
                let snapshot = handle.snapshot().unwrap();
                let later = COMMITS.min(least + QUEUE_LENGTH);
                wait_until("the store has moved on", || acknowledged.load(SeqCst) >= later);

                let target = tempdir().unwrap();
                restore(snapshot, &target.path().join("copy"));
                let mut copy = Running::start(&target.path().join("copy"), &settings);
                let positions = copy.positions(1);
                let end = positions.last().map_or(0, |last| last + 1);
                assert!(end >= least, "{end} commits of {least}");
                assert_eq!(positions, Vec::from_iter(end.saturating_sub(QUEUE_LENGTH)..end));
                assert_eq!(copy.positions(2), positions);
                if least == COMMITS {
                    break;
                }
            }
        });
    }
}

#[test]
fn a_store_in_memory_or_a_stopped_one_gives_no_snapshot() {
    let directory = tempdir().unwrap();
    let store = Running::start(directory.path(), &settings(Mode::Memory));
    assert!(matches!(store.handle.snapshot(), Err(StoreError::InMemory)));
    let store = Running::start(directory.path(), &settings(Mode::Sync));
    store.handle.stop();
    assert!(matches!(store.handle.snapshot(), Err(StoreError::Stopped)));
}
