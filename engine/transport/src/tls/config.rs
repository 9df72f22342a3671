//! From settings to rustls configurations.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, Error, ServerConfig, WantsVerifier, WantsVersions,
    crypto::{
        CryptoProvider,
        ring::{self, Ticketer},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use serde::{Deserialize, Serialize};

use super::{TlsFileError, files};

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
}

impl TlsServer {
    /// `alpn` lists application protocols, the preferred one first. Empty, any offer is ignored.
    pub fn load(settings: &TlsSettings, alpn: &[&str]) -> Result<Self, TlsFileError> {
        let TlsSettings { certfile, keyfile, .. } = settings;
        let verifier = client_verifier(settings)?;
        let mut config = with_versions(ServerConfig::builder_with_provider(provider()))
            .with_client_cert_verifier(verifier.clone())
            .with_single_cert(files::certificates(certfile)?, files::private_key(keyfile)?)
            .map_err(|error| explain_pair(error, certfile, keyfile))?;
        config.ticketer = Ticketer::new().map_err(|error| TlsFileError::new(keyfile, error))?;
        // A device has one connection at a time, and each resumption brings a new ticket.
        config.send_tls13_tickets = 1;
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        Ok(Self { config: Arc::new(config), verifier })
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

fn client_verifier(settings: &TlsSettings) -> Result<Arc<dyn ClientCertVerifier>, TlsFileError> {
    if settings.lacks_authorities() {
        let cause = "its listener has settings for client certificates but no cacertfile";
        return Err(TlsFileError::new(&settings.certfile, cause));
    }
    let Some(cacertfile) = &settings.cacertfile else {
        return Ok(WebPkiClientVerifier::no_client_auth());
    };
    let mut builder =
        WebPkiClientVerifier::builder_with_provider(files::authorities(cacertfile)?, provider());
    if !settings.requires_client_certificate() {
        builder = builder.allow_unauthenticated();
    }
    if let Some(crlfile) = &settings.crlfile {
        builder = builder.with_crls(files::revocation_lists(crlfile)?);
    }
    let culprit = settings.crlfile.as_ref().unwrap_or(cacertfile);
    builder.build().map_err(|error| TlsFileError::new(culprit, error))
}

fn explain_pair(error: Error, certfile: &Path, keyfile: &Path) -> TlsFileError {
    match error {
        Error::InconsistentKeys(_) => TlsFileError::new(
            keyfile,
            format_args!("is not the key of the first certificate in {}", certfile.display()),
        ),
        Error::InvalidCertificate(cause) => {
            TlsFileError::new(certfile, format_args!("is no X.509 version 3 certificate: {cause}"))
        }
        error => TlsFileError::new(keyfile, error),
    }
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
        let builder = with_versions(ClientConfig::builder_with_provider(provider()))
            .with_root_certificates(files::authorities(cacertfile)?);
        let config = match identity {
            Some((certfile, keyfile)) => builder
                .with_client_auth_cert(files::certificates(certfile)?, files::private_key(keyfile)?)
                .map_err(|error| explain_pair(error, certfile, keyfile))?,
            None => builder.with_no_client_auth(),
        };
        Ok(Self { config: Arc::new(config), server_name })
    }
}
