//! What a login proved.

use std::fmt;
use std::sync::Arc;

use ring::digest;

use crate::acl::ClaimedRules;

/// Who a client has proved to be. One pointer wide.
#[derive(Clone, Default)]
pub struct Identity(Option<Arc<Verified>>);

struct Verified {
    user: Option<Box<str>>,
    proof: Proof,
}

pub(crate) enum Proof {
    /// Vouched for outside the policy, as by a certificate.
    External,
    Password {
        password_id: Fingerprint,
    },
    Token {
        key: Fingerprint,
        expires_at_ms: Option<u64>,
        rules: Option<ClaimedRules>,
    },
}

impl Identity {
    pub fn anonymous() -> Self {
        Self(None)
    }

    /// A user whom the caller vouches for, such as the owner of a stored session. No reload
    /// revokes it.
    pub fn named(user: &str) -> Self {
        Self::verified(Some(user), Proof::External)
    }

    pub(crate) fn verified(user: Option<&str>, proof: Proof) -> Self {
        Self(Some(Arc::new(Verified { user: user.map(Into::into), proof })))
    }

    /// The verified user name. A name that the client merely claimed never appears here.
    pub fn user(&self) -> Option<&str> {
        self.0.as_ref()?.user.as_deref()
    }

    /// Whether the password file proved it.
    pub fn has_password(&self) -> bool {
        matches!(self.proof(), Some(Proof::Password { .. }))
    }

    /// When the client's token expires, in milliseconds since the Unix epoch.
    pub fn expires_at_ms(&self) -> Option<u64> {
        match self.proof()? {
            Proof::Token { expires_at_ms, .. } => *expires_at_ms,
            _ => None,
        }
    }

    pub(crate) fn token_rules(&self) -> Option<&ClaimedRules> {
        match self.proof()? {
            Proof::Token { rules, .. } => rules.as_ref(),
            _ => None,
        }
    }

    pub(crate) fn proof(&self) -> Option<&Proof> {
        Some(&self.0.as_ref()?.proof)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Identity")
            .field("user", &self.user())
            .field("expires_at_ms", &self.expires_at_ms())
            .finish()
    }
}

/// Tells whether a hash or a key is the same after a reload, without keeping it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fingerprint(pub [u8; digest::SHA256_OUTPUT_LEN]);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        let mut fingerprint = [0; _];
        fingerprint.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
        Self(fingerprint)
    }
}
