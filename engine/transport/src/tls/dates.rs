//! When the certificates in a listener's files are valid.

use std::fmt;

use rustls::pki_types::UnixTime;
use x509_cert::time::Validity;

use super::{
    TlsFileError,
    causes::explain_certificate,
    files::PemFile,
    x509::{Certificate, check_dates},
};

/// A certificate that has expired or is not yet valid.
pub struct DateProblem {
    /// Whether it is the server's own, so that every client that checks dates refuses it.
    pub is_own: bool,
    text: String,
}

impl fmt::Display for DateProblem {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// Each certificate's file, line and dates. The server's own is the first.
#[derive(Debug)]
pub(super) struct FileDates(Vec<(String, Validity)>);

impl FileDates {
    pub fn read(chain: &PemFile, trusted: Option<&PemFile>) -> Result<Self, TlsFileError> {
        let mut dates = Vec::new();
        for file in [chain].into_iter().chain(trusted) {
            for section in file.sections() {
                let parsed = Certificate::parse(&section.der).map_err(|_| file.damaged(section))?;
                let place = format!("{}: line {}", file.path.display(), section.line);
                dates.push((place, parsed.validity));
            }
        }
        Ok(Self(dates))
    }

    pub fn own_expiry(&self) -> UnixTime {
        UnixTime::since_unix_epoch(self.0[0].1.not_after.to_unix_duration())
    }

    pub fn problems(&self, now: UnixTime) -> impl Iterator<Item = DateProblem> {
        self.0.iter().enumerate().filter_map(move |(index, (place, validity))| {
            let cause = explain_certificate(&check_dates(validity, now).err()?);
            Some(DateProblem {
                is_own: index == 0,
                text: format!("{place}: the certificate {cause}"),
            })
        })
    }
}
