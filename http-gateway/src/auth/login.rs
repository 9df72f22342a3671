//! `POST /login` and `POST /logout`.

use std::sync::PoisonError;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::lockout::Verdict;
use super::{Caller, Role, unauthorized};
use crate::http::{Answer, Exchange, Reply};
use crate::refusals::Refusal;
use crate::{ApiError, VERSION};

pub(super) const USERNAME: &str = "admin";

#[derive(Deserialize, JsonSchema)]
pub struct Login {
    username: String,
    password: String,
}

#[derive(Serialize, JsonSchema)]
pub struct LoggedIn {
    /// Send it as `Authorization: Bearer <token>`.
    token: String,
    #[schemars(with = "String")]
    role: Role,
    /// Always null.
    namespace: (),
    version: &'static str,
    license: License,
}

#[derive(Serialize, JsonSchema)]
struct License {
    edition: &'static str,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a username")]
pub struct Logout {
    username: String,
}

pub async fn log_in(exchange: Exchange) -> Answer {
    // The parser's own message may quote the password, and would be logged.
    let malformed =
        |_| ApiError::bad_request("Expected JSON with the strings username and password.");
    let Login { username, password } = exchange.json().map_err(malformed)?;
    let (authenticator, now) = (&exchange.gateway().authenticator, exchange.now());
    let mut lockout = authenticator.lockout.lock().unwrap_or_else(PoisonError::into_inner);
    let is_right = authenticator.keys.load().admin_password.matches(password.as_bytes())
        & (username == USERNAME);
    match lockout.judge(exchange.peer.ip(), is_right, now) {
        Verdict::Locked => {
            Err(unauthorized("LOGIN_LOCKED", "Login locked").refused_as(Refusal::LoginLocked))
        }
        Verdict::Wrong => Err(unauthorized("BAD_USERNAME_OR_PWD", "Auth failed")),
        Verdict::Accepted => Ok(Reply::json(&LoggedIn {
            token: authenticator.tokens.issue(now),
            role: Role::Administrator,
            namespace: (),
            version: VERSION,
            license: License { edition: "ce" },
        })),
    }
}

pub async fn log_out(exchange: Exchange) -> Answer {
    let Logout { username } = exchange.json()?;
    let (Caller::LoggedIn(token), USERNAME) = (exchange.caller, username.as_str()) else {
        return Err(unauthorized("WRONG_TOKEN_OR_USERNAME", "Ensure your token & username"));
    };
    exchange.gateway().authenticator.tokens.revoke(token);
    Ok(Reply::no_content())
}
