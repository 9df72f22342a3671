//! A torn last write is dropped. Anything else stops the start, and changes nothing.

use ringmq_model::storage::Owner;
use tempfile::tempdir;

use super::{Disk, Image};
use crate::StoreError;
use crate::backend::Backend;
use crate::tests::samples::*;

const SEGMENT: &str = "journal/0000000003.journal";

/// One store at several moments of its life.
struct History {
    /// Just before the second checkpoint.
    earlier: Image,
    /// Two checkpoints and two commits, as `kill -9` leaves them. Queue 1 has four entries.
    synced: Image,
    /// With three more commits, each of two entries, that were written and not synced.
    unsynced: Image,
    /// Where the segment ended after each of those.
    ends: Vec<usize>,
}

fn history() -> History {
    let directory = tempdir().unwrap();
    let image = || Image::of(directory.path());
    let (mut disk, _) = Disk::open(directory.path()).unwrap();
    disk.commit([
        put_queue(1, Owner::Nobody),
        enqueue_own(1, 0, 9),
        retain(2, retained("r", b"x")),
    ]);
    disk.checkpoint(0);
    disk.commit([enqueue_own(1, 1, 9)]);
    let earlier = image();
    disk.checkpoint(0);
    disk.commit([enqueue_own(1, 2, 9)]);
    disk.commit([enqueue_own(1, 3, 9)]);
    let synced = image();
    let ends = [4, 6, 8].map(|position| {
        (position..position + 2).for_each(|at| disk.record.push(&enqueue_own(1, at, 9)));
        disk.write().unwrap();
        length(&image(), SEGMENT)
    });
    History { earlier, synced, unsynced: image(), ends: ends.into() }
}

fn length(image: &Image, name: &str) -> usize {
    image.0[std::path::Path::new(name)].len()
}

/// The number of entries that a start finds. It must also be able to go on from there.
fn survivors(image: &Image) -> u64 {
    let directory = image.restore();
    let (mut disk, recovered) = Disk::open(directory.path()).unwrap();
    let count = recovered.queues[0].positions.end;
    disk.commit([enqueue_own(1, count, 1)]);
    disk.root.unlock().unwrap();
    let (mut disk, _) = Disk::open(directory.path()).unwrap();
    assert_eq!(disk.entries(1).len() as u64, count + 1);
    count
}

#[track_caller]
fn refusal(image: &Image) -> StoreError {
    let directory = image.restore();
    let error = Disk::open(directory.path()).err().expect("the start is refused");
    assert_eq!(Image::of(directory.path()), *image, "after: {error}");
    error
}

#[track_caller]
fn assert_refused(image: &Image, words: &str) {
    let said = refusal(image).to_string();
    assert!(said.contains(words), "{said}");
}

#[test]
fn a_journal_cut_at_any_byte_of_its_unsynced_tail_keeps_the_commits_that_are_whole() {
    let History { synced, unsynced, ends, .. } = history();
    for cut in length(&synced, SEGMENT)..=ends[2] {
        let whole = ends.iter().filter(|end| **end <= cut).count() as u64;
        let image = unsynced.edited(SEGMENT, |bytes| bytes.truncate(cut));
        assert_eq!(survivors(&image), 4 + 2 * whole, "cut at {cut}");
    }
}

#[test]
fn a_power_cut_that_kept_a_later_write_and_lost_an_earlier_one_keeps_a_prefix() {
    let History { unsynced, ends, .. } = history();
    assert_eq!(survivors(&unsynced.edited(SEGMENT, |bytes| bytes[ends[0]..ends[1]].fill(0))), 6);
    assert_eq!(survivors(&unsynced.edited(SEGMENT, |bytes| bytes.extend([0; 4096]))), 10);
}

#[test]
fn a_segment_that_a_crash_left_without_its_first_record_is_dropped() {
    for content in [vec![], vec![7; 30]] {
        let mut image = history().synced;
        image.0.insert("journal/0000000004.journal".into(), content);
        assert_eq!(survivors(&image), 4);
    }
}

#[test]
fn a_creation_that_a_crash_cut_short_is_done_again() {
    let image =
        Image(["head.new", "journal/0000000001.journal"].map(|it| (it.into(), vec![])).into());
    assert_eq!(Disk::open(image.restore().path()).unwrap().1, Default::default());
}

#[test]
fn a_flipped_bit_in_any_byte_of_any_file_stops_the_start() {
    let image = history().synced;
    for (name, bytes) in &image.0 {
        for index in 0..bytes.len() {
            let error = refusal(&image.edited(name, |bytes| bytes[index] ^= 1 << (index % 8)));
            let is_named =
                matches!(&error, StoreError::Damaged { path, .. } if path.ends_with(name));
            assert!(is_named || matches!(error, StoreError::UnknownFormat { .. }), "{error}");
        }
    }
}

#[test]
fn any_file_that_is_cut_short_or_missing_stops_the_start() {
    let image = history().synced;
    for (name, bytes) in &image.0 {
        for cut in 0..bytes.len() {
            assert_refused(
                &image.edited(name, |bytes| bytes.truncate(cut)),
                name.to_str().unwrap(),
            );
        }
        assert_refused(&image.clone().without(name), "is missing");
    }
    assert_refused(&image.without("index"), "index is missing");
}

#[test]
fn an_index_or_a_journal_from_an_earlier_time_stops_the_start() {
    let History { earlier, synced, .. } = history();
    let rolled_back = |part| synced.clone().without(part).overlaid(earlier.part(part));
    assert_refused(&rolled_back("index"), "0000000002.journal is missing");
    assert_refused(&rolled_back("index/manifest"), "0000000002.journal is missing");
    assert_refused(&rolled_back("journal"), "0000000003.journal is missing");
}

#[test]
fn files_of_another_store_stop_the_start() {
    assert_refused(&history().synced.overlaid(history().synced.part("index")), "another store");
    assert_refused(&history().synced.overlaid(history().synced.part("journal")), "checksum");
}

#[test]
fn damage_is_found_even_if_a_power_cut_left_the_head_behind() {
    let History { earlier, synced, .. } = history();
    let image = synced.overlaid(earlier.part("head"));
    assert_eq!(survivors(&image), 4);
    assert_refused(&image.edited(SEGMENT, |bytes| bytes[60] ^= 1), "fails its checksum at byte");
}

#[test]
fn an_older_segment_that_is_cut_anywhere_stops_the_start() {
    let History { earlier, synced, .. } = history();
    let older = "journal/0000000002.journal";
    let image = earlier.overlaid(synced.part("journal")).overlaid(synced.part("head"));
    assert_eq!(survivors(&image), 4);
    for cut in 0..length(&image, older) {
        assert_refused(&image.edited(older, |bytes| bytes.truncate(cut)), older);
    }
}

#[test]
fn an_unknown_format_version_stops_the_start() {
    let image = history().synced.edited("head", |bytes| bytes[12] = 4);
    assert_refused(&image, "has format version 4, and this release reads versions 1 to 3");
}
