//! The files that hold credentials. Keys are EMQX's `key:secret[:role[:scope,scope]]` lines.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use ahash::AHashMap;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::access::{Grant, Role, Scopes};
use super::secret::{Secret, random_text};
use crate::{GatewayError, files};

/// In the data directory: the generated administrator key, as one `key:secret` line.
pub const API_KEY_FILE: &str = "api-key";
/// In the data directory: the password of the login user `admin`.
pub const ADMIN_PASSWORD_FILE: &str = "admin-password";

/// Bytes in `key:secret`.
const PAIR_SIZE_MAX: usize = 512;

/// A hash of a key's name, so that a request can remember its key without a copy or a shared count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyId(u64);

#[derive(Debug, PartialEq)]
struct Key {
    id: KeyId,
    secret: Secret,
    grant: Grant,
}

type KeyMap = AHashMap<Box<[u8]>, Key>;

/// Every API key, and the login password beside them.
#[derive(Debug)]
pub struct ApiKeys {
    keys: KeyMap,
    names: AHashMap<KeyId, String>,
    pub(super) admin_password: Secret,
}

impl ApiKeys {
    /// Checks a key file and counts its keys. Nothing is written.
    pub fn check_file(path: &Path) -> Result<usize, GatewayError> {
        Ok(read_keys(path)?.len())
    }

    pub(crate) fn load(directory: &Path, keys_file: Option<&Path>) -> Result<Self, GatewayError> {
        let mut keys = keys_file.map(read_keys).transpose()?.unwrap_or_default();

        // `ringmq ctl` uses the generated key, so it holds beside any key file.
        let path = directory.join(API_KEY_FILE);
        generate_if_missing(&path, "API key", || format!("ringmq:{}", random_text()))?;
        for (name, key) in read_keys(&path)? {
            if keys.insert(name, key).is_some() {
                let cause = "the API keys file has a key of the same name; rename one".into();
                return Err(GatewayError::Content { path, cause });
            }
        }

        let path = directory.join(ADMIN_PASSWORD_FILE);
        generate_if_missing(&path, "password for the user admin", random_text)?;
        let text = files::read(&path)?;
        let password = text.trim();
        if password.is_empty() || password.contains(char::is_control) {
            let cause = "expected a password on one line; delete the file to get a new one".into();
            return Err(GatewayError::Content { path, cause });
        }
        let names = keys.iter().map(|(name, key)| (key.id, String::from_utf8_lossy(name).into()));
        Ok(Self { names: names.collect(), keys, admin_password: Secret::new(password) })
    }

    pub(super) fn name_of(&self, id: KeyId) -> Option<&str> {
        self.names.get(&id).map(String::as_str)
    }

    /// The key that the base64 text of HTTP Basic authentication names, and its grant if the
    /// secret is right.
    pub(super) fn find(&self, encoded: &[u8]) -> Option<(KeyId, Option<Grant>)> {
        let mut buffer = [0; PAIR_SIZE_MAX + 2];
        let len = BASE64_STANDARD.decode_slice(encoded, &mut buffer).ok()?;
        let (name, secret) = super::split_once(&buffer[..len], b':')?;
        self.keys.get(name).map(|key| (key.id, key.secret.matches(secret).then_some(key.grant)))
    }
}

fn generate_if_missing(
    path: &Path,
    what: &str,
    generate: impl FnOnce() -> String,
) -> Result<(), GatewayError> {
    if !files::exists(path)? {
        files::write(path, &(generate() + "\n"))?;
        tracing::info!("wrote a new {what} to {}", path.display());
    }
    Ok(())
}

fn read_keys(path: &Path) -> Result<KeyMap, GatewayError> {
    let error = |(line, cause)| GatewayError::Line { path: path.into(), line, cause };
    parse_keys(&files::read(path)?).map_err(error)
}

/// A repeated key takes its last line, as in EMQX.
fn parse_keys(text: &str) -> Result<KeyMap, (usize, &'static str)> {
    (1..)
        .zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| parse_line(line).map_err(|cause| (number, cause)))
        .collect()
}

