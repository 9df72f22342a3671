use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use ringmq_access::{JwtAlgorithm, JwtSettings, Permissions, TokenFault};
use ringmq_codec::QoS;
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
    Policy::load(&AccessSettings { jwt: Some(jwt), ..Default::default() })
}

fn hs256() -> JwtSettings {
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

fn sign(claims: Value) -> String {
    sign_with(json!({"alg": "HS256"}), claims, &secret())
}

fn fault(policy: &Policy, token: &str) -> Option<TokenFault> {
    log_in(policy, "alice", token).err().map(|denial| match denial {
        Denial::Token(fault) => fault,
        other => panic!("{other}"),
    })
}

fn claimed(acl: Value, acl_file: Option<PathBuf>) -> Permissions {
    let policy =
        Policy::load(&AccessSettings { jwt: Some(hs256()), acl_file, ..Default::default() })
            .unwrap();
    let identity = log_in(&policy, "alice", &sign(json!({"sub": "alice", "acl": acl}))).unwrap();
    policy.permissions(&identity, "lamp")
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
        assert_eq!(fault(&policy, &altered), Some(TokenFault::WrongSignature));
    }
}

#[test]
fn unsigned_and_malformed_tokens_are_refused() {
    let policy = load(hs256()).unwrap();
    let with_header = |header| sign_with(header, json!({"sub": "alice"}), &secret());
    let unsigned = with_header(json!({"alg": "none"}));
    let critical = with_header(json!({"alg": "HS256", "crit": ["x"]}));
    for token in ["", "password", "..", &unsigned[..=unsigned.rfind('.').unwrap()], &critical] {
        assert_eq!(fault(&policy, token), Some(TokenFault::Malformed), "{token}");
    }
}

#[test]
fn a_token_is_valid_between_its_times() {
    let policy = load(hs256()).unwrap();
    for (claim, time, expected) in [
        ("exp", json!(NOW + 1), None),
        ("exp", json!(NOW), Some(TokenFault::Expired)),
        ("exp", json!(-1), Some(TokenFault::Expired)),
        ("exp", json!("tomorrow"), Some(TokenFault::Malformed)),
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
        ("device", TokenFault::WrongClientId, TokenFault::WrongClientId),
    ] {
        let mut claims = right.clone();
        claims[claim] = "other".into();
        assert_eq!(fault(&policy, &sign(claims.clone())), Some(when_wrong));
        claims.as_object_mut().unwrap().remove(claim);
        assert_eq!(fault(&policy, &sign(claims)), Some(when_missing));
    }
    assert_eq!(fault(&load(hs256()).unwrap(), &sign(right)), Some(TokenFault::WrongAudience));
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
    let policy = Policy::load(&both).unwrap();
    assert!(log_in(&policy, "alice", "wonderland").is_ok());
    assert!(log_in(&policy, "bob", &sign(json!({"sub": "bob"}))).is_ok());
}

#[test]
fn a_reload_ends_a_token_when_its_key_or_checks_change() {
    let identity =
        log_in(&load(hs256()).unwrap(), "alice", &sign(json!({"sub": "alice"}))).unwrap();
    let admits = |settings| load(settings).unwrap().still_admits(&identity);
    let same_key = file_holding(BASE64_STANDARD.encode(secret()));
    let same_key = settings(JwtAlgorithm::HS256, same_key.path());
    assert!(admits(hs256()));
    assert!(admits(JwtSettings { secret_base64_encoded: true, ..same_key.clone() }));
    assert!(!admits(same_key));
    assert!(!admits(JwtSettings { issuer: Some("us".into()), ..hs256() }));
    assert!(!Policy::default().still_admits(&identity));
}

