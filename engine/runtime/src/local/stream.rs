//! An HTTP connection as its task sees it, and the buffers between that task and the event loop.

use std::{
    cell::{RefCell, RefMut},
    io, mem,
    net::SocketAddr,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
};

use bytes::BytesMut;
use ringmq_codec::WireBuffer;
use ringmq_ring::SocketId;

use crate::stats::Permit;

/// The socket is not read while this much waits for the task, which may hold as much again.
const UNREAD_BYTES_MAX: usize = 128 << 10;
/// The task cannot write while this much waits for the socket.
const UNSENT_BYTES_MAX: usize = 256 << 10;
/// A shutdown leaves this much to the ring, which gives a closed socket only a few seconds.
const LAST_BYTES_MAX: usize = 16 << 10;

/// The sockets whose streams need something of the ring at the end of the turn.
pub(crate) type FlushList = Rc<RefCell<Vec<SocketId>>>;

/// Is told how many bytes a stream's buffers take, whenever that changes.
pub trait BufferMeter {
    fn set_buffered(&self, size: usize);
}

/// An accepted socket, after any TLS handshake. What is written leaves at the end of the turn.
/// Dropping the stream closes it after that.
pub struct Stream {
    buffers: Rc<RefCell<StreamBuffers>>,
    peer: SocketAddr,
}

pub(crate) struct StreamBuffers {
    to_flush: FlushList,
    socket: SocketId,
    input: BytesMut,
    has_ended: bool,
    output: WireBuffer,
    /// The length of the output that the ring is writing.
    sending_len: usize,
    reader: Waker,
    writer: Option<Waker>,
    is_flush_due: bool,
    is_closed: bool,
    meter: Option<Rc<dyn BufferMeter>>,
    _permit: Permit,
}

impl Stream {
    pub(crate) fn new(buffers: Rc<RefCell<StreamBuffers>>, peer: SocketAddr) -> Self {
        Self { buffers, peer }
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub fn report_to(&self, meter: Rc<dyn BufferMeter>) {
        let mut buffers = self.buffers.borrow_mut();
        buffers.meter = Some(meter);
        buffers.report_size();
    }

    /// Call this some time before a read or write that follows a long wait.
    #[inline]
    pub fn prefetch(&self) {
        ringmq_ring::prefetch(&*self.buffers);
    }

    /// Reads all that has come, without a copy. Empty at the end of the stream.
    pub fn poll_take(&self, context: &Context<'_>) -> Poll<BytesMut> {
        let buffers = &mut *self.buffers.borrow_mut();
        if buffers.input.is_empty() && !buffers.has_ended {
            buffers.reader.clone_from(context.waker());
            return Poll::Pending;
        }
        if buffers.is_input_full() && !buffers.is_closed {
            buffers.request_flush();
        }
        let input = mem::take(&mut buffers.input);
        buffers.report_size();
        Poll::Ready(input)
    }

    /// The bytes that wait to be sent, once there is room to append to them.
    pub fn poll_output(&self, context: &Context<'_>) -> Poll<io::Result<RefMut<'_, WireBuffer>>> {
        let mut buffers = self.buffers.borrow_mut();
        if buffers.is_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        ready!(buffers.poll_unsent_below(UNSENT_BYTES_MAX, context));
        buffers.request_flush();
        Poll::Ready(Ok(RefMut::map(buffers, |buffers| &mut buffers.output)))
    }

    /// Closes once nearly all has been sent.
    pub fn poll_shutdown(&self, context: &Context<'_>) -> Poll<()> {
        let mut buffers = self.buffers.borrow_mut();
        if !buffers.is_closed {
            ready!(buffers.poll_unsent_below(LAST_BYTES_MAX, context));
            buffers.close();
        }
        Poll::Ready(())
    }
}

impl StreamBuffers {
    pub fn new(to_flush: FlushList, socket: SocketId, permit: Permit) -> Self {
        Self {
            to_flush,
            socket,
            input: BytesMut::new(),
            has_ended: false,
            output: WireBuffer::default(),
            sending_len: 0,
            reader: Waker::noop().clone(),
            writer: None,
            is_flush_due: false,
            is_closed: false,
            meter: None,
            _permit: permit,
        }
    }

    pub fn push_input(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        self.report_size();
        if self.is_input_full() {
            self.request_flush();
        }
        self.reader.wake_by_ref();
    }

    pub fn end_input(&mut self) {
        self.has_ended = true;
        self.reader.wake_by_ref();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn is_input_full(&self) -> bool {
        self.input.len() >= UNREAD_BYTES_MAX
    }

    /// Whether anything waits for the send in flight.
    pub fn awaits_sent(&self) -> bool {
        !self.output.is_empty() || self.writer.is_some()
    }

    /// The output to flush, unless it must wait for the send in flight.
    pub fn take_output(&mut self) -> WireBuffer {
        self.is_flush_due = false;
        self.report_size();
        if self.sending_len > 0 && !self.is_closed {
            return WireBuffer::default();
        }
        self.sending_len = self.output.len();
        mem::take(&mut self.output)
    }

    pub fn handle_sent(&mut self) {
        self.sending_len = 0;
        self.report_size();
        if !self.output.is_empty() {
            self.request_flush();
        }
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }

    fn report_size(&self) {
        if let Some(meter) = &self.meter {
            let output_size = self.output.len().max(self.output.capacity());
            meter.set_buffered(self.input.capacity() + output_size + self.sending_len);
        }
    }

    fn request_flush(&mut self) {
        if !mem::replace(&mut self.is_flush_due, true) {
            self.to_flush.borrow_mut().push(self.socket);
        }
    }

    fn poll_unsent_below(&mut self, len: usize, context: &Context<'_>) -> Poll<()> {
        if self.output.len() + self.sending_len < len {
            return Poll::Ready(());
        }
        self.writer = Some(context.waker().clone());
        self.request_flush();
        Poll::Pending
    }

    fn close(&mut self) {
        if !mem::replace(&mut self.is_closed, true) {
            self.request_flush();
            self.end_input();
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.buffers.borrow_mut().close();
    }
}
