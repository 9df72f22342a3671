//! The gateway's small files. These calls block, so no shard makes them.

use std::fs;
use std::path::Path;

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
    ringmq_atomic_file::write(path, text).map_err(GatewayError::file("write", path))
}
