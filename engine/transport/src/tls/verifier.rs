//! Which client certificates a listener accepts. webpki builds and checks the chain. This adds
//! version 1 certificates, self-signed ones that are listed in `cacertfile`, and revocation.

use std::collections::{HashMap, HashSet};

use der::oid::db::rfc5280::ID_KP_CLIENT_AUTH;
use rustls::{
    DigitallySignedStruct, DistinguishedName, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, SignatureVerificationAlgorithm, TrustAnchor, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use webpki::{EndEntityCert, Error, KeyUsage, VerifiedPath};
use x509_cert::ext::pkix::ExtendedKeyUsage;

use super::{
    TlsFileError,
    causes::{refusal, refusal_with_text},
    files::PemFile,
    revocation::RevocationLists,
    version1::{AsVersion3, OverOriginal},
    x509::{Certificate, check_dates},
};

/// Each handshake names the trusted issuers, to help a client choose. Beyond this it names none,
/// which lets the client choose any.
const HINT_BYTES_MAX: usize = 4 << 10;

#[derive(Debug)]
pub(super) struct ClientVerifier {
    authorities: Vec<TrustAnchor<'static>>,
    /// The keys of the intermediates in `cacertfile` that are revoked, or whose issuer is.
    revoked_keys: HashSet<Vec<u8>>,
    /// By subject, the certificates in `cacertfile` whose signatures cannot count, and why.
    unfit_issuers: HashMap<Vec<u8>, String>,
    self_signed: HashSet<Vec<u8>>,
    lists: Option<RevocationLists>,
    hints: Vec<DistinguishedName>,
    is_mandatory: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientVerifier {
    pub fn load(
        file: &PemFile,
        lists: Option<&PemFile>,
        is_mandatory: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<Self, TlsFileError> {
        let (mut trusted, mut authorities) = (Vec::new(), Vec::new());
        let (mut self_signed, mut unfit_issuers) = (HashSet::new(), HashMap::new());
        for section in file.sections() {
            let (der, damaged) = (CertificateDer::from(&*section.der), |_| file.damaged(section));
            let certificate = Certificate::parse(&section.der).map_err(damaged)?;
            let fault = if certificate.is_authority().map_err(damaged)? {
                let anchor = webpki::anchor_from_trusted_cert(&der).map_err(damaged)?;
                authorities.push(anchor.to_owned());
                certificate.key_fault().map(|fault| format!("whose key {fault}"))
            } else {
                Some("that is not marked as an authority (basicConstraints CA:TRUE)".into())
            };
            unfit_issuers.extend(fault.map(|fault| (certificate.subject.value().to_vec(), fault)));
            if certificate.is_self_issued() {
                self_signed.insert(section.der.clone());
            }
            trusted.push(certificate);
        }
        let lists = lists.map(|it| RevocationLists::load(it, &trusted, algorithms)).transpose()?;
        let revoked_keys = lists.iter().flat_map(|lists| revoked_keys(&trusted, lists)).collect();
        let names = || trusted.iter().map(|certificate| certificate.subject.value());
        let has_hints = names().map(<[u8]>::len).sum::<usize>() <= HINT_BYTES_MAX;
        let hints = names().filter(|_| has_hints).map(DistinguishedName::in_sequence).collect();
        Ok(Self {
            authorities,
            revoked_keys,
            unfit_issuers,
            self_signed,
            lists,
            hints,
            is_mandatory,
            algorithms,
        })
    }

    fn verify_self_signed(&self, own: &Certificate, now: UnixTime) -> Result<(), Error> {
        check_dates(&own.validity, now)?;
        let purposes = own.extension::<ExtendedKeyUsage>()?;
        if purposes.is_some_and(|purposes| !purposes.0.contains(&ID_KP_CLIENT_AUTH)) {
            let required = KeyUsage::client_auth();
            let context = webpki::RequiredEkuNotFoundContext { required, present: Vec::new() };
            return Err(Error::RequiredEkuNotFoundContext(context));
        }
        let is_revoked = self.lists.as_ref().is_some_and(|lists| lists.names(own));
        if is_revoked { Err(Error::CertRevoked) } else { Ok(()) }
    }

    fn verify_chain(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        let own = AsVersion3::new(own)?;
        let checks = self.algorithms.all.iter().map(|&algorithm| OverOriginal(algorithm, &own));
        let checks: Vec<_> = checks.collect();
        let checks: Vec<&dyn SignatureVerificationAlgorithm> =
            checks.iter().map(|check| check as _).collect();
        let check_revocation = |path: &VerifiedPath| self.check_revocation(path);
        EndEntityCert::try_from(&own.der)?
            .verify_for_usage(
                &checks,
                &self.authorities,
                intermediates,
                now,
                KeyUsage::client_auth(),
                None,
                Some(&check_revocation),
            )
            .map(drop)
    }

    fn check_revocation<'a>(&self, path: &'a VerifiedPath<'a>) -> Result<(), Error> {
        let Some(lists) = &self.lists else { return Ok(()) };
        let mut issuer_key = webpki::spki_for_anchor(path.anchor()).to_vec();
        if self.revoked_keys.contains(&issuer_key) {
            return Err(Error::CertRevoked);
        }
        for der in path.intermediate_certificates().rev().chain([&**path.end_entity()]) {
            let der = der.der();
            let certificate = Certificate::parse(&der)?;
            lists.check(&certificate, &issuer_key)?;
            issuer_key = certificate.public_key();
        }
        Ok(())
    }

    /// Runs rustls's check that the client holds the certificate's private key.
    fn verify_possession(
        own: &CertificateDer,
        verify: impl FnOnce(&CertificateDer) -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify(&AsVersion3::new(own).map_err(refusal)?.der).map_err(|error| match error {
            rustls::Error::InvalidCertificate(rustls::CertificateError::BadSignature) => {
                refusal_with_text("does not belong to the private key that the peer used".into())
            }
            error => error,
        })
    }
}

/// A chain ends at the first certificate that is in `cacertfile`, so what is above is checked here.
fn revoked_keys(trusted: &[Certificate], lists: &RevocationLists) -> Vec<Vec<u8>> {
    let intermediates = trusted.iter().filter(|it| !it.is_self_issued());
    let (mut revoked, mut rest): (Vec<_>, Vec<_>) = intermediates.partition(|it| lists.names(it));
    let mut keys = Vec::new();
    while let Some(issuer) = revoked.pop() {
        keys.push(issuer.public_key());
        revoked.extend(rest.extract_if(.., |it| it.issuer == issuer.subject));
    }
    keys
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let own = Certificate::parse(der).map_err(refusal)?;
        if let Some(fault) = own.key_fault() {
            return Err(refusal_with_text(format!("has a key that {fault}; make a new key")));
        }
        let outcome = match self.self_signed.contains(&**der) {
            true => self.verify_self_signed(&own, now),
            false => self.verify_chain(der, intermediates, now),
        };
        match (outcome, self.unfit_issuers.get(own.issuer.value())) {
            (Ok(()), _) => Ok(ClientCertVerified::assertion()),
            (Err(Error::CaUsedAsEndEntity), _) if own.is_self_issued() => {
                Err(refusal(Error::UnknownIssuer))
            }
            (Err(Error::UnknownIssuer | Error::InvalidSignatureForPublicKey), Some(fault))
                if !own.is_self_issued() =>
            {
                Err(refusal_with_text(format!("has an issuer in cacertfile {fault}; replace it")))
            }
            (Err(error), _) => Err(refusal(error)),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Self::verify_possession(own, |own| {
            verify_tls12_signature(message, own, signature, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Self::verify_possession(own, |own| {
            verify_tls13_signature(message, own, signature, &self.algorithms)
        })
    }
}
