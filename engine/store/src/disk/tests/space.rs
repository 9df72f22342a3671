//! What reaches the disk, and what does not.

use ringmq_model::QueueId;
use ringmq_model::storage::{Change, Owner};
use rustix::io::Errno;
use tempfile::tempdir;

use super::{Disk, Image, Merge};
use crate::StoreSettings;
use crate::backend::Backend;
use crate::quota::Quota;
use crate::tests::faults::{Faults, needs_room};
use crate::tests::samples::*;
use crate::tests::size_on_disk;

#[test]
fn an_entry_that_leaves_soon_never_reaches_the_index() {
    let directory = tempdir().unwrap();
    let (mut disk, _) = Disk::open(directory.path()).unwrap();
    disk.commit([put_queue(1, Owner::Nobody)]);
    for position in 0..20 {
        disk.commit([enqueue_own(1, position, 100)]);
        disk.checkpoint(1000);
        disk.commit([dequeue(1, position)]);
    }
    let view = disk.index.view();
    assert_eq!((view.totals.records, view.packs.len()), (1, 0));
}

#[test]
fn a_message_is_stored_once_and_for_as_long_as_any_queue_holds_it() {
    let directory = tempdir().unwrap();
    let copies = || size_on_disk(directory.path()) / 100_000;
    let (mut disk, _) = Disk::open(directory.path()).unwrap();
    let shared = entry(0, 99, message("t", &[7; 100_000], None));
    disk.commit((0..20).map(|queue| put_queue(queue, Owner::Nobody)));
    disk.commit((0..10).map(|queue| enqueue(queue, shared.clone())));
    assert_eq!(copies(), 1);
    disk.checkpoint(0);

    // Another shard's commit, after the first entries have left.
    disk.commit((0..10).map(|queue| dequeue(queue, 0)));
    disk.commit((10..20).map(|queue| enqueue(queue, shared.clone())));
    disk.reclaim();
    disk.checkpoint(0);
    assert_eq!(copies(), 1);

    disk.commit((10..19).map(|queue| Change::DeleteQueue { queue: QueueId(queue) }));
    disk.checkpoint(0);
    disk.reclaim();
    assert_eq!((copies(), disk.entries(19)), (1, vec![shared]));
    disk.commit([dequeue(19, 0)]);
    disk.checkpoint(0);
    disk.reclaim();
    assert_eq!(copies(), 0);
}

#[test]
fn a_backlog_keeps_memory_and_the_number_of_tables_bounded() {
    let directory = tempdir().unwrap();
    let (mut disk, _) = Disk::open(directory.path()).unwrap();
    let mut quota = Quota::new(&StoreSettings::default(), disk.usage().unwrap());
    (quota.capacity, quota.is_full) = (32 * 20_000, false);
    disk.commit([put_queue(1, Owner::Nobody)]);
    for start in (0..5000).step_by(50) {
        disk.commit((start..start + 50).map(|position| enqueue_own(1, position, 200)));
        disk.tend(&quota).unwrap();
        assert!(disk.weight() < 20_000);
        disk.upkeep.finish_merge();
        assert!(disk.index.view().tables.len() < 12);
    }
    assert_eq!(disk.entries(1).len(), 5000);
    disk.close().unwrap();
}

#[test]
fn an_idle_store_writes_nothing_and_asks_not_to_be_woken() {
    let directory = tempdir().unwrap();
    let (mut disk, _) = Disk::open(directory.path()).unwrap();
    let mut quota = Quota::new(&StoreSettings::default(), disk.usage().unwrap());
    (quota.capacity, quota.is_full) = (1 << 30, false);
    disk.commit([put_queue(1, Owner::Nobody), enqueue_own(1, 0, 100_000)]);
    disk.checkpoint(0);
    disk.reclaim();
    let before = Image::of(directory.path());
    assert!(!disk.write().unwrap());
    assert_eq!(disk.tend(&quota).unwrap(), None);
    assert_eq!(Image::of(directory.path()), before);
}

#[test]
fn a_merge_that_would_exhaust_the_disk_gives_up_and_leaves_nothing_behind() {
    let directory = tempdir().unwrap();
    let (mut disk, _) = Disk::open(directory.path()).unwrap();
    disk.commit([put_queue(1, Owner::Nobody), enqueue_own(1, 0, 100)]);
    disk.checkpoint(0);
    let before = Image::of(directory.path());
    assert!(!disk.index.merge(Merge::Reclaim { is_thorough: true }, u64::MAX).unwrap());
    assert_eq!(Image::of(directory.path()), before);
}

#[test]
fn a_write_that_finds_no_room_gets_that_of_the_spare_files_at_once() {
    let directory = tempdir().unwrap();
    let (mut disk, _) = Disk::open(directory.path()).unwrap();
    disk.begin_holding_room(1 << 20).unwrap();
    assert!(!disk.usage().unwrap().lacks_room);
    let spare = directory.path().join("0000000000.spare");
    let _faults = Faults::new(directory.path(), move |action, path| {
        (needs_room(action, path) && spare.exists()).then_some(Errno::NOSPC)
    });
    disk.commit([put_queue(1, Owner::Nobody), enqueue_own(1, 0, 100)]);
    assert!(disk.usage().unwrap().lacks_room);
}