/// A cause never quotes the line, since a misplaced part of it may be the secret.
fn parse_line(line: &str) -> Result<(Box<[u8]>, Key), &'static str> {
    let mut fields = line.split(':').map(str::trim);
    let (Some(name), Some(secret)) = (fields.next(), fields.next()) else {
        return Err("expected key:secret[:role[:scopes]]");
    };
    if name.is_empty() || secret.is_empty() {
        return Err("the key or the secret is empty");
    }
    let is_stray = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '"' | '\u{feff}');
    if name.contains(is_stray) || secret.contains(is_stray) {
        return Err("the key or the secret holds a space, a quote or an invisible character");
    }
    if name.len() + 1 + secret.len() > PAIR_SIZE_MAX {
        return Err("key:secret is longer than 512 bytes");
    }
    let role = fields.next().map_or(Some(Role::Administrator), by_name).ok_or(
        "the role is not administrator, viewer or publisher (a secret cannot hold a colon)",
    )?;
    let scopes = fields.next().map_or(Some(Scopes::ALL), parse_scopes).ok_or(
        "a scope is unknown; those in use are connections, publish, monitoring and system",
    )?;
    if fields.next().is_some() {
        return Err("there are more than four fields; scopes are separated by commas");
    }
    let id = KeyId(BuildHasherDefault::<DefaultHasher>::new().hash_one(name));
    Ok((
        name.as_bytes().into(),
        Key { id, secret: Secret::new(secret), grant: Grant { role, scopes } },
    ))
}

fn parse_scopes(list: &str) -> Option<Scopes> {
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(by_name).collect()
}

fn by_name<T: for<'de> Deserialize<'de>>(name: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(&name.to_ascii_lowercase())).ok()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::auth::Scope;

    fn grant_of(keys: &ApiKeys, pair: &str) -> Option<Grant> {
        keys.find(BASE64_STANDARD.encode(pair).as_bytes())?.1
    }

    fn load(text: &str) -> Result<ApiKeys, GatewayError> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("keys");
        fs::write(&path, text).unwrap();
        ApiKeys::load(directory.path(), Some(&path))
    }

    #[test]
    fn a_line_gives_a_role_and_scopes() {
        let keys = load("a:1\nb:2:viewer\nc:3:publisher:publish,audit\nd:4:viewer:\n").unwrap();
        let grant = |role, scopes| Some(Grant { role, scopes });
        let publish = Scopes::from_iter([Scope::Publish, Scope::Audit]);
        assert_eq!(grant_of(&keys, "a:1"), grant(Role::Administrator, Scopes::ALL));
        assert_eq!(grant_of(&keys, "b:2"), grant(Role::Viewer, Scopes::ALL));
        assert_eq!(grant_of(&keys, "c:3"), grant(Role::Publisher, publish));
        assert_eq!(grant_of(&keys, "d:4"), grant(Role::Viewer, Scopes::from_iter([])));
        for wrong in ["a:2", "a:", "a:11", "a", "e:1", "", &"a".repeat(600)] {
            assert_eq!(grant_of(&keys, wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let saved = "\u{feff}a : 1 \r\n\r\n#b:2\r\tc:3:Viewer: publish , system,\t";
        let mut keys = load(saved).unwrap().keys;
        keys.remove(b"ringmq".as_slice());
        assert_eq!(keys, parse_keys("a:1\nc:3:viewer:publish,system\n").unwrap());
    }

    #[test]
    fn a_bad_line_is_named_and_its_secret_is_not() {
        for line in ["hunter2", "k:", ":hunter2", "k:a:hunter2", "k:hunter2:", "k:hunter2 # note"]
            .into_iter()
            .chain(["k:hunter2:viewer:publsh", "k:hunter2:viewer:publish:system", "\"k:hunter2\""])
        {
            let message = load(&format!("a:1\n\n{line}\n")).unwrap_err().to_string();
            assert!(
                message.contains("keys, line 3: ") && !message.contains("hunter2"),
                "{message}"
            );
        }
    }

    #[test]
    fn the_longest_key_that_loads_also_logs_in() {
        let pair = format!("k:{}", "s".repeat(PAIR_SIZE_MAX - 2));
        assert!(grant_of(&load(&pair).unwrap(), &pair).is_some());
        assert!(load(&(pair + "s")).is_err());
    }

    #[test]
    fn generated_credentials_are_private_and_stay_the_same() {
        let directory = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| ApiKeys::load(directory.path(), None).unwrap());
        assert_eq!((&first.keys, &first.admin_password), (&second.keys, &second.admin_password));
        for name in [API_KEY_FILE, ADMIN_PASSWORD_FILE] {
            let mode = fs::metadata(directory.path().join(name)).unwrap().permissions().mode();
            assert_eq!(mode & 0o777, 0o600);
        }
    }
}
