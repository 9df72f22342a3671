//! JSON Web Tokens in the password field.

mod fault;
mod key;
mod public_keys;
mod signature;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::fault::TokenFault;
use crate::acl::{Attributes, ClaimedRules};
use crate::identity::{Fingerprint, Identity, Proof};
use crate::login::Login;
use crate::settings::JwtSettings;
use crate::text::LoadError;

/// A fresh token must work although its issuer's clock is a little ahead.
const NOT_BEFORE_LEEWAY_MS: u64 = 60_000;
/// A longer token may hold so many rules that reading them would hold a shard up.
const QUICK_TOKEN_BYTES_MAX: usize = 4096;

type Object = Map<String, Value>;

/// Three parts, of which the first is a JSON object in base64.
pub(crate) fn looks_like_token(password: &[u8]) -> bool {
    password.starts_with(b"ey") && password.iter().filter(|&&byte| byte == b'.').count() == 2
}

pub(crate) struct TokenVerifier {
    settings: JwtSettings,
    /// Each with a fingerprint of itself and the checks, which the identities that it proves keep.
    keys: Vec<(DecodingKey, Fingerprint)>,
}

impl TokenVerifier {
    pub fn load(settings: &JwtSettings) -> Result<Self, LoadError> {
        // A change to any check ends the sessions it verified. How the key is stored does not.
        let checks = JwtSettings {
            secret_file: None,
            secret_base64_encoded: false,
            public_key_file: None,
            ..settings.clone()
        };
        let keys = key::load(settings)?.into_iter().map(|key| {
            let fingerprint =
                Fingerprint::of(&[format!("{checks:?}").as_bytes(), key::bytes(&key)].concat());
            (key, fingerprint)
        });
        Ok(Self { keys: keys.collect(), settings: checks })
    }

    pub fn has_key(&self, fingerprint: Fingerprint) -> bool {
        self.keys.iter().any(|(_, known)| *known == fingerprint)
    }

    pub fn is_slow(&self, token: &[u8]) -> bool {
        self.uses_public_keys() || token.len() > QUICK_TOKEN_BYTES_MAX
    }

    pub fn verify(&self, token: &[u8], login: &Login, now_ms: u64) -> Result<Identity, TokenFault> {
        let (claims, key) = self.decode(token)?;
        self.check_parties(&claims)?;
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
            && name(&claims, claim).ok_or(TokenFault::NoClientId)? != login.effective_client_id()
        {
            return Err(TokenFault::WrongClientId);
        }
        let attributes = Attributes {
            certificate_name: login.certificate_name,
            client_attrs: claims.get("client_attrs"),
        };
        let acl = claims.get(&self.settings.acl_claim);
        let rules = acl.map(|acl| ClaimedRules::parse(acl, attributes)).transpose()?;
        Ok(Identity::verified(user, Proof::Token { key, expires_at_ms, rules }))
    }

    fn uses_public_keys(&self) -> bool {
        self.settings.algorithm.family() != AlgorithmFamily::Hmac
    }

    /// The claims, and the key that signed them.
    fn decode(&self, token: &[u8]) -> Result<(Object, Fingerprint), TokenFault> {
        // A token read from a file often brings its line ending along.
        let token = str::from_utf8(token.trim_ascii()).map_err(|_| TokenFault::Malformed)?;
        let (message, signature) = token.rsplit_once('.').ok_or(TokenFault::Malformed)?;
        let (header, claims) = message.split_once('.').ok_or(TokenFault::Malformed)?;
        let (header, algorithm) = (decode_object(header)?, self.settings.algorithm);
        if header.get("alg").and_then(|name| Algorithm::deserialize(name).ok()) != Some(algorithm) {
            return Err(TokenFault::WrongAlgorithm);
        }
        // No header extension is understood here (RFC 7515, 4.1.11).
        if header.contains_key("crit") {
            return Err(TokenFault::CriticalExtension);
        }
        let signature = decode_part(signature)?;
        let signer = self.keys.iter().find(|(key, _)| {
            signature::is_valid(algorithm, key::bytes(key), message.as_bytes(), &signature)
        });
        match signer {
            Some(&(_, fingerprint)) => Ok((decode_object(claims)?, fingerprint)),
            None if self.uses_public_keys() => Err(TokenFault::WrongSignature),
            None => Err(TokenFault::WrongSecret),
        }
    }

    fn check_parties(&self, claims: &Object) -> Result<(), TokenFault> {
        let JwtSettings { issuer, audience, .. } = &self.settings;
        let names = |claim, wanted: &str| values(claims, claim).iter().any(|it| it == wanted);
        if issuer.as_ref().is_some_and(|issuer| !names("iss", issuer)) {
            return Err(TokenFault::WrongIssuer);
        }
        match audience {
            Some(audience) if !names("aud", audience) => Err(TokenFault::WrongAudience),
            // A token that is meant for some other service must be refused (RFC 7519, 4.1.3).
            None if !values(claims, "aud").is_empty() => Err(TokenFault::UnexpectedAudience),
            _ => Ok(()),
        }
    }

    fn user<'a>(&self, claims: &'a Object, login: &Login) -> Result<Option<&'a str>, TokenFault> {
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

/// Issuers that are written by hand often leave the padding on.
fn decode_part(part: &str) -> Result<Vec<u8>, TokenFault> {
    BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).map_err(|_| TokenFault::Malformed)
}

fn decode_object(part: &str) -> Result<Object, TokenFault> {
    serde_json::from_slice(&decode_part(part)?).map_err(|_| TokenFault::Malformed)
}

fn name<'a>(claims: &'a Object, claim: &str) -> Option<&'a str> {
    claims.get(claim)?.as_str().filter(|name| !name.is_empty())
}

/// A claim that is one value or a list of them.
fn values<'a>(claims: &'a Object, claim: &str) -> &'a [Value] {
    match claims.get(claim) {
        None | Some(Value::Null) => &[],
        Some(Value::Array(list)) => list,
        Some(value) => std::slice::from_ref(value),
    }
}

/// A claim in seconds, which may have a fraction (RFC 7519, 2). EMQX also reads it from a string.
fn time_ms(claims: &Object, claim: &'static str) -> Result<Option<u64>, TokenFault> {
    let Some(value) = claims.get(claim) else { return Ok(None) };
    let seconds = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let seconds = seconds.filter(|it| it.is_finite()).ok_or(TokenFault::NotATime(claim))?;
    Ok(Some((seconds * 1000.0) as u64))
}
