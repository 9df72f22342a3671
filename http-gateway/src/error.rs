use std::io;
use std::path::{Path, PathBuf};

/// Why the gateway cannot start or reload. No message holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum GatewayError {
    #[error("{section}.{rule}")]
    Setting { section: &'static str, rule: &'static str },
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {cause}", path.display())]
    Line { path: PathBuf, line: usize, cause: &'static str },
    #[error("{}: {cause}", path.display())]
    Content { path: PathBuf, cause: String },
}

impl GatewayError {
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.into(), cause }
    }
}
