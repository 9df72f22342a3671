use std::fs;

use ringmq_access::JwtSettings;

use crate::*;

/// The fixture as editors and people really save it.
fn variants(name: &str) -> Vec<String> {
    let text = fs::read_to_string(fixture(name)).unwrap();
    vec![
        format!("\u{feff}{text}"),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        text.replace('\n', " \t\n"),
        text.replace('\n', "\n  "),
        format!("\n \n{text}\n\n"),
        text.trim_end().into(),
    ]
}

#[test]
fn a_password_file_reads_the_same_however_it_was_saved() {
    for text in variants("mosquitto.passwd") {
        let policy = load_passwords(file_holding(&text).path()).unwrap();
        assert!(log_in(&policy, "legacy", "old secret").is_ok(), "{text:?}");
        assert!(log_in(&policy, "zoë smith", "pä:ss wörd").is_ok(), "{text:?}");
    }
}

#[test]
fn fields_after_a_hash_are_skipped_as_in_mosquitto() {
    let text = fs::read_to_string(fixture("mosquitto.passwd")).unwrap().replace('\n', ":hall 3\n");
    assert!(
        log_in(&load_passwords(file_holding(text).path()).unwrap(), "alice", "wonderland").is_ok()
    );
}

#[test]
fn an_acl_file_reads_the_same_however_it_was_saved() {
    let spread = "user\talice\ntopic  write \t living room/lamp\npattern\tusers/%u/#\npattern deny  users/%u/quota";
    for text in variants("sample.acl").into_iter().chain([spread.into()]) {
        let alice = load_acl(&text).unwrap().permissions(&Identity::named("alice"), "lamp");
        assert!(
            may_publish(&alice, b"living room/lamp") && may_publish(&alice, b"users/alice"),
            "{text:?}"
        );
        assert!(!may_publish(&alice, b"users/alice/quota"), "{text:?}");
    }
}

#[test]
fn a_key_file_reads_the_same_however_it_was_saved() {
    for (algorithm, key, token) in tokens::signed_elsewhere() {
        for text in variants(&key) {
            let policy =
                tokens::load(tokens::settings(algorithm, file_holding(&text).path())).unwrap();
            assert!(log_in(&policy, "alice", &token).is_ok(), "{text:?}");
        }
    }
}

#[test]
fn a_bad_password_line_is_named_and_never_quoted() {
    let good = fs::read_to_string(fixture("mosquitto.passwd")).unwrap();
    let alice = good.lines().nth(1).unwrap();
    for (line, cause) in [
        ("hunter2", "expected user:hash"),
        ("bob:hunter2", "expected a $6$, $7$ or $argon2id$ hash"),
        ("bob:$2b$12$hunter2", "expected a $6$, $7$ or $argon2id$ hash"),
        (":$6$hunter2$hunter2", "the user name is empty"),
        ("bob:$7$0$hunter2$hunter2", "the iteration count must be"),
        ("bob:$7$101$hunter2!$hunter2", "the salt or the hash is not base64"),
        ("bob:$6$hunter22$hunter22", "the salt or the hash has the wrong length"),
        ("bob:$argon2id$v=19$m=999999999,t=1,p=1$hunter2$hunter2", "expected Argon2 costs"),
        ("bob:$6$hunter2$hunter2carol:$6$hunter2$hunter2", "expected one user:hash on each line"),
        (alice, "this user is already on line 2"),
    ] {
        let file = file_holding(format!("{good}\n{line}\n"));
        let message = load_passwords(&file).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("{}, line 5: {cause}", file.path().display())),
            "{message}"
        );
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_bad_acl_line_is_named() {
    let cases: [(&[u8], _); _] = [
        (b"topics read a", "expected user, topic or pattern"),
        (b"user", "the user name is missing"),
        (b"topic deny", "the topic is missing"),
        (b"topic Deny a", "expected read, write, readwrite or deny"),
        (b"topic deny a/#/b", "'#' is not the last level"),
        (b"pattern deny a/%u+", "a wildcard shares its level"),
        (b"pattern deny $%u/a", "a first level that starts with $"),
        (b"user bob # the admin", "a comment needs a line of its own"),
        (b"topic deny a # secret", "a comment needs a line of its own"),
        (b"topic deny caf\xe9", "not UTF-8"),
        (b"# old Mac\rtopic deny a", "holds a control character"),
    ];
    for (line, cause) in cases {
        let message = load_acl([b"topic #\n\n", line].concat()).unwrap_err().to_string();
        assert!(message.contains(&format!(", line 3: {cause}")), "{message}");
    }
}

#[test]
fn a_missing_file_is_named() {
    let message = load_passwords(fixture("absent")).unwrap_err().to_string();
    assert!(message.starts_with("cannot read") && message.contains("fixtures/absent"), "{message}");
}

#[test]
fn a_key_that_could_never_be_right_is_refused_at_the_start() {
    use ringmq_access::JwtAlgorithm::*;
    let key = |name| fs::read_to_string(fixture(name)).unwrap();
    for (algorithm, content, cause) in [
        (HS256, "hunter2".into(), "at least 32 bytes"),
        (HS256, format!("# comment\n{}", key("jwt/secret.txt")), "the file's only line"),
        (HS256, key("jwt/rsa.pem"), "this is a PEM key"),
        (RS256, key("jwt/rsa.pem").replace("PUBLIC", "PRIVATE"), "this is a private key"),
        (HS256, "hunter2\u{1}".repeat(8), "write a binary one in base64"),
        (RS256, key("jwt/p256.pem"), "set auth.jwt.algorithm to ES256"),
        (ES256, key("jwt/p384.pem"), "set auth.jwt.algorithm to ES384"),
        (EdDSA, "hunter2".into(), "expected a public key in PEM form"),
    ] {
        let file = file_holding(content);
        let message =
            tokens::load(tokens::settings(algorithm, file.path())).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
    let keyless = tokens::load(JwtSettings::default()).unwrap_err().to_string();
    assert!(keyless.contains("HS256 needs secret_file"), "{keyless}");
}
