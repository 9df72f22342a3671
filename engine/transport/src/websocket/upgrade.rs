//! The HTTP exchange that opens a WebSocket.

use tungstenite::{
    client::IntoClientRequest,
    handshake::{client, derive_accept_key, machine::TryParse, server},
    http::{
        HeaderValue, StatusCode,
        header::{SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_PROTOCOL},
    },
};

use crate::TransportError;

/// Browsers add their cookies to the request.
const HEAD_BYTES_MAX: usize = 16 << 10;
/// The standard's name, then those that older clients use, then EMQX's.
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
        // Parsing starts over each time, so a head that trickles in is parsed once per line.
        let parsed = match &self.expected_accept {
            _ if seen > 0 && !taken.contains(&b'\n') => Ok(None),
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

/// Returns the length of the request, once it is complete.
fn answer_request(head: &[u8], replies: &mut Vec<u8>) -> Result<Option<usize>, &'static str> {
    let not_upgrade = |_| "this port expects a WebSocket upgrade request";
    let Some((len, request)) = server::Request::try_parse(head).map_err(not_upgrade)? else {
        return Ok(None);
    };
    let mut response = server::create_response(&request).map_err(not_upgrade)?;
    if request.headers().contains_key(SEC_WEBSOCKET_PROTOCOL) {
        let lists = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL);
        let chosen = (lists.iter().filter_map(|list| list.to_str().ok()))
            .flat_map(|list| list.split(','))
            .find_map(|offer| SUBPROTOCOLS.into_iter().find(|name| *name == offer.trim()))
            .ok_or("the subprotocol must be mqtt")?;
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(chosen));
    }
    server::write_response(replies, &response).map_err(not_upgrade)?;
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
