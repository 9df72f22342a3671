//! Where the store's files lie, and how they are made, checked and removed.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

use crate::error::{Result, StoreError, unless_fatal};
use crate::quota::DiskSpace;

const FILE_MODE: u32 = 0o600;
const DIRECTORY_MODE: u32 = 0o700;
const DESCRIPTOR_RETRY: Duration = Duration::from_millis(20);

/// An open file or directory, whose errors name it.
#[derive(Debug)]
pub struct Handle {
    file: File,
    pub path: PathBuf,
}

impl Handle {
    pub fn read_only(path: PathBuf) -> Result<Self> {
        Self::open(path, OpenOptions::new().read(true))
    }

    pub fn writable(path: PathBuf) -> Result<Self> {
        Self::open(path, OpenOptions::new().read(true).write(true))
    }

    pub fn create(path: PathBuf) -> Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(true).mode(FILE_MODE);
        Self::open(path, &options)
    }

    /// Waits while clients hold every descriptor, which is no reason to stop the broker.
    fn open(path: PathBuf, options: &OpenOptions) -> Result<Self> {
        let mut has_warned = false;
        loop {
            match attempt("open", &path, || options.open(&path)) {
                Err(StoreError::Io { cause, .. })
                    if matches!(
                        Errno::from_io_error(&cause),
                        Some(Errno::MFILE | Errno::NFILE)
                    ) => {}
                opened => return opened.map(|file| Self { file, path }),
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "the store waits for a free file descriptor to open {}; raise ulimit -n",
                    path.display()
                );
            }
            std::thread::sleep(DESCRIPTOR_RETRY);
        }
    }

    fn check<T>(&self, action: &'static str, call: impl FnOnce() -> io::Result<T>) -> Result<T> {
        attempt(action, &self.path, call)
    }

    pub fn damaged(&self, problem: impl Into<String>) -> StoreError {
        damaged(&self.path, problem)
    }

    pub fn length(&self) -> Result<u64> {
        Ok(self.check("examine", || self.file.metadata())?.len())
    }

    pub fn expect_length(&self, expected: u64) -> Result<()> {
        match self.length()? {
            length if length == expected => Ok(()),
            length => Err(self.damaged(format!("has {length} bytes instead of {expected}"))),
        }
    }

    /// Replaces the content of `buffer`.
    pub fn read_at(&self, offset: u64, length: u64, buffer: &mut Vec<u8>) -> Result<()> {
        buffer.resize(length as usize, 0);
        self.fill_at(offset, buffer)
    }

    pub fn fill_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.check("read", || self.file.read_exact_at(buffer, offset))
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_at(0, self.length()?, &mut bytes)?;
        Ok(bytes)
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.check("write", || self.file.write_all_at(bytes, offset))
    }

    /// Takes the blocks for later writes, and leaves the file's length as it is. Fails only for
    /// lack of room, as not every file system can do this.
    pub fn allocate(&self, offset: u64, length: u64) -> Result<()> {
        let call = || Ok(fallocate(&self.file, FallocateFlags::KEEP_SIZE, offset, length)?);
        unless_fatal(self.check("set aside room for", call)).unwrap_or(Ok(()))
    }

    /// The bytes of the disk that the file takes.
    pub fn allocated(&self) -> Result<u64> {
        Ok(self.check("examine", || self.file.metadata())?.blocks().saturating_mul(512))
    }

    /// Also frees the blocks that were allocated past `length`.
    pub fn truncate(&self, length: u64) -> Result<()> {
        self.check("truncate", || self.file.set_len(length))
    }

    pub fn sync(&self) -> Result<()> {
        self.check("sync", || self.file.sync_data())
    }

    pub fn make_private(&self) -> Result<()> {
        self.set_mode(FILE_MODE)
    }

    fn set_mode(&self, mode: u32) -> Result<()> {
        if self.check("examine", || self.file.metadata())?.permissions().mode() & 0o777 == mode {
            return Ok(());
        }
        self.check("restrict", || self.file.set_permissions(Permissions::from_mode(mode)))
    }
}

/// Writes a new file from start to end.
pub struct Appender {
    handle: Handle,
    buffer: Vec<u8>,
    flushed: u64,
}

impl Appender {
    const FLUSH_BYTES: usize = 256 << 10;
    /// A journal sync may have to wait for another file's, so those are kept short.
    const SYNC_BYTES: u64 = 8 << 20;

