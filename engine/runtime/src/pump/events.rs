//! From the ring's events to the sockets' owners.

use std::mem;

use ringmq_codec::WireBuffer;
use ringmq_ring::{Chunk, Event, SocketId, prefetch};
use ringmq_transport::{Flow, TransportError};

use super::{
    Pump,
    sockets::{Owner, Slot, Sockets, connection_of},
};
use crate::Setback;

const PREFETCH_DISTANCE: usize = 4;

impl Pump {
    #[inline]
    pub(super) fn handle_event(&mut self, event: Event) {
        self.prefetch_upcoming();
        match event {
            Event::Received { socket, chunk } => self.receive(socket, &chunk),
            Event::Sent { socket, buffer } => self.note_sent(socket, buffer),
            Event::Ended { socket, .. } => self.end_input(socket),
            Event::Released { socket, fd } => self.hand_over(socket, fd),
            Event::Doorbell => self.read_mail(),
        }
    }

    #[inline]
    fn prefetch_upcoming(&self) {
        let Some(socket) = self.sockets.ring.socket_ahead(PREFETCH_DISTANCE) else { return };
        match self.sockets.slots.get(socket) {
            Some(Slot { owner: Owner::Stream(pipe), .. }) => prefetch(&**pipe),
            _ => self.shard.state_of(connection_of(socket)).into_iter().for_each(prefetch),
        }
    }

    #[inline]
    fn receive(&mut self, socket: SocketId, chunk: &Chunk) {
        self.gather.record(socket);
        let Sockets { ring, slots, plain } = &mut self.sockets;
        let (slot, mut bytes) = (slots.of(socket), ring.received(chunk));
        if slot.has_ended {
            return;
        }
        if let Owner::Newcomer = slot.owner {
            self.newcomers.of(socket).wrapped.extend_from_slice(bytes);
            return self.notice_newcomer(socket);
        }
        let mut flow = None;
        if let Some(layers) = &mut slot.layers {
            plain.clear();
            flow = Some(layers.receive(bytes, plain));
            bytes = plain;
        }
        match &slot.owner {
            Owner::Stream(pipe) => pipe.borrow_mut().push_input(bytes),
            _ => self.shard.handle_bytes(connection_of(socket), bytes),
        }
        if let Some(flow) = flow
            && self.follow_layers(socket, flow) == Flow::Ended
        {
            self.end_input(socket);
        }
    }

    /// Writes the layers' replies to some input, and reports a fault in it.
    pub(super) fn follow_layers(
        &mut self,
        socket: SocketId,
        flow: Result<Flow, TransportError>,
    ) -> Flow {
        let Some(layers) = &mut self.sockets.slots.of(socket).layers else { return Flow::Open };
        layers.flush(&mut self.sockets.ring, socket);
        let peer = layers.peer;
        flow.unwrap_or_else(|error| {
            self.note_refusal(Setback::Transport, peer, None, &error);
            Flow::Ended
        })
    }

    #[inline]
    fn note_sent(&mut self, socket: SocketId, mut buffer: WireBuffer) {
        let slot = self.sockets.slots.of(socket);
        if let Some(layers) = &mut slot.layers {
            let Some(borrowed) = layers.note_sent(&mut self.sockets.ring, socket) else { return };
            buffer = borrowed;
        }
        match &slot.owner {
            Owner::Shard { .. } => self.shard.handle_sent(connection_of(socket), buffer),
            Owner::Stream(pipe) => pipe.borrow_mut().note_sent(),
            Owner::Newcomer => {}
        }
    }

    /// The owner still handles what it has been given, and then closes the socket.
    pub(super) fn end_input(&mut self, socket: SocketId) {
        let slot = self.sockets.slots.of(socket);
        if mem::replace(&mut slot.has_ended, true) {
            return;
        }
        match &slot.owner {
            Owner::Shard { .. } => self.shard.handle_closed(connection_of(socket)),
            Owner::Stream(pipe) => pipe.borrow_mut().end_input(),
            Owner::Newcomer => self.notice_newcomer(socket),
        }
    }
}
