use std::fmt;

use constant_time_eq::constant_time_eq;
use ring::rand::{SystemRandom, generate};

/// Text that is compared in constant time and never printed.
#[derive(Clone)]
pub struct Secret(Box<str>);

impl Secret {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// The time depends on the length of `presented` alone.
    pub fn matches(&self, presented: &[u8]) -> bool {
        let is_same_length = presented.len() == self.0.len();
        let other = if is_same_length { self.0.as_bytes() } else { presented };
        constant_time_eq(presented, other) & is_same_length
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.matches(other.0.as_bytes())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// 128 random bits in hexadecimal.
pub fn random_text() -> String {
    let random = generate(&SystemRandom::new()).expect("Linux always gives random bytes");
    format!("{:032x}", u128::from_ne_bytes(random.expose()))
}
