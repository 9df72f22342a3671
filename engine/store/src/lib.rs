//! The durable store: sessions, queues and retained messages.
//!
//! [`ringmq_model::storage`] is its contract with the shards. One thread (`worker`) takes their
//! commits in groups and hands them to a `backend`, which is [`MemoryStore`] or `disk`. Both apply
//! a change by the rules in `ledger`.

mod backend;
mod deadline;
mod disk;
mod entry_list;
mod error;
mod handle;
mod ledger;
mod memory;
mod page;
mod queue;
mod quota;
mod retained;
mod settings;
mod size_meter;
mod stand_in;
mod stats;
mod subscriptions;
mod sweep;
#[cfg(test)]
mod tests;
mod worker;

pub use disk::{Restore, Snapshot, SnapshotFile};
pub use error::{StoreError, is_lack_of_room};
pub use handle::{Store, StoreHandle};
pub use memory::MemoryStore;
pub use settings::{Mode, StoreSettings};
pub use stats::StoreStats;
