//! Passes the ring's events on an established connection to its owner, the shard or an HTTP task.

use std::mem;

use ringmq_broker::Shard;
use ringmq_codec::WireBuffer;
use ringmq_ring::{Chunk, SocketId, prefetch};
use ringmq_transport::Flow;

use super::{
    refusals::Refusals,
    sockets::{Owner, SocketState, Sockets, connection_of},
};

/// How many events ahead a connection's state is loaded into the cache.
const PREFETCH_DISTANCE: usize = 4;

pub(super) struct Dispatch<'a> {
    pub sockets: &'a mut Sockets,
    pub shard: &'a mut Shard,
    pub refusals: &'a mut Refusals,
}

impl Dispatch<'_> {
    #[inline]
    pub fn prefetch_upcoming(&self) {
        let Some(socket) = self.sockets.ring.socket_ahead(PREFETCH_DISTANCE) else { return };
        match self.sockets.states.get(socket) {
            Some(SocketState { owner: Owner::HttpTask(stream), .. }) => prefetch(&**stream),
            _ => self.shard.state_of(connection_of(socket)).into_iter().for_each(prefetch),
        }
    }

    #[inline]
    pub fn handle_received(&mut self, socket: SocketId, chunk: &Chunk) {
        let Sockets { ring, states, decoded } = &mut *self.sockets;
        let (state, mut bytes) = (&mut states[socket], ring.received(chunk));
        if state.has_ended {
            return;
        }
        let mut flow = Ok(Flow::Open);
        if let Some(layers) = &mut state.layers {
            decoded.clear();
            flow = layers.receive(bytes, decoded);
            bytes = decoded;
        }
        match &state.owner {
            Owner::HttpTask(stream) => stream.borrow_mut().push_input(bytes),
            _ => self.shard.handle_bytes(connection_of(socket), bytes),
        }
        if let Some(layers) = &mut state.layers {
            layers.flush(ring, socket);
            if self.refusals.check_transport(flow, layers.peer) == Flow::Ended {
                self.handle_ended(socket);
            }
        }
    }

    #[inline]
    pub fn handle_sent(&mut self, socket: SocketId, mut buffer: WireBuffer) {
        let state = &mut self.sockets.states[socket];
        if let Some(layers) = &mut state.layers {
            let Some(borrowed) = layers.handle_sent(&mut self.sockets.ring, socket) else { return };
            buffer = borrowed;
        }
        match &state.owner {
            Owner::Shard { .. } => self.shard.handle_sent(connection_of(socket), buffer),
            Owner::HttpTask(stream) => stream.borrow_mut().handle_sent(),
            Owner::Admission => {}
        }
    }

    /// The owner still handles what it has been given, and then closes the socket.
    pub fn handle_ended(&mut self, socket: SocketId) {
        let state = &mut self.sockets.states[socket];
        if !mem::replace(&mut state.has_ended, true) {
            match &state.owner {
                Owner::HttpTask(stream) => stream.borrow_mut().end_input(),
                _ => self.shard.handle_closed(connection_of(socket)),
            }
        }
    }

    pub fn handle_revoked(&mut self, socket: SocketId) {
        match self.sockets.states[socket].owner {
            Owner::Shard { .. } => self.shard.handle_revoked(connection_of(socket)),
            _ => self.handle_ended(socket),
        }
    }
}
