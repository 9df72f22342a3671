//! Checksums.

/// Ties a checksum to one place in one store, so that good bytes in the wrong place fail it.
#[derive(Clone, Copy, Debug)]
pub struct Salt(pub u64);

impl Salt {
    const CHECKSUM_BYTES: usize = 4;

    /// Narrows the place: a store to one of its files, a file to an offset.
    #[must_use]
    pub fn at(self, place: u64) -> Self {
        Self((self.0 ^ place).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32))
    }

    pub fn checksum(self, bytes: &[u8]) -> [u8; Self::CHECKSUM_BYTES] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0 as u32);
        hasher.update(bytes);
        hasher.finalize().to_le_bytes()
    }

    /// Appends the checksum of `bytes` to them.
    pub fn seal(self, bytes: &mut Vec<u8>) {
        bytes.extend(self.checksum(bytes));
    }

    /// The bytes without their checksum, if it is right.
    pub fn unseal(self, sealed: &[u8]) -> Option<&[u8]> {
        let (bytes, checksum) = sealed.split_last_chunk()?;
        (self.checksum(bytes) == *checksum).then_some(bytes)
    }
}
