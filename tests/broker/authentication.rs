//! Passwords, tokens, and who owns a session.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;
use ringmq_codec::{ReasonCode, Version};
use serde_json::{Value, json};

use crate::protocol::VERSIONS;
use crate::support::{
    Broker, Incoming, Launcher, Login, Message, assert_contains, open_socket, park, wait_for,
};

/// Written by `mosquitto_passwd`: alice with PBKDF2, bob with SHA-512, and a user named `x/#`.
pub const PASSWORDS: &str = include_str!("fixtures/mosquitto.passwd");
const TOKEN_SECRET: &str = "a secret of at least thirty-two bytes";

pub fn with_passwords() -> Launcher {
    Broker::launcher().file("passwords", PASSWORDS).set("auth.password_file=passwords")
}

pub fn with_tokens(launcher: Launcher) -> Launcher {
    launcher.file("jwt-secret", TOKEN_SECRET).set("auth.jwt.secret_file=jwt-secret")
}

/// Logs in as alice or bob.
pub fn as_user(broker: &Broker, user: &str, client_id: &str) -> Login {
    broker.client(client_id).user(user, &format!("{user}-secret"))
}

fn sign(header: Value, claims: Value, secret: &str) -> String {
    let parts = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let signed = parts.join(".");
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&key, signed.as_bytes())))
}

pub fn token(claims: Value) -> String {
    sign(json!({"alg": "HS256"}), claims, TOKEN_SECRET)
}

pub fn now_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

#[test]
fn users_of_mosquittos_file_log_in_and_nobody_else() {
    let broker = with_passwords().start();
    for version in VERSIONS {
        let login = broker.client("client").version(version);
        // The id belongs to one user until the broker has seen that user leave.
        login.clone().user("alice", "alice-secret").connect().disconnect();
        login.clone().user("bob", "bob-secret").connect().disconnect();
        for (user, password) in [("alice", "bob-secret"), ("alice", ""), ("eve", "alice-secret")] {
            let code = login.clone().user(user, password).refusal();
            assert_eq!(code, ReasonCode::BAD_USER_NAME_OR_PASSWORD, "{user}:{password}");
        }
        assert_eq!(login.refusal(), ReasonCode::NOT_AUTHORIZED);
    }
}

#[test]
fn a_listener_that_allows_anonymous_clients_still_refuses_a_wrong_password() {
    let broker = with_passwords().set("listeners.0.allow_anonymous=true").start();
    broker.connect("anonymous").ping();
    let wrong = broker.client("client").user("alice", "guess");
    assert_eq!(wrong.refusal(), ReasonCode::BAD_USER_NAME_OR_PASSWORD);
}

#[test]
fn packets_behind_a_refused_connect_are_not_handled() {
    let broker = with_passwords().start();
    let mut subscriber = as_user(&broker, "alice", "subscriber").connect();
    subscriber.subscribe("t");
    let login = broker.client("stranger").user("bob", "guess").will(Message::new("t", "will"));
    let mut bytes = login.to_vec();
    Message::new("t", "unwanted").qos(0).as_publish().encode(Version::V5, &mut bytes);
    let mut stranger = login.open();
    stranger.send_bytes(&bytes);
    while stranger.next() != Incoming::Closed {}
    subscriber.publish(Message::new("t", "end"));
    assert!(subscriber.receive_until_end().is_empty());
}

#[test]
fn only_a_valid_token_logs_in() {
    let broker = with_tokens(Broker::launcher()).start();
    let claims = json!({"sub": "carol", "exp": now_seconds() + 3600});
    broker.client("client").user("carol", &token(claims.clone())).connect().ping();
    for (fault, user, token) in [
        ("expired", "carol", token(json!({"sub": "carol", "exp": now_seconds() - 3600}))),
        ("another key", "carol", sign(json!({"alg": "HS256"}), claims.clone(), "another secret")),
        ("another algorithm", "carol", sign(json!({"alg": "none"}), claims.clone(), TOKEN_SECRET)),
        ("another user", "dave", token(claims)),
        ("no token", "carol", "password".into()),
    ] {
        let code = broker.client("client").user(user, &token).refusal();
        assert_eq!(code, ReasonCode::BAD_USER_NAME_OR_PASSWORD, "{fault}");
    }
}

