//! Plain HTTP/1.1 sync requests, served without hyper.
//!
//! hyper keeps two 8 KiB buffers for each connection, and with ten thousand callers every touch of
//! them misses the cache. Here a waiting connection holds no buffer. Only an authorized request
//! with a `Content-Length` is taken. At the first thing that is not one, the connection goes to
//! hyper for good with its bytes unread, so hyper makes every other decision about framing.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_lite::future;
use ringmq_model::WallTime;

use super::body::PROMPT_BODY_SIZE_MAX;
use super::connection::Connection;
use super::socket::Socket;
use crate::auth::Caller;
use crate::gateway::Worker;
use crate::memory::Purpose;
use crate::routes::ROUTES;
use crate::sync_request;

const HEADER_COUNT_MAX: usize = 32;
/// Many clients write the head and the body one after the other.
const BODY_PATIENCE: Duration = Duration::from_millis(100);
/// Each of these asks for more than a plain request does.
const UNUSUAL_HEADERS: [&str; 5] =
    ["connection", "expect", "origin", "transfer-encoding", "upgrade"];

/// Returns when hyper must take over. The end of the stream is an error.
pub async fn serve(connection: &Connection, socket: &mut Socket) -> io::Result<()> {
    let (worker, local) = (&*connection.worker, &connection.worker.local);
    let account = &connection.account;
    while socket.unread.is_empty() {
        socket.read_ahead(1).await?;
        let Some((caller, body)) = find_body(worker, &socket.unread) else { break };
        account.note_authenticated();
        if socket.unread.len() < body.end {
            let Ok(_room) = account.claim(body.len(), Purpose::Request) else { break };
            let patience = local.sleep(BODY_PATIENCE);
            let give_up = async {
                patience.await;
                Ok(())
            };
            future::or(socket.read_ahead(body.end), give_up).await?;
        }
        if socket.unread.len() != body.end {
            break;
        }

        connection.watch.note_request_start();
        let answer = {
            let mut answer = pin!(sync_request::handle(worker, account, Ok(&socket.unread[body])));
            socket.discard_unread();
            poll_fn(|context| {
                socket.stream.prefetch();
                let answer = answer.as_mut().poll(context);
                if answer.is_pending() {
                    socket.look_for_hang_up(context)?;
                }
                answer.map(io::Result::Ok)
            })
            .await?
        };
        connection.watch.note_request_end(local.clocks().listening);
        let reply = answer.unwrap_or_else(|error| worker.fail(connection.peer, caller, error));
        let _unwritten = account.charge(reply.size());
        let mut output = poll_fn(|context| socket.stream.poll_output(context)).await?;
        with_date(local.clocks().wall, |date| reply.write_http1(date, &mut output));
    }
    Ok(())
}

/// The caller and where the body lies, if `bytes` start with the head of a plain, authorized sync request.
fn find_body(worker: &Worker, bytes: &[u8]) -> Option<(Caller, Range<usize>)> {
    let mut headers = [MaybeUninit::uninit(); HEADER_COUNT_MAX];
    let mut head = httparse::Request::new(&mut []);
    let httparse::Status::Complete(head_len) =
        head.parse_with_uninit_headers(bytes, &mut headers).ok()?
    else {
        return None;
    };
    let route = ROUTES.iter().find(|route| route.is_sync_request())?;
    if (head.method?, head.path?, head.version?) != (route.method.as_str(), route.path, 1) {
        return None;
    }

    let (mut length, mut authorization) = (None, None);
    for httparse::Header { name, value } in &*head.headers {
        let is = |other: &str| name.eq_ignore_ascii_case(other);
        let is_plain = if is("content-length") {
            length.replace(*value).is_none()
        } else if is("authorization") {
            authorization.replace(*value).is_none()
        } else {
            !UNUSUAL_HEADERS.into_iter().any(is)
                || is("connection") && value.eq_ignore_ascii_case(b"keep-alive")
        };
        if !is_plain {
            return None;
        }
    }
    let digits = length.filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
    let body_len: usize = str::from_utf8(digits).ok()?.parse().ok()?;

    let (gateway, limits) = (&worker.gateway, &worker.gateway.options.http);
    let caller = gateway
        .authenticator
        .authorize(route.access, authorization, worker.local.clocks().steady)
        .ok()?;
    let fits = head_len <= limits.max_header_size.bytes()
        && body_len <= limits.max_body_size.bytes().min(PROMPT_BODY_SIZE_MAX);
    fits.then(|| (caller, head_len..head_len + body_len))
}

/// Gives `use_date` the value of the `Date` header, which is written once a second.
fn with_date<T>(now: WallTime, use_date: impl FnOnce(&str) -> T) -> T {
    thread_local!(static DATE: RefCell<(u64, String)> = RefCell::default());
    DATE.with_borrow_mut(|(second, text)| {
        if *second != now.0 / 1000 {
            (*second, *text) = (
                now.0 / 1000,
                httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + now.since(WallTime(0))),
            );
        }
        use_date(text)
    })
}
