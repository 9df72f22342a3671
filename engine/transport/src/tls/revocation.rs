//! Revocation lists (RFC 5280, section 5). webpki would consult only an authority's first list,
//! check that list's signature at every handshake, and refuse version 1.

use std::{
    collections::{HashMap, HashSet},
    sync::OnceLock,
};

use der::{Decode, Sequence, asn1::AnyRef, oid::db::rfc5280::ID_CE_ISSUING_DISTRIBUTION_POINT};
use rustls::crypto::WebPkiSupportedAlgorithms;
use webpki::Error;
use x509_cert::{
    ext::pkix::{
        CrlDistributionPoints, IssuingDistributionPoint, name::DistributionPointName::FullName,
    },
    spki::AlgorithmIdentifierRef,
    time::Time,
};

use super::{
    TlsFileError,
    files::{PemFile, Section},
    x509::{Certificate, Extension, Signed},
};

#[derive(Sequence)]
struct ListContent<'a> {
    /// Absent in version 1.
    version: Option<u8>,
    algorithm: AlgorithmIdentifierRef<'a>,
    issuer: AnyRef<'a>,
    this_update: Time,
    next_update: Option<Time>,
    entries: Option<Vec<Entry<'a>>>,
    #[asn1(context_specific = "0", tag_mode = "EXPLICIT", optional = "true")]
    extensions: Option<Vec<Extension<'a>>>,
}

#[derive(Sequence)]
struct Entry<'a> {
    serial: AnyRef<'a>,
    date: Time,
    extensions: Option<Vec<Extension<'a>>>,
}

#[derive(Debug)]
struct List {
    der: Vec<u8>,
    serials: HashSet<Box<[u8]>>,
    /// Present if the list speaks for only some of its authority's certificates.
    scope: Option<IssuingDistributionPoint>,
    /// The key that signed it. An intermediate's is known only once a client has sent it.
    signer: OnceLock<Vec<u8>>,
}

#[derive(Debug)]
pub(super) struct RevocationLists {
    by_issuer: HashMap<Vec<u8>, Vec<List>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl RevocationLists {
    pub fn load(
        file: &PemFile,
        trusted: &[Certificate],
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<Self, TlsFileError> {
        let mut by_issuer: HashMap<_, Vec<_>> = HashMap::new();
        for section in file.sections() {
            let (issuer, list) = List::parse(file, section)?;
            let mut namesakes = trusted.iter().filter(|it| it.subject.value() == issuer).peekable();
            if namesakes.peek().is_some()
                && !namesakes.any(|it| list.is_signed_by(&it.public_key(), &algorithms))
            {
                let cause = "the revocation list is damaged, is signed with SHA-1 or MD5, or is \
                             from another key than its authority has in cacertfile; make a new one";
                return Err(file.error(section, cause));
            }
            by_issuer.entry(issuer.to_vec()).or_default().push(list);
        }
        Ok(Self { by_issuer, algorithms })
    }

    /// Passes a certificate only if some list of its issuer speaks for it, and none names it.
    pub fn check(&self, certificate: &Certificate, issuer_key: &[u8]) -> Result<(), Error> {
        let mut outcome = Err(Error::UnknownRevocationStatus);
        for list in self.of_issuer(certificate) {
            if !list.is_signed_by(issuer_key, &self.algorithms) {
                // It is either a namesake's, or may be the issuer's latest list with damage.
                list.signer.get().ok_or(Error::InvalidCrlSignatureForPublicKey)?;
            } else if list.serials.contains(certificate.serial.value()) {
                return Err(Error::CertRevoked);
            } else if outcome.is_err() && list.speaks_for(certificate)? {
                outcome = Ok(());
            }
        }
        outcome
    }

    /// For a certificate that is trusted by itself, and so needs no list.
    pub fn names(&self, certificate: &Certificate) -> bool {
        self.of_issuer(certificate).any(|list| list.serials.contains(certificate.serial.value()))
    }

    fn of_issuer(&self, certificate: &Certificate) -> impl Iterator<Item = &List> + use<'_> {
        self.by_issuer.get(certificate.issuer.value()).into_iter().flatten()
    }
}

impl List {
    /// Also returns the issuer's name.
    fn parse<'a>(file: &PemFile, section: &'a Section) -> Result<(&'a [u8], Self), TlsFileError> {
        let content: ListContent = Signed::from_der(&section.der)
            .and_then(|signed| signed.content.decode_as())
            .map_err(|_| file.damaged(section))?;
        let (scopes, others): (Vec<_>, Vec<_>) = (content.extensions.iter().flatten())
            .partition(|extension| extension.is(ID_CE_ISSUING_DISTRIBUTION_POINT));
        let scope = scopes.first().map(|it| it.decode());
        let scope: Option<IssuingDistributionPoint> =
            scope.transpose().map_err(|_| file.damaged(section))?;

        let entries = || content.entries.iter().flatten();
        let of_entries = entries().flat_map(|entry| entry.extensions.iter().flatten());
        // The extensions that mark a delta list or an indirect entry are critical.
        if of_entries.chain(others).any(Extension::is_critical)
            || scope.as_ref().is_some_and(|scope| {
                scope.indirect_crl
                    || scope.only_some_reasons.is_some()
                    || scope.only_contains_attribute_certs
            })
        {
            let cause = "the revocation list is a delta, is indirect, covers only some reasons or \
                         has an unknown critical extension; use the authority's complete list";
            return Err(file.error(section, cause));
        }
        let serials = entries().map(|entry| entry.serial.value().into()).collect();
        let list = Self { der: section.der.clone(), serials, scope, signer: OnceLock::new() };
        Ok((content.issuer.value(), list))
    }

    fn is_signed_by(&self, key: &[u8], algorithms: &WebPkiSupportedAlgorithms) -> bool {
        if self.signer.get().is_none()
            && Signed::from_der(&self.der).is_ok_and(|signed| signed.verify(key, algorithms))
        {
            self.signer.get_or_init(|| key.to_vec());
        }
        self.signer.get().is_some_and(|signer| signer == key)
    }

    /// RFC 5280, section 6.3.3 (b)(2).
    fn speaks_for(&self, certificate: &Certificate) -> Result<bool, Error> {
        let Some(scope) = &self.scope else { return Ok(true) };
        let is_excluded = match certificate.is_authority()? {
            true => scope.only_contains_user_certs,
            false => scope.only_contains_ca_certs,
        };
        if is_excluded {
            return Ok(false);
        }
        let points = certificate.extension::<CrlDistributionPoints>()?;
        let (Some(own), Some(points)) = (&scope.distribution_point, points) else {
            return Ok(true);
        };
        Ok(points.0.iter().any(|point| match (own, &point.distribution_point) {
            _ if point.reasons.is_some() || point.crl_issuer.is_some() => false,
            (FullName(own), Some(FullName(names))) => names.iter().any(|name| own.contains(name)),
            _ => false,
        }))
    }
}
