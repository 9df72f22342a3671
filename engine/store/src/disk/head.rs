//! The file `head`: the format version, and how far the journal is known to be synced.
//!
//! A journal that ends before that point has lost acknowledged data; one that is broken after it
//! was torn by a crash. The note is made after each sync and is not synced itself, so a power cut
//! may leave it behind the truth, but never ahead. It is rewritten in place, within one sector.

use super::encoding::{Stored, stored_record, take};
use super::files::{Directory, Handle};
use super::salt::Salt;
use crate::error::{Result, StoreError};

pub const NAME: &str = "head";
/// Each version so far only adds to the one before, so writing the head upgrades a store.
const FORMAT_VERSION: u32 = 3;
/// Every version begins with this and its number, as four little-endian bytes.
const MAGIC: &[u8] = b"RingMQ store";
const PADDED_BYTES: usize = 60;

#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// Random. It salts every checksum.
    pub store_id: u64,
    pub segment: u64,
    pub synced_length: u64,
}

stored_record!(Head: store_id, segment, synced_length);

impl Head {
    pub fn salt(&self) -> Salt {
        Salt(self.store_id)
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = [MAGIC, &FORMAT_VERSION.to_le_bytes()].concat();
        self.put(&mut bytes);
        bytes.resize(PADDED_BYTES, 0);
        Salt(0).seal(&mut bytes);
        bytes
    }

    pub fn read(root: &Directory) -> Result<Self> {
        let file = Handle::read_only(root.join(NAME))?;
        let bytes = file.read_all()?;
        let version = bytes.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk);
        let version = version.ok_or_else(|| file.damaged("is not the head of a store"))?;
        let found = u32::from_le_bytes(*version);
        if !(1..=FORMAT_VERSION).contains(&found) {
            let directory = root.path().into();
            return Err(StoreError::UnknownFormat { directory, found, known: FORMAT_VERSION });
        }
        let fields = Salt(0).unseal(&bytes).and_then(|bytes| bytes.get(MAGIC.len() + 4..));
        let head = fields.and_then(|mut fields| take(&mut fields));
        head.ok_or_else(|| file.damaged("fails its checksum"))
    }
}
