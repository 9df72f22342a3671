use std::io::{self, Write};
use std::path::PathBuf;

use ringmq_model::ByteSize;

use crate::StoreSettings;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{0} is in use by another broker; stop that one, or choose another data directory")]
    InUse(PathBuf),
    #[error(
        "the store in {directory} has format version {found}, and this release reads versions \
         1 to {known}; start the release that wrote it"
    )]
    UnknownFormat { directory: PathBuf, found: u32, known: u32 },
    #[error(
        "the store is damaged: {path} {problem}; restore a backup, or move the store away to \
         start with an empty one"
    )]
    Damaged { path: PathBuf, problem: String },
    #[error("store.max_size is {0}, and must be at least {least}", least = StoreSettings::QUOTA_MIN)]
    QuotaTooSmall(ByteSize),
}

/// Runs the body of one of the store's threads, and ends the process if it fails. After a failed
/// sync the kernel may have dropped the data, so a retry could acknowledge what is lost.
pub(crate) fn run_or_exit<T>(body: impl FnOnce() -> Result<T>) -> T {
    let cause = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its thread panicked".to_owned(),
    };
    // Standard error may be on the disk that failed.
    let _ = writeln!(io::stderr(), "ringmq: stopping because the store failed: {cause}");
    std::process::exit(1);
}
