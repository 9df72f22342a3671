//! Reading the operator's files, and saying what is wrong with them.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// Why a policy could not be loaded. It never quotes a file, as any line may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}, {fault}", path.display())]
    Line { path: PathBuf, fault: LineError },
    #[error("{}: {cause}", path.display())]
    Key { path: PathBuf, cause: String },
    #[error("auth.jwt: {0}")]
    JwtSettings(String),
}

/// What is wrong with one line. Lines count from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct LineError {
    pub line: usize,
    pub cause: String,
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, LoadError> {
    fs::read(path).map_err(|cause| LoadError::Unreadable { path: path.into(), cause })
}

pub(crate) fn load<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, LineError>,
) -> Result<T, LoadError> {
    parse(&read(path)?).map_err(|fault| LoadError::Line { path: path.into(), fault })
}

/// Every line, without its ending, a byte order mark or the white space around it.
pub(crate) fn lines(bytes: &[u8]) -> Result<Vec<&str>, LineError> {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').zip(1..).map(|(bytes, line)| {
        let fault = |cause: &str| LineError { line, cause: cause.into() };
        let text = str::from_utf8(bytes).map_err(|_| fault("not UTF-8; save the file as UTF-8"))?;
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.contains(|character: char| character.is_control() && character != '\t') {
            return Err(fault(
                "holds a control character; save it as UTF-8 with LF or CRLF endings",
            ));
        }
        Ok(text)
    });
    lines.collect()
}

/// Hands `read` each line that is neither blank nor a comment, with its number.
pub(crate) fn for_each_entry<'a>(
    bytes: &'a [u8],
    mut read: impl FnMut(&'a str, usize) -> Result<(), String>,
) -> Result<(), LineError> {
    for (text, line) in lines(bytes)?.into_iter().zip(1..) {
        if !text.is_empty() && !text.starts_with('#') {
            read(text, line).map_err(|cause| LineError { line, cause })?;
        }
    }
    Ok(())
}
