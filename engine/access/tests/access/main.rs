mod acl;
mod editing;
mod files;
mod logins;
mod public_keys;
mod token_rules;
mod tokens;

use std::fs;
use std::path::{Path, PathBuf};

use ringmq_access::{AccessSettings, Denial, Identity, LoadError, Login, Permissions, Policy};
use ringmq_codec::QoS;
use tempfile::NamedTempFile;

const NOW_MS: u64 = 1_800_000_000_000;
const LEVELS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];

/// The answer at every QoS, retained or not. It must be the same for all.
fn may_publish(permissions: &Permissions, topic: &[u8]) -> bool {
    let answers =
        LEVELS.map(|qos| [false, true].map(|it| permissions.may_publish_as(topic, qos, it)));
    the_same(answers.as_flattened())
}

/// The answer at every QoS. It must be the same for all.
fn may_subscribe(permissions: &Permissions, filter: &[u8]) -> bool {
    the_same(&LEVELS.map(|qos| permissions.may_subscribe_at(filter, qos)))
}

fn the_same(answers: &[bool]) -> bool {
    assert!(answers.iter().all(|&answer| answer == answers[0]), "{answers:?}");
    answers[0]
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/access/fixtures").join(name)
}

fn file_holding(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    file
}

fn password_settings(path: impl AsRef<Path>) -> AccessSettings {
    AccessSettings { password_file: Some(path.as_ref().into()), ..Default::default() }
}

fn load_passwords(path: impl AsRef<Path>) -> Result<Policy, LoadError> {
    Policy::default().reload(&password_settings(path))
}

fn load_acl(content: impl AsRef<[u8]>) -> Result<Policy, LoadError> {
    let file = file_holding(content);
    Policy::default()
        .reload(&AccessSettings { acl_file: Some(file.path().into()), ..Default::default() })
}

fn login<'a>(user: &'a str, password: &'a str) -> Login<'a> {
    let (user_name, password) = (Some(user), Some(password.as_bytes()));
    Login { client_id: "client", user_name, password, ..Default::default() }
}

fn log_in(policy: &Policy, user: &str, password: &str) -> Result<Identity, Denial> {
    policy.authenticate(&login(user, password), NOW_MS)
}

/// The verified user name that a login ends with.
fn user_of(policy: &Policy, login: Login) -> Result<Option<String>, Denial> {
    Ok(policy.authenticate(&login, NOW_MS)?.user().map(Into::into))
}
