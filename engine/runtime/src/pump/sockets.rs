//! The ring, and whom each of its sockets belongs to.

use std::{
    cell::RefCell,
    net::{Shutdown, SocketAddr},
    os::fd::OwnedFd,
    rc::Rc,
};

use ringmq_codec::WireBuffer;
use ringmq_model::ConnectionId;
use ringmq_ring::{Ring, SocketId};
use socket2::SockRef;

use super::layers::Layers;
use crate::local::Pipe;

pub(super) struct Sockets {
    pub ring: Ring,
    pub slots: Slots,
    /// Where layers put what they have unwrapped.
    pub plain: Vec<u8>,
}

/// By [`SocketId`].
#[derive(Default)]
pub(super) struct Slots(Vec<Option<Slot>>);

pub(super) struct Slot {
    pub socket: SocketId,
    pub owner: Owner,
    pub layers: Option<Box<Layers>>,
    pub listener: u16,
    /// Whether the input is over. Whatever still arrives is dropped.
    pub has_ended: bool,
}

pub(super) enum Owner {
    Newcomer,
    Shard { is_anonymous: bool },
    Stream(Rc<RefCell<Pipe>>),
}

/// A connection has its socket's number, which the ring does not use again before it is closed.
#[inline]
pub(super) fn connection_of(socket: SocketId) -> ConnectionId {
    ConnectionId(socket.index() as u32)
}

impl Slots {
    #[inline]
    pub fn of(&mut self, socket: SocketId) -> &mut Slot {
        self.0[socket.index()].as_mut().expect("an open socket has a slot")
    }

    pub fn get(&self, socket: SocketId) -> Option<&Slot> {
        self.0[socket.index()].as_ref()
    }

    pub fn remove(&mut self, socket: SocketId) -> Slot {
        self.0[socket.index()].take().expect("an open socket has a slot")
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.0.iter().flatten()
    }
}

impl Sockets {
    pub fn new(ring: Ring) -> Self {
        Self { ring, slots: Slots::default(), plain: Vec::new() }
    }

    pub fn adopt(&mut self, fd: OwnedFd, listener: u16, layers: Option<Box<Layers>>) -> SocketId {
        let socket = self.ring.adopt(fd);
        let slots = &mut self.slots.0;
        if slots.len() <= socket.index() {
            slots.resize_with(socket.index() + 1, || None);
        }
        let slot = Slot { socket, owner: Owner::Newcomer, layers, listener, has_ended: false };
        slots[socket.index()] = Some(slot);
        self.flush(socket);
        socket
    }

    #[inline]
    pub fn socket_of(&self, connection: ConnectionId) -> SocketId {
        self.slots.0[connection.0 as usize].as_ref().expect("the connection is open").socket
    }

    /// For the log. A socket that has been reset has no address any more.
    pub fn peer_of(&self, socket: SocketId) -> SocketAddr {
        let layers = self.slots.get(socket).and_then(|slot| slot.layers.as_ref());
        let direct = || SockRef::from(&self.ring.fd(socket)).peer_addr().ok()?.as_socket();
        layers.map(|layers| layers.peer).or_else(direct).unwrap_or(([0; 4], 0).into())
    }

    /// The owner must have had its last buffer back.
    #[inline]
    pub fn send(&mut self, socket: SocketId, plain: WireBuffer) {
        let Some(layers) = &mut self.slots.of(socket).layers else {
            return self.ring.send(socket, plain).expect("an owner has one send at a time");
        };
        if layers.send(plain).is_err() {
            // The owner then hears that the input has ended. This fails only if it has already.
            let _ = SockRef::from(&self.ring.fd(socket)).shutdown(Shutdown::Both);
        }
        layers.flush(&mut self.ring, socket);
    }

    /// Starts writing what the layers have to say for themselves.
    pub fn flush(&mut self, socket: SocketId) {
        if let Some(layers) = &mut self.slots.of(socket).layers {
            layers.flush(&mut self.ring, socket);
        }
    }

    pub fn close(&mut self, socket: SocketId, last: WireBuffer) {
        let last = match self.slots.remove(socket).layers {
            Some(layers) => layers.close(&last),
            None => last,
        };
        self.ring.close(socket, last);
    }
}
