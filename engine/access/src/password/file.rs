//! Checking a password against the file's `user:hash` lines.

use std::sync::{LazyLock, OnceLock};

use indexmap::IndexMap;
use ring::hmac;
use subtle::ConstantTimeEq;

use super::hash::PasswordHash;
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
    fingerprint: Fingerprint,
    /// A fast digest of the password, once it has been right, so a reconnect needs no hashing.
    remembered: OnceLock<hmac::Tag>,
}

impl PasswordFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, LineError> {
        let mut entries = IndexMap::default();
        text::for_each_entry(bytes, |text, line| {
            let (user, hash) = text.split_once(':').ok_or("expected user:hash")?;
            let (user, hash) = (user.trim(), hash.trim());
            if user.is_empty() {
                return Err("the user name is empty".into());
            }
            let fingerprint = Fingerprint::of(hash.as_bytes());
            let hash = PasswordHash::parse(hash)?;
            let entry = Entry { line, hash, fingerprint, remembered: OnceLock::new() };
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

    pub(crate) fn fingerprint(&self, user: &str) -> Option<Fingerprint> {
        Some(self.entries.get(user)?.fingerprint)
    }

    /// The fingerprint of the user's hash, if the password is right.
    pub(crate) fn verify(&self, user: &str, password: &[u8]) -> Option<Fingerprint> {
        let (entry, is_own) = self.entry_or_decoy(user)?;
        let digest = entry.digest(password);
        if !(is_own && entry.remembers(&digest)) {
            let is_right = std::hint::black_box(entry.hash.verify(password));
            if !(is_right && is_own) {
                return None;
            }
            entry.remembered.get_or_init(|| digest);
        }
        Some(entry.fingerprint)
    }

    /// Whether [`verify`](Self::verify) would accept this without hashing.
    pub(crate) fn remembers(&self, user: &str, password: &[u8]) -> bool {
        self.entry_or_decoy(user)
            .is_some_and(|(entry, is_own)| entry.remembers(&entry.digest(password)) && is_own)
    }

    pub(crate) fn remember_from(&self, old: &Self) {
        for (user, entry) in &self.entries {
            let unchanged =
                old.entries.get(user).filter(|old| old.fingerprint == entry.fingerprint);
            if let Some(&digest) = unchanged.and_then(|old| old.remembered.get()) {
                entry.remembered.get_or_init(|| digest);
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
    fn digest(&self, password: &[u8]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&PROCESS_KEY);
        context.update(&self.fingerprint.0);
        context.update(password);
        context.sign()
    }

    fn remembers(&self, digest: &hmac::Tag) -> bool {
        self.remembered.get().is_some_and(|known| known.as_ref().ct_eq(digest.as_ref()).into())
    }
}
