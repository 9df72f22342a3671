//! A connection's PROXY, TLS and WebSocket layers, with the bytes that they have yet to write.

use std::{mem, net::SocketAddr};

use ringmq_codec::WireBuffer;
use ringmq_ring::{Ring, SocketId};
use ringmq_transport::{Flow, Transport, TransportError};

/// A peer that lets this many bytes of pongs pile up is not reading.
const UNSENT_REPLY_BYTES_MAX: usize = 256 << 10;

pub(crate) struct Layers {
    pub transport: Box<Transport>,
    /// The client's address, for the log.
    pub peer: SocketAddr,
    /// Encoded bytes that wait for the send in flight.
    unsent: Vec<u8>,
    unsent_reply_len: usize,
    /// The buffer of the sender's last send, which it gets back when those bytes are written.
    borrowed: Option<WireBuffer>,
}

impl Layers {
    pub fn new(transport: Box<Transport>, peer: SocketAddr) -> Box<Self> {
        Box::new(Self { transport, peer, unsent: Vec::new(), unsent_reply_len: 0, borrowed: None })
    }

    /// Follow with [`Self::flush`].
    pub fn receive(&mut self, bytes: &[u8], plain: &mut Vec<u8>) -> Result<Flow, TransportError> {
        if self.unsent_reply_len > UNSENT_REPLY_BYTES_MAX {
            return Err(TransportError::WebSocket("the client pings without reading"));
        }
        let len_before = self.unsent.len();
        let flow = self.transport.receive(bytes, plain, &mut self.unsent);
        self.unsent_reply_len += self.unsent.len() - len_before;
        self.peer = self.transport.proxied_source().unwrap_or(self.peer);
        flow
    }

    /// Follow with [`Self::flush`]. On an error the connection cannot go on.
    pub fn send(&mut self, mut plain: WireBuffer) -> Result<(), TransportError> {
        let result = self.transport.send(&plain, &mut self.unsent);
        plain.clear();
        self.borrowed = Some(plain);
        result
    }

    pub fn flush(&mut self, ring: &mut Ring, socket: SocketId) {
        if self.unsent.is_empty() {
            return;
        }
        match ring.send(socket, mem::take(&mut self.unsent).into()) {
            Ok(()) => self.unsent_reply_len = 0,
            Err(mut refused) => self.unsent = mem::take(refused.tail()),
        }
    }

    /// Returns the sender's buffer once all its bytes are written.
    pub fn handle_sent(&mut self, ring: &mut Ring, socket: SocketId) -> Option<WireBuffer> {
        if self.unsent.is_empty() {
            return self.borrowed.take();
        }
        self.flush(ring, socket);
        ring.wake_when_sent(socket);
        None
    }

    /// The last bytes for the socket.
    pub fn close(mut self, last: &WireBuffer) -> WireBuffer {
        if self.transport.send(last, &mut self.unsent).is_ok() {
            self.transport.close(&mut self.unsent);
        }
        self.unsent.into()
    }
}
