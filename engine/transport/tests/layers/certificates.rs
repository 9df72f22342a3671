//! A certificate authority in a temporary directory. The broker's own tests include it too.

use std::{fs, path::PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, KeyUsagePurpose, RevokedCertParams, SerialNumber, date_time_ymd,
};
use tempfile::TempDir;

use super::{TlsClient, TlsSettings};

pub struct Authority {
    directory: TempDir,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Authority {
    /// Starts with a server certificate for `localhost` and an empty revocation list.
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { directory: TempDir::new().unwrap(), issuer };
        fs::write(authority.path("ca.pem"), authority.issuer.pem()).unwrap();
        authority.issue("localhost");
        authority.revoke(&[]);
        authority
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Replaces the revocation list.
    pub fn revoke(&self, names: &[&str]) {
        let revoked = names.iter().map(|name| RevokedCertParams {
            serial_number: SerialNumber::from_slice(name.as_bytes()),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        });
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(2120, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        let pem = list.signed_by(&self.issuer).unwrap().pem().unwrap();
        fs::write(self.path("crl.pem"), pem).unwrap();
    }

    pub fn server(&self) -> TlsSettings {
        let (certfile, keyfile) = (self.path("localhost.pem"), self.path("localhost.key"));
        TlsSettings { certfile, keyfile, ..TlsSettings::default() }
    }

    pub fn mutual_server(&self) -> TlsSettings {
        let (cacertfile, crlfile) = (Some(self.path("ca.pem")), Some(self.path("crl.pem")));
        TlsSettings { cacertfile, crlfile, ..self.server() }
    }

    /// A client that trusts this authority and has no certificate.
    pub fn client(&self) -> TlsClient {
        TlsClient::load("localhost", &self.path("ca.pem"), None).unwrap()
    }

    /// A client that trusts this authority and has a certificate from `issuer`.
    pub fn client_named(&self, name: &str, issuer: &Self) -> TlsClient {
        let (certfile, keyfile) = issuer.issue(name);
        TlsClient::load("localhost", &self.path("ca.pem"), Some((&certfile, &keyfile))).unwrap()
    }

    fn issue(&self, name: &str) -> (PathBuf, PathBuf) {
        self.issue_for_years(name, 2020, 2120)
    }

    /// Writes a certificate and its key.
    pub fn issue_for_years(&self, name: &str, start: i32, end: i32) -> (PathBuf, PathBuf) {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        (params.not_before, params.not_after) =
            (date_time_ymd(start, 1, 1), date_time_ymd(end, 1, 1));
        params.distinguished_name.push(DnType::CommonName, name);
        params.serial_number = Some(SerialNumber::from_slice(name.as_bytes()));
        let files = (self.path(&format!("{name}.pem")), self.path(&format!("{name}.key")));
        fs::write(&files.0, params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&files.1, key.serialize_pem()).unwrap();
        files
    }
}
