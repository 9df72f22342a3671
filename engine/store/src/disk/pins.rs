//! Puts off the removal of files that a snapshot has yet to read.
//!
//! Open descriptors would do that too, but a large store has more packs than a process may open.
//! Nothing on disk records a pin, so the start after a crash removes such files like any leftover.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use super::files::discard;

#[derive(Clone, Default)]
pub struct Pins(Arc<Mutex<BTreeMap<PathBuf, Pinned>>>);

#[derive(Default)]
struct Pinned {
    count: usize,
    is_obsolete: bool,
}

/// Keeps one file on disk until it is dropped.
pub struct Pin {
    pins: Pins,
    path: PathBuf,
}

impl Pins {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Pinned>> {
        self.0.lock().expect("no holder panics")
    }

    /// The caller must know that the file is not being discarded.
    pub fn pin(&self, path: PathBuf) -> Pin {
        self.lock().entry(path.clone()).or_default().count += 1;
        Pin { pins: self.clone(), path }
    }

    /// Removes the file now, or when its last pin is dropped.
    pub fn discard(&self, path: &Path) {
        let is_pinned = self.lock().get_mut(path).map(|it| it.is_obsolete = true).is_some();
        if !is_pinned {
            discard(path);
        }
    }
}

impl Pin {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut files = self.pins.lock();
        let pinned = files.get_mut(&self.path).expect("each pin is counted");
        pinned.count -= 1;
        let released = if pinned.count == 0 { files.remove(&self.path) } else { None };
        drop(files);
        if released.is_some_and(|it| it.is_obsolete) {
            discard(&self.path);
        }
    }
}
