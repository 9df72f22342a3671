//! The bodies of requests and responses, each with its charge.

use std::future::poll_fn;
use std::mem;
use std::ops::Deref;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use bytes::{Buf, Bytes};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};

use super::json_work;
use crate::ApiError;
use crate::gateway::Worker;
use crate::memory::{Account, Charge, Purpose};

/// A larger body came over several turns, and many can become whole in the same one.
pub(super) const PROMPT_BODY_SIZE_MAX: usize = 256 << 10;

#[derive(Default)]
pub struct RequestBody {
    bytes: Bytes,
    _charge: Option<Charge>,
}

impl Deref for RequestBody {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// It stays charged until hyper has written all of it.
pub struct ResponseBody {
    pub(super) current: Bytes,
    /// The next piece is the last.
    pub(super) later: Vec<Bytes>,
    pub(super) len: usize,
    pub(super) _charge: Charge,
}

impl Buf for ResponseBody {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        &self.current
    }

    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while count >= self.current.len()
            && let Some(next) = self.later.pop()
        {
            count -= mem::replace(&mut self.current, next).len();
        }
        self.current.advance(count);
    }
}

/// Reads a whole body within `http.read_timeout`. The first poll answers `Expect: 100-continue`.
pub async fn read_body(
    worker: &Worker,
    account: &Rc<Account>,
    mut body: Incoming,
    size_max: usize,
) -> Result<RequestBody, ApiError> {
    let (mut received, mut charge, mut claimed) = (Vec::new(), account.charge(0), 0);
    let mut timer = None;
    let bytes = poll_fn(|context| {
        let mut data = Bytes::new();
        loop {
            // All that is announced is claimed at once, so that bodies do not stop each other halfway.
            let len = body.size_hint().lower().saturating_add((received.len() + data.len()) as u64);
            if len > size_max as u64 {
                return Poll::Ready(Err(too_large(size_max)));
            }
            if len as usize > claimed {
                let size = (len as usize).max(2 * claimed).min(size_max);
                charge.grow(size - mem::replace(&mut claimed, size), Purpose::Request)?;
            }
            // Most bodies come whole with their headers, and need neither a copy nor a timer.
            if received.is_empty() && body.is_end_stream() {
                return Poll::Ready(Ok(data));
            }
            if !data.is_empty() {
                received.reserve_exact(claimed - received.len());
                received.extend_from_slice(&data);
            }
            data = match Pin::new(&mut body).poll_frame(context) {
                Poll::Pending => break,
                Poll::Ready(None) => return Poll::Ready(Ok(mem::take(&mut received).into())),
                Poll::Ready(Some(Err(_))) => return Poll::Ready(Err(broken())),
                Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            };
        }
        let timer = timer.get_or_insert_with(|| {
            Box::pin(worker.local.sleep(worker.gateway.options.http.read_timeout.0))
        });
        timer.as_mut().poll(context).map(|()| Err(too_slow()))
    })
    .await?;
    if bytes.len() > PROMPT_BODY_SIZE_MAX {
        worker.local.spend(json_work(bytes.len())).await;
    }
    Ok(RequestBody { bytes, _charge: Some(charge) })
}

fn too_large(size_max: usize) -> ApiError {
    let message = format!("The request body is larger than {size_max} bytes.");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "PAYLOAD_TOO_LARGE", message)
}

fn too_slow() -> ApiError {
    let message = "The request body did not arrive within http.read_timeout.";
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "REQUEST_TIMEOUT", message)
}

fn broken() -> ApiError {
    ApiError::bad_request("The request body was cut short or badly framed.")
}
