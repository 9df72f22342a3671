//! A certificate chain with its private key.

use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::CertifiedKey,
};

use super::{TlsFileError, files::PemFile, x509::Certificate};

/// Makes the checks of `CertifiedKey::from_der`, which would refuse a version 1 certificate.
pub(super) fn load(
    chain: &PemFile,
    key: &PemFile,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, TlsFileError> {
    if let Some(second) = key.sections().nth(1) {
        return Err(key.error(second, "this is a second private key; keep only the certificate's"));
    }
    let certificates =
        chain.sections().map(|it| Certificate::parse(&it.der).map_err(|_| chain.damaged(it)));
    let certificates = certificates.collect::<Result<Vec<_>, _>>()?;
    if let Some(fault) = certificates[0].key_fault() {
        let cause = format_args!("the certificate's key {fault}; make a new key and certificate");
        return Err(chain.error(chain.first(), cause));
    }
    let signer = (PrivateKeyDer::try_from(key.first().der.clone()).ok())
        .and_then(|der| provider.key_provider.load_private_key(der).ok())
        .ok_or_else(|| {
            let cause = "the private key is damaged, or is not P-256 or P-384 with its public \
                         part, Ed25519, or RSA of 2,048, 3,072 or 4,096 bits with exponent 65537";
            key.error(key.first(), cause)
        })?;
    let is_own = |certificate: &Certificate| {
        signer.public_key().is_some_and(|public| *public == certificate.public_key())
    };
    let advice = match certificates.iter().position(is_own) {
        Some(0) => {
            let chain = chain.sections().map(|section| CertificateDer::from(section.der.clone()));
            return Ok(CertifiedKey::new(chain.collect(), signer));
        }
        Some(_) => "move its certificate to the top of that file",
        None => "name the key that the certificate was made for",
    };
    let path = chain.path.display();
    let cause = format_args!("is not the key of the first certificate in {path}; {advice}");
    Err(TlsFileError::new(&key.path, cause))
}
