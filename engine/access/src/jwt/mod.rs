//! JSON Web Tokens in the password field.

mod key;
mod signature;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde_json::{Map, Value};

use crate::acl::ClaimedRules;
use crate::identity::{Fingerprint, Identity, Proof};
use crate::login::Login;
use crate::settings::JwtSettings;
use crate::text::LoadError;

/// A fresh token must work although its issuer's clock is a little ahead.
const NOT_BEFORE_LEEWAY_MS: u64 = 60_000;

type Claims = Map<String, Value>;

/// Why a token was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenFault {
    #[error("the password is not a well-formed JWT")]
    Malformed,
    #[error("the token's algorithm is not auth.jwt.algorithm")]
    WrongAlgorithm,
    #[error("the token's signature is wrong")]
    WrongSignature,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    NotYetValid,
    #[error("the token's iss is not auth.jwt.issuer")]
    WrongIssuer,
    #[error("the token's aud does not agree with auth.jwt.audience")]
    WrongAudience,
    #[error("the token lacks the claim in auth.jwt.username_claim")]
    NoUser,
    #[error("the token is for another user name")]
    WrongUser,
    #[error("the token is not for this client id")]
    WrongClientId,
    #[error("the token's ACL claim is malformed, or has an unsupported field or placeholder")]
    MalformedAcl,
}

/// Three parts, of which the first is a JSON object in base64.
pub(crate) fn looks_like_token(password: &[u8]) -> bool {
    password.starts_with(b"ey") && password.iter().filter(|&&byte| byte == b'.').count() == 2
}

pub(crate) struct TokenVerifier {
    settings: JwtSettings,
    key: DecodingKey,
    validation: Validation,
    fingerprint: Fingerprint,
}

impl TokenVerifier {
    pub fn load(settings: &JwtSettings) -> Result<Self, LoadError> {
        signature::install();
        let key = key::load(settings)?;
        let mut validation = Validation::new(settings.algorithm);
        // The library would read the system's clock. Times are checked against the caller's.
        validation.validate_exp = false;
        validation.required_spec_claims.clear();
        if let Some(issuer) = &settings.issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        if let Some(audience) = &settings.audience {
            validation.set_audience(&[audience]);
            validation.required_spec_claims.insert("aud".into());
        }
        // A change to any check ends the sessions it verified. How the key is stored does not.
        let checks = JwtSettings {
            secret_file: None,
            secret_base64_encoded: false,
            public_key_file: None,
            ..settings.clone()
        };
        let fingerprint =
            Fingerprint::of(&[format!("{checks:?}").as_bytes(), key::bytes(&key)].concat());
        Ok(Self { settings: checks, key, validation, fingerprint })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub fn uses_public_key(&self) -> bool {
        self.key.family() != AlgorithmFamily::Hmac
    }

    pub fn verify(&self, token: &[u8], login: &Login, now_ms: u64) -> Result<Identity, TokenFault> {
        let claims = self.decode(token)?;
        let expires_at_ms = time_ms(&claims, "exp")?;
        if expires_at_ms.is_some_and(|expiry| now_ms >= expiry) {
            return Err(TokenFault::Expired);
        }
        if time_ms(&claims, "nbf")?
            .is_some_and(|start| now_ms < start.saturating_sub(NOT_BEFORE_LEEWAY_MS))
        {
            return Err(TokenFault::NotYetValid);
        }
        let user = self.user(&claims, login)?;
        if let Some(claim) = &self.settings.client_id_claim
            && name(&claims, claim) != Some(login.effective_client_id())
        {
            return Err(TokenFault::WrongClientId);
        }
        let acl = claims.get(&self.settings.acl_claim);
        let rules =
            acl.map(|acl| ClaimedRules::parse(acl).ok_or(TokenFault::MalformedAcl)).transpose()?;
        Ok(Identity::verified(
            user,
            Proof::Token { verifier: self.fingerprint, expires_at_ms, rules },
        ))
    }

    fn decode(&self, token: &[u8]) -> Result<Claims, TokenFault> {
        // A token read from a file often brings its line ending along.
        let decoded = jsonwebtoken::decode(token.trim_ascii(), &self.key, &self.validation);
        let token = decoded.map_err(|error| match error.kind() {
            ErrorKind::InvalidAlgorithm => TokenFault::WrongAlgorithm,
            ErrorKind::InvalidSignature => TokenFault::WrongSignature,
            ErrorKind::InvalidIssuer => TokenFault::WrongIssuer,
            ErrorKind::MissingRequiredClaim(claim) if claim == "iss" => TokenFault::WrongIssuer,
            ErrorKind::InvalidAudience | ErrorKind::MissingRequiredClaim(_) => {
                TokenFault::WrongAudience
            }
            _ => TokenFault::Malformed,
        })?;
        // No header extension is understood here (RFC 7515, 4.1.11).
        if token.header.crit.is_some() { Err(TokenFault::Malformed) } else { Ok(token.claims) }
    }

    fn user<'a>(&self, claims: &'a Claims, login: &Login) -> Result<Option<&'a str>, TokenFault> {
        if self.settings.username_claim.is_empty() {
            return Ok(None);
        }
        let user = name(claims, &self.settings.username_claim).ok_or(TokenFault::NoUser)?;
        match login.user_name {
            Some(claimed) if !claimed.is_empty() && claimed != user => Err(TokenFault::WrongUser),
            _ => Ok(Some(user)),
        }
    }
}

fn name<'a>(claims: &'a Claims, claim: &str) -> Option<&'a str> {
    claims.get(claim)?.as_str().filter(|name| !name.is_empty())
}

/// A claim in seconds, which may have a fraction (RFC 7519, 2).
fn time_ms(claims: &Claims, claim: &str) -> Result<Option<u64>, TokenFault> {
    let seconds = claims.get(claim).map(|value| value.as_f64().ok_or(TokenFault::Malformed));
    Ok(seconds.transpose()?.map(|seconds| (seconds * 1000.0) as u64))
}
