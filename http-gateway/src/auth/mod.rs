//! API keys, logins and what each may do.
//!
//! Secrets are compared in constant time and never hashed, so a check costs a shard one look-up.

mod access;
mod keys;
mod lockout;
pub mod login;
mod secret;
mod tokens;

use std::sync::Mutex;
use std::time::Duration;

pub use access::{Access, Role, Scope};
use arc_swap::ArcSwap;
use hyper::StatusCode;
use keys::KeyId;
pub use keys::{ADMIN_PASSWORD_FILE, API_KEY_FILE, ApiKeys};
use lockout::Lockout;
use ringmq_model::Timestamp;
use tokens::{TokenId, Tokens};

use crate::ApiError;

/// Who sent a request. A key is known by its name, even if the secret is wrong.
#[derive(Clone, Copy)]
pub enum Caller {
    Unknown,
    Key(KeyId),
    LoggedIn(TokenId),
}

pub struct Authenticator {
    keys: ArcSwap<ApiKeys>,
    tokens: Tokens,
    lockout: Mutex<Lockout>,
}

impl Authenticator {
    pub fn new(keys: ApiKeys, token_lifetime: Duration) -> Self {
        Self {
            keys: ArcSwap::from_pointee(keys),
            tokens: Tokens::new(token_lifetime),
            lockout: Mutex::default(),
        }
    }

    /// A new password ends the logins made with the old one.
    pub fn replace_keys(&self, keys: ApiKeys) {
        let _no_login_meanwhile = self.lockout.lock();
        if self.keys.load().admin_password != keys.admin_password {
            self.tokens.revoke_all();
        }
        self.keys.store(keys.into());
    }

    pub fn name_of(&self, caller: Caller) -> Option<String> {
        match caller {
            Caller::Unknown => None,
            Caller::Key(id) => self.keys.load().name_of(id).map(String::from),
            Caller::LoggedIn(_) => Some(login::USERNAME.into()),
        }
    }

    /// Judges an `Authorization` header.
    pub fn authorize(
        &self,
        access: Access,
        header: Option<&[u8]>,
        now: Timestamp,
    ) -> Result<Caller, (Caller, ApiError)> {
        if access == Access::Open {
            return Ok(Caller::Unknown);
        }
        let parts = header.and_then(|header| split_once(header, b' '));
        let (scheme, credentials) = parts.unwrap_or_default();
        let credentials = credentials.trim_ascii_start();
        if scheme.eq_ignore_ascii_case(b"bearer") {
            // The one login user is an administrator with every scope.
            let token = self.tokens.verify(credentials, now);
            return token.map(Caller::LoggedIn).map_err(|error| (Caller::Unknown, error));
        }
        let challenge =
            |caller, code, message| Err((caller, unauthorized(code, message).with_challenge()));
        if !scheme.eq_ignore_ascii_case(b"basic") {
            let message = "Missing authorization header. Send an API key as HTTP Basic \
                           authentication, or a bearer token from /api/v5/login.";
            return challenge(Caller::Unknown, "AUTHORIZATION_HEADER_ERROR", message);
        }
        let key = self.keys.load().find(credentials);
        let caller = key.map_or(Caller::Unknown, |(id, _)| Caller::Key(id));
        let Some((_, Some(grant))) = key else {
            return challenge(caller, "BAD_API_KEY_OR_SECRET", "Check api_key/api_secret");
        };
        let Access::Needs(role, scope) = access else {
            let message = "Please use bearer Token instead of an API key for this call.";
            return challenge(caller, "API_KEY_NOT_ALLOW", message);
        };
        grant.check(role, scope).map(|()| caller).map_err(|error| (caller, error))
    }
}

fn unauthorized(code: &'static str, message: &'static str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, code, message)
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}
