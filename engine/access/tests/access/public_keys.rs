use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{Ed25519KeyPair, KeyPair};
use ringmq_access::JwtAlgorithm::{self, *};

use crate::*;

/// An Ed25519 public key in PEM, and a token for `alice` that it verifies.
fn issuer(seed: u8) -> (String, String) {
    const KEY_INFO: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
    let pair = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
    let parts = [r#"{"alg":"EdDSA"}"#, r#"{"sub":"alice"}"#];
    let message = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    let signature = BASE64_URL_SAFE_NO_PAD.encode(pair.sign(message.as_bytes()));
    (pem(&[KEY_INFO, pair.public_key().as_ref()].concat()), format!("{message}.{signature}"))
}

fn pem(der: &[u8]) -> String {
    let base64 = BASE64_STANDARD.encode(der);
    format!("-----BEGIN PUBLIC KEY-----\n{base64}\n-----END PUBLIC KEY-----\n")
}

fn load(algorithm: JwtAlgorithm, content: impl AsRef<[u8]>) -> Result<Policy, LoadError> {
    tokens::load(tokens::settings(algorithm, file_holding(content).path()))
}

#[test]
fn every_key_in_the_file_works_and_a_reload_ends_only_the_clients_of_one_that_went() {
    let [(old, old_token), (new, new_token), (other, other_token)] = [1, 2, 3].map(issuer);
    let commented = String::from_iter(old.lines().map(|line| format!("# {line}\n")));
    for both in
        [format!("{old}{new}"), format!("{}{new}", old.trim()), format!("Old:\n{old}\nNew:\n{new}")]
    {
        let policy = load(EdDSA, both).unwrap();
        assert!(log_in(&policy, "alice", &other_token).is_err());
        let clients = [&old_token, &new_token].map(|it| log_in(&policy, "alice", it).unwrap());
        for (file, expected) in [
            (format!("{other}{new}{old}"), [true, true]),
            (format!("{commented}{new}"), [false, true]),
            (old.clone(), [true, false]),
        ] {
            let policy = load(EdDSA, file).unwrap();
            assert_eq!(clients.each_ref().map(|it| policy.is_still_valid(it)), expected);
        }
    }
}

#[test]
fn a_key_that_would_not_be_used_is_named_with_its_line_and_the_cure() {
    let key = |name| fs::read_to_string(fixture(name)).unwrap();
    let (good, _) = issuer(1);
    let lines = Vec::from_iter(good.lines());
    let p256 = key("jwt/p256.pem");
    let base64 = String::from_iter(p256.lines().filter(|line| !line.starts_with('-')));
    let mut off_the_curve = BASE64_STANDARD.decode(base64).unwrap();
    *off_the_curve.last_mut().unwrap() ^= 1;
    for (second, cause) in [
        (lines[..2].join("\n"), "this key has no -----END line"),
        (lines[..2].join("\n") + "\n" + &good, "this key has no -----END line"),
        (lines[1..].join("\n"), "expected a public key in PEM form"),
        (format!(r#"{{"kty": "OKP", "x": "{}"}}"#, "x".repeat(43)), "convert a JWK"),
        (pem(b"nonsense"), "this is damaged"),
        (pem(&off_the_curve), "neither P-256 nor P-384"),
        (good.replace("PUBLIC", "PRIVATE"), "this is a private key"),
        (
            p256,
            "a P-256 key, which EdDSA cannot use; remove it, or set auth.jwt.algorithm to ES256",
        ),
        (key("jwt/rsa1024.pem"), "does not have 2048 to 8192 bits"),
    ] {
        let message = load(EdDSA, format!("{good}{second}")).unwrap_err().to_string();
        assert!(message.contains(", line 4: ") && message.contains(cause), "{message}");
    }
    assert!(load(ES256, off_the_curve).unwrap_err().to_string().contains("-inform DER"));
    assert!(load(EdDSA, good.repeat(64)).is_ok());
    assert!(load(EdDSA, good.repeat(65)).unwrap_err().to_string().contains("more than 64 keys"));
}
