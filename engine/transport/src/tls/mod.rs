mod config;
mod files;
mod records;

pub use config::{CertificateField, TlsClient, TlsServer, TlsSettings};
pub use files::TlsFileError;
pub(crate) use records::Tls;
