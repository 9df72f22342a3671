use bytes::Bytes;

/// Bytes that wait for one write to a socket.
///
/// Small packets are copied end to end. A large payload is spliced in by reference, so that a
/// thousand receivers share one copy.
#[derive(Debug, Default)]
pub struct WireBuffer {
    copied: Vec<u8>,
    spliced: Option<Box<Spliced>>,
}

#[derive(Debug, Default)]
struct Spliced {
    /// Each payload with the offset in `copied` at which it belongs.
    payloads: Vec<(usize, Bytes)>,
    len: usize,
}

impl WireBuffer {
    /// The end of the buffer. Callers only append to it.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.copied
    }

    /// Appends `payload` without copying it.
    pub fn splice(&mut self, payload: Bytes) {
        let spliced = self.spliced.get_or_insert_default();
        spliced.len += payload.len();
        spliced.payloads.push((self.copied.len(), payload));
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.copied.len() + self.spliced.as_ref().map_or(0, |spliced| spliced.len)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that the buffer keeps when cleared.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.copied.capacity()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.copied.clear();
        self.spliced = None;
    }

    /// The whole content, unless something is spliced in.
    #[inline]
    pub fn as_contiguous(&self) -> Option<&[u8]> {
        self.spliced.is_none().then_some(&self.copied)
    }

    /// The content in order, as non-empty pieces. They are on the heap, so they stay where they
    /// are when the buffer moves.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let payloads = self.spliced.as_ref().map_or(&[][..], |spliced| &spliced.payloads);
        let last_offset = payloads.last().map_or(0, |(offset, _)| *offset);
        let mut start = 0;
        payloads
            .iter()
            .flat_map(move |(offset, payload)| {
                [&self.copied[std::mem::replace(&mut start, *offset)..*offset], &payload[..]]
            })
            .chain([&self.copied[last_offset..]])
            .filter(|piece| !piece.is_empty())
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.pieces().collect::<Vec<_>>().concat()
    }
}

impl From<Vec<u8>> for WireBuffer {
    fn from(copied: Vec<u8>) -> Self {
        Self { copied, spliced: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spliced_payloads_keep_their_place() {
        let mut buffer = WireBuffer::from(b"a".to_vec());
        buffer.splice(Bytes::from_static(b"BB"));
        buffer.splice(Bytes::from_static(b"CC"));
        buffer.tail().push(b'd');
        assert_eq!(buffer.to_vec(), b"aBBCCd");
        assert_eq!(buffer.len(), 6);
        assert_eq!(buffer.as_contiguous(), None);
    }
}
