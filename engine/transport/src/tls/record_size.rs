//! Where records end for a client with a small buffer. It must hold a whole record to decrypt it.

use ringmq_codec::Frame;

use super::hello::RecordCapacity;

pub(super) const RECORD_BYTES_MAX: usize = 16 << 10;
pub(super) const RECORD_HEADER_LEN: usize = 5;
/// The smallest size that RFC 6066 lets a client ask for, which every client is taken to hold.
const RECORD_BYTES_MIN: usize = 512;
const WEBSOCKET_HEADER_LEN: usize = 4;
/// A handshake record's type, and the major version.
const HANDSHAKE: [u8; 2] = [22, 3];

/// Joins whole MQTT packets into records that are no harder to take than the packets themselves.
pub(crate) struct PacketJoiner {
    joined_len_max: u16,
    /// How far large packets may raise `joined_len_max`.
    ceiling: u16,
}

impl PacketJoiner {
    pub(super) fn new(capacity: RecordCapacity) -> Option<Self> {
        let start = match capacity {
            RecordCapacity::Full => return None,
            RecordCapacity::Asked(len) => len,
            RecordCapacity::Unknown => RECORD_BYTES_MIN,
        };
        let room = |len| (len - WEBSOCKET_HEADER_LEN) as u16;
        Some(Self { joined_len_max: room(start), ceiling: room(capacity.record_len_max()) })
    }

    /// Takes the packets for the next record. rustls cuts a packet that is too large for one.
    pub fn take<'a>(&mut self, packets: &mut &'a [u8]) -> Option<&'a [u8]> {
        let len_max = usize::from(self.joined_len_max);
        let mut len = packets.len();
        if len > len_max {
            len = first_packet_len(packets);
            // A client that survives a record of this size can take another.
            self.joined_len_max = len.clamp(len_max, self.ceiling.into()) as u16;
            while len < len_max
                && let longer = len + first_packet_len(&packets[len..])
                && longer <= len_max
            {
                len = longer;
            }
        }
        packets.split_off(..len).filter(|record| !record.is_empty())
    }
}

fn first_packet_len(packets: &[u8]) -> usize {
    let frame = Frame::first(packets, usize::MAX).ok().flatten();
    frame.map_or(packets.len(), |frame| frame.bytes.len())
}

/// Copies a server's first records, giving each unencrypted message records of its own, as OpenSSL
/// does. rustls joins the messages and cuts them anywhere, and older versions of Mbed TLS cannot
/// put a message together again.
pub(super) fn separate_handshake_messages(mut records: &[u8], len_max: usize, wire: &mut Vec<u8>) {
    let mut joined = Vec::new();
    while let Ok(Some(content)) = handshake_record(records) {
        joined.extend_from_slice(content);
        records = &records[RECORD_HEADER_LEN + content.len()..];
    }
    let mut messages = &joined[..];
    while let Some(message) = handshake_message(messages) {
        for content in message.chunks(len_max) {
            let [high, low] = (content.len() as u16).to_be_bytes();
            wire.extend([HANDSHAKE[0], HANDSHAKE[1], 3, high, low]);
            wire.extend_from_slice(content);
        }
        messages = &messages[message.len()..];
    }
    wire.extend_from_slice(records);
}

pub(super) struct NotHandshake;

/// The content of the record at the start of `bytes`, once all of it is there.
pub(super) fn handshake_record(bytes: &[u8]) -> Result<Option<&[u8]>, NotHandshake> {
    let Some((&[kind, major, _, high, low], rest)) = bytes.split_first_chunk() else {
        return Ok(None);
    };
    let len = usize::from(u16::from_be_bytes([high, low]));
    let is_handshake = [kind, major] == HANDSHAKE && (1..=RECORD_BYTES_MAX).contains(&len);
    if is_handshake { Ok(rest.get(..len)) } else { Err(NotHandshake) }
}

/// The message at the start of `bytes`, with its header, once all of it is there.
pub(super) fn handshake_message(bytes: &[u8]) -> Option<&[u8]> {
    let &[_, high, middle, low] = bytes.first_chunk()?;
    bytes.get(..4 + u32::from_be_bytes([0, high, middle, low]) as usize)
}
