//! Room that the store holds in advance, in case another program fills the disk.
//!
//! The journal keeps one unit allocated past its end, which lets sessions resume and drain. A few
//! more units lie in spare files. They are given up at the first write that finds no room, so that
//! checkpoints and merges can free what has been drained. The store is full until it has them back.

use std::time::{Duration, Instant};

use super::files::{Directory, Handle, discard};
use crate::error::{Result, unless_fatal};

const EXTENSION: &str = "spare";
/// A checkpoint needs four inodes: for a segment, a table, a pack and a manifest.
const FILE_COUNT: u64 = 4;
/// A unit is this share of the quota or the disk, whichever is less.
const UNIT_SHARE: u64 = 64;
const UNIT_MAX: u64 = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Spare {
    unit: u64,
    /// Set while the files are given up: when to try for room again.
    retry_at: Option<Instant>,
}

impl Spare {
    /// Frees what the last run held, which leaves a start room for its own files.
    pub fn reclaim(root: &Directory) -> Self {
        remove_files(root);
        Self::default()
    }

    /// Sizes the files for a quota. [`take`](Self::take) makes them.
    pub fn for_quota(root: &Directory, size_max: u64) -> Self {
        let limit = root.space().map_or(size_max, |disk| disk.total.min(size_max));
        Self { unit: UNIT_MAX.min(limit / UNIT_SHARE), retry_at: Some(Instant::now()) }
    }

    pub fn unit(&self) -> u64 {
        self.unit
    }

    pub fn is_given_up(&self) -> bool {
        self.retry_at.is_some()
    }

    /// Asking a full disk for room is slow, so it is done only now and then.
    pub fn is_pausing(&self) -> bool {
        self.retry_at.is_some_and(|at| Instant::now() < at)
    }

    pub fn give_up(&mut self, root: &Directory) {
        if !self.is_given_up() {
            remove_files(root);
        }
        if !self.is_pausing() {
            self.retry_at = Some(Instant::now() + RETRY_PAUSE);
        }
    }

    /// Makes the files if there is room for one more, so that the room that they left is not enough.
    pub fn take(&mut self, root: &Directory) -> Result<()> {
        self.retry_at = Some(Instant::now() + RETRY_PAUSE);
        if root.space().is_some_and(|disk| disk.free < (FILE_COUNT + 1) * self.unit) {
            return Ok(());
        }
        let make =
            |number| Handle::create(root.numbered(number, EXTENSION))?.allocate(0, self.unit);
        if unless_fatal((0..=FILE_COUNT).try_for_each(make))?.is_ok() {
            discard(&root.numbered(FILE_COUNT, EXTENSION));
            self.retry_at = None;
        } else {
            remove_files(root);
        }
        Ok(())
    }
}

fn remove_files(root: &Directory) {
    (0..=FILE_COUNT).for_each(|number| discard(&root.numbered(number, EXTENSION)));
}
