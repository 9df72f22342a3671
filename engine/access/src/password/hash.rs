//! The three hashes of Mosquitto's password files.

use std::num::NonZeroU32;

use argon2::{Argon2, Params, Version};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use ring::{digest, hmac};
use subtle::ConstantTimeEq;

use super::random_bytes;

/// Every Mosquitto since 2.0 reads `$7$` salts of this size, so a file can go back.
const NEW_SALT_BYTES: usize = 12;
/// Bounds on what one login may cost, so that a slip in the file cannot stall or exhaust the broker.
const PBKDF2_ITERATIONS_MAX: u32 = 10_000_000;
const ARGON2_KIBIBYTES_MAX: u32 = 1024 * 1024;
const ARGON2_PASSES_MAX: u32 = 100;

/// How to hash a new password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashKind {
    /// `$7$`, PBKDF2 with HMAC-SHA-512.
    Pbkdf2 { iterations: NonZeroU32 },
    /// Argon2id with 19 MiB and two passes, for passwords that people chose.
    Argon2id,
}

impl HashKind {
    /// A cold start hashes once for each user, so this is sized for a whole fleet logging in at once.
    pub const DEFAULT_ITERATIONS: NonZeroU32 = NonZeroU32::new(1000).unwrap();

    /// The text that follows `user:`, with a fresh salt.
    pub(super) fn encode(self, password: &[u8]) -> Result<String, String> {
        let salt = random_bytes::<NEW_SALT_BYTES>();
        let (scheme, prefix, base64) = match self {
            Self::Pbkdf2 { iterations } => (
                Scheme::pbkdf2(&iterations.to_string())?,
                format!("$7${iterations}"),
                BASE64_STANDARD,
            ),
            Self::Argon2id => {
                let params = Params::DEFAULT;
                let (memory, passes, lanes) = (params.m_cost(), params.t_cost(), params.p_cost());
                let prefix = format!("$argon2id$v=19$m={memory},t={passes},p={lanes}");
                (Scheme::Argon2id(params), prefix, BASE64_STANDARD_NO_PAD)
            }
        };
        let output = scheme.derive(password, &salt, digest::SHA512_OUTPUT_LEN);
        let output = output.ok_or("there is not enough memory for Argon2")?;
        Ok(format!("{prefix}${}${}", base64.encode(salt), base64.encode(output)))
    }
}

impl Default for HashKind {
    fn default() -> Self {
        Self::Pbkdf2 { iterations: Self::DEFAULT_ITERATIONS }
    }
}

/// The state of HMAC-SHA-512 once it has taken in a password as its key. PBKDF2 needs no more than
/// that, whatever the salt, and the password cannot be read back from it.
pub(super) struct Pbkdf2Key(hmac::Key);

impl Pbkdf2Key {
    pub fn new(password: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA512, password))
    }

    /// The first block (RFC 8018, 5.2), which is all of a `$7$` hash. `ring::pbkdf2` takes only the
    /// password itself.
    fn derive(&self, salt: &[u8], iterations: NonZeroU32) -> Vec<u8> {
        let mut round = hmac::sign(&self.0, &[salt, &1_u32.to_be_bytes()].concat());
        let mut output = round.as_ref().to_vec();
        for _ in 1..iterations.get() {
            round = hmac::sign(&self.0, round.as_ref());
            output.iter_mut().zip(round.as_ref()).for_each(|(byte, other)| *byte ^= other);
        }
        output
    }
}

#[derive(PartialEq)]
pub(super) struct PasswordHash {
    scheme: Scheme,
    salt: Vec<u8>,
    output: Vec<u8>,
}

#[derive(PartialEq)]
enum Scheme {
    Sha512,
    Pbkdf2(NonZeroU32),
    Argon2id(Params),
}

