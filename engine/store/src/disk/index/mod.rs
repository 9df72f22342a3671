//! The index: all that the journal held before its last checkpoint.
//!
//! Each checkpoint (`checkpoint`) adds one `table`, with queues, retained messages and entries, and
//! one `pack`, with the messages that those entries point to. Neither is ever modified. The file
//! `manifest` lists those that count, and replacing it is the only step that changes the index.
//!
//! Removing an entry costs a few bytes in a later table, and removing a queue one record. Nothing
//! counts references: a `merge` of all tables sees which messages are still held, and frees the rest.

mod checkpoint;
mod merge;
mod pack;
pub mod records;
mod scan;
mod table;
mod view;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard};

pub use self::checkpoint::BodyLocations;
pub use self::merge::Merge;
use self::pack::PackInfo;
use self::table::{Table, TableInfo};
use self::view::Totals;
pub use self::view::{BodyReader, View};
use super::encoding::{Stored, decode, stored_record};
use super::files::{Directory, Handle, discard};
use super::pins::Pins;
use super::salt::Salt;
use crate::error::Result;

pub const FILE_EXTENSIONS: [&str; 2] = [table::EXTENSION, pack::EXTENSION];
pub const MANIFEST: &str = "manifest";
const NEW_MANIFEST: &str = "manifest.new";

/// Followed by its checksum.
#[derive(Debug, Default)]
pub struct Manifest {
    segment: u64,
    first_free_id: u64,
    next_number: u64,
    tables: Vec<TableInfo>,
    packs: Vec<PackInfo>,
}

stored_record!(Manifest: segment, first_free_id, next_number, tables, packs);

impl Manifest {
    /// The content of its file.
    pub fn seal(&self, salt: Salt) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.put(&mut bytes);
        salt.seal(&mut bytes);
        bytes
    }

    /// Durable once the directory is synced.
    fn write(&self, directory: &Directory, salt: Salt) -> Result<()> {
        let written = directory.write(NEW_MANIFEST, &self.seal(salt));
        let renamed = written.and_then(|()| directory.rename(NEW_MANIFEST, MANIFEST));
        renamed.inspect_err(|_| discard(&directory.join(NEW_MANIFEST)))
    }
}

/// The files that a job is making. They are removed if it ends before a manifest lists them.
#[derive(Default)]
struct NewFiles(Vec<PathBuf>);

impl Drop for NewFiles {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| discard(path));
    }
}

pub struct Index {
    /// Locked for writing only to swap the pointer.
    view: RwLock<Arc<View>>,
    /// Lets a checkpoint and a merge take turns at the manifest.
    editing: Mutex<()>,
    next_number: AtomicU64,
    is_closing: AtomicBool,
    pins: Pins,
}

impl Index {
    pub fn create(directory: &Directory, salt: Salt, segment: u64) -> Result<()> {
        Manifest { segment, next_number: 1, ..Manifest::default() }.write(directory, salt)?;
        directory.sync()
    }

    /// Reads and checks every file, and writes nothing.
    pub fn open(directory: Directory, salt: Salt) -> Result<Self> {
        let file = Handle::read_only(directory.join(MANIFEST))?;
        let manifest = salt.unseal(&file.read_all()?).and_then(decode::<Manifest>);
        let Manifest { segment, first_free_id, next_number, tables, packs } = manifest
            .ok_or_else(|| file.damaged("fails its checksum, or belongs to another store"))?;
        let open = |info| Table::open(&directory, salt, info).map(Arc::new);
        let mut view = View {
            tables: tables.into_iter().map(open).collect::<Result<_>>()?,
            packs: packs.into_iter().map(|pack| (pack.id, pack)).collect(),
            directory: Arc::new(directory),
            salt,
            segment,
            first_free_id,
            totals: Totals::default(),
        };
        view.packs.values().try_for_each(|pack| view.open_pack(*pack)?.check_whole())?;
        view.add_up();
        Ok(Self {
            view: RwLock::new(Arc::new(view)),
            editing: Mutex::new(()),
            next_number: next_number.into(),
            is_closing: false.into(),
            pins: Pins::default(),
        })
    }

    /// Removes the files of work that a crash cut short.
    pub fn tidy(&self) -> Result<()> {
        let view = self.view();
        view.directory.make_private()?;
        view.directory.sync()?;
        let listed = files_of(&view);
        for extension in FILE_EXTENSIONS {
            for number in view.directory.numbers(extension)? {
                let path = view.directory.numbered(number, extension);
                if !listed.contains(&path) {
                    discard(&path);
                }
            }
        }
        Ok(())
    }

    /// The view's packs stay on disk while the guard is held. Its tables stay readable anyway.
    pub fn view(&self) -> RwLockReadGuard<'_, Arc<View>> {
        self.view.read().expect("no holder panics")
    }

    /// What a change of the index makes obsolete is to be discarded through these.
    pub fn pins(&self) -> &Pins {
        &self.pins
    }

    pub fn manifest_of(&self, view: &View) -> Manifest {
        Manifest {
            segment: view.segment,
            first_free_id: view.first_free_id,
            next_number: self.next_number.load(Ordering::Relaxed),
            tables: view.tables.iter().map(|table| table.info).collect(),
            packs: view.packs.values().copied().collect(),
        }
    }

    /// Makes a running merge give up, so that a stop need not wait for it.
    pub fn abandon_merges(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
    }

    fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Relaxed)
    }

    /// The number for one more of `files`.
    fn fresh_number(&self, files: &mut NewFiles, extension: &str) -> u64 {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        files.0.push(self.view().directory.numbered(number, extension));
        number
    }

    /// Changes the index durably, and then removes the files that are no longer part of it.
    fn edit(&self, mut files: NewFiles, change: impl FnOnce(&mut View)) -> Result<()> {
        let turn = self.editing.lock().expect("no holder panics");
        let mut view = View::clone(&self.view());
        let before = files_of(&view);
        change(&mut view);
        let offered = files_of(&view);
        view.tables.retain(|table| table.info.records > 0);
        view.add_up();
        self.manifest_of(&view).write(&view.directory, view.salt)?;
        // Should the sync fail, a crash may leave either manifest, so the files of both must stay.
        files.0.clear();
        view.directory.sync()?;
        let kept = files_of(&view);
        let replaced =
            std::mem::replace(&mut *self.view.write().expect("no holder panics"), Arc::new(view));
        drop((turn, replaced));
        let obsolete = before.union(&offered).filter(|path| !kept.contains(*path));
        obsolete.for_each(|path| self.pins.discard(path));
        Ok(())
    }
}

fn files_of(view: &View) -> BTreeSet<PathBuf> {
    view.files().map(|(path, _)| path).collect()
}