#[test]
fn a_connection_ends_when_its_token_expires() {
    let broker = with_tokens(Broker::launcher()).start();
    let mut client = wait_for("a login before the token expires", || {
        let token = token(json!({"sub": "carol", "exp": now_seconds() + 3}));
        let login = broker.client("client").user("carol", &token);
        login.connect_over(open_socket(broker.listener(0))).ok()
    });
    client.expect_disconnect(ReasonCode::MAXIMUM_CONNECT_TIME);
}

#[test]
fn a_user_cannot_take_over_or_inherit_another_users_session() {
    let broker = with_passwords().set("listeners.0.allow_anonymous=true").start();
    let assert_others_are_refused = |broker: &Broker| {
        for login in [as_user(broker, "bob", "device"), broker.client("device")] {
            assert_eq!(login.refusal(), ReasonCode::NOT_AUTHORIZED);
            assert_eq!(login.persistent().refusal(), ReasonCode::NOT_AUTHORIZED);
        }
        let wrong = broker.client("device").user("alice", "guess");
        assert_eq!(wrong.refusal(), ReasonCode::BAD_USER_NAME_OR_PASSWORD);
    };
    let owner = as_user(&broker, "alice", "device").persistent();
    let mut device = owner.connect();
    assert_others_are_refused(&broker);
    device.ping();
    park(&owner, "private");
    broker.connect("publisher").publish(Message::new("private", "for alice"));
    assert_others_are_refused(&broker);

    let broker = broker.crash().shards(3).start();
    assert_others_are_refused(&broker);
    let mut device = as_user(&broker, "alice", "device").persistent().connect();
    assert_eq!(device.receive().text(), "for alice");
}

#[test]
fn an_open_listener_off_loopback_is_refused_at_start() {
    let refusal = Broker::launcher().mqtt("0.0.0.0:0").refusal();
    assert_contains(&refusal, "0.0.0.0:0");
    assert_contains(&refusal, "allow_anonymous = true");
    let check = ["check", "--mqtt", "0.0.0.0:1883", "--set", "listeners.0.allow_anonymous=true"];
    Broker::launcher().run(&check).success();
}

#[test]
fn no_secret_and_no_forged_line_reaches_the_log() {
    let launcher = with_tokens(with_passwords()).file("keys", "robot:robot-secret\n");
    let broker = launcher.args(&["--api-keys", "keys"]).set("log.level=debug").start();
    let (valid, expired) =
        (token(json!({"sub": "carol"})), token(json!({"sub": "carol", "exp": 1})));
    let mut faulty = as_user(&broker, "alice", "a\nFORGED \u{1b}[2J").connect();
    faulty.send_bytes(b"\x00\x00");
    faulty.expect_disconnect(ReasonCode::MALFORMED_PACKET);
    broker.client("b").user("carol", &valid).connect().disconnect();
    broker.client("c\nFORGED").user("carol\nFORGED", &expired).refusal();
    broker.client("d").user("bob", "mistyped-secret").refusal();

    let generated = ["api-key", "admin-password"]
        .map(|name| std::fs::read_to_string(broker.path("ringmq-data").join(name)).unwrap());
    let [key, password] = generated.each_ref().map(|text| text.trim().rsplit(':').next().unwrap());
    for (key, status) in [("robot:robot-secret", 200), ("robot:wrong-secret", 401)] {
        assert_eq!(broker.http().with_key(key).get("/api/v5/stats").status, status);
    }
    for (password, status) in [(password, 200), ("wrong-secret", 401)] {
        let login = json!({"username": "admin", "password": password});
        assert_eq!(broker.http().post("/api/v5/login", &login).status, status);
    }
    broker.write("passwords", "alice:plain-secret\n");
    broker.ctl(&["reload"]).failure();

    let log = broker.log();
    for secret in ["-secret", TOKEN_SECRET, &valid, &expired, key, password, "\nFORGED", "\u{1b}"] {
        assert!(!log.contains(secret), "{secret:?} is in:\n{log}");
    }
}
