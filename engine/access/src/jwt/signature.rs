//! Lets `jsonwebtoken` check signatures with `ring`, which TLS already brings.

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::signature::{Error, Verifier};
use jsonwebtoken::{Algorithm, DecodingKey};
use ring::hmac;
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};

static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::UnsupportedAlgorithm.into()),
    verifier_factory: |&algorithm, key| Ok(Box::new(RingVerifier { algorithm, key: key.clone() })),
    key_utils: KeyUtils::new_unimplemented(),
};

pub(super) fn install() {
    // This fails only when a provider is there already, as on a reload.
    let _ = PROVIDER.install_default();
}

struct RingVerifier {
    algorithm: Algorithm,
    key: DecodingKey,
}

impl JwtVerifier for RingVerifier {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

impl Verifier<Vec<u8>> for RingVerifier {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), Error> {
        let key = self.key.try_get_as_bytes().map_err(|_| Error::new())?;
        let with_secret = |hash| hmac::verify(&hmac::Key::new(hash, key), message, signature);
        let with_public_key = |scheme: &'static dyn VerificationAlgorithm| {
            UnparsedPublicKey::new(scheme, key).verify(message, signature)
        };
        let outcome = match self.algorithm {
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
            _ => return Err(Error::new()),
        };
        outcome.map_err(|_| Error::new())
    }
}
