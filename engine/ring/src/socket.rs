//! A socket's life: receiving, pausing, release and close.

use std::{
    io,
    net::Shutdown,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    time::Instant,
};

use io_uring::{cqueue, opcode, types::Fd};
use ringmq_codec::WireBuffer;
use socket2::SockRef;

use crate::{Event, Ring, buffers, event::Queued, operation::Operation};

/// Receives restarted in one turn. More would mostly find the buffers gone again.
const RESTARTS_PER_TURN_MAX: usize = 512;

/// A small, dense number for a socket on one ring.
///
/// It is valid from [`Ring::adopt`] until [`Ring::close`] or [`Event::Released`], and may name
/// another socket after that. Methods panic on an id that names none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId(pub(crate) u32);

impl SocketId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) struct Socket {
    pub fd: OwnedFd,
    /// The index of the send in flight.
    pub send: Option<u32>,
    /// The code of the first failed send, or 0. It is reported when receiving ends.
    pub send_error: i32,
    /// Tells this socket from earlier ones with the same id.
    serial: u32,
    pub phase: Phase,
    receive: Receive,
    /// Whether the current receive has delivered anything.
    fed: bool,
    /// Whether `Queued::Finished` is on its way.
    finished: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Open,
    Paused,
    Releasing,
    /// Closed by the user, with bytes still to write.
    Flushing,
    /// Written out and shut down, waiting for the peer's EOF.
    Lingering,
}

impl Phase {
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Flushing | Self::Lingering)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Receive {
    Idle,
    Armed,
    Cancelling,
    /// Out of buffers, and listed for a restart.
    Stalled,
    Ended,
}

pub(crate) struct Linger {
    deadline: Instant,
    socket: SocketId,
    serial: u32,
}

impl Socket {
    pub fn shut_down(&self, how: Shutdown) {
        // This fails only on a connection that is gone, and then the operations on it end anyway.
        let _ = SockRef::from(&self.fd).shutdown(how);
    }
}

impl Ring {
    /// Takes over a stream socket, connected or still connecting, and starts receiving on it.
    pub fn adopt(&mut self, fd: OwnedFd) -> SocketId {
        self.adopted = self.adopted.wrapping_add(1);
        let id = SocketId(self.sockets.insert(Socket {
            fd,
            send: None,
            send_error: 0,
            serial: self.adopted,
            phase: Phase::Open,
            receive: Receive::Idle,
            fed: false,
            finished: false,
        }) as u32);
        self.advance(id);
        id
    }

