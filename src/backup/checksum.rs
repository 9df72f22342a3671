//! A stream that keeps the CRC-32 of all that has passed through it.

use std::cell::Cell;
use std::io::{self, Read, Write};

/// It lies outside the stream, so that it can be read while the `tar` crate holds that.
#[derive(Default)]
pub struct Checksum {
    value: Cell<u32>,
    has_met_end: Cell<bool>,
}

impl Checksum {
    pub fn of<S>(&self, stream: S) -> Summed<'_, S> {
        Summed { stream, checksum: self }
    }

    /// What it would be after these bytes too.
    pub fn followed_by(&self, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.value.get());
        hasher.update(bytes);
        hasher.finalize()
    }

    /// Whether a read has asked for more than the stream had.
    pub fn has_met_end(&self) -> bool {
        self.has_met_end.get()
    }

    fn add(&self, bytes: &[u8]) {
        self.value.set(self.followed_by(bytes));
    }
}

pub struct Summed<'a, S> {
    stream: S,
    checksum: &'a Checksum,
}

impl<S: Read> Read for Summed<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.checksum.add(&buffer[..count]);
        if count == 0 && !buffer.is_empty() {
            self.checksum.has_met_end.set(true);
        }
        Ok(count)
    }
}

impl<S: Write> Write for Summed<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes).inspect(|&count| self.checksum.add(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
