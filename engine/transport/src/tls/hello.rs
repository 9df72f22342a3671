//! What a ClientHello says about the size of the records that its sender can take.

use std::mem;

use super::record_size::{
    RECORD_BYTES_MAX, RECORD_HEADER_LEN, handshake_message, handshake_record,
};

const MAX_FRAGMENT_LENGTH: u16 = 1;
const STATUS_REQUEST: u16 = 5;
const SIGNATURE_ALGORITHMS: u16 = 13;
const RECORD_SIZE_LIMIT: u16 = 28;
const SUPPORTED_VERSIONS: u16 = 43;

const TLS_1_3: [u8; 2] = [3, 4];
const ED25519: [u8; 2] = [8, 7];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RecordCapacity {
    Full,
    /// It asked for at most this many bytes of content in a record.
    Asked(usize),
    /// It may be firmware with a small buffer that does not say so.
    Unknown,
}

impl RecordCapacity {
    pub fn record_len_max(self) -> usize {
        match self {
            Self::Asked(len) => len,
            Self::Full | Self::Unknown => RECORD_BYTES_MAX,
        }
    }
}

/// Collects a client's first records.
#[derive(Default)]
pub(super) struct HelloReader {
    records: Vec<u8>,
    /// How much of `records` has been copied to `message`.
    read_len: usize,
    message: Vec<u8>,
}

impl HelloReader {
    pub fn buffered_len(&self) -> usize {
        self.records.len() + self.message.len()
    }

    /// Gives all the input back once the hello is whole, or is plainly no hello. It is for rustls
    /// to refuse a bad one.
    pub fn read(&mut self, input: &[u8]) -> Option<(RecordCapacity, Vec<u8>)> {
        self.records.extend_from_slice(input);
        let capacity = loop {
            if let Some(hello) = handshake_message(&self.message) {
                break capacity_in(hello).unwrap_or(RecordCapacity::Unknown);
            }
            let Ok(content) = handshake_record(&self.records[self.read_len..]) else {
                break RecordCapacity::Unknown;
            };
            self.message.extend_from_slice(content?);
            self.read_len += RECORD_HEADER_LEN + content?.len();
        };
        Some((capacity, mem::take(&mut self.records)))
    }
}

fn capacity_in(hello: &[u8]) -> Option<RecordCapacity> {
    // Behind the message's header, the version and the random bytes (RFC 8446, section 4.1.2).
    let mut rest = hello.get(4 + 2 + 32..)?;
    let _session_id = take_list(&mut rest, 1)?;
    let _cipher_suites = take_list(&mut rest, 2)?;
    let _compression_methods = take_list(&mut rest, 1)?;
    let mut extensions = take_list(&mut rest, 2)?;

    let mut asked: Option<usize> = None;
    let mut ask = |len: usize| asked = Some(asked.map_or(len, |other| other.min(len)));
    let (mut offers_tls_1_3, mut is_general_purpose) = (false, false);
    let lists = |codes: &[u8], code| codes.as_chunks().0.contains(code);
    while let Some(&[high, low]) = extensions.split_off(..2) {
        match (u16::from_be_bytes([high, low]), take_list(&mut extensions, 2)?) {
            // RFC 6066, section 4.
            (MAX_FRAGMENT_LENGTH, &[code @ 1..=4]) => ask(256 << code),
            // RFC 8449, section 4. In TLS 1.3 the limit includes a byte for the content's type.
            (RECORD_SIZE_LIMIT, &[high, low]) => {
                ask(usize::from(u16::from_be_bytes([high, low]).max(64)) - 1);
            }
            (SUPPORTED_VERSIONS, [_, versions @ ..]) => offers_tls_1_3 = lists(versions, &TLS_1_3),
            // TLS 1.3 alone proves nothing, since Mbed TLS has it. But Mbed TLS and BearSSL have
            // neither of these two, and the libraries of servers and browsers offer at least one.
            (STATUS_REQUEST, _) => is_general_purpose = true,
            (SIGNATURE_ALGORITHMS, [_, _, schemes @ ..]) => {
                is_general_purpose |= lists(schemes, &ED25519);
            }
            _ => {}
        }
    }
    Some(match asked {
        Some(len) if len < RECORD_BYTES_MAX => RecordCapacity::Asked(len),
        Some(_) => RecordCapacity::Full,
        None if offers_tls_1_3 && is_general_purpose => RecordCapacity::Full,
        None => RecordCapacity::Unknown,
    })
}

/// Takes bytes that follow their own length.
fn take_list<'a>(bytes: &mut &'a [u8], length_len: usize) -> Option<&'a [u8]> {
    let length = bytes.split_off(..length_len)?;
    bytes.split_off(..length.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)))
}
