//! Replaces a small file in one step: a reader finds the old content or the new, never a part.
//!
//! The new file has mode 0600. These calls block, so no shard makes them.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Has `fill` write a new file, and renames that over `path`. Syncs nothing.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
    let mut file = NamedTempFile::new_in(directory_of(path)?)?;
    fill(file.as_file_mut())?;
    Ok(file.persist(path)?)
}

/// Like [`replace`], and a power cut too leaves the old content or the new.
pub fn replace_durably(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    replace(path, |file| fill(file).and_then(|()| file.sync_all()))?;
    File::open(directory_of(path)?)?.sync_all()
}

/// Replaces a file durably with `text`. The error for a lack of room names the cure.
pub fn write(path: &Path, text: &str) -> io::Result<()> {
    let with_cure = |error: io::Error| match error.kind() {
        ErrorKind::StorageFull => io::Error::other("the disk is full; free some space or inodes"),
        ErrorKind::QuotaExceeded => io::Error::other("the user's disk quota is used up; raise it"),
        _ => error,
    };
    replace_durably(path, |file| file.write_all(text.as_bytes())).map_err(with_cure)
}

fn directory_of(path: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(path)?.parent().ok_or(ErrorKind::IsADirectory)?.into())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_write_that_fails_leaves_the_old_file_and_no_other() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        write(&path, "old").unwrap();
        let fill = |file: &mut File| file.write_all(b"ne").and(Err(ErrorKind::StorageFull.into()));
        assert_eq!(replace_durably(&path, fill).unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);

        write(&path, "new").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
