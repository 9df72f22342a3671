//! The ring, and whom each of its sockets belongs to.

use std::{
    cell::RefCell,
    net::{Shutdown, SocketAddr},
    ops::{Index, IndexMut},
    os::fd::OwnedFd,
    rc::Rc,
};

use ringmq_codec::WireBuffer;
use ringmq_model::ConnectionId;
use ringmq_ring::{Ring, SocketId};
use ringmq_transport::Transport;
use socket2::SockRef;

use crate::{layers::Layers, local::StreamBuffers};

pub(super) struct Sockets {
    pub ring: Ring,
    pub states: SocketStates,
    /// Scratch space for input that has been through a connection's layers.
    pub decoded: Vec<u8>,
}

#[derive(Default)]
pub(super) struct SocketStates(Vec<Option<SocketState>>);

pub(super) struct SocketState {
    pub socket: SocketId,
    pub owner: Owner,
    pub layers: Option<Box<Layers>>,
    pub listener: u16,
    /// Whether the input is over. Whatever still arrives is dropped.
    pub has_ended: bool,
}

pub(super) enum Owner {
    Admission,
    Shard { is_anonymous: bool },
    HttpTask(Rc<RefCell<StreamBuffers>>),
}

/// A connection has its socket's number, which the ring does not use again before it is closed.
#[inline]
pub(super) fn connection_of(socket: SocketId) -> ConnectionId {
    ConnectionId(socket.index() as u32)
}

impl SocketState {
    pub fn transport(&self) -> Option<&Transport> {
        self.layers.as_ref().map(|layers| &*layers.transport)
    }
}

impl Index<SocketId> for SocketStates {
    type Output = SocketState;

    #[inline]
    fn index(&self, socket: SocketId) -> &SocketState {
        self.get(socket).expect("the socket is open")
    }
}

impl IndexMut<SocketId> for SocketStates {
    #[inline]
    fn index_mut(&mut self, socket: SocketId) -> &mut SocketState {
        self.0[socket.index()].as_mut().expect("the socket is open")
    }
}

impl SocketStates {
    pub fn get(&self, socket: SocketId) -> Option<&SocketState> {
        self.0[socket.index()].as_ref()
    }

    pub fn remove(&mut self, socket: SocketId) -> SocketState {
        self.0[socket.index()].take().expect("the socket is open")
    }

    pub fn iter(&self) -> impl Iterator<Item = &SocketState> {
        self.0.iter().flatten()
    }
}

impl Sockets {
    pub fn new(ring: Ring) -> Self {
        Self { ring, states: SocketStates::default(), decoded: Vec::new() }
    }

    pub fn adopt(
        &mut self,
        fd: OwnedFd,
        listener: u16,
        mut layers: Option<Box<Layers>>,
    ) -> SocketId {
        let socket = self.ring.adopt(fd);
        if let Some(layers) = &mut layers {
            layers.flush(&mut self.ring, socket);
        }
        let states = &mut self.states.0;
        if states.len() <= socket.index() {
            states.resize_with(socket.index() + 1, || None);
        }
        let state =
            SocketState { socket, owner: Owner::Admission, layers, listener, has_ended: false };
        states[socket.index()] = Some(state);
        socket
    }

    #[inline]
    pub fn is_pending(&self, socket: SocketId) -> bool {
        matches!(self.states[socket].owner, Owner::Admission)
    }

    #[inline]
    pub fn socket_of(&self, connection: ConnectionId) -> SocketId {
        self.states.0[connection.0 as usize].as_ref().expect("the connection is open").socket
    }

    /// For the log. A socket that has been reset has no address any more.
    pub fn peer_of(&self, socket: SocketId) -> SocketAddr {
        let layers = self.states.get(socket).and_then(|state| state.layers.as_ref());
        let direct = || SockRef::from(&self.ring.fd(socket)).peer_addr().ok()?.as_socket();
        layers.map(|layers| layers.peer).or_else(direct).unwrap_or(([0; 4], 0).into())
    }

    /// The owner must have had its last buffer back.
    #[inline]
    pub fn send(&mut self, socket: SocketId, plain: WireBuffer) {
        let Some(layers) = &mut self.states[socket].layers else {
            return self.ring.send(socket, plain).expect("an owner has one send at a time");
        };
        if layers.send(plain).is_err() {
            // The owner then hears that the input has ended. This fails only if it has already.
            let _ = SockRef::from(&self.ring.fd(socket)).shutdown(Shutdown::Both);
        }
        layers.flush(&mut self.ring, socket);
    }

    pub fn close(&mut self, socket: SocketId, last: WireBuffer) {
        let last = match self.states.remove(socket).layers {
            Some(layers) => layers.close(&last),
            None => last,
        };
        self.ring.close(socket, last);
    }
}
