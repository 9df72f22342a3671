//! After a failed sync, the disk lacks what the kernel took, and only a new write brings it there.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc;

use ringmq_model::storage::Owner;
use rustix::io::Errno;
use tempfile::{TempDir, tempdir};

use super::{Disk, Image};
use crate::backend::Backend;
use crate::tests::faults::Faults;
use crate::tests::samples::*;

const SEGMENT: &str = "journal/0000000001.journal";

/// A store whose one entry is written and not synced, and the length that is synced.
fn with_unsynced_entry() -> (TempDir, Disk, u64) {
    let directory = tempdir().unwrap();
    let (mut disk, _) = Disk::open(directory.path()).unwrap();
    disk.commit([put_queue(1, Owner::Nobody)]);
    let synced_length = disk.journal().size();
    disk.apply(&enqueue_own(1, 0, 100)).unwrap();
    disk.write().unwrap();
    (directory, disk, synced_length)
}

fn lose_from(segment: &Path, offset: u64) {
    let zeros = vec![0; (segment.metadata().unwrap().len() - offset) as usize];
    File::options().write(true).open(segment).unwrap().write_all_at(&zeros, offset).unwrap();
}

fn count_after_power_cut(directory: &Path) -> usize {
    Disk::open(Image::of(directory).restore().path()).unwrap().0.entries(1).len()
}

#[test]
fn a_start_writes_again_what_it_replayed_past_the_last_sync() {
    let (directory, disk, synced_length) = with_unsynced_entry();
    disk.root.unlock().unwrap();
    // The start reads the entry from the kernel's cache. What it writes or syncs meets the disk.
    let mut unsynced = Some(synced_length);
    let _faults = Faults::new(directory.path(), move |action, path| {
        if matches!(action, "write" | "sync") && path.ends_with(SEGMENT) {
            unsynced.take().inspect(|offset| lose_from(path, *offset));
        }
        None
    });
    assert_eq!(Disk::open(directory.path()).unwrap().0.entries(1).len(), 1);
    assert_eq!(count_after_power_cut(directory.path()), 1);
}

#[test]
fn a_sync_that_found_no_room_is_repeated_with_its_writes() {
    let (directory, mut disk, synced_length) = with_unsynced_entry();
    let faults =
        Faults::new(directory.path(), |action, _| (action == "sync").then_some(Errno::DQUOT));
    assert!(disk.sync().unwrap_err().is_lack_of_room());
    lose_from(&directory.path().join(SEGMENT), synced_length);
    drop(faults);
    disk.sync().unwrap();
    assert_eq!(count_after_power_cut(directory.path()), 1);
}

#[test]
fn a_new_segment_whose_sync_found_no_room_is_written_again() {
    let (directory, mut disk, _) = with_unsynced_entry();
    disk.begin_checkpoint(u64::MAX).unwrap();
    let new_segment = directory.path().join("journal/segment.new");
    let faults = Faults::new(&new_segment, |action, _| (action == "sync").then_some(Errno::DQUOT));
    assert!(disk.sync().unwrap_err().is_lack_of_room());
    lose_from(&new_segment, 0);
    assert_eq!(count_after_power_cut(directory.path()), 1);
    drop(faults);
    disk.commit([enqueue_own(1, 1, 100)]);
    disk.upkeep.finish_checkpoint();
    assert!(!directory.path().join(SEGMENT).exists());
    assert_eq!(count_after_power_cut(directory.path()), 2);
}

#[test]
fn a_start_syncs_every_name_that_it_relies_on() {
    let parent = tempdir().unwrap();
    let root = parent.path().join("store");
    Disk::open(&root).unwrap().0.close().unwrap();
    let (sender, synced) = mpsc::channel();
    let _faults = Faults::new(parent.path(), move |action, path| {
        if action == "sync" {
            sender.send(path.canonicalize().unwrap()).unwrap();
        }
        None
    });
    drop(Disk::open(&root).unwrap());
    let synced: Vec<_> = synced.try_iter().collect();
    for name in [".", "index", "journal", "head"] {
        assert!(synced.contains(&root.join(name).canonicalize().unwrap()), "{name}");
    }
}
