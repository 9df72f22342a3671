//! The parts of a certificate (RFC 5280, section 4.1). Names, keys and serial numbers stay as they
//! were encoded, because they are compared byte by byte.

use der::{
    Decode, Encode, Sequence,
    asn1::{AnyRef, BitStringRef, UintRef},
    oid::{AssociatedOid, ObjectIdentifier, db::rfc5280::ID_CE_BASIC_CONSTRAINTS},
};
use rustls::{
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{SubjectPublicKeyInfoDer, UnixTime, alg_id},
};
use webpki::{Error, RawPublicKeyEntity};
use x509_cert::{Version, ext::pkix::KeyUsage, name::Name, time::Validity};

/// The encoding of an RSA key of 2,048 bits is a little longer than this.
const RSA_KEY_LEN_MIN: usize = 280;

/// The outside of a certificate or a revocation list.
#[derive(Sequence)]
pub(super) struct Signed<'a> {
    pub content: AnyRef<'a>,
    pub algorithm: AnyRef<'a>,
    pub signature: BitStringRef<'a>,
}

impl Signed<'_> {
    pub fn verify(&self, key: &[u8], algorithms: &WebPkiSupportedAlgorithms) -> bool {
        let key = SubjectPublicKeyInfoDer::from(key);
        let (Ok(key), Ok(content)) = (RawPublicKeyEntity::try_from(&key), self.content.to_der())
        else {
            return false;
        };
        (algorithms.all.iter())
            .filter(|it| it.signature_alg_id().as_ref() == self.algorithm.value())
            .any(|it| key.verify_signature(*it, &content, self.signature.raw_bytes()).is_ok())
    }
}

/// x509-cert's type refuses an id with a large number in it, such as one made from a UUID.
#[derive(Sequence)]
pub(super) struct Extension<'a> {
    id: AnyRef<'a>,
    critical: Option<bool>,
    value: AnyRef<'a>,
}

impl Extension<'_> {
    pub fn is(&self, id: ObjectIdentifier) -> bool {
        self.id.value() == id.as_bytes()
    }

    pub fn is_critical(&self) -> bool {
        self.critical == Some(true)
    }

    pub fn decode<'a, T: Decode<'a>>(&'a self) -> Result<T, Error> {
        T::from_der(self.value.value()).or(Err(Error::BadDer))
    }
}

/// x509-cert's type refuses a path length above 255, which Java writes for no limit.
#[derive(Sequence)]
struct BasicConstraints<'a> {
    is_authority: Option<bool>,
    path_len: Option<UintRef<'a>>,
}

impl AssociatedOid for BasicConstraints<'_> {
    const OID: ObjectIdentifier = ID_CE_BASIC_CONSTRAINTS;
}

#[derive(Sequence)]
pub(super) struct Certificate<'a> {
    #[asn1(context_specific = "0", default = "Default::default")]
    pub version: Version,
    pub serial: AnyRef<'a>,
    algorithm: AnyRef<'a>,
    pub issuer: AnyRef<'a>,
    pub validity: Validity,
    pub subject: AnyRef<'a>,
    key: AnyRef<'a>,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", optional = "true")]
    issuer_id: Option<BitStringRef<'a>>,
    #[asn1(context_specific = "2", tag_mode = "IMPLICIT", optional = "true")]
    subject_id: Option<BitStringRef<'a>>,
    #[asn1(context_specific = "3", tag_mode = "EXPLICIT", optional = "true")]
    extensions: Option<Vec<Extension<'a>>>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self, Error> {
        Signed::from_der(der).and_then(|signed| signed.content.decode_as()).or(Err(Error::BadDer))
    }

    pub fn common_name(&self) -> Option<String> {
        let subject = Name::from_der(&self.subject.to_der().ok()?).ok()?;
        Some(subject.common_name().ok()??.value().into_owned())
    }

    /// The encoded SubjectPublicKeyInfo.
    pub fn public_key(&self) -> Vec<u8> {
        self.key.to_der().expect("it was decoded from the same bytes")
    }

    pub fn is_self_issued(&self) -> bool {
        self.issuer == self.subject
    }

    /// Whether it may issue certificates. Without basicConstraints, the rules are OpenSSL's.
    pub fn is_authority(&self) -> Result<bool, Error> {
        Ok(match (self.extension::<BasicConstraints>()?, self.version) {
            (Some(constraints), _) => constraints.is_authority == Some(true),
            (None, Version::V1) => self.is_self_issued(),
            (None, _) => self.extension::<KeyUsage>()?.is_some_and(|usage| usage.key_cert_sign()),
        })
    }

    pub fn extension<'b, T: AssociatedOid + Decode<'b>>(&'b self) -> Result<Option<T>, Error> {
        self.extensions.iter().flatten().find(|it| it.is(T::OID)).map(Extension::decode).transpose()
    }

    /// Why its key cannot be used, if its type or size is the reason.
    pub fn key_fault(&self) -> Option<&'static str> {
        let (algorithm, _) = AnyRef::from_der_partial(self.key.value()).ok()?;
        let is = |other: &[u8]| algorithm.value() == other;
        if is(&alg_id::RSA_ENCRYPTION) {
            return (self.key.value().len() < RSA_KEY_LEN_MIN)
                .then_some("is an RSA key of fewer than 2,048 bits");
        }
        let is_known = is(&alg_id::ECDSA_P256) || is(&alg_id::ECDSA_P384) || is(&alg_id::ED25519);
        (!is_known).then_some("is not of a supported type: P-256, P-384, Ed25519 or plain RSA")
    }
}

pub(super) fn check_dates(validity: &Validity, time: UnixTime) -> Result<(), Error> {
    let not_before = UnixTime::since_unix_epoch(validity.not_before.to_unix_duration());
    let not_after = UnixTime::since_unix_epoch(validity.not_after.to_unix_duration());
    if time > not_after {
        Err(Error::CertExpired { time, not_after })
    } else if time < not_before {
        Err(Error::CertNotValidYet { time, not_before })
    } else {
        Ok(())
    }
}
