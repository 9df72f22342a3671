use std::borrow::Cow;
use std::io;
use std::mem::MaybeUninit;

use base64_simd::AsOut;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use ringmq_codec::{ReasonCode, WireBuffer};
use ringmq_model::Progress;
use ringmq_runtime::{Busy, Stopped};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::body::ResponseBody;
use crate::memory::Charge;
use crate::refusals::Refusal;

pub type Answer = Result<Reply, ApiError>;

pub type Headers<const N: usize> = [(HeaderName, HeaderValue); N];

pub const fn header(name: &'static str, value: &'static str) -> (HeaderName, HeaderValue) {
    (HeaderName::from_static(name), HeaderValue::from_static(value))
}

/// A smaller body is cheaper to copy than to send from where it is.
const SPLICED_BODY_SIZE_MIN: usize = 4 << 10;

pub(super) static JSON: Headers<1> = [header("content-type", "application/json")];
static TEXT: Headers<1> = [header("content-type", "text/plain; charset=utf-8")];

pub struct Reply {
    status: StatusCode,
    headers: Cow<'static, [(HeaderName, HeaderValue)]>,
    body: Bytes,
    /// Further pieces of a long body, last first.
    later: Vec<Bytes>,
    /// The memory that the body takes.
    size: usize,
}

impl Reply {
    pub fn new(headers: &'static [(HeaderName, HeaderValue)], body: impl Into<Bytes>) -> Self {
        let body = body.into();
        let size = body.len();
        Self { status: StatusCode::OK, headers: headers.into(), body, later: Vec::new(), size }
    }

    /// No piece may be empty.
    pub(super) fn json_in_pieces(mut pieces: Vec<Bytes>, size: usize) -> Self {
        pieces.reverse();
        let first = pieces.pop().unwrap_or_default();
        Self { later: pieces, size, ..Self::new(&JSON, first) }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    fn len(&self) -> usize {
        self.body.len() + self.later.iter().map(Bytes::len).sum::<usize>()
    }

    pub fn no_content() -> Self {
        Self::new(&[], "").with_status(StatusCode::NO_CONTENT)
    }

    pub fn text(text: impl Into<Bytes>) -> Self {
        Self::new(&TEXT, text)
    }

    pub fn json(value: &impl Serialize) -> Self {
        Self::json_of_size(value, 256)
    }

    /// A good guess at the size saves growing the buffer.
    pub fn json_of_size(value: &impl Serialize, size: usize) -> Self {
        let mut body = Vec::with_capacity(size);
        match value.serialize(&mut serde_json::Serializer::with_formatter(&mut body, BytesAsBase64))
        {
            Ok(()) => Self { size: body.capacity(), ..Self::new(&JSON, body) },
            Err(error) => ApiError::internal(error).into(),
        }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn with_header(mut self, header: (HeaderName, HeaderValue)) -> Self {
        self.headers.to_mut().push(header);
        self
    }

    pub fn without_body(self) -> Self {
        Self { body: Bytes::new(), later: Vec::new(), size: 0, ..self }
    }

    /// Appends what hyper would write for it, on a connection that stays open.
    pub fn write_http1(self, date: &str, output: &mut WireBuffer) {
        let tail = output.tail();
        tail.reserve(128 + self.body.len().min(SPLICED_BODY_SIZE_MIN));
        let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| tail.extend_from_slice(part));
        let reason = self.status.canonical_reason().unwrap_or_default();
        put(&[b"HTTP/1.1 ", self.status.as_str().as_bytes(), b" ", reason.as_bytes(), b"\r\n"]);
        for (name, value) in self.headers.iter() {
            put(&[name.as_ref(), b": ", value.as_bytes(), b"\r\n"]);
        }
        put(&[b"content-length: ", itoa::Buffer::new().format(self.len()).as_bytes()]);
        put(&[b"\r\ndate: ", date.as_bytes(), b"\r\n\r\n"]);
        if self.body.len() < SPLICED_BODY_SIZE_MIN {
            put(&[&self.body]);
        } else {
            output.splice(self.body);
        }
        self.later.into_iter().rev().for_each(|piece| output.splice(piece));
    }

    /// `spare` is an empty map. hyper reads the next request into it, so one serves a connection.
    pub fn into_response(
        self,
        mut spare: HeaderMap,
        charge: Charge,
    ) -> Response<Full<ResponseBody>> {
        for (name, value) in self.headers.iter() {
            spare.insert(name, value.clone());
        }
        let len = self.len();
        let body = ResponseBody { current: self.body, later: self.later, len, _charge: charge };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = self.status;
        *response.headers_mut() = spare;
        response
    }
}

/// Base64 needs no escapes, and looking for them would cost more than encoding it.
struct BytesAsBase64;

impl serde_json::ser::Formatter for BytesAsBase64 {
    fn write_byte_array<W: ?Sized + io::Write>(
        &mut self,
        writer: &mut W,
        bytes: &[u8],
    ) -> io::Result<()> {
        // In pieces that stay in the cache. Four characters stand for three bytes.
        let mut text = [MaybeUninit::uninit(); 4 << 10];
        writer.write_all(b"\"")?;
        for piece in bytes.chunks(text.len() / 4 * 3) {
            writer.write_all(base64_simd::STANDARD.encode(piece, text[..].as_out()))?;
        }
        writer.write_all(b"\"")
    }
}

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    pub code: &'static str,
    pub message: Cow<'static, str>,
    /// How far a sync request got before its 504: `not_sent`, `sent` or `acknowledged`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub delivery: Option<Progress>,
    #[serde(skip)]
    asks_for_key: bool,
    /// EMQX answers some faults of a publish with this in place of `code`.
    #[serde(skip)]
    reason_code: Option<ReasonCode>,
    #[serde(skip)]
    pub(crate) refusal: Option<Refusal>,
    /// For the log.
    #[serde(skip)]
    pub(crate) topic: Option<Box<[u8]>>,
}

