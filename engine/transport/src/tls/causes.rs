//! Why a TLS connection failed and what to do about it, in an operator's words.

use std::{sync::Arc, time::Duration};

use der::DateTime;
use rustls::{
    AlertDescription, CertificateError, Error, InvalidMessage, OtherError, PeerIncompatible,
    pki_types::UnixTime,
};

const DAMAGED: &str = "is damaged or is not valid X.509; issue it again";
const REVOKED: &str = "is revoked, or its authority is; issue a new one";
const UNKNOWN_ISSUER: &str = "is not from a trusted authority; add its authority to cacertfile (or \
                              the certificate itself, if it is self-signed), or have the peer send \
                              its intermediates";
const BAD_SIGNATURE: &str = "was not signed by the key of the trusted authority whose name it \
                             bears; if that authority was made anew, issue the certificate again";
const WEAK_SIGNATURE: &str = "or an intermediate is signed with an unsupported algorithm, such as \
                              SHA-1 or MD5; sign it with SHA-256 and an RSA, P-256 or P-384 key";
const WRONG_PURPOSE: &str = "or an intermediate has an extendedKeyUsage without clientAuth (for a \
                             server, serverAuth); issue it again with that purpose";

/// What is wrong with a certificate, where webpki has no error that says so.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CertificateFault(String);

/// `text` continues the sentence "The peer's certificate".
pub(super) fn refusal_with_text(text: String) -> Error {
    CertificateError::Other(OtherError(Arc::new(CertificateFault(text)))).into()
}

/// The variant decides which alert the peer gets.
pub(super) fn refusal(error: webpki::Error) -> Error {
    use webpki::Error::*;
    Error::InvalidCertificate(match error {
        BadDer => CertificateError::BadEncoding,
        CertExpired { time, not_after } => CertificateError::ExpiredContext { time, not_after },
        CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        CertRevoked => CertificateError::Revoked,
        InvalidSignatureForPublicKey => CertificateError::BadSignature,
        RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        UnknownIssuer => CertificateError::UnknownIssuer,
        UnknownRevocationStatus => CertificateError::UnknownRevocationStatus,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    })
}

pub(crate) fn explain(error: &Error) -> String {
    match error {
        Error::InvalidCertificate(error) => {
            return format!("the peer's certificate {}", explain_verdict(error));
        }
        Error::AlertReceived(alert) => {
            return format!("{} (alert {})", explain_alert(*alert), u8::from(*alert));
        }
        Error::PeerIncompatible(mismatch) => explain_mismatch(mismatch),
        // What rustls says in TLS 1.2 when only the key's curve is the trouble.
        Error::General(text) if text == "incompatible signing key" => {
            explain_mismatch(&PeerIncompatible::NoSignatureSchemesInCommon)
        }
        Error::NoCertificatesPresented => {
            "the peer sent no certificate; give it one, or set fail_if_no_peer_cert = false"
        }
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "the peer does not speak TLS on this connection; turn TLS on there, or use a plain port",
        Error::InvalidMessage(InvalidMessage::InvalidServerName) => {
            "the peer sent a server name (SNI) that is no host name; correct it, or send none"
        }
        Error::PeerSentOversizedRecord
        | Error::InvalidMessage(
            InvalidMessage::MessageTooLarge
            | InvalidMessage::HandshakePayloadTooLarge
            | InvalidMessage::CertificatePayloadTooLarge,
        ) => "the peer sent a record above 16 KiB, or an overlong hello or chain of certificates",
        Error::InvalidMessage(_) => "the peer sent a malformed message; update its TLS library",
        Error::InappropriateMessage { .. } | Error::InappropriateHandshakeMessage { .. } => {
            "the peer sent a message out of turn; update its TLS library"
        }
        Error::PeerMisbehaved(_) => "the peer broke a rule of the protocol; update its TLS library",
        Error::DecryptError => {
            "a record could not be decrypted: it was changed on the way, or the peer gave up on the \
             handshake, usually because it does not trust this side's certificate"
        }
        Error::NoApplicationProtocol => {
            "the peer offers neither h2 nor http/1.1 by ALPN; this is the port of the HTTP API"
        }
        Error::EncryptError => "the connection's keys are used up; the peer must connect again",
        Error::HandshakeNotComplete => "the connection has failed already",
        Error::FailedToGetRandomBytes => "the system gave no random bytes; allow getrandom",
        Error::FailedToGetCurrentTime => "the system's clock cannot be read",
        _ => "the handshake failed inside the TLS library",
    }
    .into()
}

