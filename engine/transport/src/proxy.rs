//! The header with which a load balancer names the real client.

use std::net::SocketAddr;

use ppp::{v1, v2};

use crate::TransportError;

/// The longest line of version 1.
const TEXT_BYTES_MAX: usize = 107;
/// Version 2 allows 64 KiB of extensions. Balancers send a few hundred bytes.
const BINARY_BYTES_MAX: usize = 4096;
/// The signature, the version and command, the family, and the length of the rest.
const BINARY_START_LEN: usize = 16;

const MISSING: TransportError = TransportError::Proxy(
    "the connection starts without a header; have the balancer send one, or turn proxy_protocol off",
);
const MALFORMED: TransportError = TransportError::Proxy("the header is malformed");
const TOO_LONG: TransportError = TransportError::Proxy("the header is too long");

pub(crate) struct Header {
    pub len: usize,
    /// `None` where the balancer speaks for itself, as in a health check.
    pub source: Option<SocketAddr>,
}

/// `None` while the header is incomplete.
pub(crate) fn parse(bytes: &[u8]) -> Result<Option<Header>, TransportError> {
    let may_start_with = |prefix: &[u8]| bytes.iter().zip(prefix).all(|(a, b)| a == b);
    if may_start_with(v2::PROTOCOL_PREFIX) {
        parse_binary(bytes)
    } else if may_start_with(v1::PROTOCOL_PREFIX.as_bytes()) {
        parse_text(bytes)
    } else {
        Err(MISSING)
    }
}

fn parse_text(bytes: &[u8]) -> Result<Option<Header>, TransportError> {
    // The parser takes some unfinished lines for malformed ones, so it gets only whole lines.
    let Some(end) = bytes.iter().take(TEXT_BYTES_MAX).position(|&byte| byte == b'\n') else {
        return if bytes.len() < TEXT_BYTES_MAX { Ok(None) } else { Err(TOO_LONG) };
    };
    let line = &bytes[..=end];
    // Section 2.1: whatever follows this word is ignored.
    if line.starts_with(b"PROXY UNKNOWN") && line.ends_with(b"\r\n") {
        return Ok(Some(Header { len: line.len(), source: None }));
    }
    if !line.is_ascii() {
        return Err(MALFORMED);
    }
    let source = match v1::Header::try_from(line).map_err(|_| MALFORMED)?.addresses {
        v1::Addresses::Tcp4(ip) => Some((ip.source_address, ip.source_port).into()),
        v1::Addresses::Tcp6(ip) => Some((ip.source_address, ip.source_port).into()),
        v1::Addresses::Unknown => None,
    };
    Ok(Some(Header { len: line.len(), source }))
}

fn parse_binary(bytes: &[u8]) -> Result<Option<Header>, TransportError> {
    let Some(&[.., command, _, high, low]) = bytes.first_chunk::<BINARY_START_LEN>() else {
        return Ok(None);
    };
    let len = BINARY_START_LEN + usize::from(u16::from_be_bytes([high, low]));
    if len > BINARY_BYTES_MAX {
        return Err(TOO_LONG);
    }
    let Some(header) = bytes.get(..len) else { return Ok(None) };
    // Section 2.2: the family and the addresses of a LOCAL header are ignored, unread.
    if command == v2::Version::Two | v2::Command::Local {
        return Ok(Some(Header { len, source: None }));
    }
    let source = match v2::Header::try_from(header).map_err(|_| MALFORMED)?.addresses {
        v2::Addresses::IPv4(ip) => Some((ip.source_address, ip.source_port).into()),
        v2::Addresses::IPv6(ip) => Some((ip.source_address, ip.source_port).into()),
        v2::Addresses::Unix(_) | v2::Addresses::Unspecified => None,
    };
    Ok(Some(Header { len, source }))
}
