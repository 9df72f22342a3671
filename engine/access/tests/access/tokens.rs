use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use ringmq_access::{JwtAlgorithm, JwtSettings, TokenFault};
use serde_json::{Value, json};

use crate::*;

const NOW: u64 = NOW_MS / 1000;

/// Each algorithm, with its key's fixture and a token for `alice` that PyJWT signed.
pub fn signed_elsewhere() -> Vec<(JwtAlgorithm, String, String)> {
    let text = fs::read_to_string(fixture("jwt/signed-by-pyjwt.txt")).unwrap();
    let rows = text.lines().map(|line| Vec::from_iter(line.split(' ')));
    rows.map(|row| (row[0].parse().unwrap(), format!("jwt/{}", row[1]), row[2].into())).collect()
}

pub fn settings(algorithm: JwtAlgorithm, key: &Path) -> JwtSettings {
    let is_shared = format!("{algorithm:?}").starts_with("HS");
    let (secret_file, public_key_file) =
        (is_shared.then(|| key.into()), (!is_shared).then(|| key.into()));
    JwtSettings { algorithm, secret_file, public_key_file, ..Default::default() }
}

pub fn load(jwt: JwtSettings) -> Result<Policy, LoadError> {
    Policy::default().reload(&AccessSettings { jwt: Some(jwt), ..Default::default() })
}

pub fn hs256() -> JwtSettings {
    settings(JwtAlgorithm::HS256, &fixture("jwt/secret.txt"))
}

fn secret() -> String {
    fs::read_to_string(fixture("jwt/secret.txt")).unwrap().trim().into()
}

fn sign_with(header: Value, claims: Value, secret: &str) -> String {
    let message =
        [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), message.as_bytes());
    format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(tag))
}

pub fn sign(claims: Value) -> String {
    sign_with(json!({"alg": "HS256"}), claims, &secret())
}

fn fault(policy: &Policy, token: &str) -> Option<TokenFault> {
    log_in(policy, "alice", token).err().map(|denial| match denial {
        Denial::Token(fault) => fault,
        other => panic!("{other}"),
    })
}

