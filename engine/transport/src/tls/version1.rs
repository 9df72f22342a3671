//! Version 1 certificates, which `openssl x509 -req` makes and webpki refuses.
//!
//! Version 1 means the same as version 3 without extensions. So webpki is shown a copy with the
//! other number, and makes every one of its checks on that. Intermediates are never converted,
//! because version 1 cannot say whether it is an authority.

use der::{Decode, Encode, asn1::AnyRef};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};
use webpki::Error;
use x509_cert::Version;

use super::x509::{Certificate, Signed};

/// A client's own certificate in a form that webpki reads.
#[derive(Debug)]
pub(super) struct AsVersion3<'a> {
    pub der: CertificateDer<'a>,
    /// If it was converted: the signed part as it is now, and as the issuer signed it.
    contents: Option<(Vec<u8>, Vec<u8>)>,
}

impl<'a> AsVersion3<'a> {
    pub fn new(der: &'a [u8]) -> Result<Self, Error> {
        let mut certificate = Certificate::parse(der)?;
        if certificate.version == Version::V3 {
            return Ok(Self { der: der.into(), contents: None });
        }
        certificate.version = Version::V3;
        let convert = || {
            let (signed, content) = (Signed::from_der(der)?, certificate.to_der()?);
            let original = signed.content.to_der()?;
            let der = Signed { content: AnyRef::from_der(&content)?, ..signed }.to_der()?;
            Ok(Self { der: der.into(), contents: Some((content, original)) })
        };
        convert().map_err(|_: der::Error| Error::BadDer)
    }
}

/// An algorithm that checks a converted certificate's signature over the bytes that were signed.
#[derive(Debug)]
pub(super) struct OverOriginal<'a>(
    pub &'a dyn SignatureVerificationAlgorithm,
    pub &'a AsVersion3<'a>,
);

impl SignatureVerificationAlgorithm for OverOriginal<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let message = match &self.1.contents {
            Some((converted, original)) if converted == message => original,
            _ => message,
        };
        self.0.verify_signature(key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature_alg_id()
    }
}
