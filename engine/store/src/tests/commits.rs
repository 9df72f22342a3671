use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use ringmq_model::storage::{Commit, Fetch, Owner, StoreEvent};
use ringmq_model::{ByteSize, Period, ShardId};
use tempfile::tempdir;

use super::samples::*;
use super::{MODES, Running, files, settings, wait_until};
use crate::{Mode, Store, StoreError, StoreSettings};

#[test]
fn a_page_does_not_wait_for_the_sync_of_its_commit_and_goes_to_the_shard_that_asked() {
    for mode in MODES {
        let directory = tempdir().unwrap();
        let mut store = Running::start(directory.path(), &settings(mode));
        let changes = vec![put_queue(1, Owner::Nobody), enqueue_own(1, 0, 10)];
        let fetches = vec![Fetch { token: 77, ..whole(1) }];
        store.handle.submit(ShardId(1), Commit { number: 4, is_awaited: false, changes, fetches });
        let event = store.next_event();
        assert!(matches!(event, (ShardId(1), StoreEvent::Page { token: 77, .. })));
        assert_eq!(page(event.1).0.len(), 1);
        assert!(matches!(store.next_event(), (ShardId(1), StoreEvent::Synced(4))));
    }
}

#[test]
fn in_sync_mode_every_commit_is_synced_before_it_is_reported_awaited_or_not() {
    let directory = tempdir().unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    store.commit([put_queue(1, Owner::Nobody)]);
    assert_eq!(store.handle.stats().syncs, 1);
    store.submit(Commit { changes: vec![enqueue_own(1, 0, 10)], ..Commit::default() });
    let stats = store.handle.stats();
    assert_eq!((stats.commits, stats.syncs), (2, 2));
    assert!(stats.sync_buckets.is_sorted() && !stats.sync_time.is_zero());
}

#[test]
fn in_periodic_mode_a_commit_is_reported_once_written_and_synced_later() {
    for (interval, syncs) in [("1h", 0), ("20ms", 1)] {
        let directory = tempdir().unwrap();
        let sync_interval: Period = interval.parse().unwrap();
        let settings = StoreSettings { sync_interval, ..settings(Mode::Periodic) };
        let mut store = Running::start(directory.path(), &settings);
        let size = super::size_on_disk(directory.path());
        store.commit([put_queue(1, Owner::Nobody)]);
        assert!(super::size_on_disk(directory.path()) > size);
        wait_until("the syncs are as expected", || store.handle.stats().syncs == syncs);
    }
}

#[test]
fn a_stop_keeps_all_that_was_submitted_and_frees_the_directory() {
    for mode in [Mode::Sync, Mode::Periodic] {
        let directory = tempdir().unwrap();
        let first = Running::start(directory.path(), &settings(mode));
        for number in 0..100 {
            let changes = vec![put_queue(number, Owner::Nobody)];
            first.handle.submit(ShardId(0), Commit { number, changes, ..Commit::default() });
        }
        let second = Store::open(directory.path(), &settings(mode));
        assert!(matches!(second, Err(StoreError::InUse(_))));
        first.handle.stop();
        assert_eq!(Running::start(directory.path(), &settings(mode)).recovered.queues.len(), 100);
    }
}

#[test]
fn memory_mode_does_not_touch_the_directory() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("store");
    Running::start(&path, &settings(Mode::Memory)).commit([put_queue(1, Owner::Nobody)]);
    assert!(!path.exists());
}

#[test]
fn no_other_user_can_read_the_store() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("data/store");
    let mut store = Running::start(&path, &settings(Mode::Sync));
    store.commit([put_queue(1, Owner::Nobody), enqueue_own(1, 0, 100_000)]);
    wait_until("there is a checkpoint", || files(&path.join("index")).len() >= 3);
    store.handle.stop();
    for path in files(&path).into_iter().chain(["", "index", "journal"].map(|it| path.join(it))) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_quota_too_small_to_work_in_is_refused() {
    let settings = StoreSettings { max_size: Some(ByteSize(1000)), ..settings(Mode::Memory) };
    let error = Store::open("unused".as_ref(), &settings).err().unwrap();
    assert_eq!(error.to_string(), "store.max_size is 1000B, and must be at least 64KB");
}

#[test]
fn a_failed_write_ends_the_process_with_its_cause() {
    const VICTIM: &str = "RINGMQ_TEST_FAILING_STORE";
    if let Some(directory) = std::env::var_os(VICTIM) {
        let directory = std::path::PathBuf::from(directory);
        let mut store = Running::start(&directory, &settings(Mode::Sync));
        fs::create_dir(directory.join("index/manifest.new")).unwrap();
        store.commit([put_queue(1, Owner::Nobody), enqueue_own(1, 0, 100_000)]);
        wait_until("the checkpoint fails", || false);
    }
    let directory = tempdir().unwrap();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "tests::commits::a_failed_write_ends_the_process_with_its_cause"])
        .env(VICTIM, directory.path())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{said}");
    assert!(said.contains("the store failed: cannot open") && said.contains("manifest.new"));
    // Otherwise a checkpoint of the next store would end this process too.
    fs::remove_dir(directory.path().join("index/manifest.new")).unwrap();
    let mut store = Running::start(directory.path(), &settings(Mode::Sync));
    assert_eq!(store.positions(1), [0]);
}
