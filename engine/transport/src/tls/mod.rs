mod causes;
mod config;
mod dates;
mod files;
mod hello;
mod identity;
mod record_size;
mod records;
mod revocation;
mod verifier;
mod version1;
mod x509;

pub(crate) use causes::explain;
pub use config::{CertificateField, TlsClient, TlsServer, TlsSettings};
pub use dates::DateProblem;
pub use files::TlsFileError;
pub(crate) use records::Tls;
