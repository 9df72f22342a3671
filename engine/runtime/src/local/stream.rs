//! An HTTP connection as its task sees it, and the buffers between that task and the pump.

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

use crate::{Local, stats::Seat};

/// The socket is not read while this much waits for the task, which may hold as much again.
const UNREAD_BYTES_MAX: usize = 128 << 10;
/// The task cannot write while this much waits for the socket.
const UNSENT_BYTES_MAX: usize = 256 << 10;
/// A shutdown leaves this much to the ring, which gives a closed socket only a few seconds.
const LAST_BYTES_MAX: usize = 16 << 10;

/// An accepted socket, after any TLS handshake. What is written leaves at the end of the turn.
/// Dropping the stream closes it after that.
pub struct Stream {
    pipe: Rc<RefCell<Pipe>>,
    peer: SocketAddr,
}

pub(crate) struct Pipe {
    local: Local,
    socket: SocketId,
    input: BytesMut,
    has_ended: bool,
    output: WireBuffer,
    /// The length of the output that the ring is writing.
    sending_len: usize,
    reader: Waker,
    writer: Option<Waker>,
    is_touched: bool,
    pub is_closed: bool,
    _seat: Seat,
}

impl Stream {
    pub(crate) fn new(pipe: Rc<RefCell<Pipe>>, peer: SocketAddr) -> Self {
        Self { pipe, peer }
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Call this some time before a read or write that follows a long wait.
    #[inline]
    pub fn prefetch(&self) {
        ringmq_ring::prefetch(&*self.pipe);
    }

    /// Reads all that has come, without a copy. Empty at the end of the stream.
    pub fn poll_take(&self, context: &Context<'_>) -> Poll<BytesMut> {
        let pipe = &mut *self.pipe.borrow_mut();
        if pipe.input.is_empty() && !pipe.has_ended {
            pipe.reader.clone_from(context.waker());
            return Poll::Pending;
        }
        if pipe.is_input_full() && !pipe.is_closed {
            pipe.touch();
        }
        Poll::Ready(mem::take(&mut pipe.input))
    }

    /// The bytes that wait to be sent, once there is room to append to them.
    pub fn poll_output(&self, context: &Context<'_>) -> Poll<io::Result<RefMut<'_, WireBuffer>>> {
        let mut pipe = self.pipe.borrow_mut();
        if pipe.is_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        ready!(pipe.poll_unsent_below(UNSENT_BYTES_MAX, context));
        pipe.touch();
        Poll::Ready(Ok(RefMut::map(pipe, |pipe| &mut pipe.output)))
    }

    /// Closes once nearly all has been sent.
    pub fn poll_shutdown(&self, context: &Context<'_>) -> Poll<()> {
        let mut pipe = self.pipe.borrow_mut();
        if !pipe.is_closed {
            ready!(pipe.poll_unsent_below(LAST_BYTES_MAX, context));
            pipe.close();
        }
        Poll::Ready(())
    }
}

impl Pipe {
    pub fn new(local: Local, socket: SocketId, seat: Seat) -> Self {
        Self {
            local,
            socket,
            input: BytesMut::new(),
            has_ended: false,
            output: WireBuffer::default(),
            sending_len: 0,
            reader: Waker::noop().clone(),
            writer: None,
            is_touched: false,
            is_closed: false,
            _seat: seat,
        }
    }

    pub fn push_input(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        if self.is_input_full() {
            self.touch();
        }
        self.reader.wake_by_ref();
    }

    pub fn end_input(&mut self) {
        self.has_ended = true;
        self.reader.wake_by_ref();
    }

    pub fn is_input_full(&self) -> bool {
        self.input.len() >= UNREAD_BYTES_MAX
    }

    /// Whether anything waits for the send in flight.
    pub fn awaits_sent(&self) -> bool {
        !self.output.is_empty() || self.writer.is_some()
    }

    /// Answers a touch. Gives the output, unless it must wait for the send in flight.
    pub fn take_output(&mut self) -> WireBuffer {
        self.is_touched = false;
        if self.sending_len > 0 && !self.is_closed {
            return WireBuffer::default();
        }
        self.sending_len = self.output.len();
        mem::take(&mut self.output)
    }

    pub fn note_sent(&mut self) {
        self.sending_len = 0;
        if !self.output.is_empty() {
            self.touch();
        }
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }

    /// Has the pump look at this pipe at the end of the turn.
    fn touch(&mut self) {
        if !mem::replace(&mut self.is_touched, true) {
            self.local.0.touched.borrow_mut().push(self.socket);
        }
    }

    fn poll_unsent_below(&mut self, len: usize, context: &Context<'_>) -> Poll<()> {
        if self.output.len() + self.sending_len < len {
            return Poll::Ready(());
        }
        self.writer = Some(context.waker().clone());
        self.touch();
        Poll::Pending
    }

    fn close(&mut self) {
        if !mem::replace(&mut self.is_closed, true) {
            self.touch();
            self.end_input();
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.pipe.borrow_mut().close();
    }
}
