//! Checks a token's signature with `ring`, which TLS already brings.

use jsonwebtoken::Algorithm;
use ring::hmac;
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};

pub(super) fn is_valid(algorithm: Algorithm, key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let with_secret = |hash| hmac::verify(&hmac::Key::new(hash, key), message, signature).is_ok();
    let with_public_key = |scheme: &'static dyn VerificationAlgorithm| {
        UnparsedPublicKey::new(scheme, key).verify(message, signature).is_ok()
    };
    match algorithm {
        Algorithm::HS256 => with_secret(hmac::HMAC_SHA256),
        Algorithm::HS384 => with_secret(hmac::HMAC_SHA384),
        Algorithm::HS512 => with_secret(hmac::HMAC_SHA512),
        Algorithm::ES256 => with_public_key(&signature::ECDSA_P256_SHA256_FIXED),
        Algorithm::ES384 => with_public_key(&signature::ECDSA_P384_SHA384_FIXED),
        Algorithm::RS256 => with_public_key(&signature::RSA_PKCS1_2048_8192_SHA256),
        Algorithm::RS384 => with_public_key(&signature::RSA_PKCS1_2048_8192_SHA384),
        Algorithm::RS512 => with_public_key(&signature::RSA_PKCS1_2048_8192_SHA512),
        Algorithm::PS256 => with_public_key(&signature::RSA_PSS_2048_8192_SHA256),
        Algorithm::PS384 => with_public_key(&signature::RSA_PSS_2048_8192_SHA384),
        Algorithm::PS512 => with_public_key(&signature::RSA_PSS_2048_8192_SHA512),
        Algorithm::EdDSA => with_public_key(&signature::ED25519),
        _ => false,
    }
}
