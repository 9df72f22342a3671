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
pub use keys::{API_KEY_FILE, ApiKeys};
use lockout::Lockout;
use ringmq_model::Timestamp;
pub use tokens::TokenId;
use tokens::Tokens;

use crate::ApiError;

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

    /// Judges an `Authorization` header. Gives the token that the caller used, if it used one.
    pub fn authorize(
        &self,
        access: Access,
        header: Option<&[u8]>,
        now: Timestamp,
    ) -> Result<Option<TokenId>, ApiError> {
        if access == Access::Open {
            return Ok(None);
        }
        let parts = header.and_then(|header| split_once(header, b' '));
        let (scheme, credentials) = parts.unwrap_or_default();
        let credentials = credentials.trim_ascii_start();
        if scheme.eq_ignore_ascii_case(b"bearer") {
            // The one login user is an administrator with every scope.
            return self.tokens.verify(credentials, now).map(Some);
        }
        if !scheme.eq_ignore_ascii_case(b"basic") {
            let message = "Missing authorization header. Send an API key as HTTP Basic \
                           authentication, or a bearer token from /api/v5/login.";
            return Err(unauthorized("AUTHORIZATION_HEADER_ERROR", message).with_challenge());
        }
        let grant = self.keys.load().grant_of(credentials).ok_or_else(|| {
            unauthorized("BAD_API_KEY_OR_SECRET", "Check api_key/api_secret").with_challenge()
        })?;
        let Access::Needs(role, scope) = access else {
            let message = "Please use bearer Token instead of an API key for this call.";
            return Err(unauthorized("API_KEY_NOT_ALLOW", message).with_challenge());
        };
        grant.check(role, scope).map(|()| None)
    }
}

fn unauthorized(code: &'static str, message: &'static str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, code, message)
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}
