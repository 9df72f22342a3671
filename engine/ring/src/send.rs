//! Sending, with short writes finished here.

use std::{mem, net::Shutdown, os::fd::AsRawFd};

use io_uring::{cqueue, opcode, squeue, types::Fd};
use ringmq_codec::WireBuffer;

use crate::{Event, Ring, SocketId, operation::Operation, socket::Phase};

/// After a send this large there is often more to write, and a turn is cheap beside it.
const PROMPT_BYTES_MIN: usize = 32 << 10;
const PIECES_PER_WRITE_MAX: usize = libc::UIO_MAXIOV as usize;
const SPARE_MESSAGES_MAX: usize = 1024;

pub(crate) struct Send {
    buffer: WireBuffer,
    written: usize,
    /// What `close` wants written after `buffer`.
    last: Option<WireBuffer>,
    message: Option<Box<Message>>,
    /// The wait that submits the send. A completion during it does not end it. `None` makes any
    /// completion end the wait.
    quiet_turn: Option<u64>,
}

/// The arguments of a `sendmsg`. They are boxed so that they stay where the kernel was told.
pub(crate) struct Message {
    header: libc::msghdr,
    pieces: Vec<libc::iovec>,
}

impl Message {
    fn new() -> Box<Self> {
        // SAFETY: a `msghdr` is integers and pointers, for which zero is a valid value.
        Box::new(Self { header: unsafe { mem::zeroed() }, pieces: Vec::new() })
    }

    fn point_at(&mut self, buffer: &WireBuffer, mut skip: usize) {
        let unwritten = buffer.pieces().filter_map(|piece| {
            let (skipped, rest) = piece.split_at(skip.min(piece.len()));
            skip -= skipped.len();
            let iov_base = rest.as_ptr().cast_mut().cast();
            (!rest.is_empty()).then_some(libc::iovec { iov_base, iov_len: rest.len() })
        });
        self.pieces.clear();
        self.pieces.extend(unwritten.take(PIECES_PER_WRITE_MAX));
        self.header.msg_iov = self.pieces.as_mut_ptr();
        self.header.msg_iovlen = self.pieces.len() as _;
    }
}

impl Ring {
    /// Writes all of `buffer`, starting at the next wait. [`Event::Sent`] returns it.
    ///
    /// A small send that completes at once does not end that wait: its `Sent` comes with the
    /// next events, or after 100 ms. If anything depends on it, call [`Self::wake_when_sent`].
    ///
    /// # Errors
    ///
    /// Gives the buffer back if a send is in flight, whose `Sent` will then end the wait, or if
    /// the socket is being released.
    #[inline]
    pub fn send(&mut self, socket: SocketId, buffer: WireBuffer) -> Result<(), WireBuffer> {
        let state = &self.sockets[socket.index()];
        if state.send.is_some() || !matches!(state.phase, Phase::Open | Phase::Paused) {
            self.wake_when_sent(socket);
            return Err(buffer);
        }
        self.start_send(socket, buffer);
        Ok(())
    }

    /// Makes the completion of the send in flight, if there is one, end the wait.
    #[inline]
    pub fn wake_when_sent(&mut self, socket: SocketId) {
        if let Some(index) = self.sockets[socket.index()].send {
            self.sends[index as usize].quiet_turn = None;
        }
    }

    pub(crate) fn send_last(&mut self, socket: SocketId, last: WireBuffer) {
        match self.sockets[socket.index()].send {
            Some(index) => self.sends[index as usize].last = Some(last),
            None => self.start_send(socket, last),
        }
    }

    fn start_send(&mut self, socket: SocketId, buffer: WireBuffer) {
        let quiet_turn = (buffer.len() < PROMPT_BYTES_MIN).then_some(self.turn + 1);
        let send = Send { buffer, written: 0, last: None, message: None, quiet_turn };
        let index = self.sends.insert(send);
        self.sockets[socket.index()].send = Some(index as u32);
        self.write_rest(socket, index);
    }

    fn write_rest(&mut self, socket: SocketId, index: usize) {
        let fd = Fd(self.sockets[socket.index()].fd.as_raw_fd());
        let send = &mut self.sends[index];
        let entry: squeue::Entry = if let Some(bytes) = send.buffer.as_contiguous() {
            let rest = &bytes[send.written..];
            let len = rest.len().min(i32::MAX as usize) as u32;
            opcode::Send::new(fd, rest.as_ptr(), len).flags(libc::MSG_NOSIGNAL).build()
        } else {
            let spare = &mut self.spare_messages;
            let message =
                send.message.get_or_insert_with(|| spare.pop().unwrap_or_else(Message::new));
            message.point_at(&send.buffer, send.written);
            opcode::SendMsg::new(fd, &message.header).flags(libc::MSG_NOSIGNAL as u32).build()
        };
        // SAFETY: the entry points only into heap memory that `send` owns. Until the completion,
        // that memory is neither changed nor freed, and the descriptor stays open.
        unsafe { self.queues.push(entry.user_data(Operation::Send.on(socket.0))) };
    }

    #[inline]
    pub(crate) fn complete_send(&mut self, id: SocketId, completion: &cqueue::Entry) {
        let socket = &mut self.sockets[id.index()];
        let index = socket.send.expect("a completed send was in flight") as usize;
        let send = &mut self.sends[index];
        if let Ok(written) = usize::try_from(completion.result()) {
            send.written += written;
            if send.written < send.buffer.len() {
                return self.write_rest(id, index);
            }
            if let Some(last) = send.last.take() {
                (send.buffer, send.written) = (last, 0);
                return self.write_rest(id, index);
            }
        } else if socket.send_error == 0 {
            socket.send_error = -completion.result();
            // The receive now delivers what the kernel still holds, and then ends.
            socket.shut_down(Shutdown::Both);
        }

        socket.send = None;
        let is_open = socket.phase == Phase::Open;
        let Send { mut buffer, message, quiet_turn, .. } = self.sends.remove(index);
        if self.spare_messages.len() < SPARE_MESSAGES_MAX {
            self.spare_messages.extend(message);
        }
        self.quiet_events += usize::from(quiet_turn == Some(self.turn));
        buffer.clear();
        self.report(Event::Sent { socket: id, buffer });
        if !is_open {
            self.advance(id);
        }
    }
}
