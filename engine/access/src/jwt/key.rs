//! Loading the keys, so that one which could never verify a token is refused at the start.

use base64::prelude::{BASE64_STANDARD, Engine};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};

use super::public_keys;
use crate::settings::JwtSettings;
use crate::text::{self, LoadError};

/// Anyone who holds a token can guess at a shorter secret offline (RFC 7518, 3.2).
const SECRET_BYTES_MIN: usize = 32;

/// The secret, or every public key.
pub(super) fn load(settings: &JwtSettings) -> Result<Vec<DecodingKey>, LoadError> {
    let algorithm = settings.algorithm;
    let needs = |setting, other| {
        LoadError::JwtSettings(format!("algorithm {algorithm:?} needs {setting}, and no {other}"))
    };
    match (algorithm.family(), &settings.secret_file, &settings.public_key_file) {
        (AlgorithmFamily::Hmac, Some(path), None) => {
            match secret(&text::read(path)?, settings.secret_base64_encoded) {
                Ok(key) => Ok(vec![key]),
                Err(cause) => Err(LoadError::Key { path: path.into(), cause }),
            }
        }
        (AlgorithmFamily::Hmac, ..) => Err(needs("secret_file", "public_key_file")),
        (_, None, Some(path)) => text::load(path, |bytes| public_keys::parse(bytes, algorithm)),
        _ => Err(needs("public_key_file", "secret_file")),
    }
}

/// The secret or the DER. Only keys made from a JWK's numbers have none, and none is made so here.
pub(super) fn bytes(key: &DecodingKey) -> &[u8] {
    key.try_get_as_bytes().unwrap_or_default()
}

fn secret(bytes: &[u8], is_base64: bool) -> Result<DecodingKey, String> {
    let lines = text::lines(bytes).map_err(|_| {
        "the secret is not UTF-8 text; write a binary one in base64, and set \
         auth.jwt.secret_base64_encoded"
    })?;
    let lines = Vec::from_iter(lines.into_iter().filter(|line| !line.is_empty()));
    // With a public key for a secret, everyone could sign.
    if lines.iter().any(|line| line.contains("-----BEGIN")) {
        return Err("this is a PEM key; set auth.jwt.public_key_file and its algorithm".into());
    }
    let secret = match is_base64 {
        true => BASE64_STANDARD.decode(lines.concat()).map_err(|_| {
            "expected one secret in base64, with +, / and its padding, as \
             auth.jwt.secret_base64_encoded is set"
        })?,
        false if lines.len() > 1 => return Err("the secret must be the file's only line".into()),
        false => lines.concat().into(),
    };
    let key = DecodingKey::from_secret(&secret).ok().filter(|_| secret.len() >= SECRET_BYTES_MIN);
    key.ok_or_else(|| {
        format!(
            "the secret must have at least {SECRET_BYTES_MIN} bytes; `openssl rand -hex 32` makes one"
        )
    })
}
