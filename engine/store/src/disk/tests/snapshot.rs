//! Which files a snapshot keeps on disk, and what a restore refuses.

use std::io::{self, Read};

use ringmq_model::storage::Owner;
use rustix::io::Errno;

use super::*;
use crate::tests::faults::Faults;
use crate::tests::restore;
use crate::tests::samples::{dequeue, enqueue_own, put_queue};
use crate::{Restore, Snapshot, StoreError};

impl Disk {
    fn snapshot(&self) -> Snapshot {
        self.snapshot_source().take().unwrap()
    }

    /// Makes every file of [`filled`] obsolete.
    fn drain(&mut self) {
        self.commit((0..20).map(|position| dequeue(1, position)));
        self.checkpoint(0);
        self.reclaim();
    }
}

/// Ten entries in the index, and ten in the journal.
fn filled(directory: &Path) -> Disk {
    let mut disk = Disk::open(directory).unwrap().0;
    disk.commit([put_queue(1, Owner::Nobody)]);
    disk.commit((0..10).map(|position| enqueue_own(1, position, 100)));
    disk.checkpoint(0);
    disk.commit((10..20).map(|position| enqueue_own(1, position, 100)));
    disk
}

fn entry_count(snapshot: Snapshot) -> usize {
    let directory = tempdir().unwrap();
    restore(snapshot, &directory.path().join("copy"));
    Disk::open(&directory.path().join("copy")).unwrap().0.entries(1).len()
}

fn names(directory: &Path) -> Vec<PathBuf> {
    Image::of(directory).0.into_keys().collect()
}

fn names_after_a_drain() -> Vec<PathBuf> {
    let directory = tempdir().unwrap();
    filled(directory.path()).drain();
    names(directory.path())
}

#[test]
fn obsolete_files_stay_until_the_last_snapshot_is_read_or_dropped() {
    let directory = tempdir().unwrap();
    let mut disk = filled(directory.path());
    let [dropped, read, last] = [(); 3].map(|()| disk.snapshot());
    disk.drain();
    drop(dropped);
    assert_eq!(entry_count(read), 20);
    assert_eq!(files(directory.path()).len(), names_after_a_drain().len() + 3);
    drop(last);
    assert_eq!(names(directory.path()), names_after_a_drain());
}

#[test]
fn a_snapshot_changes_no_file_of_the_store() {
    let directory = tempdir().unwrap();
    let disk = filled(directory.path());
    let before = Image::of(directory.path());
    assert_eq!(entry_count(disk.snapshot()), 20);
    assert_eq!(Image::of(directory.path()), before);
}

#[test]
fn the_start_after_a_crash_removes_what_a_snapshot_kept() {
    let directory = tempdir().unwrap();
    let mut disk = filled(directory.path());
    let _snapshot = disk.snapshot();
    disk.drain();
    let crashed = Image::of(directory.path()).restore();
    Disk::open(crashed.path()).unwrap();
    assert_eq!(names(crashed.path()), names_after_a_drain());
}

#[test]
fn a_snapshot_has_the_records_that_a_failed_sync_dropped_from_the_file() {
    let directory = tempdir().unwrap();
    let mut disk = filled(directory.path());
    let segment = fs::File::options().write(true).open(disk.journal().path(2)).unwrap();
    let synced_length = segment.metadata().unwrap().len();
    disk.apply(&enqueue_own(1, 20, 100)).unwrap();
    disk.write().unwrap();
    let _faults = Faults::new(directory.path(), |it, _| (it == "sync").then_some(Errno::NOSPC));
    assert!(disk.sync().unwrap_err().is_lack_of_room());
    segment.set_len(synced_length).unwrap();
    assert_eq!(entry_count(disk.snapshot()), 21);
}

#[test]
fn a_file_that_cannot_be_read_fails_the_snapshot_and_not_the_store() {
    let directory = tempdir().unwrap();
    let mut disk = filled(directory.path());
    let faults = Faults::new(directory.path(), |it, _| (it == "read").then_some(Errno::IO));
    let copied = disk
        .snapshot()
        .try_for_each(|file| io::copy(&mut file.unwrap(), &mut io::sink()).map(drop));
    assert!(copied.unwrap_err().to_string().contains("0000000002.journal"));
    drop(faults);
    assert_eq!(disk.entries(1).len(), 20);
}

#[test]
fn a_restore_refuses_a_snapshot_with_any_file_missing_or_cut_short() {
    let directory = tempdir().unwrap();
    let disk = filled(directory.path());
    for (faulty, is_missing) in (0..disk.snapshot().count()).flat_map(|n| [(n, true), (n, false)]) {
        let target = tempdir().unwrap();
        let mut restore = Restore::begin(&target.path().join("copy")).unwrap();
        for (index, file) in disk.snapshot().map(Result::unwrap).enumerate() {
            let (name, size) = (file.name().to_owned(), file.size());
            if index != faulty || !is_missing {
                restore.add(&name, file.take(size - u64::from(index == faulty))).unwrap();
            }
        }
        assert!(matches!(restore.finish(), Err(StoreError::Damaged { .. })), "file {faulty}");
    }
}

#[test]
fn a_restore_refuses_foreign_names_an_empty_snapshot_and_a_directory_that_exists() {
    let directory = tempdir().unwrap();
    assert!(Restore::begin(directory.path()).is_err());
    let mut restore = Restore::begin(&directory.path().join("copy")).unwrap();
    let absolute = directory.path().join("head").display().to_string();
    for name in ["", "../head", &absolute, "index/../../head", "index/1.pack", "journal/manifest"] {
        assert!(matches!(restore.add(name, &b"x"[..]), Err(StoreError::Damaged { .. })), "{name}");
    }
    assert!(matches!(restore.finish(), Err(StoreError::Damaged { .. })));
    assert_eq!(files(directory.path()), [] as [PathBuf; 0]);
}
