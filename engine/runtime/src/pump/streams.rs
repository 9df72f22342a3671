//! The pump's side of HTTP connections.

use std::{cell::RefCell, net::SocketAddr, rc::Rc};

use ringmq_ring::SocketId;

use super::{Pump, sockets::Owner};
use crate::{Stream, local::Pipe, stats::Seat};

impl Pump {
    /// `unread` came with the end of the TLS handshake.
    pub(super) fn open_stream(
        &mut self,
        socket: SocketId,
        peer: SocketAddr,
        seat: Seat,
        unread: &[u8],
    ) {
        let slot = self.sockets.slots.of(socket);
        let mut pipe = Pipe::new(self.local.clone(), socket, seat);
        pipe.push_input(unread);
        if slot.has_ended {
            pipe.end_input();
        }
        let pipe = Rc::new(RefCell::new(pipe));
        slot.owner = Owner::Stream(pipe.clone());
        (self.serve_http)(Stream::new(pipe, peer));
    }

    /// Does what the tasks have asked of their streams in this turn.
    #[inline]
    pub(super) fn flush_streams(&mut self) {
        for socket in self.local.0.touched.borrow_mut().drain(..) {
            let Owner::Stream(pipe) = &self.sockets.slots.of(socket).owner else {
                unreachable!("a stream keeps its socket until it is closed here")
            };
            let pipe = pipe.clone();
            let mut pipe = pipe.borrow_mut();
            let output = pipe.take_output();
            if pipe.is_closed {
                self.sockets.close(socket, output);
                continue;
            }
            if !output.is_empty() {
                self.sockets.send(socket, output);
            }
            let ring = &mut self.sockets.ring;
            if pipe.awaits_sent() {
                ring.wake_when_sent(socket);
            }
            if pipe.is_input_full() { ring.pause(socket) } else { ring.resume(socket) }
        }
    }
}
