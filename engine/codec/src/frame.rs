//! Cuts a byte stream into packets.

use std::ops::ControlFlow;

use crate::primitives::{is_padded, read_varint};
use crate::{ReasonCode, Violation};

/// The largest packet that the fixed header can describe.
pub const PACKET_SIZE_MAX: usize = 1 + 4 + 268_435_455;

/// The bytes of one whole packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub bytes: &'a [u8],
    body_start: usize,
}

enum Cut<'a> {
    Whole(Frame<'a>),
    /// At least this many more bytes are needed.
    Short(usize),
}

impl<'a> Frame<'a> {
    /// The packet at the start of `bytes`, once all of it is there. One that declares more than
    /// `size_max` bytes is refused by its header alone.
    #[inline]
    pub fn first(bytes: &'a [u8], size_max: usize) -> Result<Option<Self>, Violation> {
        Ok(match Self::cut(bytes, size_max)? {
            Cut::Whole(frame) => Some(frame),
            Cut::Short(_) => None,
        })
    }

    #[inline]
    fn cut(bytes: &'a [u8], size_max: usize) -> Result<Cut<'a>, Violation> {
        let Some((body_len, varint_len)) = read_varint(bytes.get(1..).unwrap_or_default())? else {
            return Ok(Cut::Short(1));
        };
        let body_start = 1 + varint_len;
        let size = body_start + body_len as usize;
        if size > size_max {
            return Err(Violation::new(
                ReasonCode::PACKET_TOO_LARGE,
                "the packet is larger than the maximum packet size",
            ));
        }
        Ok(match bytes.get(..size) {
            Some(bytes) => Cut::Whole(Self { bytes, body_start }),
            None => Cut::Short(size - bytes.len()),
        })
    }

    #[inline]
    pub fn first_byte(&self) -> u8 {
        self.bytes[0]
    }

    /// Whether its Remaining Length is longer than it needs to be.
    #[inline]
    pub fn is_padded(&self) -> bool {
        is_padded(&self.bytes[1..self.body_start])
    }

    #[inline]
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[self.body_start..]
    }
}

/// Hands out whole packets straight from the receive buffer, and copies only what is left over.
/// Between packets it owns no memory.
#[derive(Debug, Default)]
pub struct FrameReader {
    kept: Vec<u8>,
    start: usize,
}

impl FrameReader {
    /// Bytes received and not yet handled.
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.kept[self.start..]
    }

    /// Stores `bytes` for a later [`Self::read`].
    pub fn keep(&mut self, bytes: &[u8]) {
        if self.start > self.kept.len() / 2 {
            self.kept.drain(..std::mem::take(&mut self.start));
        }
        self.kept.extend_from_slice(bytes);
    }

    /// Calls `handle` for each whole packet among the unread bytes and `bytes`. When it breaks or
    /// fails, that packet and all after it stay unread.
    #[inline]
    pub fn read(
        &mut self,
        mut bytes: &[u8],
        size_max: usize,
        handle: impl FnMut(Frame<'_>) -> Result<ControlFlow<()>, Violation>,
    ) -> Result<ControlFlow<()>, Violation> {
        let flow = self.read_whole(&mut bytes, size_max, handle);
        if !bytes.is_empty() {
            self.keep(bytes);
        }
        flow
    }

    /// Leaves in `bytes` what it has neither handled nor kept.
    #[inline]
    fn read_whole(
        &mut self,
        bytes: &mut &[u8],
        size_max: usize,
        mut handle: impl FnMut(Frame<'_>) -> Result<ControlFlow<()>, Violation>,
    ) -> Result<ControlFlow<()>, Violation> {
        loop {
            let from_kept = !self.kept.is_empty();
            match Frame::cut(if from_kept { self.unread() } else { bytes }, size_max)? {
                Cut::Whole(frame) => {
                    let size = frame.bytes.len();
                    match handle(frame)? {
                        ControlFlow::Break(()) => return Ok(ControlFlow::Break(())),
                        ControlFlow::Continue(()) if from_kept => self.advance(size),
                        ControlFlow::Continue(()) => *bytes = &bytes[size..],
                    }
                }
                Cut::Short(missing) if from_kept && !bytes.is_empty() => {
                    let (top_up, rest) = bytes.split_at(missing.min(bytes.len()));
                    self.keep(top_up);
                    *bytes = rest;
                }
                Cut::Short(_) => return Ok(ControlFlow::Continue(())),
            }
        }
    }

    fn advance(&mut self, len: usize) {
        self.start += len;
        if self.start == self.kept.len() {
            *self = Self::default();
        }
    }
}
