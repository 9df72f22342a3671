//! A file of PEM public keys or certificates. Each one is used, or the file is refused.

use jsonwebtoken::{Algorithm, DecodingKey};
use ring::agreement::{self, ECDH_P256, ECDH_P384, EphemeralPrivateKey, UnparsedPublicKey};
use ring::rand::SystemRandom;

use super::key::bytes;
use crate::text::{self, LineError};

/// A forged token costs one signature check for each key.
const KEYS_MAX: usize = 64;
/// The length of the shortest key, an Ed25519 one, in base64.
const KEY_CHARACTERS_MIN: usize = 43;
const EXPECTED_PEM: &str =
    "expected a public key in PEM form, from a -----BEGIN to an -----END line";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Rsa,
    P256,
    P384,
    Ed25519,
}

pub(super) fn parse(file: &[u8], algorithm: Algorithm) -> Result<Vec<DecodingKey>, LineError> {
    let lines = text::lines(file).map_err(|LineError { line, cause }| LineError {
        line,
        cause: format!("{cause}. For a DER key, `openssl pkey -pubin -inform DER` gives PEM"),
    })?;
    let mut keys = Vec::new();
    for (line, pem) in blocks(&lines)? {
        if keys.len() == KEYS_MAX {
            let cause = format!("there are more than {KEYS_MAX} keys; remove those out of use");
            return Err(LineError { line, cause });
        }
        keys.push(public_key(&pem, algorithm).map_err(|cause| LineError { line, cause })?);
    }
    if keys.is_empty() {
        return Err(LineError { line: 1, cause: EXPECTED_PEM.into() });
    }
    Ok(keys)
}

/// Each PEM block, with the number of its first line. Notes may stand between them (RFC 7468, 2).
fn blocks(lines: &[&str]) -> Result<Vec<(usize, String)>, LineError> {
    let mut blocks = Vec::new();
    let mut open: Option<(usize, String)> = None;
    for (text, line) in lines.iter().zip(1..).filter(|(text, _)| !text.starts_with('#')) {
        // `cat` joins two markers if the first file lacks its last line ending.
        for text in text.replace("----------", "-----\n-----").lines() {
            if text.starts_with("-----BEGIN") {
                open.replace((line, String::new())).map_or(Ok(()), unended)?;
            }
            match &mut open {
                Some((_, pem)) => pem.extend([text, "\n"]),
                None if resembles_key(text) => {
                    let cause = format!(
                        "{EXPECTED_PEM}; convert a JWK or an SSH key, and start a note with #"
                    );
                    return Err(LineError { line, cause });
                }
                None => {}
            }
            blocks.extend(open.take_if(|_| text.starts_with("-----END")));
        }
    }
    open.map_or(Ok(()), unended)?;
    Ok(blocks)
}

fn unended((line, _): (usize, String)) -> Result<(), LineError> {
    Err(LineError { line, cause: "this key has no -----END line; copy it again, whole".into() })
}

fn resembles_key(text: &str) -> bool {
    let mut words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"+/-_".contains(it));
    text.contains("--BEGIN")
        || text.contains("--END")
        || words.any(|word| word.len() >= KEY_CHARACTERS_MIN && word.contains(char::is_alphabetic))
}

fn public_key(pem: &str, algorithm: Algorithm) -> Result<DecodingKey, String> {
    if pem.contains("PRIVATE KEY") {
        return Err("this is a private key; `openssl pkey -pubout` gives the public one".into());
    }
    let (key, kind) = identify(pem.as_bytes())?;
    let wanted = match algorithm {
        Algorithm::ES256 => Kind::P256,
        Algorithm::ES384 => Kind::P384,
        Algorithm::EdDSA => Kind::Ed25519,
        _ => Kind::Rsa,
    };
    let (name, fitting) = match kind {
        _ if kind == wanted => return Ok(key),
        Kind::Rsa => ("an RSA", "one of the RS or PS algorithms"),
        Kind::P256 => ("a P-256", "ES256"),
        Kind::P384 => ("a P-384", "ES384"),
        Kind::Ed25519 => ("an Ed25519", "EdDSA"),
    };
    Err(format!(
        "this is {name} key, which {algorithm:?} cannot use; remove it, or set auth.jwt.algorithm \
         to {fitting}"
    ))
}

/// The library looks at neither a key's size nor its curve.
fn identify(pem: &[u8]) -> Result<(DecodingKey, Kind), &'static str> {
    if let Ok(key) = DecodingKey::from_rsa_pem(pem) {
        // The size shows in the length of the encoding.
        return match bytes(&key).len() {
            268..=1040 => Ok((key, Kind::Rsa)),
            _ => Err("this RSA key does not have 2048 to 8192 bits; give the issuer one that has"),
        };
    }
    if let Ok(key) = DecodingKey::from_ec_pem(pem) {
        return match bytes(&key) {
            [2 | 3, ..] => Err("this key is compressed; `openssl ec -pubin -conv_form \
                                uncompressed` converts it"),
            point if is_on(&ECDH_P256, point) => Ok((key, Kind::P256)),
            point if is_on(&ECDH_P384, point) => Ok((key, Kind::P384)),
            _ => Err("this key is on neither P-256 nor P-384; give the issuer one that is"),
        };
    }
    let key = DecodingKey::from_ed_pem(pem).ok().filter(|key| bytes(key).len() == 32);
    key.map(|key| (key, Kind::Ed25519)).ok_or(
        "this is damaged, or is not an RSA, P-256, P-384 or Ed25519 public key or certificate; \
         export it from the issuer again",
    )
}

/// A key agreement is the one way in which `ring` tells a bad point from a bad signature.
fn is_on(curve: &'static agreement::Algorithm, point: &[u8]) -> bool {
    EphemeralPrivateKey::generate(curve, &SystemRandom::new())
        .and_then(|own| {
            agreement::agree_ephemeral(own, &UnparsedPublicKey::new(curve, point), |_| ())
        })
        .is_ok()
}
