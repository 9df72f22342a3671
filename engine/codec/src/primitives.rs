//! The data representations of 1.5.

use crate::text::{as_text, is_unprintable};
use crate::{PacketId, Strictness, Violation};

/// The unread rest of a complete packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

fn truncated() -> Violation {
    Violation::malformed("a field runs past the end of its packet")
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Violation> {
        self.0.split_off(..len).ok_or_else(truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Violation> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(truncated)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Violation> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Violation> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Violation> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u32, Violation> {
        let (value, len) = read_varint(self.0)?.ok_or_else(truncated)?;
        if is_padded(self.take(len)?) { Err(padded()) } else { Ok(value) }
    }

    #[inline]
    pub fn binary(&mut self) -> Result<&'a [u8], Violation> {
        let len = self.u16()?;
        self.take(len.into())
    }

    pub fn text(&mut self) -> Result<&'a str, Violation> {
        as_text(self.binary()?)
    }

    /// A property's string, checked but left as bytes, which is quicker when it is ASCII.
    #[inline]
    pub fn property_text(&mut self, strictness: Strictness) -> Result<&'a [u8], Violation> {
        let bytes = self.binary()?;
        if bytes.iter().fold(false, |any, &byte| any | is_unprintable(byte)) {
            strictness.check_property(as_text(bytes)?)?;
        }
        Ok(bytes)
    }

    #[inline]
    pub fn packet_id(&mut self) -> Result<PacketId, Violation> {
        PacketId::new(self.u16()?).ok_or_else(|| Violation::protocol("the packet identifier is 0"))
    }

    #[inline]
    pub fn finish(self) -> Result<(), Violation> {
        if self.is_empty() {
            Ok(())
        } else {
            Err(Violation::malformed("bytes follow the last field"))
        }
    }
}

/// Only MQTT 5 demands the shortest form of a Variable Byte Integer [MQTT-1.5.5-1].
pub(crate) fn padded() -> Violation {
    Violation::malformed("a variable byte integer is padded")
}

/// Whether a Variable Byte Integer is longer than its value needs.
#[inline]
pub(crate) fn is_padded(varint: &[u8]) -> bool {
    matches!(varint, [_, .., 0])
}

/// A Variable Byte Integer and its length, or `None` if it is incomplete.
#[inline]
pub(crate) fn read_varint(bytes: &[u8]) -> Result<Option<(u32, usize)>, Violation> {
    let mut value = 0;
    for index in 0..4 {
        let Some(&byte) = bytes.get(index) else { return Ok(None) };
        value |= u32::from(byte & 0x7F) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((value, index + 1)));
        }
    }
    Err(Violation::malformed("a variable byte integer is longer than four bytes"))
}

#[inline]
pub(crate) fn varint_len(value: usize) -> usize {
    1 + usize::from(value >= 1 << 7) + usize::from(value >= 1 << 14) + usize::from(value >= 1 << 21)
}

#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub(crate) fn put_u16(out: &mut Vec<u8>, value: u16) {
    out.extend_from_slice(&value.to_be_bytes());
}

#[inline]
pub(crate) fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    put_u16(out, bytes.len().try_into().expect("an MQTT string or binary field fits 65,535 bytes"));
    out.extend_from_slice(bytes);
}

/// Appends a packet whose length is known only once `body` has written it.
pub(crate) fn put_packet(out: &mut Vec<u8>, first_byte: u8, body: impl FnOnce(&mut Vec<u8>)) {
    out.push(first_byte);
    let start = out.len();
    body(out);
    let body_len = out.len() - start;
    put_varint(out, body_len);
    out[start..].rotate_left(body_len);
}
