//! A stream whose bytes can be looked at before hyper gets them.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use hyper::rt::{Read, ReadBuf, ReadBufCursor, Write};
use ringmq_runtime::Stream;

use super::connection::Connection;

/// Bytes in one read ahead. A look for a hang-up stops at as many.
pub const READ_AHEAD_SIZE: usize = 16 << 10;

pub struct Socket {
    pub stream: Stream,
    /// Taken from the stream and not yet handled.
    pub unread: Vec<u8>,
    /// The connection while hyper serves it as HTTP/1, where bytes between requests start the next.
    pub watched: Option<Rc<Connection>>,
}

impl Socket {
    pub fn new(stream: Stream) -> Self {
        Self { stream, unread: Vec::new(), watched: None }
    }

    /// Adds to `unread`. The end of the stream is an error.
    pub fn poll_read_ahead(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut space = [MaybeUninit::uninit(); READ_AHEAD_SIZE];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer.unfilled()))?;
        self.unread.extend_from_slice(buffer.filled());
        Poll::Ready(match buffer.filled() {
            [] => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        })
    }

    pub fn read_ahead(&mut self) -> impl Future<Output = io::Result<()>> {
        poll_fn(|context| self.poll_read_ahead(context))
    }

    /// Fails if the caller has hung up, also behind the bytes of further requests.
    pub fn look_for_hang_up(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        while self.unread.len() < READ_AHEAD_SIZE && self.poll_read_ahead(context)?.is_ready() {}
        Ok(())
    }

    pub async fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let stream = &mut self.stream;
            let len = poll_fn(|context| Pin::new(&mut *stream).poll_write(context, bytes)).await?;
            bytes = &bytes[len..];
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
            self.unread = self.unread[len..].into();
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
        // hyper stops reading while it holds part of a further request, but flushes in every poll.
        if self.watched.as_ref().is_some_and(|connection| connection.watch.is_busy()) {
            self.look_for_hang_up(context)?;
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
