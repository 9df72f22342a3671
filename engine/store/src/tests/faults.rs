//! Lets a test see and fail the system calls that the store makes in one directory.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

/// Takes the action as error messages word it, such as "write" or "sync", and the file.
type Rule = Arc<Mutex<dyn FnMut(&str, &Path) -> Option<Errno> + Send>>;

static RULES: Mutex<Vec<(PathBuf, Rule)>> = Mutex::new(Vec::new());

/// In force until it is dropped.
pub struct Faults(PathBuf);

impl Faults {
    pub fn new(
        directory: &Path,
        rule: impl FnMut(&str, &Path) -> Option<Errno> + Send + 'static,
    ) -> Self {
        RULES.lock().unwrap().push((directory.into(), Arc::new(Mutex::new(rule))));
        Self(directory.into())
    }
}

impl Drop for Faults {
    fn drop(&mut self) {
        RULES.lock().unwrap().retain(|(directory, _)| *directory != self.0);
    }
}

pub fn intercept(action: &str, path: &Path) -> io::Result<()> {
    let found = RULES.lock().unwrap().iter().find(|(root, _)| path.starts_with(root)).cloned();
    let errno = found.and_then(|(_, rule)| rule.lock().unwrap()(action, path));
    errno.map_or(Ok(()), |errno| Err(errno.into()))
}

/// Whether a copy-on-write file system needs a free block or inode for the call.
pub fn needs_room(action: &str, path: &Path) -> bool {
    match action {
        "write" | "set aside room for" | "rename a file in" => true,
        "open" => !path.exists(),
        _ => false,
    }
}
