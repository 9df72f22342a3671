//! Password files in Mosquitto's format.

mod editor;
mod file;
mod hash;

pub use editor::{EditError, PasswordEditor};
pub use file::PasswordFile;
pub use hash::HashKind;
use ring::rand::{SecureRandom, SystemRandom};

fn random_bytes<const COUNT: usize>() -> [u8; COUNT] {
    let mut bytes = [0; COUNT];
    SystemRandom::new().fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}
