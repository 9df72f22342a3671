//! Has root restore as the owner of the directory, so that the broker's user can open the files.
//!
//! Handing them over afterwards would let that user swap in a link, and be given what it leads to.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

/// It holds for good, for this thread and those that it starts.
pub fn act_as_owner_of(directory: &Path) -> Result<()> {
    let Ok(found) = directory.metadata() else { return Ok(()) };
    let (user, group) = (Uid::from_raw(found.uid()), Gid::from_raw(found.gid()));
    if !geteuid().is_root() || user.is_root() {
        return Ok(());
    }
    let owner = format!("user {}, who owns {}", found.uid(), directory.display());
    set_thread_groups(&[])
        .and_then(|()| set_thread_gid(group))
        .and_then(|()| set_thread_uid(user))
        .with_context(|| format!("cannot act as {owner}"))?;
    directory.metadata().map(drop).with_context(|| format!("{owner}, cannot reach it"))
}
