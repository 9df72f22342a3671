//! `ctl`'s side of an HTTP API behind TLS.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{AlertDescription, Error};
use ureq::tls::{Certificate, ClientCert, PrivateKey, TlsConfig};

/// The peer is known without its certificate, which names the broker as others see it: the
/// address is this machine's own, and the process that holds the data directory has bound it.
pub fn config(client_cert: Option<&Path>) -> Result<TlsConfig> {
    #[allow(deprecated, reason = "ring builds with only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let read = |path: &Path| {
        read_client_cert(path, &provider).with_context(|| format!("cannot use {}", path.display()))
    };
    let client_cert = client_cert.map(read).transpose()?;
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .disable_verification(true)
        .client_cert(client_cert)
        .build())
}

/// Why the broker broke a handshake off.
pub fn refusal(error: &Error) -> &'static str {
    match error {
        Error::AlertReceived(AlertDescription::CertificateRequired) => {
            "it demands a client certificate; name one with --client-cert"
        }
        Error::AlertReceived(AlertDescription::CertificateExpired) => {
            "the client certificate has expired or is not valid yet; issue a new one"
        }
        Error::AlertReceived(AlertDescription::CertificateRevoked) => {
            "the client certificate is revoked; issue a new one"
        }
        Error::AlertReceived(AlertDescription::UnknownCA) => {
            "the client certificate is not from an authority in http.tls.cacertfile"
        }
        _ => "the TLS handshake failed; the broker's log says why",
    }
}

fn read_client_cert(path: &Path, provider: &CryptoProvider) -> Result<ClientCert> {
    const NO_KEY: &str = "it has no unencrypted PEM private key; put that after the certificate";
    let file = fs::read(path)?;
    let pem = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file);
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.context("a PEM block in it is damaged; copy it again, whole")?;
    ensure!(!chain.is_empty(), "it has no PEM certificate; put that before the key");
    let key = PrivateKeyDer::from_pem_slice(pem).ok().context(NO_KEY)?;
    let certificates = chain.iter().map(|der| Certificate::from_der(der).to_owned());
    let certificates = Vec::from_iter(certificates);
    // ureq panics on a pair that rustls refuses.
    match CertifiedKey::from_der(chain, key, provider) {
        Ok(_) => {}
        Err(Error::InconsistentKeys(_)) => bail!("its key is not that of its first certificate"),
        Err(Error::InvalidCertificate(_)) => {
            bail!("its first certificate is damaged, or of version 1; issue one with an extension")
        }
        Err(_) => bail!("its key is not an RSA key of 2048 to 4096 bits, P-256, P-384 or Ed25519"),
    }
    let key = PrivateKey::from_pem(pem).ok().context(NO_KEY)?;
    Ok(ClientCert::new_with_certs(&certificates, key))
}