fn explain_mismatch(mismatch: &PeerIncompatible) -> &'static str {
    use PeerIncompatible::*;
    match mismatch {
        // The extension came with TLS 1.2, and rustls misses it before it looks at the version.
        SignatureAlgorithmsExtensionRequired
        | ServerDoesNotSupportTls12Or13
        | SupportedVersionsExtensionRequired
        | Tls12NotOffered
        | Tls12NotOfferedOrEnabled => {
            "the peer offers neither TLS 1.2 with signature algorithms nor TLS 1.3; enable one there"
        }
        NoCipherSuitesInCommon => {
            "the peer offers no cipher suite that fits; it needs ECDHE with AES-GCM or \
             ChaCha20-Poly1305, for the type of the server's key (RSA or ECDSA)"
        }
        NoKxGroupsInCommon | NamedGroupsExtensionRequired | KeyShareExtensionRequired => {
            "the peer offers no key exchange that fits; it needs ECDHE on X25519 or P-256"
        }
        NoSignatureSchemesInCommon | NoCertificateRequestSignatureSchemesInCommon => {
            "the peer cannot check signatures by this side's key; use another type of key, such as \
             RSA or P-256"
        }
        EcPointsExtensionRequired | NoEcPointFormatsInCommon | UncompressedEcPointsRequired => {
            "the peer does not offer uncompressed elliptic curve points; enable them there"
        }
        IncorrectCertificateTypeExtension | UnsolicitedCertificateTypeExtension => {
            "the peer wants raw public keys; have it use X.509 certificates"
        }
        NullCompressionRequired => "the peer insists on compression; turn that off there",
        _ => "the peer lacks a required feature of TLS; update its TLS library",
    }
}

fn explain_alert(alert: AlertDescription) -> &'static str {
    use AlertDescription::*;
    match alert {
        UnknownCA => {
            "the peer does not trust the authority of this side's certificate; give it that \
             authority's certificate, and put any intermediates in certfile"
        }
        CertificateExpired => {
            "the peer finds this side's certificate out of date; renew it, or set the peer's clock"
        }
        CertificateRevoked => "the peer finds this side's certificate revoked; get a new one",
        BadCertificate | CertificateUnknown | UnsupportedCertificate => {
            "the peer refused this side's certificate; check its names, dates and version, and \
             that the peer trusts its authority"
        }
        CertificateRequired => "the peer demands a client certificate; give this side one",
        DecryptError => {
            "the peer could not verify a signature; check that it has the current certificate of \
             this side's authority"
        }
        ProtocolVersion => "the peer takes neither TLS 1.2 nor 1.3; enable one there",
        RecordOverflow => {
            "a record was too large for the peer; enlarge its buffer, or have it ask for a maximum \
             fragment length"
        }
        HandshakeFailure | InsufficientSecurity => {
            "the peer refused the handshake's cipher, key or certificate; its log says which"
        }
        _ => "the peer ended the connection with an error; its log says why",
    }
}

fn explain_verdict(error: &CertificateError) -> String {
    use CertificateError::*;
    match error {
        &ExpiredContext { time, not_after } => {
            return explain_certificate(&webpki::Error::CertExpired { time, not_after });
        }
        &NotValidYetContext { time, not_before } => {
            return explain_certificate(&webpki::Error::CertNotValidYet { time, not_before });
        }
        Other(OtherError(error)) => {
            return error.downcast_ref().map_or_else(|| error.to_string(), explain_certificate);
        }
        Revoked => REVOKED,
        UnknownIssuer => UNKNOWN_ISSUER,
        UnknownRevocationStatus => {
            "may be revoked: crlfile lacks a list from an authority in its chain; add one, even an \
             empty one"
        }
        BadSignature => BAD_SIGNATURE,
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => WEAK_SIGNATURE,
        InvalidPurpose | InvalidPurposeContext { .. } => WRONG_PURPOSE,
        NotValidForName | NotValidForNameContext { .. } => {
            "lacks the name that was dialled; add that name to its subjectAltName"
        }
        _ => DAMAGED,
    }
    .into()
}

/// Continues the sentence "The certificate".
pub(super) fn explain_certificate(error: &webpki::Error) -> String {
    use webpki::Error::*;
    match error {
        CertExpired { not_after, .. } => {
            return format!("expired at {}; renew it", show(not_after));
        }
        CertNotValidYet { not_before, .. } => {
            let start = show(not_before);
            return format!("is not yet valid: it starts at {start}; check this machine's clock");
        }
        InvalidCertValidity => "expired before it began; issue it again",
        CaUsedAsEndEntity => "is an authority's; issue one with basicConstraints CA:FALSE",
        EndEntityUsedAsCa | UnsupportedCertVersion => {
            "or an intermediate has the wrong type: an intermediate must be of version 3 with \
             basicConstraints CA:TRUE, and a server's certificate of version 3; issue it again"
        }
        UnsupportedCriticalExtension => {
            "or an intermediate has an unknown critical extension; issue it again without that"
        }
        InvalidCrlSignatureForPublicKey => {
            "may be revoked: a list in crlfile bears its issuer's name but not a valid signature \
             of that issuer; replace the list, or add the list's signer to cacertfile"
        }
        NameConstraintViolation | UnsupportedNameType => {
            "has a name that its authority's nameConstraints forbid; issue it for another name"
        }
        PathLenConstraintViolated => {
            "has more intermediates than an authority's pathlen allows; issue it from higher up"
        }
        MaximumPathDepthExceeded
        | MaximumPathBuildCallsExceeded
        | MaximumSignatureChecksExceeded
        | MaximumNameConstraintComparisonsExceeded => {
            "comes with too many intermediates or names; have the peer send only its own chain"
        }
        EmptyEkuExtension => WRONG_PURPOSE,
        UnsupportedSignatureAlgorithmContext(_)
        | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => WEAK_SIGNATURE,
        _ => DAMAGED,
    }
    .into()
}

fn show(time: &UnixTime) -> DateTime {
    DateTime::from_unix_duration(Duration::from_secs(time.as_secs())).unwrap_or(DateTime::INFINITY)
}