impl ApiError {
    pub(crate) fn new(
        status: StatusCode,
        code: &'static str,
        message: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            status,
            code,
            message: message.into(),
            delivery: None,
            asks_for_key: false,
            reason_code: None,
            refusal: Refusal::of(status),
            topic: None,
        }
    }

    pub(crate) fn bad_request(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BAD_REQUEST", message)
    }

    pub(crate) fn invalid_parameter(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "INVALID_PARAMETER", message)
    }

    pub(crate) fn bad_config(cause: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BAD_CONFIG", cause)
    }

    pub(crate) fn not_found(message: &'static str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NOT_FOUND", message)
    }

    pub(crate) fn unavailable(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "SERVICE_UNAVAILABLE", message)
    }

    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL_ERROR", cause.to_string())
    }

    /// For a refusal whose status, which is EMQX's, does not tell its kind.
    pub(crate) fn refused_as(self, refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..self }
    }

    pub(crate) fn with_topic(self, topic: impl AsRef<[u8]>) -> Self {
        Self { topic: Some(topic.as_ref().into()), ..self }
    }

    pub(crate) fn with_reason_code(self, code: ReasonCode) -> Self {
        Self { reason_code: Some(code), ..self }
    }

    pub(crate) fn too_large(message: impl Into<Cow<'static, str>>) -> Self {
        Self::bad_request(message).refused_as(Refusal::TooLarge)
    }

    pub(crate) fn with_challenge(self) -> Self {
        Self { asks_for_key: true, ..self }
    }

    pub(crate) fn with_delivery(self, progress: Progress) -> Self {
        Self { delivery: Some(progress), ..self }
    }
}

impl From<ApiError> for Reply {
    fn from(error: ApiError) -> Self {
        let reply = match error.reason_code {
            Some(code) => Self::json(&json!({ "reason_code": code.0, "message": error.message })),
            None => Self::json(&error),
        };
        let reply = reply.with_status(error.status);
        if error.asks_for_key {
            reply.with_header(header("www-authenticate", "Basic Realm=\"emqx-dashboard\""))
        } else {
            reply
        }
    }
}

impl From<Stopped> for ApiError {
    fn from(_: Stopped) -> Self {
        Self::unavailable("The broker is stopping.")
    }
}

impl From<Busy> for ApiError {
    fn from(_: Busy) -> Self {
        Self::unavailable("The broker is busy. Try again.")
    }
}
