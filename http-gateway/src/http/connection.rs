//! One accepted socket: finds its protocol and hands it to hyper.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_lite::future;
use hyper::rt::{Executor, Read, ReadBuf, ReadBufCursor, Write};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use ringmq_runtime::{Local, Stream};

use super::dispatch::dispatch;
use super::watch::Watch;
use crate::gateway::Worker;

/// How HTTP/2 begins, by prior knowledge and after ALPN alike (RFC 9113, 3.4).
const HTTP2_START: &[u8] = b"PRI * HTTP/2.0";
/// Bodies are read as they come, so the windows only need to cover the bytes on the wire.
const HTTP2_STREAM_WINDOW: u32 = 1 << 20;
const HTTP2_CONNECTION_WINDOW: u32 = 4 << 20;

pub struct Connection {
    pub worker: Rc<Worker>,
    pub peer: IpAddr,
    pub watch: Watch,
}

/// Ending drops the connection's calls, which hangs them up.
pub async fn serve(worker: Rc<Worker>, stream: Stream) {
    let watch = Watch::new(worker.local.now());
    let connection = Rc::new(Connection { worker, peer: stream.peer().ip(), watch });
    let speaking = pin!(async {
        if let Err(error) = speak(&connection, stream).await {
            tracing::debug!(peer = %connection.peer, ?error, "an HTTP connection failed");
        }
    });
    let expired = pin!(connection.watch.expired(&connection.worker));
    future::or(speaking, expired).await;
}

async fn speak(connection: &Rc<Connection>, mut stream: Stream) -> io::Result<()> {
    let start = read_start(&mut stream).await?;
    let is_http2 = start == HTTP2_START;
    let socket = Socket { stream, unread: start, watched: (!is_http2).then(|| connection.clone()) };
    let settings = &connection.worker.gateway.options.http;
    let service = service_fn(|request| dispatch(connection.clone(), request));
    let result = if is_http2 {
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
        http1::Builder::new()
            .max_header_size(settings.max_header_size.bytes())
            .serve_connection(socket, service)
            .await
    };
    result.map_err(io::Error::other)
}

/// Reads until the bytes tell the protocols apart.
async fn read_start(stream: &mut Stream) -> io::Result<Bytes> {
    let mut bytes = [0; HTTP2_START.len()];
    let mut start = ReadBuf::new(&mut bytes);
    loop {
        let len = start.filled().len();
        poll_fn(|context| Pin::new(&mut *stream).poll_read(context, start.unfilled())).await?;
        let read = start.filled();
        if read.len() == len || read == HTTP2_START || !HTTP2_START.starts_with(read) {
            return Ok(Bytes::copy_from_slice(read));
        }
    }
}

#[derive(Clone)]
struct Spawner(Local);

impl<F: Future<Output = ()> + 'static> Executor<F> for Spawner {
    fn execute(&self, task: F) {
        self.0.spawn(task);
    }
}

/// A stream that can be looked into ahead of hyper.
struct Socket {
    stream: Stream,
    /// Taken from the stream, and not yet given to hyper.
    unread: Bytes,
    /// For HTTP/1, whose watch hears of arriving bytes.
    watched: Option<Rc<Connection>>,
}

impl Socket {
    /// hyper stops reading while it holds bytes of a further request, and would then miss a hang-up.
    fn look_for_hang_up(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let is_busy = self.watched.as_ref().is_some_and(|connection| connection.watch.is_busy());
        let mut byte = [0];
        let mut next = ReadBuf::new(&mut byte);
        if is_busy
            && self.unread.is_empty()
            && Pin::new(&mut self.stream).poll_read(context, next.unfilled())?.is_ready()
        {
            if next.filled().is_empty() {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            self.unread = Bytes::copy_from_slice(next.filled());
        }
        Ok(())
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        } else {
            let len = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..len]);
            self.unread.advance(len);
        }
        if let Some(connection) = &self.watched {
            connection.watch.note_bytes(connection.worker.local.now());
        }
        Poll::Ready(Ok(()))
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes at the end of every poll.
        self.look_for_hang_up(context)?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
