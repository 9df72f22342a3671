//! Decides when the store is full.

use crate::{Mode, StoreSettings};

const MEMORY_QUOTA_DEFAULT: u64 = 256 << 20;
/// The default on a disk that has this much, and less than twice as much, or that gives no size.
const DISK_QUOTA_BASE: u64 = 16 << 30;
const RESERVE_DEFAULT_MAX: u64 = 1 << 30;
const MARGIN_MAX: u64 = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub size: u64,
    /// What checkpoints and merges may write before they can delete anything.
    pub workspace: u64,
    pub disk: Option<DiskSpace>,
    /// The disk has refused a write. A disk quota and a lack of inodes show only in this way.
    pub lacks_room: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DiskSpace {
    pub total: u64,
    pub free: u64,
}

impl DiskSpace {
    /// `None` for figures that cannot be true, which some FUSE and network file systems give.
    pub fn from_blocks(block_size: u64, total: u64, free: u64) -> Option<Self> {
        // A count that has gone below zero.
        let free = if free > u64::MAX / 2 && total <= u64::MAX / 2 { 0 } else { free };
        let [total, free] = [total, free].map(|blocks| blocks.saturating_mul(block_size));
        (total > 0 && free <= total).then_some(Self { total, free })
    }
}

#[derive(Debug)]
pub(crate) struct Quota {
    pub size_max: u64,
    /// `size_max` follows the size of the disk.
    is_derived: bool,
    reserve: Option<u64>,
    /// What the store may grow to: the quota, or less if the disk would fall below the reserve.
    pub capacity: u64,
    pub is_full: bool,
}

impl Quota {
    pub fn new(settings: &StoreSettings, usage: Usage) -> Self {
        let default =
            if settings.mode == Mode::Memory { MEMORY_QUOTA_DEFAULT } else { DISK_QUOTA_BASE };
        let size_max = settings.max_size.map_or(default, |size| size.0);
        let is_derived = settings.max_size.is_none();
        let reserve = settings.min_free_space.map(|size| size.0);
        let mut quota = Self { size_max, is_derived, reserve, capacity: size_max, is_full: false };
        quota.update(usage);
        quota
    }

    /// Returns whether `is_full` has changed.
    pub fn update(&mut self, usage: Usage) -> bool {
        self.capacity = usage.disk.map_or(self.size_max, |disk| {
            let reserve = self.reserve.unwrap_or(RESERVE_DEFAULT_MAX.min(disk.total / 20));
            if self.is_derived {
                let usable = disk.total.saturating_sub(reserve).max(StoreSettings::QUOTA_MIN.0);
                self.size_max = (disk.total / 2).max(DISK_QUOTA_BASE).min(usable);
            }
            self.size_max.min(usage.size.saturating_add(disk.free).saturating_sub(reserve))
        });
        // One margin takes the commits that are under way. The second keeps the state from flapping.
        let margins = MARGIN_MAX.min(self.capacity / 16) * if self.is_full { 2 } else { 1 };
        let was_full = self.is_full;
        self.is_full = usage.lacks_room || usage.size + usage.workspace + margins >= self.capacity;
        match (was_full, self.is_full) {
            (false, true) => tracing::warn!(
                size = usage.size,
                limit = if usage.lacks_room {
                    "the room on the disk"
                } else if self.capacity < self.size_max {
                    "store.min_free_space"
                } else {
                    "store.max_size"
                },
                "the store is full; publishes that need it are refused"
            ),
            (true, false) => tracing::info!(size = usage.size, "the store has room again"),
            _ => return false,
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    fn on_disk(total: u64, free: u64) -> Usage {
        Usage { size: MB, workspace: MB, disk: Some(DiskSpace { total, free }), lacks_room: false }
    }

    #[test]
    fn the_default_reserve_suits_small_and_big_disks() {
        let is_full =
            |total, free| Quota::new(&StoreSettings::default(), on_disk(total, free)).is_full;
        assert!(!is_full(64 * MB, 16 * MB));
        assert!(is_full(64 * MB, 4 * MB));
        assert!(!is_full(MB * MB, 1100 * MB));
        assert!(is_full(MB * MB, 1000 * MB));
    }

    #[test]
    fn the_default_quota_is_half_the_disk_or_16gb_and_leaves_the_reserve() {
        const GB: u64 = 1 << 30;
        let mut quota =
            Quota::new(&StoreSettings::default(), Usage { disk: None, ..on_disk(0, 0) });
        assert_eq!(quota.size_max, 16 * GB);
        for (total, expected) in [
            (100 * MB, 95 * MB),
            (10 * GB, 10 * GB - 512 * MB),
            (20 * GB, 16 * GB),
            (1000 * GB, 500 * GB),
        ] {
            quota.update(on_disk(total, total / 3));
            assert_eq!(quota.size_max, expected);
        }
        let max_size = Some(ringmq_model::ByteSize(GB));
        let settings = StoreSettings { max_size, ..StoreSettings::default() };
        assert_eq!(Quota::new(&settings, on_disk(1000 * GB, GB)).size_max, GB);
    }

    #[test]
    fn a_file_system_with_odd_figures_is_bounded_by_the_quota_alone() {
        let is_full = |(block_size, total, free)| {
            let disk = DiskSpace::from_blocks(block_size, total, free);
            Quota::new(&StoreSettings::default(), Usage { disk, ..on_disk(0, 0) }).is_full
        };
        for odd in [(4096, 0, 0), (0, MB, MB), (512, 1, 2), (4096, 0, MB), (MB, u64::MAX, u64::MAX)]
        {
            assert!(!is_full(odd), "{odd:?}");
        }
        assert!(is_full((4096, MB, 0)) && is_full((4096, MB, -5_i64 as u64)));
    }

    #[test]
    fn a_full_store_needs_more_room_to_reopen_than_it_had_when_it_closed() {
        let usage =
            |size| Usage { size: size * MB, workspace: 10 * MB, disk: None, lacks_room: false };
        let settings = StoreSettings { mode: Mode::Memory, ..StoreSettings::default() };
        let mut quota = Quota::new(&settings, usage(0));
        let states = [229, 230, 229, 214, 213, 229].map(|size| {
            quota.update(usage(size));
            quota.is_full
        });
        assert_eq!(states, [false, true, true, true, false, false]);
    }
}
