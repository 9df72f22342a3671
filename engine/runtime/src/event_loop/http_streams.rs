//! The event loop's side of HTTP connections.

use std::{cell::RefCell, rc::Rc};

use super::sockets::{Owner, SocketState, Sockets};
use crate::{
    local::{FlushList, Stream, StreamBuffers},
    new_connection::NewConnection,
};

pub(super) struct HttpStreams {
    /// Spawns a stream's task.
    serve: Box<dyn Fn(Stream)>,
    to_flush: FlushList,
}

impl HttpStreams {
    pub fn new(serve: Box<dyn Fn(Stream)>) -> Self {
        Self { serve, to_flush: FlushList::default() }
    }

    pub fn open(&self, state: &mut SocketState, connection: NewConnection) {
        let NewConnection { peer, permit, unread, .. } = connection;
        let mut buffers = StreamBuffers::new(self.to_flush.clone(), state.socket, permit);
        buffers.push_input(&unread);
        if state.has_ended {
            buffers.end_input();
        }
        let buffers = Rc::new(RefCell::new(buffers));
        state.owner = Owner::HttpTask(buffers.clone());
        (self.serve)(Stream::new(buffers, peer));
    }

    /// Does what the tasks have asked of their streams in this turn.
    #[inline]
    pub fn flush(&self, sockets: &mut Sockets) {
        for socket in self.to_flush.borrow_mut().drain(..) {
            let Owner::HttpTask(buffers) = &sockets.states[socket].owner else { continue };
            let buffers = buffers.clone();
            let mut buffers = buffers.borrow_mut();
            let output = buffers.take_output();
            if buffers.is_closed() {
                sockets.close(socket, output);
                continue;
            }
            if !output.is_empty() {
                sockets.send(socket, output);
            }
            let ring = &mut sockets.ring;
            if buffers.awaits_sent() {
                ring.wake_when_sent(socket);
            }
            if buffers.is_input_full() { ring.pause(socket) } else { ring.resume(socket) }
        }
    }
}