    /// The descriptor, for addresses and options.
    pub fn fd(&self, socket: SocketId) -> BorrowedFd<'_> {
        self.sockets[socket.index()].fd.as_fd()
    }

    /// The sockets that the ring holds, those that are still closing among them.
    pub fn socket_count(&self) -> usize {
        self.sockets.len()
    }

    /// Stops reading, so that TCP slows the peer. Bytes that were read already are still
    /// reported, in this turn or the next. The peer's EOF may not be seen until `resume`.
    pub fn pause(&mut self, socket: SocketId) {
        if self.sockets[socket.index()].phase == Phase::Open {
            self.enter_phase(socket, Phase::Paused);
        }
    }

    pub fn resume(&mut self, socket: SocketId) {
        if self.sockets[socket.index()].phase == Phase::Paused {
            self.enter_phase(socket, Phase::Open);
        }
    }

    /// Gives the socket up, for another ring to adopt. The bytes read so far and the send in
    /// flight are still reported, then [`Event::Released`]. An EOF is left for the next owner.
    /// Until that event, the socket can still be closed instead.
    pub fn release(&mut self, socket: SocketId) {
        if !self.sockets[socket.index()].phase.is_closed() {
            self.enter_phase(socket, Phase::Releasing);
        }
    }

    /// Writes the send in flight and `last`, then closes. No further event names the socket.
    ///
    /// Closing with unread input would reset the connection and could destroy `last` before the
    /// peer reads it. So input is discarded until the peer's EOF, or until the linger time is up.
    pub fn close(&mut self, socket: SocketId, last: WireBuffer) {
        let state = &self.sockets[socket.index()];
        if state.phase.is_closed() {
            return;
        }
        if !state.finished {
            let deadline = Instant::now() + self.linger;
            self.lingers.push_back(Linger { deadline, socket, serial: state.serial });
        }
        if !last.is_empty() {
            self.send_last(socket, last);
        }
        self.enter_phase(socket, Phase::Flushing);
    }

    fn enter_phase(&mut self, id: SocketId, phase: Phase) {
        self.sockets[id.index()].phase = phase;
        self.advance(id);
    }

    /// Takes the next step from what the kernel is doing towards what the user wants.
    pub(crate) fn advance(&mut self, id: SocketId) {
        let socket = &mut self.sockets[id.index()];
        if socket.finished {
            return;
        }
        let wants_input = !matches!(socket.phase, Phase::Paused | Phase::Releasing);
        match socket.receive {
            Receive::Idle if wants_input => {
                let entry = opcode::RecvMulti::new(Fd(socket.fd.as_raw_fd()), buffers::GROUP);
                // SAFETY: the buffers live as long as the ring, and the descriptor stays open
                // until the receive has ended.
                unsafe { self.queues.push(entry.build().user_data(Operation::Receive.on(id.0))) };
                socket.receive = Receive::Armed;
                socket.fed = false;
            }
            Receive::Armed if !wants_input => {
                self.queues.cancel(Operation::Receive.on(id.0), Operation::CancelReceive.on(id.0));
                socket.receive = Receive::Cancelling;
            }
            _ => {}
        }
        if socket.send.is_some() {
            return;
        }
        if socket.phase == Phase::Flushing {
            // Even after the peer's EOF. Closing sends no FIN while the kernel holds the file,
            // and one of its workers may still do that for a send that has completed.
            socket.shut_down(Shutdown::Write);
            socket.phase = Phase::Lingering;
        }
        if let (Phase::Releasing, Receive::Idle | Receive::Ended)
        | (Phase::Lingering, Receive::Ended) = (socket.phase, socket.receive)
        {
            socket.finished = true;
            self.events.push_back(Queued::Finished(id));
        }
    }

    /// Frees a finished socket's id. A released one yields its descriptor.
    pub(crate) fn finish(&mut self, id: SocketId) -> Option<Event> {
        let socket = &mut self.sockets[id.index()];
        if socket.phase == Phase::Flushing {
            // It was closed after its release had finished, so the close starts only now.
            socket.finished = false;
            let deadline = Instant::now() + self.linger;
            self.lingers.push_back(Linger { deadline, socket: id, serial: socket.serial });
            self.advance(id);
            return None;
        }
        let Socket { fd, phase, .. } = self.sockets.remove(id.index());
        (phase == Phase::Releasing).then(|| Event::Released { socket: id, fd })
    }

    #[inline]
    pub(crate) fn complete_receive(&mut self, id: SocketId, completion: &cqueue::Entry) {
        if let Some(chunk) = self.buffers.take(completion) {
            self.sockets[id.index()].fed = true;
            self.report(Event::Received { socket: id, chunk });
        }
        if cqueue::more(completion.flags()) {
            return;
        }
        let socket = &mut self.sockets[id.index()];
        match -completion.result() {
            // A full completion queue ends a receive too, with its last bytes.
            ..0 | libc::ENOBUFS => {
                socket.receive = Receive::Stalled;
                // Those that got nothing go first, or one fast sender could starve the rest.
                let list = if socket.fed { &mut self.stalled } else { &mut self.starved };
                list.push_back(id);
            }
            libc::ECANCELED => socket.receive = Receive::Idle,
            code => {
                socket.receive = Receive::Ended;
                let code = if code == 0 { socket.send_error } else { code };
                let error = (code != 0).then(|| io::Error::from_raw_os_error(code));
                self.report(Event::Ended { socket: id, error });
            }
        }
        self.advance(id);
    }

    /// A cancellation misses an operation that is between two of the kernel's queues.
    pub(crate) fn retry_cancel_receive(&mut self, id: SocketId) {
        if let Some(socket) = self.sockets.get_mut(id.index())
            && socket.receive == Receive::Cancelling
        {
            socket.receive = Receive::Armed;
            self.advance(id);
        }
    }

    pub(crate) fn restart_receives(&mut self) {
        self.starved.append(&mut self.stalled);
        for _ in 0..RESTARTS_PER_TURN_MAX {
            let Some(id) = self.starved.pop_front() else { break };
            self.sockets[id.index()].receive = Receive::Idle;
            self.advance(id);
        }
    }

    /// Cuts off the closed sockets whose time is up, and says when the next one is due.
    pub(crate) fn expire_lingers(&mut self) -> Option<Instant> {
        while let Some(linger) = self.lingers.front() {
            if let Some(socket) = self.sockets.get(linger.socket.index())
                && socket.serial == linger.serial
            {
                if linger.deadline > Instant::now() {
                    return Some(linger.deadline);
                }
                // This ends the receive and fails the send.
                socket.shut_down(Shutdown::Both);
            }
            self.lingers.pop_front();
        }
        None
    }
}
