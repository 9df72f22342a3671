//! From settings to rustls configurations.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, Error, RootCertStore, ServerConfig, WantsVerifier,
    WantsVersions,
    crypto::{
        CryptoProvider,
        ring::{self, Ticketer},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{NoClientAuth, danger::ClientCertVerifier},
    sign::SingleCertAndKey,
};
use serde::{Deserialize, Serialize};

use super::{
    DateProblem, TlsFileError,
    dates::FileDates,
    explain,
    files::{self, Kind, PemFile},
    identity,
    record_size::RECORD_HEADER_LEN,
    verifier::ClientVerifier,
};

/// A listener's `tls` table. Keys keep EMQX's names where it has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    /// The server's certificate, then any intermediates.
    pub certfile: PathBuf,
    pub keyfile: PathBuf,
    /// The authorities of client certificates. Setting it turns mutual TLS on.
    pub cacertfile: Option<PathBuf>,
    /// Revocation lists, one from each authority in a client's chain.
    pub crlfile: Option<PathBuf>,
    /// With `cacertfile`, whether a client must have a certificate. Unset, it must.
    pub fail_if_no_peer_cert: Option<bool>,
    #[serde(default)]
    pub peer_cert_as_username: CertificateField,
    #[serde(default)]
    pub peer_cert_as_clientid: CertificateField,
}

/// The part of a client's certificate that names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CertificateField {
    #[default]
    #[serde(rename = "disabled")]
    Disabled,
    #[serde(rename = "cn")]
    CommonName,
}

impl TlsSettings {
    pub fn requires_client_certificate(&self) -> bool {
        self.cacertfile.is_some() && self.fail_if_no_peer_cert != Some(false)
    }

    /// Whether a key is set that would do nothing, for want of `cacertfile`.
    fn lacks_authorities(&self) -> bool {
        let names = [self.peer_cert_as_username, self.peer_cert_as_clientid];
        self.cacertfile.is_none()
            && (self.crlfile.is_some()
                || self.fail_if_no_peer_cert == Some(true)
                || names.contains(&CertificateField::CommonName))
    }
}

/// A listener's loaded certificates. Cheap to clone; the clones resume each other's sessions.
#[derive(Clone, Debug)]
pub struct TlsServer {
    pub(super) config: Arc<ServerConfig>,
    verifier: Arc<dyn ClientCertVerifier>,
    dates: Arc<FileDates>,
}

impl TlsServer {
    /// `alpn` lists application protocols, the preferred one first. Empty, any offer is ignored.
    pub fn load(settings: &TlsSettings, alpn: &[&str]) -> Result<Self, TlsFileError> {
        if settings.lacks_authorities() {
            let cause = "its listener has settings for client certificates but no cacertfile";
            return Err(TlsFileError::new(&settings.certfile, cause));
        }
        let read = |path: &Option<PathBuf>, kind| {
            path.as_ref().map(|path| PemFile::read(path, kind)).transpose()
        };
        let chain = PemFile::read(&settings.certfile, Kind::Certificate)?;
        let key = PemFile::read(&settings.keyfile, Kind::Key)?;
        let trusted = read(&settings.cacertfile, Kind::Certificate)?;
        let lists = read(&settings.crlfile, Kind::RevocationList)?;
        files::check_all_used([&chain, &key].into_iter().chain(&trusted).chain(&lists))?;

        let provider = provider();
        let verifier: Arc<dyn ClientCertVerifier> = match &trusted {
            Some(trusted) => Arc::new(ClientVerifier::load(
                trusted,
                lists.as_ref(),
                settings.requires_client_certificate(),
                provider.signature_verification_algorithms,
            )?),
            None => Arc::new(NoClientAuth),
        };
        let identity = SingleCertAndKey::from(identity::load(&chain, &key, &provider)?);
        let mut config = with_versions(ServerConfig::builder_with_provider(provider))
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(identity));
        config.ticketer = Ticketer::new()
            .map_err(|error| TlsFileError::new(&settings.keyfile, explain(&error)))?;
        // A device has one connection at a time, and each resumption brings a new ticket.
        config.send_tls13_tickets = 1;
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        let dates = Arc::new(FileDates::read(&chain, trusted.as_ref())?);
        Ok(Self { config: Arc::new(config), verifier, dates })
    }

    /// The end of the server's own certificate.
    pub fn expires_at(&self) -> UnixTime {
        self.dates.own_expiry()
    }

    /// The certificates in its files that are not valid now.
    pub fn date_problems(&self) -> impl Iterator<Item = DateProblem> {
        self.dates.problems(UnixTime::now())
    }

    /// The configuration for a client that takes at most `len` bytes of content in a record.
    pub(super) fn with_record_len(&self, len: usize) -> Arc<ServerConfig> {
        let mut config = ServerConfig::clone(&self.config);
        config.max_fragment_size = Some(RECORD_HEADER_LEN + len);
        Arc::new(config)
    }

    pub(crate) fn verify(&self, chain: &[CertificateDer]) -> Result<(), Error> {
        match chain.split_first() {
            _ if !self.verifier.offer_client_auth() => Ok(()),
            Some((own, intermediates)) => {
                self.verifier.verify_client_cert(own, intermediates, UnixTime::now()).map(drop)
            }
            None if self.verifier.client_auth_mandatory() => Err(Error::NoCertificatesPresented),
            None => Ok(()),
        }
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
)]
fn provider() -> Arc<CryptoProvider> {
    // A rustls server that has P-384 picks it whenever a client lists it, as nearly all do. That
    // costs a second ClientHello and several times the arithmetic.
    let kx_groups = vec![ring::kx_group::X25519, ring::kx_group::SECP256R1];
    Arc::new(CryptoProvider { kx_groups, ..ring::default_provider() })
}

fn with_versions<Side: ConfigSide>(
    builder: ConfigBuilder<Side, WantsVersions>,
) -> ConfigBuilder<Side, WantsVerifier> {
    builder.with_safe_default_protocol_versions().expect("ring has ciphers for TLS 1.2 and 1.3")
}

/// What a client trusts and proves. Cheap to clone; the clones resume each other's sessions.
#[derive(Clone, Debug)]
pub struct TlsClient {
    pub config: Arc<ClientConfig>,
    pub server_name: ServerName<'static>,
}

impl TlsClient {
    /// `identity` is a certificate file and its key file, for mutual TLS.
    pub fn load(
        server_name: &str,
        cacertfile: &Path,
        identity: Option<(&Path, &Path)>,
    ) -> Result<Self, TlsFileError> {
        let server_name = ServerName::try_from(server_name.to_owned()).map_err(|_| {
            TlsFileError::new(cacertfile, format_args!("cannot vouch for the name {server_name:?}"))
        })?;
        let (provider, trusted) = (provider(), PemFile::read(cacertfile, Kind::Certificate)?);
        let mut roots = RootCertStore::empty();
        for section in trusted.sections() {
            let certificate = CertificateDer::from(&*section.der);
            roots.add(certificate).map_err(|_| trusted.damaged(section))?;
        }
        let builder = with_versions(ClientConfig::builder_with_provider(provider.clone()))
            .with_root_certificates(roots);
        let config = match identity {
            Some((certfile, keyfile)) => {
                let chain = PemFile::read(certfile, Kind::Certificate)?;
                let key = PemFile::read(keyfile, Kind::Key)?;
                files::check_all_used([&trusted, &chain, &key])?;
                let identity = SingleCertAndKey::from(identity::load(&chain, &key, &provider)?);
                builder.with_client_cert_resolver(Arc::new(identity))
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self { config: Arc::new(config), server_name })
    }
}
