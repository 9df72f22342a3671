//! The HTTP exchange that opens a WebSocket.

use tungstenite::{
    client::IntoClientRequest,
    handshake::{client, derive_accept_key, machine::TryParse},
    http::{
        HeaderValue, StatusCode,
        header::{SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_PROTOCOL},
    },
};

use crate::TransportError;

/// Browsers add their cookies to the request.
const HEAD_BYTES_MAX: usize = 16 << 10;
const HEADER_COUNT_MAX: usize = 128;
/// In order of preference: the standard's name, those that older clients use, then EMQX's.
const SUBPROTOCOLS: [&str; 7] =
    ["mqtt", "mqttv3.1", "mqttv3.1.1", "mqttv5", "mqtt-v3", "mqtt-v3.1.1", "mqtt-v5"];

#[derive(Default)]
pub(super) struct Upgrade {
    head: Vec<u8>,
    /// On a client, the answer that proves that the server read its request.
    expected_accept: Option<String>,
}

impl Upgrade {
    pub fn request(url: &str, output: &mut Vec<u8>) -> Result<Self, TransportError> {
        let invalid = |_| TransportError::WebSocket("the URL is not valid");
        let mut request = url.into_client_request().map_err(invalid)?;
        let subprotocol = HeaderValue::from_static(SUBPROTOCOLS[0]);
        request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, subprotocol);
        let (bytes, key) = client::generate_request(request).map_err(invalid)?;
        output.extend(bytes);
        Ok(Self { head: Vec::new(), expected_accept: Some(derive_accept_key(key.as_bytes())) })
    }

    pub fn buffered_len(&self) -> usize {
        self.head.len()
    }

    /// Once the exchange has finished, returns the input that follows it.
    pub fn receive<'a>(
        &mut self,
        input: &'a [u8],
        replies: &mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>, TransportError> {
        let seen = self.head.len();
        let taken = &input[..input.len().min(HEAD_BYTES_MAX - seen)];
        self.head.extend_from_slice(taken);
        // Parsing starts over each time, so a head that trickles in is parsed at its start, to
        // refuse another protocol at once, and at its end.
        let parsed = match &self.expected_accept {
            _ if seen > 0 && !has_end_of_head(&self.head[seen.saturating_sub(4)..]) => Ok(None),
            Some(expected) => check_response(&self.head, expected),
            None => answer_request(&self.head, replies),
        };
        let cause = match parsed {
            Ok(Some(len)) => return Ok(Some(&input[len - seen..])),
            Ok(None) if self.head.len() < HEAD_BYTES_MAX => return Ok(None),
            Ok(None) => "the HTTP headers are too large",
            Err(cause) => cause,
        };
        if self.expected_accept.is_none() {
            refuse(cause, replies);
        }
        Err(TransportError::WebSocket(cause))
    }
}

/// Whether an empty line follows a line with text.
fn has_end_of_head(bytes: &[u8]) -> bool {
    const ENDS: [&[u8]; 4] = [b"\r\n\r\n", b"\r\n\n", b"\n\r\n", b"\n\n"];
    (1..bytes.len()).any(|at| {
        !b"\r\n".contains(&bytes[at - 1]) && ENDS.iter().any(|end| bytes[at..].starts_with(end))
    })
}

/// Returns the length of the request, once it is complete.
///
/// Like Mosquitto, this takes HTTP/1.0, a key of any length and a request that names no version.
fn answer_request(head: &[u8], replies: &mut Vec<u8>) -> Result<Option<usize>, &'static str> {
    const NOT_UPGRADE: &str = "this port expects a WebSocket upgrade request";
    let mut headers = [httparse::EMPTY_HEADER; HEADER_COUNT_MAX];
    let mut request = httparse::Request::new(&mut headers);
    let len = match request.parse(head) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err("the HTTP headers are too many"),
        Err(_) => return Err(NOT_UPGRADE),
    };
    // A list may be spread over several headers of one name (RFC 9110, section 5.3).
    let items = |name: &'static str| {
        (request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)))
            .flat_map(|header| header.value.split(|byte| b", \t".contains(byte)))
            .filter(|item| !item.is_empty())
    };
    let has = |name, item: &str| items(name).any(|it| it.eq_ignore_ascii_case(item.as_bytes()));
    if request.method != Some("GET")
        || !has("upgrade", "websocket")
        || !has("connection", "upgrade")
    {
        return Err(NOT_UPGRADE);
    }
    if items("sec-websocket-version").any(|version| version != b"13") {
        return Err("Sec-WebSocket-Version must be 13");
    }
    let key = items("sec-websocket-key").next().ok_or("Sec-WebSocket-Key is missing")?;
    let offers = || items("sec-websocket-protocol");
    let is_offered = |name: &&str| offers().any(|offer| offer == name.as_bytes());
    let subprotocol = match SUBPROTOCOLS.into_iter().find(is_offered) {
        Some(name) => format!("Sec-WebSocket-Protocol: {name}\r\n"),
        None if offers().next().is_none() => String::new(),
        None => return Err("the subprotocol must be mqtt"),
    };
    // The names are spelled as in RFC 6455, for firmware that compares them byte by byte.
    let response = format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {}\r\n{subprotocol}\r\n",
        derive_accept_key(key)
    );
    replies.extend_from_slice(response.as_bytes());
    Ok(Some(len))
}

fn check_response(head: &[u8], expected_accept: &str) -> Result<Option<usize>, &'static str> {
    let parsed = client::Response::try_parse(head).map_err(|_| "the answer is not HTTP")?;
    let Some((len, response)) = parsed else { return Ok(None) };
    let accept = response.headers().get(SEC_WEBSOCKET_ACCEPT);
    let is_accepted = response.status() == StatusCode::SWITCHING_PROTOCOLS
        && accept.is_some_and(|accept| accept == expected_accept);
    if is_accepted { Ok(Some(len)) } else { Err("the server refused the upgrade") }
}

fn refuse(cause: &str, replies: &mut Vec<u8>) {
    let len = cause.len() + 1;
    let response = format!(
        "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nSec-WebSocket-Version: 13\r\n\
         Content-Type: text/plain\r\nContent-Length: {len}\r\n\r\n{cause}\n"
    );
    replies.extend_from_slice(response.as_bytes());
}