    pub fn create(path: PathBuf) -> Result<Self> {
        Ok(Self { handle: Handle::create(path)?, buffer: Vec::new(), flushed: 0 })
    }

    pub fn length(&self) -> u64 {
        self.flushed + self.buffer.len() as u64
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= Self::FLUSH_BYTES {
            let before = self.flushed;
            self.flush()?;
            if self.flushed / Self::SYNC_BYTES > before / Self::SYNC_BYTES {
                self.handle.sync()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.handle.write_at(self.flushed, &self.buffer)?;
        self.flushed = self.length();
        self.buffer.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Handle> {
        self.flush()?;
        self.handle.sync()?;
        Ok(self.handle)
    }
}

/// An open directory.
#[derive(Debug)]
pub struct Directory(Handle);

impl Directory {
    pub fn open(path: PathBuf) -> Result<Self> {
        Handle::read_only(path).map(Self)
    }

    /// Opens the directory, after making it and its parents if they are missing.
    pub fn create(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(|cause| failure("create", path, cause))?;
        if let Some(parent) = path.parent().filter(|_| !path.exists()) {
            let parent = Self::create(parent)?;
            let make = || DirBuilder::new().recursive(true).mode(DIRECTORY_MODE).create(&path);
            attempt("create", &path, make)?;
            parent.sync()?;
        }
        Self::open(path)
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn numbered(&self, number: u64, extension: &str) -> PathBuf {
        self.join(&numbered_name(number, extension))
    }

    /// The numbers of the files with this extension, in order.
    pub fn numbers(&self, extension: &str) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in self.0.check("list", || fs::read_dir(self.path()))? {
            let path = self.0.check("list", || entry)?.path();
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            numbers.extend(number.filter(|&number| path == self.numbered(number, extension)));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub fn sync(&self) -> Result<()> {
        self.0.check("sync", || self.0.file.sync_all())
    }

    /// Renames a file of this directory. That is durable once the directory is synced.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.0.check("rename a file in", || fs::rename(self.join(from), self.join(to)))
    }

    /// Writes a small file and makes it durable, along with the names of all its siblings.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let handle = Handle::create(self.join(name))?;
        handle.write_at(0, bytes)?;
        handle.sync()?;
        self.sync()
    }

    /// Held until the directory is closed, by the kernel if the process dies.
    pub fn lock(&self) -> Result<()> {
        match self.0.file.try_lock() {
            Ok(()) => Ok(()),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(self.path().into())),
            Err(TryLockError::Error(cause)) => Err(failure("lock", self.path(), cause)),
        }
    }

    /// A forked child shares the lock until it executes, so closing alone may release it late.
    pub fn unlock(&self) -> Result<()> {
        self.0.check("unlock", || self.0.file.unlock())
    }

    pub fn make_private(&self) -> Result<()> {
        self.0.set_mode(DIRECTORY_MODE)
    }

    /// `None` if the file system does not say.
    pub fn space(&self) -> Option<DiskSpace> {
        let found = self.0.check("measure", || Ok(fstatvfs(&self.0.file)?)).ok()?;
        DiskSpace::from_blocks(found.f_frsize, found.f_blocks, found.f_bavail)
    }
}

pub fn numbered_name(number: u64, extension: &str) -> String {
    format!("{number:010}.{extension}")
}

pub fn remove(path: &Path) -> Result<()> {
    attempt("remove", path, || fs::remove_file(path))
}

/// Removes a file that nothing refers to, if it is there. Should that fail, as it can on a full
/// copy-on-write file system, the next start tries again.
pub fn discard(path: &Path) {
    if let Err(error) = remove(path)
        && path.exists()
    {
        tracing::warn!("{error}");
    }
}

pub fn damaged(path: &Path, problem: impl Into<String>) -> StoreError {
    StoreError::Damaged { path: path.into(), problem: problem.into() }
}

/// Makes a system call. Tests have it fail.
fn attempt<T>(
    action: &'static str,
    path: &Path,
    call: impl FnOnce() -> io::Result<T>,
) -> Result<T> {
    #[cfg(test)]
    let call = || crate::tests::faults::intercept(action, path).and_then(|()| call());
    call().map_err(|cause| failure(action, path, cause))
}

fn failure(action: &'static str, path: &Path, cause: io::Error) -> StoreError {
    match cause.kind() {
        ErrorKind::NotFound if action == "open" => damaged(path, "is missing"),
        ErrorKind::UnexpectedEof => damaged(path, "is cut short"),
        _ => StoreError::Io { action, path: path.into(), cause },
    }
}
