//! The gateway's small files. These calls block, so no shard makes them.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::GatewayError;

/// The text of a file, without a byte order mark.
pub fn read(path: &Path) -> Result<String, GatewayError> {
    let bytes = fs::read(path).map_err(GatewayError::file("read", path))?;
    let text = str::from_utf8(&bytes).map_err(|error| GatewayError::Line {
        path: path.into(),
        line: bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count(),
        cause: "not UTF-8; save the file as UTF-8",
    })?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub fn exists(path: &Path) -> Result<bool, GatewayError> {
    path.try_exists().map_err(GatewayError::file("read", path))
}

/// Replaces a file with one of mode 0600. A crash leaves the old text or the new.
pub fn write(path: &Path, text: &str) -> Result<(), GatewayError> {
    let write = || -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let directory = path.parent().ok_or(ErrorKind::IsADirectory)?;
        let mut file = NamedTempFile::new_in(directory)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(directory)?.sync_all()
    };
    let with_cure = |error: io::Error| match error.kind() {
        ErrorKind::StorageFull => io::Error::other("the disk is full; free some space or inodes"),
        ErrorKind::QuotaExceeded => io::Error::other("the user's disk quota is used up; raise it"),
        _ => error,
    };
    write().map_err(with_cure).map_err(GatewayError::file("write", path))
}