impl PasswordHash {
    /// The `phc` crate cannot do this: Mosquitto's Argon2 salts are longer than it allows.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, salt, output) = match Vec::from_iter(text.split('$'))[..] {
            ["", "6", salt, output] => (Scheme::Sha512, salt, output),
            ["", "7", iterations, salt, output] => (Scheme::pbkdf2(iterations)?, salt, output),
            ["", "argon2id", "v=19", costs, salt, output] => {
                (Scheme::argon2id(costs)?, salt, output)
            }
            _ => {
                return Err(
                    "expected a $6$, $7$ or $argon2id$ hash; set one with `ringmq passwd`".into()
                );
            }
        };
        let decode = |text: &str| BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('='));
        let (Ok(salt), Ok(output)) = (decode(salt), decode(output)) else {
            return Err("the salt or the hash is not base64".into());
        };
        let is_whole = match scheme {
            Scheme::Argon2id(_) => salt.len() >= argon2::MIN_SALT_LEN && output.len() >= 16,
            _ => !salt.is_empty() && output.len() == digest::SHA512_OUTPUT_LEN,
        };
        if !is_whole {
            return Err("the salt or the hash has the wrong length".into());
        }
        Ok(Self { scheme, salt, output })
    }

    pub fn verify(&self, password: &[u8]) -> bool {
        let output = self.scheme.derive(password, &self.salt, self.output.len());
        output.is_some_and(|output| output.ct_eq(&self.output).into())
    }

    /// Always false for the hashes other than `$7$`, which need the password itself.
    pub fn verify_key(&self, key: &Pbkdf2Key) -> bool {
        let Scheme::Pbkdf2(iterations) = self.scheme else { return false };
        key.derive(&self.salt, iterations).ct_eq(&self.output).into()
    }

    pub fn is_of(&self, kind: HashKind) -> bool {
        self.scheme
            == match kind {
                HashKind::Pbkdf2 { iterations } => Scheme::Pbkdf2(iterations),
                HashKind::Argon2id => Scheme::Argon2id(Params::DEFAULT),
            }
    }
}

impl Scheme {
    fn pbkdf2(iterations: &str) -> Result<Self, String> {
        match iterations.parse::<NonZeroU32>() {
            Ok(iterations) if iterations.get() <= PBKDF2_ITERATIONS_MAX => {
                Ok(Self::Pbkdf2(iterations))
            }
            _ => Err(format!("the iteration count must be from 1 to {PBKDF2_ITERATIONS_MAX}")),
        }
    }

    fn argon2id(costs: &str) -> Result<Self, String> {
        let params = || {
            let (memory, rest) = costs.strip_prefix("m=")?.split_once(",t=")?;
            let (passes, lanes) = rest.split_once(",p=")?;
            let memory = memory.parse().ok().filter(|&memory| memory <= ARGON2_KIBIBYTES_MAX)?;
            let passes = passes.parse().ok().filter(|&passes| passes <= ARGON2_PASSES_MAX)?;
            Params::new(memory, passes, lanes.parse::<u8>().ok()?.into(), None).ok()
        };
        params().map(Self::Argon2id).ok_or_else(|| {
            format!("expected Argon2 costs with m up to {ARGON2_KIBIBYTES_MAX}, t up to {ARGON2_PASSES_MAX} and p up to 255")
        })
    }

    /// `None` if Argon2 cannot get its memory.
    fn derive(&self, password: &[u8], salt: &[u8], length: usize) -> Option<Vec<u8>> {
        match self {
            Self::Sha512 => {
                Some(digest::digest(&digest::SHA512, &[password, salt].concat()).as_ref().into())
            }
            Self::Pbkdf2(iterations) => Some(Pbkdf2Key::new(password).derive(salt, *iterations)),
            Self::Argon2id(params) => {
                let argon2 =
                    Argon2::new(argon2::Algorithm::Argon2id, Version::V0x13, params.clone());
                let mut output = vec![0; length];
                argon2.hash_password_into(password, salt, &mut output).ok()?;
                Some(output)
            }
        }
    }
}
