//! Adding, changing and deleting the users of a password file.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use super::file::PasswordFile;
use super::hash::HashKind;
use crate::text::{self, LoadError};

/// The longest user name or password that CONNECT can carry.
const FIELD_BYTES_MAX: usize = u16::MAX as usize;

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error(
        "a user name has 1 to 65535 bytes, no colon or control character, no white space at \
         either end, and does not start with #"
    )]
    BadUserName,
    #[error("a password has 1 to 65535 bytes")]
    BadPassword,
    #[error("{0}")]
    BadHashKind(String),
    #[error("there is no user {0:?}")]
    NoSuchUser(String),
}

/// A password file open for changes. Nothing reaches the disk before [`save`](Self::save).
/// Comments and the other users' lines are kept.
pub struct PasswordEditor {
    path: PathBuf,
    /// Locked, so that editors take turns. A lock on the file would not outlive its replacement.
    _directory: File,
    /// `None` where a user was deleted.
    lines: Vec<Option<String>>,
    positions: HashMap<String, usize>,
}

impl PasswordEditor {
    /// Waits for other editors in the same directory. A missing file counts as an empty one.
    pub fn open(path: &Path) -> Result<Self, EditError> {
        let unwritable = |cause| EditError::Unwritable { path: path.into(), cause };
        // Replace the file that a symbolic link points to, not the link.
        let path =
            fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(unwritable)?;
        let directory = File::open(path.parent().unwrap_or(&path)).map_err(unwritable)?;
        directory.lock().map_err(unwritable)?;
        let parse = |bytes: &[u8]| {
            let file = PasswordFile::parse(bytes)?;
            let lines = text::lines(bytes)?.into_iter().map(|line| Some(line.into())).collect();
            Ok((lines, file.lines_by_user().map(|(user, line)| (user.into(), line - 1)).collect()))
        };
        let exists = path.try_exists().map_err(unwritable)?;
        let (lines, positions) =
            if exists { text::load(&path, parse)? } else { Default::default() };
        Ok(Self { path, _directory: directory, lines, positions })
    }

    pub fn contains(&self, user: &str) -> bool {
        self.positions.contains_key(user)
    }

    /// Adds the user, or changes its password. A line that already has this password in this kind of
    /// hash stays, so that a reload leaves its clients connected.
    pub fn set(&mut self, user: &str, password: &[u8], kind: HashKind) -> Result<(), EditError> {
        let reads_back = user == user.trim()
            && !user.starts_with(['#', '\u{feff}'])
            && !user.contains(|character: char| character == ':' || character.is_control());
        if !reads_back || !(1..=FIELD_BYTES_MAX).contains(&user.len()) {
            return Err(EditError::BadUserName);
        }
        if !(1..=FIELD_BYTES_MAX).contains(&password.len()) {
            return Err(EditError::BadPassword);
        }
        let line = self.positions.get(user).and_then(|&position| self.lines[position].as_ref());
        let former = line.and_then(|line| PasswordFile::parse(line.as_bytes()).ok());
        if former.is_some_and(|former| former.holds(user, password, kind)) {
            return Ok(());
        }
        let hash = kind.encode(password).map_err(EditError::BadHashKind)?;
        let position = *self.positions.entry(user.into()).or_insert_with(|| {
            self.lines.push(None);
            self.lines.len() - 1
        });
        self.lines[position] = Some(format!("{user}:{hash}"));
        Ok(())
    }

    pub fn delete(&mut self, user: &str) -> Result<(), EditError> {
        let position =
            self.positions.remove(user).ok_or_else(|| EditError::NoSuchUser(user.into()))?;
        self.lines[position] = None;
        Ok(())
    }

    /// Replaces the file in one step, with mode 0600 and its old owner.
    pub fn save(self) -> Result<(), EditError> {
        self.replace().map_err(|cause| EditError::Unwritable { path: self.path, cause })
    }

    fn replace(&self) -> io::Result<()> {
        let text = String::from_iter(self.lines.iter().flatten().flat_map(|line| [line, "\n"]));
        ringmq_atomic_file::replace_durably(&self.path, |file| {
            // Otherwise an edit under sudo would lock the broker's own user out of the file.
            if let Ok(old) = fs::metadata(&self.path) {
                fchown(&*file, Some(old.uid()), None)?;
            }
            file.write_all(text.as_bytes())
        })
    }
}
