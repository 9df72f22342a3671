//! Loading the key, so that one which could never verify a token is refused at the start.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};

use crate::settings::JwtSettings;
use crate::text::{self, LoadError};

/// Anyone who holds a token can guess at a shorter secret offline (RFC 7518, 3.2).
const SECRET_BYTES_MIN: usize = 32;

pub(super) fn load(settings: &JwtSettings) -> Result<DecodingKey, LoadError> {
    let algorithm = settings.algorithm;
    let needs = |setting, other| {
        LoadError::JwtSettings(format!("algorithm {algorithm:?} needs {setting}, and no {other}"))
    };
    match (algorithm.family(), &settings.secret_file, &settings.public_key_file) {
        (AlgorithmFamily::Hmac, Some(path), None) => {
            read(path, |text| secret(text, settings.secret_base64_encoded))
        }
        (AlgorithmFamily::Hmac, ..) => Err(needs("secret_file", "public_key_file")),
        (_, None, Some(path)) => read(path, |text| public_key(text, algorithm)),
        _ => Err(needs("public_key_file", "secret_file")),
    }
}

/// The secret or the DER. Only keys made from a JWK's numbers have none, and none is made so here.
pub(super) fn bytes(key: &DecodingKey) -> &[u8] {
    key.try_get_as_bytes().unwrap_or_default()
}

fn read(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<DecodingKey, String>,
) -> Result<DecodingKey, LoadError> {
    let text = text::load(path, |bytes| Ok(text::lines(bytes)?.join("\n")))?;
    parse(text.trim()).map_err(|cause| LoadError::Key { path: path.into(), cause })
}

fn secret(text: &str, is_base64: bool) -> Result<DecodingKey, String> {
    // With a public key for a secret, everyone could sign.
    if text.contains("-----BEGIN") {
        return Err("this is a PEM key; set auth.jwt.public_key_file and its algorithm".into());
    }
    let secret = match is_base64 {
        true => BASE64_STANDARD
            .decode(text.replace('\n', ""))
            .map_err(|_| "the secret is not base64")?,
        false if text.contains('\n') => {
            return Err("the secret must be the file's only line".into());
        }
        false => text.into(),
    };
    let key = DecodingKey::from_secret(&secret).ok().filter(|_| secret.len() >= SECRET_BYTES_MIN);
    key.ok_or_else(|| format!("the secret must have at least {SECRET_BYTES_MIN} bytes"))
}

fn public_key(pem: &str, algorithm: Algorithm) -> Result<DecodingKey, String> {
    if pem.contains("PRIVATE KEY") {
        return Err("this is a private key; `openssl pkey -pubout` gives the public one".into());
    }
    let pem = pem.as_bytes();
    // The library does not look at a key's size, which shows in the length of its encoding.
    let (key, lengths, kind) = match algorithm {
        Algorithm::ES256 => (DecodingKey::from_ec_pem(pem), 65..=65, "a P-256"),
        Algorithm::ES384 => (DecodingKey::from_ec_pem(pem), 97..=97, "a P-384"),
        Algorithm::EdDSA => (DecodingKey::from_ed_pem(pem), 32..=32, "an Ed25519"),
        _ => (DecodingKey::from_rsa_pem(pem), 268..=1040, "a 2048- to 8192-bit RSA"),
    };
    let key = key.ok().filter(|key| lengths.contains(&bytes(key).len()));
    key.ok_or_else(|| format!("algorithm {algorithm:?} needs {kind} public key in PEM form"))
}
