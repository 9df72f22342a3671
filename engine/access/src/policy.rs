//! The loaded files, and the order in which a login meets them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::acl::{AclFile, Permissions};
use crate::identity::{Identity, Proof};
use crate::jwt::{self, TokenVerifier};
use crate::login::{CertificateUse, Denial, Login};
use crate::password::PasswordFile;
use crate::settings::{AccessSettings, DenyAction};
use crate::text::{self, LoadError};

/// Everything that decides access. Share it in an `Arc` and replace it whole on a reload.
///
/// The default has no files: it admits whomever the listener admits, to every topic.
#[derive(Default)]
pub struct Policy {
    passwords: Option<Arc<PasswordFile>>,
    tokens: Option<Arc<TokenVerifier>>,
    acl: Option<Arc<AclFile>>,
    deny_action: DenyAction,
}

/// How one login gets its answer.
enum Method<'a> {
    Decided(Result<Option<&'a str>, Denial>),
    Password { file: &'a PasswordFile, user: &'a str, password: &'a [u8] },
    Token { verifier: &'a TokenVerifier, token: &'a [u8] },
}

impl Policy {
    /// Reads the files that `settings` names. Users whose password is the same stay in, and need no
    /// hashing again. It hashes once for each user who has logged in and whose line has changed.
    pub fn reload(&self, settings: &AccessSettings) -> Result<Self, LoadError> {
        let (policy, faults) = self.reload_each(settings);
        faults.into_iter().next().map_or(Ok(policy), Err)
    }

    /// Like [`reload`](Self::reload), but a bad file holds no other back: what this policy has in its
    /// place stays. So `settings` must be the ones that this policy was loaded with.
    pub fn reload_each(&self, settings: &AccessSettings) -> (Self, Vec<LoadError>) {
        let AccessSettings { password_file, acl_file, jwt, deny_action } = settings;
        let passwords = password_file.as_deref().map(|path| self.reload_passwords(path));
        let tokens = jwt.as_ref().map(TokenVerifier::load);
        let acl = acl_file.as_ref().map(|path| text::load(path, AclFile::parse));
        let mut faults = Vec::new();
        let policy = Self {
            passwords: new_or_former(passwords, &self.passwords, &mut faults),
            tokens: new_or_former(tokens, &self.tokens, &mut faults),
            acl: new_or_former(acl, &self.acl, &mut faults),
            deny_action: *deny_action,
        };
        (policy, faults)
    }

    /// Whether a password file or JWT is configured.
    pub fn authenticates(&self) -> bool {
        self.passwords.is_some() || self.tokens.is_some()
    }

    /// Whether the password file has this user. `None` without a file.
    pub fn has_user(&self, user: &str) -> Option<bool> {
        Some(self.passwords.as_ref()?.contains(user))
    }

    pub fn accepts_tokens(&self) -> bool {
        self.tokens.is_some()
    }

    pub fn deny_action(&self) -> DenyAction {
        self.deny_action
    }

    /// `now_ms` counts from the Unix epoch. A listener may admit a [`Denial::Anonymous`] all the same.
    pub fn authenticate(&self, login: &Login, now_ms: u64) -> Result<Identity, Denial> {
        match self.method(login) {
            Method::Decided(user) => Ok(user?.map_or_else(Identity::anonymous, Identity::named)),
            Method::Password { file, user, password } => {
                let password_id = file.verify(user, password).ok_or(Denial::WrongCredentials)?;
                Ok(Identity::verified(Some(user), Proof::Password { password_id }))
            }
            Method::Token { verifier, token } => Ok(verifier.verify(token, login, now_ms)?),
        }
    }

    /// Whether [`authenticate`](Self::authenticate) would hash a password, check a public-key
    /// signature or read a long token. Once false for a login, it stays false on this policy.
    pub fn is_slow(&self, login: &Login) -> bool {
        match self.method(login) {
            Method::Decided(_) => false,
            Method::Password { file, user, password } => !file.remembers(user, password),
            Method::Token { verifier, token } => verifier.is_slow(token),
        }
    }

    /// Whether the password or the token key that proved this identity is still in force.
    /// Expiry is the caller's to watch: see [`Identity::expires_at_ms`].
    pub fn is_still_valid(&self, identity: &Identity) -> bool {
        match identity.proof() {
            None | Some(Proof::External) => true,
            Some(Proof::Password { password_id }) => {
                let entry = self.passwords.as_ref().zip(identity.user());
                entry.and_then(|(file, user)| file.password_id(user)) == Some(*password_id)
            }
            Some(Proof::Token { key, .. }) => {
                self.tokens.as_ref().is_some_and(|tokens| tokens.has_key(*key))
            }
        }
    }

    /// `client_id` is the session's, after any assignment by the broker.
    pub fn permissions(&self, identity: &Identity, client_id: &str) -> Permissions {
        Permissions::new(self.acl.as_deref(), identity, client_id)
    }

    fn reload_passwords(&self, path: &Path) -> Result<PasswordFile, LoadError> {
        let mut file = text::load(path, PasswordFile::parse)?;
        if let Some(former) = &self.passwords {
            file.remember_from(former);
        }
        Ok(file)
    }

    fn method<'a>(&'a self, login: &Login<'a>) -> Method<'a> {
        if login.certificate_name == Some("") && login.certificate_use != CertificateUse::Ignore {
            return Method::Decided(Err(Denial::NamelessCertificate));
        }
        if let Some(user) = login.certificate_name_as(CertificateUse::UserName) {
            return Method::Decided(Ok(Some(user)));
        }
        if !self.authenticates() && login.certificate_name.is_some() {
            return Method::Decided(Ok(login.certificate_name_as(CertificateUse::ClientId)));
        }
        // Some clients cannot leave a field out, and send it empty.
        let user = login.user_name.unwrap_or_default();
        let password = login.password.unwrap_or_default();
        match (&self.passwords, &self.tokens) {
            _ if user.is_empty() && password.is_empty() => Method::Decided(Err(Denial::Anonymous)),
            (None, None) => Method::Decided(Err(Denial::Anonymous)),
            (Some(_), Some(verifier)) if jwt::looks_like_token(password) => {
                Method::Token { verifier, token: password }
            }
            (Some(file), _) => Method::Password { file, user, password },
            (None, Some(verifier)) => Method::Token { verifier, token: password },
        }
    }
}

/// `loaded` is `None` if the settings name no such file.
fn new_or_former<T>(
    loaded: Option<Result<T, LoadError>>,
    former: &Option<Arc<T>>,
    faults: &mut Vec<LoadError>,
) -> Option<Arc<T>> {
    match loaded? {
        Ok(new) => Some(Arc::new(new)),
        Err(fault) => {
            faults.push(fault);
            former.clone()
        }
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Policy")
            .field("users", &self.passwords.as_ref().map(|file| file.users().count()))
            .field("has_jwt", &self.tokens.is_some())
            .field("has_acl", &self.acl.is_some())
            .finish()
    }
}
