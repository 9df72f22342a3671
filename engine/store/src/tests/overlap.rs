//! What goes on while the disk takes its time over a sync.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};

use ringmq_model::storage::{Change, Commit, Owner, StoreEvent};
use ringmq_model::{Period, ShardId};
use tempfile::tempdir;

use super::faults::Faults;
use super::samples::*;
use super::{PATIENCE, Running, settings};
use crate::{Mode, StoreSettings};

/// Holds each sync of one file until it is let go, or this is dropped.
struct HeldSyncs {
    begun: Receiver<()>,
    permits: Sender<()>,
    _faults: Faults,
}

impl HeldSyncs {
    fn of(file: &Path) -> Self {
        let ((begin, begun), (permits, permitted)) = (mpsc::channel(), mpsc::channel());
        let _faults = Faults::new(file, move |action, _| {
            if action == "sync" && begin.send(()).is_ok() {
                _ = permitted.recv();
            }
            None
        });
        Self { begun, permits, _faults }
    }

    fn wait_for_one(&self) {
        self.begun.recv_timeout(PATIENCE).expect("a sync");
    }

    fn let_one_go(&self) {
        self.permits.send(()).unwrap();
    }
}

const SEGMENT: &str = "journal/0000000001.journal";

fn submit(store: &Running, number: u64, changes: Vec<Change>) {
    let commit = Commit { number, is_awaited: true, changes, fetches: Vec::new() };
    store.handle.submit(ShardId(1), commit);
}

/// Fails if anything is reported as synced first.
fn fetch_count(store: &mut Running) -> usize {
    store.handle.submit(ShardId(0), Commit { fetches: vec![whole(1)], ..Commit::default() });
    page(store.next_event().1).0.len()
}

fn next_synced(store: &mut Running) -> u64 {
    loop {
        if let (ShardId(1), StoreEvent::Synced(number)) = store.next_event() {
            return number;
        }
    }
}

#[test]
fn pages_come_during_a_sync_and_what_was_applied_meanwhile_waits_for_the_next() {
    let directory = tempdir().unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    let syncs = HeldSyncs::of(&directory.path().join(SEGMENT));
    submit(&store, 1, vec![put_queue(1, Owner::Nobody)]);
    syncs.wait_for_one();
    for position in 0..50 {
        submit(&store, 2 + position, vec![enqueue_own(1, position, 100_000)]);
        assert_eq!(fetch_count(&mut store) as u64, position + 1);
    }
    syncs.let_one_go();
    assert_eq!(next_synced(&mut store), 1);
    syncs.wait_for_one();
    assert_eq!(fetch_count(&mut store), 50);
    drop(syncs);
    assert_eq!(next_synced(&mut store), 51);
}

#[test]
fn a_commit_without_a_fetch_is_applied_during_a_sync_and_a_stop_then_keeps_it() {
    for mode in [Mode::Sync, Mode::Periodic] {
        let directory = tempdir().unwrap();
        let settings = StoreSettings { sync_interval: Period::seconds(0), ..settings(mode) };
        let mut store = Running::start(directory.path(), &settings);
        let syncs = HeldSyncs::of(&directory.path().join(SEGMENT));
        submit(&store, 1, vec![put_queue(1, Owner::Group("g".into()))]);
        syncs.wait_for_one();
        for position in 0..3 {
            submit(&store, 2 + position, vec![enqueue_own(1, position, 5000)]);
            let (_, StoreEvent::QueueSize(size)) = store.next_event() else { panic!("no size") };
            assert_eq!(size.bytes, 5065 * (position + 1));
        }
        drop(syncs);
        drop(store);
        assert_eq!(Running::start(directory.path(), &settings).positions(1), [0, 1, 2]);
    }
}

#[test]
fn pages_come_while_the_journal_syncs_a_new_segment() {
    let directory = tempdir().unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    let syncs = HeldSyncs::of(&directory.path().join("journal/segment.new"));
    store.commit([put_queue(1, Owner::Nobody), enqueue_own(1, 0, 100_000)]);
    syncs.wait_for_one();
    submit(&store, 1, vec![enqueue_own(1, 1, 10)]);
    assert_eq!(fetch_count(&mut store), 2);
    drop(syncs);
    assert_eq!(next_synced(&mut store), 1);
    drop(store);
    assert_eq!(Running::start(directory.path(), &settings(Mode::Sync)).positions(1), [0, 1]);
}

#[test]
fn a_fetch_forces_no_sync() {
    let directory = tempdir().unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    store.commit([put_queue(1, Owner::Nobody)]);
    store.submit(Commit { fetches: vec![whole(1)], ..Commit::default() });
    assert_eq!(store.handle.stats().syncs, 1);
}