#[test]
fn every_algorithm_accepts_its_own_tokens_and_no_altered_or_foreign_one() {
    let tokens = signed_elsewhere();
    assert_eq!(tokens.len(), 12);
    for (algorithm, key, token) in &tokens {
        let settings = settings(*algorithm, &fixture(key));
        let uses_public_key = settings.public_key_file.is_some();
        let policy = load(settings).unwrap();
        assert_eq!(policy.is_slow(&login("alice", token)), uses_public_key);
        for (other, _, token) in &tokens {
            assert_eq!(
                fault(&policy, token),
                (other != algorithm).then_some(TokenFault::WrongAlgorithm)
            );
        }
        let widened = BASE64_URL_SAFE_NO_PAD.encode(r#"{"sub":"alice","admin":true}"#);
        let altered = token.replace(token.split('.').nth(1).unwrap(), &widened);
        let expected =
            if uses_public_key { TokenFault::WrongSignature } else { TokenFault::WrongSecret };
        assert_eq!(fault(&policy, &altered), Some(expected));
    }
}

#[test]
fn unsigned_and_malformed_tokens_are_refused() {
    let policy = load(hs256()).unwrap();
    let with_header = |header| sign_with(header, json!({"sub": "alice"}), &secret());
    let unsigned = with_header(json!({"alg": "none"}));
    let critical = with_header(json!({"alg": "HS256", "crit": ["x"]}));
    for token in ["", "password", "..", &format!("Bearer {}", sign(json!({"sub": "alice"})))] {
        assert_eq!(fault(&policy, token), Some(TokenFault::Malformed), "{token}");
    }
    for token in [&unsigned[..=unsigned.rfind('.').unwrap()], &with_header(json!({"alg": "ES512"}))]
    {
        assert_eq!(fault(&policy, token), Some(TokenFault::WrongAlgorithm), "{token}");
    }
    assert_eq!(fault(&policy, &critical), Some(TokenFault::CriticalExtension));
}

#[test]
fn padding_and_fields_that_are_not_checked_do_no_harm() {
    let header = json!({"alg": "HS256", "kid": 7});
    let token = sign_with(header, json!({"sub": "alice", "iss": {"id": 1}, "aud": []}), &secret());
    assert_eq!(fault(&load(hs256()).unwrap(), &(token + "=")), None);
}

#[test]
fn a_token_is_valid_between_its_times() {
    let policy = load(hs256()).unwrap();
    for (claim, time, expected) in [
        ("exp", json!(NOW + 1), None),
        ("exp", json!(NOW), Some(TokenFault::Expired)),
        ("exp", json!(-1), Some(TokenFault::Expired)),
        ("exp", json!((NOW + 1).to_string()), None),
        ("exp", json!(format!("{NOW}.5")), None),
        ("exp", json!(NOW.to_string()), Some(TokenFault::Expired)),
        ("exp", json!("tomorrow"), Some(TokenFault::NotATime("exp"))),
        ("exp", json!("inf"), Some(TokenFault::NotATime("exp"))),
        ("exp", Value::Null, Some(TokenFault::NotATime("exp"))),
        ("nbf", json!("NaN"), Some(TokenFault::NotATime("nbf"))),
        ("nbf", json!(NOW.to_string()), None),
        ("nbf", json!(format!("{}.5", NOW + 60)), Some(TokenFault::NotYetValid)),
        ("nbf", json!(NOW + 60), None),
        ("nbf", json!(NOW + 61), Some(TokenFault::NotYetValid)),
    ] {
        assert_eq!(
            fault(&policy, &sign(json!({"sub": "alice", claim: time}))),
            expected,
            "{claim} {time}"
        );
    }
    let token = sign(json!({"sub": "alice", "exp": NOW as f64 + 1.5}));
    assert_eq!(log_in(&policy, "alice", &token).unwrap().expires_at_ms(), Some(NOW_MS + 1500));
}

#[test]
fn each_configured_claim_must_be_present_and_right() {
    let [issuer, audience, client_id_claim] = ["us", "mqtt", "device"].map(|it| Some(it.into()));
    let policy = load(JwtSettings { issuer, audience, client_id_claim, ..hs256() }).unwrap();
    let right = json!({"sub": "alice", "iss": "us", "aud": ["web", "mqtt"], "device": "client"});
    assert_eq!(fault(&policy, &sign(right.clone())), None);
    for (claim, when_wrong, when_missing) in [
        ("sub", TokenFault::WrongUser, TokenFault::NoUser),
        ("iss", TokenFault::WrongIssuer, TokenFault::WrongIssuer),
        ("aud", TokenFault::WrongAudience, TokenFault::WrongAudience),
        ("device", TokenFault::WrongClientId, TokenFault::NoClientId),
    ] {
        let mut claims = right.clone();
        claims[claim] = "other".into();
        assert_eq!(fault(&policy, &sign(claims.clone())), Some(when_wrong));
        claims.as_object_mut().unwrap().remove(claim);
        assert_eq!(fault(&policy, &sign(claims)), Some(when_missing));
    }
    assert_eq!(fault(&load(hs256()).unwrap(), &sign(right)), Some(TokenFault::UnexpectedAudience));
}

#[test]
fn the_user_comes_from_the_token_alone() {
    let token = sign(json!({"sub": "alice"})) + "\n";
    let without_name = Login { user_name: None, ..login("", &token) };
    assert_eq!(user_of(&load(hs256()).unwrap(), without_name), Ok(Some("alice".into())));
    let naming_nobody = load(JwtSettings { username_claim: "".into(), ..hs256() }).unwrap();
    assert_eq!(user_of(&naming_nobody, login("admin", &token)), Ok(None));
}

#[test]
fn passwords_and_tokens_work_side_by_side() {
    let both =
        AccessSettings { jwt: Some(hs256()), ..password_settings(fixture("mosquitto.passwd")) };
    let policy = Policy::default().reload(&both).unwrap();
    assert!(log_in(&policy, "alice", "wonderland").is_ok());
    assert!(log_in(&policy, "bob", &sign(json!({"sub": "bob"}))).is_ok());
}

#[test]
fn a_reload_ends_a_token_when_its_key_or_checks_change() {
    let identity =
        log_in(&load(hs256()).unwrap(), "alice", &sign(json!({"sub": "alice"}))).unwrap();
    let admits = |settings| load(settings).unwrap().is_still_valid(&identity);
    let same_key = file_holding(BASE64_STANDARD.encode(secret()));
    let same_key = settings(JwtAlgorithm::HS256, same_key.path());
    assert!(admits(hs256()));
    assert!(admits(JwtSettings { secret_base64_encoded: true, ..same_key.clone() }));
    assert!(!admits(same_key));
    assert!(!admits(JwtSettings { issuer: Some("us".into()), ..hs256() }));
    assert!(!Policy::default().is_still_valid(&identity));
}
