use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use bytes::{Bytes, BytesMut};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};

use crate::ApiError;
use crate::gateway::Worker;

/// Reads a whole body within `http.read_timeout`. The first poll answers `Expect: 100-continue`.
pub fn read_body(
    worker: &Worker,
    mut body: Incoming,
    size_max: usize,
) -> impl Future<Output = Result<Bytes, ApiError>> {
    let mut received = BytesMut::new();
    let mut timer = None;
    poll_fn(move |context| {
        loop {
            if (received.len() as u64).saturating_add(body.size_hint().lower()) > size_max as u64 {
                return Poll::Ready(Err(too_large(size_max)));
            }
            let data = match Pin::new(&mut body).poll_frame(context) {
                Poll::Pending => break,
                Poll::Ready(None) => return Poll::Ready(Ok(received.split().freeze())),
                Poll::Ready(Some(Err(_))) => return Poll::Ready(Err(broken())),
                Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            };
            // Most bodies come whole with their headers, and need neither a copy nor a timer.
            if received.is_empty() && body.is_end_stream() && data.len() <= size_max {
                return Poll::Ready(Ok(data));
            }
            received.extend_from_slice(&data);
        }
        let timer = timer.get_or_insert_with(|| {
            Box::pin(worker.local.sleep(worker.gateway.options.http.read_timeout.0))
        });
        timer.as_mut().poll(context).map(|()| Err(too_slow()))
    })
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
