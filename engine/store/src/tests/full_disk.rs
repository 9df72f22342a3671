//! A disk that refuses writes. `tests/clients/test_full_disk.py` fills real ones.

use std::path::Path;

use ringmq_model::ShardId;
use ringmq_model::storage::{Commit, Owner, StoreEvent};
use rustix::io::Errno;
use tempfile::tempdir;

use super::faults::{Faults, needs_room};
use super::samples::*;
use super::{Running, settings, size_on_disk, wait_until};
use crate::{Mode, Store};

/// Refuses all but writes to blocks that the store has already.
fn fill_disk(directory: &Path, errno: Errno) -> Faults {
    Faults::new(directory, move |action, path| {
        let is_held = path.ends_with("head") || path.extension() == Some("journal".as_ref());
        (needs_room(action, path) && !(action == "write" && is_held)).then_some(errno)
    })
}

fn refuse_everything(directory: &Path) -> Faults {
    Faults::new(directory, |action, path| needs_room(action, path).then_some(Errno::NOSPC))
}

#[test]
fn a_store_on_a_full_disk_drains_restarts_and_recovers_by_itself() {
    for (mode, errno) in [(Mode::Sync, Errno::NOSPC), (Mode::Periodic, Errno::DQUOT)] {
        let directory = tempdir().unwrap();
        let mut store = Running::start(directory.path(), &settings(mode));
        let faults = fill_disk(directory.path(), errno);
        store.commit([put_queue(1, Owner::Nobody)]);
        store.commit((0..200).map(|position| enqueue_own(1, position, 1000)));
        store.wait_until_full_is(true);
        store.commit((0..100).map(|position| dequeue(1, position)));
        drop(store);

        let mut store = Running::start(directory.path(), &settings(mode));
        assert!(store.recovered.is_full);
        assert_eq!(store.positions(1), Vec::from_iter(100..200));
        store.commit((100..199).map(|position| dequeue(1, position)));
        drop(faults);
        store.wait_until_full_is(false);
        wait_until("the space is back", || size_on_disk(directory.path()) < 2000);
        assert_eq!(store.positions(1), [199]);
    }
}

#[test]
fn a_commit_that_finds_no_room_is_reported_only_once_it_is_stored() {
    for mode in [Mode::Sync, Mode::Periodic] {
        let directory = tempdir().unwrap();
        let mut store = Running::start(directory.path(), &settings(mode));
        let faults = refuse_everything(directory.path());
        let changes = vec![put_queue(1, Owner::Nobody), enqueue_own(1, 0, 10)];
        for (number, changes) in [(1, changes), (2, vec![enqueue_own(1, 1, 10)])] {
            let commit = Commit { number, is_awaited: true, changes, fetches: Vec::new() };
            store.handle.submit(ShardId(1), commit);
            wait_until("the commit is taken", || store.handle.stats().commits == number);
        }
        assert!(store.handle.stats().is_full);
        assert!(store.events.try_iter().all(|(_, event)| matches!(event, StoreEvent::Full(true))));
        assert_eq!(store.positions(1), [0, 1]);
        drop(faults);
        while !matches!(store.next_event(), (ShardId(1), StoreEvent::Synced(2))) {}
        drop(store);
        assert_eq!(Running::start(directory.path(), &settings(mode)).positions(1), [0, 1]);
    }
}

#[test]
fn a_store_that_can_write_nothing_still_stops_and_starts() {
    let directory = tempdir().unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    store.commit([put_queue(1, Owner::Nobody), enqueue_own(1, 0, 10)]);
    let faults = refuse_everything(directory.path());
    let changes = vec![enqueue_own(1, 1, 10)];
    store.handle.submit(ShardId(1), Commit { number: 1, changes, ..Commit::default() });
    store.handle.stop();
    assert!(store.events.try_iter().all(|(_, event)| matches!(event, StoreEvent::Full(true))));

    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    assert!(store.recovered.is_full);
    drop(faults);
    assert_eq!(store.positions(1), [0]);
    store.wait_until_full_is(false);
}

#[test]
fn a_file_system_that_cannot_be_measured_or_allocate_in_advance_works() {
    let directory = tempdir().unwrap();
    let _faults = Faults::new(directory.path(), |action, _| {
        matches!(action, "measure" | "set aside room for").then_some(Errno::OPNOTSUPP)
    });
    let mut store = Running::start(directory.path(), &Default::default());
    store.commit([put_queue(1, Owner::Nobody), enqueue_own(1, 0, 10)]);
    assert_eq!((store.positions(1), store.handle.stats().is_full), (vec![0], false));
}

#[test]
fn a_store_that_cannot_be_made_names_the_file_the_cause_and_the_cure() {
    for (errno, cause, cure) in [
        (Errno::NOSPC, "No space left", "free some space"),
        (Errno::DQUOT, "uota exceeded", "raise the disk quota"),
        (Errno::ACCESS, "Permission denied", "the owner"),
        (Errno::ROFS, "Read-only", "mount it for writing"),
    ] {
        let directory = tempdir().unwrap();
        let faults = fill_disk(directory.path(), errno);
        let open = || Store::open(directory.path(), &settings(Mode::Sync));
        let said = open().err().unwrap().to_string();
        assert!(["head.new", cause, cure].iter().all(|part| said.contains(part)), "{said}");
        drop(faults);
        open().unwrap();
    }
}
