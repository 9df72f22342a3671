//! `POST /login` and `POST /logout`.

use std::sync::PoisonError;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::lockout::Verdict;
use super::{Role, unauthorized};
use crate::VERSION;
use crate::http::{Answer, Exchange, Reply};

const USERNAME: &str = "admin";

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
pub struct Logout {
    username: String,
}

pub async fn log_in(exchange: Exchange) -> Answer {
    let Login { username, password } = exchange.json()?;
    let (authenticator, now) = (&exchange.gateway().authenticator, exchange.now());
    let mut lockout = authenticator.lockout.lock().unwrap_or_else(PoisonError::into_inner);
    let is_right = authenticator.keys.load().admin_password.matches(password.as_bytes())
        & (username == USERNAME);
    match lockout.judge(exchange.peer, is_right, now) {
        Verdict::Locked => Err(unauthorized("LOGIN_LOCKED", "Login locked")),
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
    let token = exchange
        .token
        .filter(|_| username == USERNAME)
        .ok_or_else(|| unauthorized("WRONG_TOKEN_OR_USERNAME", "Ensure your token & username"))?;
    exchange.gateway().authenticator.tokens.revoke(token);
    Ok(Reply::no_content())
}