#[test]
fn in_a_list_of_rules_the_first_match_decides_and_the_file_gets_the_rest() {
    let acl = json!([
        {"permission": "allow", "action": "publish", "topic": "t/${clientid}/${username}"},
        {"permission": "deny", "action": "all", "topic": "t/#"},
        {"permission": "allow", "action": "all", "topic": "t/late"},
        {"permission": "deny", "action": "subscribe", "topic": "home/hall"},
    ]);
    let with_file = claimed(acl.clone(), Some(fixture("sample.acl")));
    assert!(with_file.may_publish(b"t/lamp/alice") && !with_file.may_receive(b"t/lamp/alice"));
    assert!(!with_file.may_publish(b"t/late") && !with_file.may_publish(b"t/lamp/bob"));
    assert!(with_file.may_publish(b"home/hall") && !with_file.may_receive(b"home/hall"));
    assert!(!claimed(acl, None).may_publish(b"home/hall"));
}

#[test]
fn allow_lists_are_all_that_the_client_may_do() {
    let acl = json!({"pub": ["p/${username}", "eq q/${username}"], "sub": ["s/#"], "all": ["a"]});
    let permissions = claimed(acl, Some(fixture("sample.acl")));
    let topics =
        ["p/alice", "q/${username}", "q/alice", "s/1", "a", "home/hall"].map(str::as_bytes);
    assert_eq!(
        topics.map(|it| permissions.may_publish(it)),
        [true, true, false, false, true, false]
    );
    assert_eq!(
        topics.map(|it| permissions.may_subscribe(it)),
        [false, false, false, true, true, false]
    );
}

#[test]
fn a_rule_can_be_limited_to_some_qos_levels_or_to_retained_messages() {
    let acl = json!([
        {"permission": "deny", "action": "publish", "topic": "t", "retain": true},
        {"permission": "allow", "action": "all", "topic": "t", "qos": [0, 1]},
    ]);
    let permissions = claimed(acl, None);
    assert!(permissions.may_publish_as(b"t", QoS::AtLeastOnce, false));
    assert!(!permissions.may_publish_as(b"t", QoS::AtLeastOnce, true));
    assert!(!permissions.may_publish_as(b"t", QoS::ExactlyOnce, false));
    assert!(permissions.may_subscribe_at(b"t", QoS::AtMostOnce) && permissions.may_receive(b"t"));
    assert!(!permissions.may_subscribe_at(b"t", QoS::ExactlyOnce));
    assert!(!permissions.may_publish(b"t") && !permissions.may_subscribe(b"t"));
}

#[test]
fn an_eq_rule_is_about_one_filter_spelled_exactly_so() {
    let only = claimed(json!([{"permission": "allow", "action": "all", "topic": "eq t/#"}]), None);
    assert!(only.may_subscribe(b"t/#") && only.may_receive(b"t/1"));
    assert!(!only.may_subscribe(b"t/1") && !only.may_publish(b"t/1"));
    let acl = json!([
        {"permission": "deny", "action": "all", "topic": "eq #"},
        {"permission": "allow", "action": "all", "topic": "#"},
    ]);
    let all_but = claimed(acl, None);
    assert!(
        !all_but.may_subscribe(b"#") && all_but.may_subscribe(b"t/#") && all_but.may_receive(b"t")
    );
}

#[test]
fn a_token_whose_rules_cannot_all_be_enforced_is_refused() {
    let policy = load(hs256()).unwrap();
    let rule = |field: &str, value: Value| {
        let mut rule = json!({"permission": "deny", "action": "all", "topic": "t"});
        rule[field] = value;
        json!([rule])
    };
    for acl in [
        rule("ipaddr", json!("192.0.2.0/24")),
        rule("topic", json!("t/${client_attrs.group}")),
        rule("topic", json!("t/#/x")),
        rule("qos", json!([3])),
        rule("action", json!("read")),
        json!({"publish": ["t"]}),
        json!("t"),
        Value::Null,
    ] {
        let token = sign(json!({"sub": "alice", "acl": acl}));
        assert_eq!(fault(&policy, &token), Some(TokenFault::MalformedAcl), "{acl}");
    }
}
