use ringmq_model::{ByteSize, Period};
use serde::{Deserialize, Serialize};

/// The `[store]` section.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    pub mode: Mode,
    /// In `periodic` mode, the longest that a write waits for its sync.
    pub sync_interval: Period,
    /// The quota. Unset, it follows the size of the disk, and is 256MB in memory.
    pub max_size: Option<ByteSize>,
    /// Disk space that the store leaves free. Unset, 5% of the file system, and at most 1GB.
    pub min_free_space: Option<ByteSize>,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            mode: Mode::Sync,
            sync_interval: Period::seconds(1),
            max_size: None,
            min_free_space: None,
        }
    }
}

impl StoreSettings {
    /// The least `max_size` that leaves the store room to work.
    pub const QUOTA_MIN: ByteSize = ByteSize::kibibytes(64);

    /// Finds the mistakes that [`Store::open`](crate::Store::open) would, without opening anything.
    pub fn check(&self) -> Result<(), crate::StoreError> {
        match self.max_size {
            Some(size) if size < Self::QUOTA_MIN => Err(crate::StoreError::QuotaTooSmall(size)),
            _ => Ok(()),
        }
    }
}

/// What has happened to a commit by the time it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// It is on the disk, and survives a power cut.
    Sync,
    /// The kernel has it, and it survives a crash of the broker.
    Periodic,
    /// It is in the broker's memory, and does not survive a restart.
    Memory,
}
