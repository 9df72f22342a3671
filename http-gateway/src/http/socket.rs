//! A stream as hyper reads and writes it, whose bytes can be looked at before hyper gets them.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use hyper::rt::{Read, ReadBufCursor, Write};
use ringmq_runtime::Stream;

use super::connection::Connection;
use crate::memory::{Account, Charge};

/// A look for a hang-up stops once this much is unread.
const LOOK_AHEAD_SIZE: usize = 16 << 10;
/// Bytes copied in one write, so that hyper keeps the rest of a large body for a slow reader.
const WRITE_SIZE_MAX: usize = 256 << 10;

pub struct Socket {
    pub stream: Stream,
    /// Taken from the stream and not yet handled.
    pub unread: BytesMut,
    /// The connection while hyper serves it as HTTP/1, where bytes between requests start the next.
    pub watched: Option<Rc<Connection>>,
    /// The largest buffer that hyper has read into. It keeps that until the connection ends.
    read_buffer_size: usize,
    /// For that buffer and `unread`.
    charge: Charge,
}

impl Socket {
    pub fn new(stream: Stream, account: &Rc<Account>) -> Self {
        stream.report_to(account.clone());
        let charge = account.charge(0);
        Self { stream, unread: BytesMut::new(), watched: None, read_buffer_size: 0, charge }
    }

    pub fn discard_unread(&mut self) {
        self.unread = BytesMut::new();
        self.update_charge();
    }

    fn update_charge(&mut self) {
        self.charge.set(self.unread.capacity() + self.read_buffer_size);
    }

    /// The end of the stream is an error.
    fn poll_read_ahead(&mut self, context: &Context<'_>, len: usize) -> Poll<io::Result<()>> {
        while self.unread.len() < len {
            let bytes = ready!(self.stream.poll_take(context));
            if bytes.is_empty() {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            self.unread.unsplit(bytes);
            self.update_charge();
        }
        Poll::Ready(Ok(()))
    }

    /// Reads until at least `len` bytes are unread.
    pub fn read_ahead(&mut self, len: usize) -> impl Future<Output = io::Result<()>> {
        poll_fn(move |context| self.poll_read_ahead(context, len))
    }

    /// Fails if the caller has hung up, also behind the bytes of further requests.
    pub fn look_for_hang_up(&mut self, context: &Context<'_>) -> io::Result<()> {
        match self.poll_read_ahead(context, LOOK_AHEAD_SIZE) {
            Poll::Ready(result) => result,
            Poll::Pending => Ok(()),
        }
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.unread = ready!(self.stream.poll_take(context));
        }
        self.read_buffer_size = self.read_buffer_size.max(buffer.remaining());
        let len = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..len]);
        self.unread.advance(len);
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
        self.update_charge();
        if let Some(connection) = &self.watched {
            connection.watch.note_bytes(connection.worker.local.clocks().listening);
        }
        Poll::Ready(Ok(()))
    }
}

impl Write for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut output = ready!(self.stream.poll_output(context))?;
        let tail = output.tail();
        let len = slices.iter().map(|slice| slice.len()).sum::<usize>().min(WRITE_SIZE_MAX);
        let end = tail.len() + len;
        tail.reserve(len);
        for slice in slices {
            tail.extend_from_slice(&slice[..slice.len().min(end - tail.len())]);
        }
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper stops reading while it holds part of a further request, but flushes in every poll.
        if self.watched.as_ref().is_some_and(|connection| connection.watch.is_busy()) {
            self.look_for_hang_up(context)?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_shutdown(context).map(Ok)
    }
}
