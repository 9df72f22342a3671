//! Certificates, keys and revocation lists in PEM files.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, pem::PemObject},
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct TlsFileError {
    path: PathBuf,
    cause: String,
}

impl TlsFileError {
    pub(super) fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.into(), cause: cause.to_string() }
    }
}

pub(super) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsFileError> {
    sections(path, "certificate")
}

pub(super) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsFileError> {
    Ok(sections(path, "unencrypted private key")?.swap_remove(0))
}

pub(super) fn revocation_lists(
    path: &Path,
) -> Result<Vec<CertificateRevocationListDer<'static>>, TlsFileError> {
    sections(path, "revocation list")
}

pub(super) fn authorities(path: &Path) -> Result<Arc<RootCertStore>, TlsFileError> {
    let mut store = RootCertStore::empty();
    for certificate in certificates(path)? {
        store.add(certificate).map_err(|error| {
            TlsFileError::new(path, format_args!("a certificate is unusable: {error}"))
        })?;
    }
    Ok(Arc::new(store))
}

/// The file's sections of one kind; at least one.
fn sections<T: PemObject>(path: &Path, kind: &str) -> Result<Vec<T>, TlsFileError> {
    let text = fs::read(path).map_err(|error| TlsFileError::new(path, error))?;
    // Files joined with `cat` have a mark before each part.
    let lines = text.split(|&byte| byte == b'\n');
    let lines = lines.map(|line| line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii());
    let text = lines.collect::<Vec<_>>().join(&b'\n');
    // The parser's own message may quote a line of the key.
    match T::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>() {
        Ok(sections) if !sections.is_empty() => Ok(sections),
        Ok(_) => Err(TlsFileError::new(path, format_args!("holds no {kind} in PEM format"))),
        Err(_) => Err(TlsFileError::new(path, "a PEM section is cut short, damaged or encrypted")),
    }
}
