//! Login tokens. One reads `id.secret`: the id finds it, and the secret is compared in constant time.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ahash::AHashMap;
use arc_swap::ArcSwap;
use ringmq_model::Timestamp;

use super::secret::{Secret, random_text};
use super::{split_once, unauthorized};
use crate::ApiError;

/// Past this, a login ends the token that has been unused the longest.
const TOKENS_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TokenId([u8; 32]);

struct Token {
    secret: Secret,
    used_at: AtomicU64,
}

/// A login copies the table, so that using a token takes no lock.
pub struct Tokens {
    table: ArcSwap<AHashMap<TokenId, Arc<Token>>>,
    lifetime: Duration,
}

impl Tokens {
    pub fn new(lifetime: Duration) -> Self {
        Self { table: ArcSwap::default(), lifetime }
    }

    pub fn issue(&self, now: Timestamp) -> String {
        let (name, secret) = (random_text(), random_text());
        let id = TokenId(name.as_bytes().try_into().expect("128 bits are 32 digits"));
        let token = Arc::new(Token { secret: Secret::new(&secret), used_at: now.0.into() });
        self.table.rcu(|table| {
            let mut table = AHashMap::clone(table);
            if table.len() >= TOKENS_MAX
                && let Some((&oldest, _)) =
                    table.iter().min_by_key(|(_, token)| token.used_at.load(Relaxed))
            {
                table.remove(&oldest);
            }
            table.insert(id, token.clone());
            table
        });
        format!("{name}.{secret}")
    }

    /// Each use renews a token.
    pub fn verify(&self, presented: &[u8], now: Timestamp) -> Result<TokenId, ApiError> {
        let table = self.table.load();
        let (id, token) = split_once(presented, b'.')
            .and_then(|(name, secret)| {
                let id = TokenId(name.try_into().ok()?);
                Some((id, table.get(&id).filter(|token| token.secret.matches(secret))?))
            })
            .ok_or_else(|| unauthorized("BAD_TOKEN", "Invalid bearer token. Log in again."))?;
        let used_at = Timestamp(token.used_at.load(Relaxed));
        if now >= used_at + self.lifetime {
            return Err(unauthorized("TOKEN_TIME_OUT", "Token expired. Log in again."));
        }
        if now > used_at {
            token.used_at.fetch_max(now.0, Relaxed);
        }
        Ok(id)
    }

    pub fn revoke(&self, id: TokenId) {
        self.table.rcu(|table| {
            let mut table = AHashMap::clone(table);
            table.remove(&id);
            table
        });
    }

    pub fn revoke_all(&self) {
        self.table.store(Arc::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(tokens: &Tokens, token: &str, now: u64) -> Option<&'static str> {
        tokens.verify(token.as_bytes(), Timestamp(now)).err().map(|error| error.code)
    }

    #[test]
    fn a_token_lasts_from_its_latest_use() {
        let tokens = Tokens::new(Duration::from_millis(100));
        let token = tokens.issue(Timestamp(0));
        assert_eq!(refusal(&tokens, &token, 99), None);
        assert_eq!(refusal(&tokens, &token, 198), None);
        assert_eq!(refusal(&tokens, &token, 298), Some("TOKEN_TIME_OUT"));
        assert_eq!(refusal(&tokens, &token[..token.len() - 1], 0), Some("BAD_TOKEN"));
    }

    #[test]
    fn logins_past_the_limit_end_the_least_used_token() {
        let tokens = Tokens::new(Duration::from_secs(60));
        let [used, unused] = [0, 1].map(|now| tokens.issue(Timestamp(now)));
        assert_eq!(refusal(&tokens, &used, 2), None);
        for _ in 1..TOKENS_MAX {
            tokens.issue(Timestamp(3));
        }
        assert_eq!(refusal(&tokens, &used, 4), None);
        assert_eq!(refusal(&tokens, &unused, 4), Some("BAD_TOKEN"));
    }
}
