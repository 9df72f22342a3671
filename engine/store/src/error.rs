use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use ringmq_model::ByteSize;

use crate::StoreSettings;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {path}: {cause}; {}", cure(.cause))]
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
    #[error("store.mode is \"memory\", which keeps no files to copy; use \"sync\" or \"periodic\"")]
    InMemory,
    #[error("the store has stopped")]
    Stopped,
}

impl StoreError {
    pub(crate) fn is_lack_of_room(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if is_lack_of_room(cause))
    }
}

/// No block or inode is left, on the disk or in the user's disk quota.
pub fn is_lack_of_room(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn cure(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::StorageFull => "free some space or inodes on that disk",
        ErrorKind::QuotaExceeded => "raise the disk quota of the broker's user, or free some of it",
        ErrorKind::PermissionDenied => "make the broker's user the owner of the data directory",
        ErrorKind::ReadOnlyFilesystem => "mount it for writing, or choose another data directory",
        ErrorKind::FileTooLarge => "raise the limit on the size of a file (ulimit -f)",
        ErrorKind::IsADirectory | ErrorKind::NotADirectory | ErrorKind::AlreadyExists => {
            "move away what the store did not put there"
        }
        _ => "check the disk and the kernel's log, then start the broker again",
    }
}

/// Sets a lack of room, after which a write is tried again, apart from failures that are final.
pub(crate) fn unless_fatal<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if !error.is_lack_of_room() => Err(error),
        result => Ok(result),
    }
}

/// Runs the body of one of the store's threads, and ends the process if it fails. A disk that
/// has failed cannot be trusted with more acknowledgements.
pub(crate) fn run_or_exit<T>(body: impl FnOnce() -> Result<T>) -> T {
    let cause = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its thread panicked, which is a bug; please report it".to_owned(),
    };
    // Standard error may be on the disk that failed.
    let _ = writeln!(io::stderr(), "ringmq: stopping because the store failed: {cause}");
    std::process::exit(1);
}
