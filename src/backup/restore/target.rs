//! The directory that a restore fills: all of the backup, or as it was before.
//!
//! The files are gathered inside it, as it may be a mount point, or lie where its user cannot write.
//! A broker refuses the directory while they are there, so a restore that was killed is never served.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::data_directory::{DataDirectory, LOCK_FILE, RESTORE_DIRECTORY};

/// A new file system has it.
const LOST_AND_FOUND: &str = "lost+found";

/// Dropping it before [`finish`](Self::finish) has succeeded undoes all that it did.
pub struct Target {
    path: PathBuf,
    /// In the order of their making.
    made: Vec<PathBuf>,
    /// The directories that did not exist, innermost first.
    new_directories: Vec<PathBuf>,
    lock: Option<DataDirectory>,
}

impl Target {
    pub fn claim(path: &Path) -> Result<Self> {
        if File::open(path.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_err()) {
            bail!(
                "{} is in use; stop its broker and move it away, or name another directory with --data-dir",
                path.display()
            );
        }
        expect_empty(path, &[LOST_AND_FOUND])?;
        let is_missing = |it: &&Path| it.symlink_metadata().is_err();
        let new_directories = path.ancestors().take_while(is_missing).map(Into::into).collect();
        let mut target = Self { path: path.into(), made: Vec::new(), new_directories, lock: None };
        target.lock = Some(DataDirectory::claim(path)?);
        // Another process may have come and gone before the lock was taken.
        expect_empty(path, &[LOST_AND_FOUND, LOCK_FILE])?;
        target.made.extend([path.join(LOCK_FILE), target.staging()]);
        let made = DirBuilder::new().mode(0o700).create(target.staging());
        made.with_context(|| format!("cannot write to {}", path.display()))?;
        Ok(target)
    }

    /// Where to put the files, as they are to lie in the directory.
    pub fn staging(&self) -> PathBuf {
        self.path.join(RESTORE_DIRECTORY)
    }

    pub fn finish(mut self) -> Result<()> {
        self.move_in().with_context(|| format!("cannot write to {}", self.path.display()))?;
        self.made.clear();
        self.new_directories.clear();
        Ok(())
    }

    fn move_in(&mut self) -> io::Result<()> {
        let (directory, staging) = (File::open(&self.path)?, self.staging());
        // After a power cut, no file may be in place without the mark of an unfinished restore.
        directory.sync_all()?;
        for name in names_in(&staging)? {
            fs::rename(staging.join(&name), self.path.join(&name))?;
            self.made.push(self.path.join(name));
        }
        directory.sync_all()?;
        fs::remove_dir(staging)?;
        directory.sync_all()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        for path in self.made.iter().rev() {
            let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        }
        for path in &self.new_directories {
            let _ = fs::remove_dir(path);
        }
    }
}

fn expect_empty(path: &Path, harmless: &[&str]) -> Result<()> {
    let names = match names_in(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        names => {
            names.with_context(|| format!("cannot use {} as the data directory", path.display()))?
        }
    };
    ensure!(
        names.iter().all(|name| harmless.iter().any(|it| name == it)),
        "{} is not empty; move it away, or name another directory with --data-dir",
        path.display()
    );
    Ok(())
}

fn names_in(directory: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
}
