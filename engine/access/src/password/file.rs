//! Checking a password against the file's `user:hash` lines.

use std::sync::{Arc, LazyLock, OnceLock};

use indexmap::IndexMap;
use ring::hmac;
use subtle::ConstantTimeEq;

use super::hash::{HashKind, PasswordHash, Pbkdf2Key};
use super::random_bytes;
use crate::identity::Fingerprint;
use crate::text::{self, LineError};

/// Keys the remembered passwords. It exists only in this process's memory.
static PROCESS_KEY: LazyLock<hmac::Key> =
    LazyLock::new(|| hmac::Key::new(hmac::HMAC_SHA256, &random_bytes::<32>()));

/// A parsed password file.
pub struct PasswordFile {
    entries: IndexMap<Box<str>, Entry, ahash::RandomState>,
}

struct Entry {
    line: usize,
    hash: PasswordHash,
    /// The fingerprint of the first hash that this password had. It outlasts a new salt.
    password_id: Fingerprint,
    remembered: OnceLock<Arc<Remembered>>,
}

/// What is kept of a password once it has been right. Neither part gives the password back.
struct Remembered {
    /// A fast digest, so that a reconnect needs no hashing.
    digest: [u8; 32],
    /// Tells whether a new hash is of the same password.
    key: Pbkdf2Key,
}

impl PasswordFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, LineError> {
        let mut entries = IndexMap::default();
        text::for_each_entry(bytes, |text, line| {
            let (user, hash) = text.split_once(':').ok_or("expected user:hash")?;
            // Mosquitto skips further fields. A hash among them is a line that lost its ending.
            let (hash, further_fields) = hash.split_once(':').unwrap_or((hash, ""));
            if further_fields.contains('$') {
                return Err("expected one user:hash on each line, and no colon in a name".into());
            }
            let (user, hash) = (user.trim(), hash.trim());
            if user.is_empty() {
                return Err("the user name is empty".into());
            }
            let password_id = Fingerprint::of(hash.as_bytes());
            let hash = PasswordHash::parse(hash)?;
            let entry = Entry { line, hash, password_id, remembered: OnceLock::new() };
            match entries.insert(user.into(), entry) {
                Some(first) => {
                    Err(format!("this user is already on line {}; keep one", first.line))
                }
                None => Ok(()),
            }
        })?;
        Ok(Self { entries })
    }

    /// The user names, in the file's order.
    pub fn users(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(|user| &**user)
    }

    pub(crate) fn contains(&self, user: &str) -> bool {
        self.entries.contains_key(user)
    }

    pub(super) fn lines_by_user(&self) -> impl Iterator<Item = (&str, usize)> {
        self.entries.iter().map(|(user, entry)| (&**user, entry.line))
    }

    /// Whether the user's line is a hash of this kind, and of this password.
    pub(super) fn holds(&self, user: &str, password: &[u8], kind: HashKind) -> bool {
        self.entries.get(user).is_some_and(|it| it.hash.is_of(kind) && it.hash.verify(password))
    }

    pub(crate) fn password_id(&self, user: &str) -> Option<Fingerprint> {
        Some(self.entries.get(user)?.password_id)
    }

    /// The password's id, if it is right.
    pub(crate) fn verify(&self, user: &str, password: &[u8]) -> Option<Fingerprint> {
        let (entry, is_own) = self.entry_or_decoy(user)?;
        let digest = entry.digest(password);
        if !(is_own && entry.remembers(&digest)) {
            let is_right = std::hint::black_box(entry.hash.verify(password));
            if !(is_right && is_own) {
                return None;
            }
            let key = Pbkdf2Key::new(password);
            entry.remembered.get_or_init(|| Arc::new(Remembered { digest, key }));
        }
        Some(entry.password_id)
    }

    /// Whether [`verify`](Self::verify) would accept this without hashing.
    pub(crate) fn remembers(&self, user: &str, password: &[u8]) -> bool {
        self.entry_or_decoy(user)
            .is_some_and(|(entry, is_own)| entry.remembers(&entry.digest(password)) && is_own)
    }

    /// Takes over what `former` knows of each user whose password is the same.
    pub(crate) fn remember_from(&mut self, former: &Self) {
        for (user, entry) in &mut self.entries {
            let Some(former) = former.entries.get(user) else { continue };
            let is_same = entry.hash == former.hash
                || former.remembered.get().is_some_and(|it| entry.hash.verify_key(&it.key));
            if is_same {
                entry.password_id = former.password_id;
                entry.remembered = former.remembered.clone();
            }
        }
    }

    /// An unknown name borrows some user's hash, the same one each time. It then costs what a wrong
    /// password costs, even in a file that mixes cheap and dear hashes.
    fn entry_or_decoy(&self, user: &str) -> Option<(&Entry, bool)> {
        let draw = hmac::sign(&PROCESS_KEY, user.as_bytes());
        let draw = usize::from_le_bytes(*draw.as_ref().first_chunk()?);
        let decoy = &self.entries[draw.checked_rem(self.entries.len())?];
        Some(self.entries.get(user).map_or((decoy, false), |entry| (entry, true)))
    }
}

impl Entry {
    fn digest(&self, password: &[u8]) -> [u8; 32] {
        let mut context = hmac::Context::with_key(&PROCESS_KEY);
        context.update(&self.password_id.0);
        context.update(password);
        context.sign().as_ref().try_into().expect("the length of SHA-256")
    }

    fn remembers(&self, digest: &[u8; 32]) -> bool {
        self.remembered.get().is_some_and(|known| known.digest.ct_eq(digest).into())
    }
}
