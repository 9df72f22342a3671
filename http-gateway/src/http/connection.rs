//! One accepted socket: finds its protocol and hands it to hyper.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use futures_lite::future;
use hyper::rt::Executor;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use ringmq_runtime::{Local, Stream};

use super::dispatch::dispatch;
use super::shortcut;
use super::socket::Socket;
use super::watch::Watch;
use crate::auth::Caller;
use crate::gateway::Worker;
use crate::memory::Account;
use crate::refusals::Refusal;

/// How HTTP/2 begins, by prior knowledge and after ALPN alike (RFC 9113, 3.4).
const HTTP2_START: &[u8] = b"PRI * HTTP/2.0";
/// Bodies are read as they come, so the windows only need to cover the bytes on the wire.
const HTTP2_STREAM_WINDOW: u32 = 1 << 20;
const HTTP2_CONNECTION_WINDOW: u32 = 4 << 20;
/// The most that hyper reads at a time on HTTP/1, unless headers may be longer.
const HTTP1_BUFFER_SIZE: usize = 64 << 10;
/// What a connection takes while it is idle: its task, its timer and its place in the ring.
const CONNECTION_SIZE: usize = 2 << 10;
/// What hyper adds to that, without its read buffer.
const HTTP1_SIZE: usize = 10 << 10;
const HTTP2_SIZE: usize = 32 << 10;

pub struct Connection {
    pub worker: Rc<Worker>,
    pub peer: SocketAddr,
    pub watch: Watch,
    pub account: Rc<Account>,
}

impl Connection {
    /// For a request whose head was never read.
    fn note_refusal(&self, refusal: Refusal, cause: &str) {
        self.worker.note_refusal(refusal, self.peer, Caller::Unknown, None, cause);
    }

    /// Fails if the connection is silent or slow for too long, or holds too much memory.
    async fn within_limits(
        &self,
        speaking: impl Future<Output = io::Result<()>>,
    ) -> io::Result<()> {
        let expired = async {
            self.watch.expired(&self.worker).await;
            if self.watch.awaits_head() {
                self.note_refusal(Refusal::TooSlow, "No headers arrived within http.read_timeout.");
            }
            Err(io::ErrorKind::TimedOut.into())
        };
        let overdrawn = async {
            let full =
                poll_fn(|context| self.account.poll_overdrawn(context, self.watch.is_busy())).await;
            let cause = format!("Its connection was closed to stay within {}.", full.key());
            self.note_refusal(Refusal::MemoryFull, &cause);
            Err(io::ErrorKind::OutOfMemory.into())
        };
        future::or(speaking, future::or(expired, overdrawn)).await
    }
}

/// Ending drops the connection's calls, which hangs them up.
pub async fn serve(worker: Rc<Worker>, stream: Stream) {
    let (peer, watch) = (stream.peer(), Watch::new(worker.local.clocks().listening));
    let account = worker.memory.open_account();
    let (_own_size, mut socket) = (account.charge(CONNECTION_SIZE), Socket::new(stream, &account));
    let connection = Connection { worker, peer, watch, account };
    let mut result = connection.within_limits(shortcut::serve(&connection, &mut socket)).await;
    if result.is_ok() {
        let connection = Rc::new(connection);
        // Boxed, so that connections on the shortcut do not carry its size.
        result = Box::pin(connection.within_limits(hand_to_hyper(&connection, socket))).await;
    }
    if let Err(error) = result
        && error.kind() != io::ErrorKind::UnexpectedEof
    {
        tracing::debug!(address = %peer, "an HTTP connection ended: {error}");
    }
}

async fn hand_to_hyper(connection: &Rc<Connection>, mut socket: Socket) -> io::Result<()> {
    connection.watch.note_bytes(connection.worker.local.clocks().listening);
    while socket.unread.len() < HTTP2_START.len() && HTTP2_START.starts_with(&socket.unread) {
        socket.read_ahead(socket.unread.len() + 1).await?;
    }
    let settings = &connection.worker.gateway.options.http;
    let service = service_fn(|request| dispatch(connection.clone(), request));
    let result = if socket.unread.starts_with(HTTP2_START) {
        let _own_size = connection.account.charge(HTTP2_SIZE);
        let streams_max = settings.max_concurrent_streams.get();
        let serving = http2::Builder::new(Spawner(connection.worker.local.clone()))
            .max_concurrent_streams(streams_max)
            // A caller may give up on all its calls at once, also on those just sent.
            .max_pending_accept_reset_streams(streams_max as usize)
            .max_header_list_size(settings.max_header_size.0 as u32)
            .initial_stream_window_size(HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(HTTP2_CONNECTION_WINDOW)
            .serve_connection(socket, service);
        // Boxed, so that HTTP/1 tasks do not carry its size.
        Box::pin(serving).await
    } else {
        let _own_size = connection.account.charge(HTTP1_SIZE);
        socket.watched = Some(connection.clone());
        http1::Builder::new()
            .max_buf_size(HTTP1_BUFFER_SIZE.max(2 * settings.max_header_size.bytes()))
            .max_header_size(settings.max_header_size.bytes())
            .serve_connection(socket, service)
            .await
    };
    // hyper has answered these itself.
    match &result {
        Err(error) if error.is_parse_too_large() => {
            let cause = "The headers exceed http.max_header_size, or are more than 100.";
            connection.note_refusal(Refusal::TooLarge, cause);
        }
        Err(error) if error.is_parse() => {
            let cause = "It is not valid HTTP. Check the port, and whether it expects TLS.";
            connection.note_refusal(Refusal::BadRequest, cause);
        }
        _ => {}
    }
    result.map_err(io::Error::other)
}

#[derive(Clone)]
struct Spawner(Local);

impl<F: Future<Output = ()> + 'static> Executor<F> for Spawner {
    fn execute(&self, task: F) {
        self.0.spawn(task);
    }
}
