//! RingMQ's sync request over HTTP/1.1.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use crate::options::Target;

const PATH: &str = "/api/v5/plugin_api/emqx_sync_request/request";
const HEADERS_MAX: usize = 32;

pub fn request(target: &Target, body: &serde_json::Value) -> Vec<u8> {
    let credentials = BASE64_STANDARD.encode(target.api_key.as_deref().unwrap_or_default().trim());
    let body = body.to_string();
    let (host, length) = (&target.http, body.len());
    format!(
        "POST {PATH} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Basic {credentials}\r\n\
         Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
    )
    .into_bytes()
}

#[derive(Deserialize)]
struct Body<'a> {
    #[serde(borrow)]
    response: Response<'a>,
}

#[derive(Deserialize)]
struct Response<'a> {
    request_id: &'a str,
    payload: &'a str,
}

/// Reads a whole response, and returns its request id with the reply in `payload`. `None` until
/// all of it is there.
pub fn read_response<'a>(bytes: &'a [u8], payload: &mut Vec<u8>) -> Result<Option<&'a str>> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut head = httparse::Response::new(&mut headers);
    let parsed = head.parse(bytes).context("the response is not HTTP")?;
    let httparse::Status::Complete(head_len) = parsed else { return Ok(None) };
    let length: usize = (head.headers.iter())
        .find(|header| header.name.eq_ignore_ascii_case("content-length"))
        .and_then(|header| str::from_utf8(header.value).ok()?.parse().ok())
        .context("the response has no Content-Length")?;
    let body = &bytes[head_len..];
    if body.len() < length {
        return Ok(None);
    }
    let status = head.code.unwrap_or_default();
    ensure!(status == 200, "status {status}: {:?}", String::from_utf8_lossy(body));
    let Body { response } = serde_json::from_slice(body).context("the response is not a reply")?;
    payload.clear();
    BASE64_STANDARD.decode_vec(response.payload, payload).context("the reply is not base64")?;
    Ok(Some(response.request_id))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn response(status: u16, body: &str) -> Vec<u8> {
        format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into()
    }

    #[test]
    fn a_response_is_read_once_it_is_whole() {
        let bytes =
            response(200, r#"{"code":"OK","response":{"request_id":"7","payload":"aGk="}}"#);
        let mut payload = Vec::new();
        for end in 0..bytes.len() {
            assert_eq!(read_response(&bytes[..end], &mut payload).unwrap(), None);
        }
        assert_eq!(read_response(&bytes, &mut payload).unwrap(), Some("7"));
        assert_eq!(payload, b"hi");
    }

    #[test]
    fn an_error_response_is_quoted() {
        let error = read_response(&response(504, "TIMEOUT"), &mut Vec::new()).unwrap_err();
        assert_eq!(error.to_string(), r#"status 504: "TIMEOUT""#);
    }
}
