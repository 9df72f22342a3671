//! The byte path: sockets on the ring, and the transport over each.

use std::{
    io, mem,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use ringmq_codec::WireBuffer;
use ringmq_ring::{Event, Ring, RingConfig, SocketId};
use socket2::{Domain, Socket, Type};

/// Connections to a loopback address come from this many others, so that ports never run short.
const SOURCE_ADDRESSES: u32 = 250;

/// A listener of the broker.
pub struct Endpoint {
    pub address: SocketAddr,
}

impl Endpoint {
    pub fn resolve(host_and_port: &str) -> Result<Self> {
        let addresses = host_and_port.to_socket_addrs();
        let context = || format!("cannot resolve {host_and_port:?}, which should be HOST:PORT");
        // `localhost` often lists ::1 first, while brokers listen on 127.0.0.1.
        let address = addresses.with_context(context)?.min_by_key(SocketAddr::is_ipv6);
        Ok(Self { address: address.with_context(context)? })
    }
}

struct Connection {
    socket: SocketId,
    output: Vec<u8>,
    is_listed: bool,
}

/// Connections under numbers that the caller picks.
pub struct Network {
    ring: Ring,
    connections: Vec<Option<Connection>>,
    /// The connection's number for each socket.
    owners: Vec<usize>,
    /// Connections that may have output.
    to_flush: Vec<usize>,
    opened: u32,
}

impl Network {
    pub fn new() -> Result<Self> {
        let config = RingConfig { linger: Duration::from_secs(2), ..RingConfig::default() };
        Ok(Self {
            ring: Ring::new(config)?,
            connections: Vec::new(),
            owners: Vec::new(),
            to_flush: Vec::new(),
            opened: 0,
        })
    }

    pub fn open(&mut self, number: usize, endpoint: &Endpoint) -> Result<()> {
        let address = endpoint.address;
        let socket = self.dial(address).with_context(|| format!("cannot connect to {address}"))?;
        let socket = self.ring.adopt(socket.into());
        self.owners.resize(self.owners.len().max(socket.index() + 1), 0);
        self.owners[socket.index()] = number;
        self.connections.resize_with(self.connections.len().max(number + 1), || None);
        self.connections[number] =
            Some(Connection { socket, output: Vec::new(), is_listed: false });
        Ok(())
    }

    fn dial(&mut self, address: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        if address.is_ipv4() && address.ip().is_loopback() {
            self.opened = (self.opened + 1) % SOURCE_ADDRESSES;
            let source = Ipv4Addr::new(127, 1, 0, 1 + self.opened as u8);
            socket.bind(&SocketAddr::from((source, 0)).into())?;
        }
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }

    /// Where to append bytes for the next turn to send.
    #[inline]
    pub fn output(&mut self, number: usize) -> &mut Vec<u8> {
        let connection = self.connections[number].as_mut().expect("the connection is open");
        if !mem::replace(&mut connection.is_listed, true) {
            self.to_flush.push(number);
        }
        &mut connection.output
    }

    /// Sends the output that is left, and closes. False if the connection was not open.
    pub fn close(&mut self, number: usize) -> bool {
        let Some(connection) = self.connections.get_mut(number).and_then(Option::take) else {
            return false;
        };
        self.ring.close(connection.socket, connection.output.into());
        true
    }

    /// Open and closing sockets.
    pub fn socket_count(&self) -> usize {
        self.ring.socket_count()
    }

    /// Sends all output, waits, and gives `receive` each connection's new bytes with its output.
    /// Returns the connections that failed or that the broker closed.
    #[inline]
    pub fn turn(
        &mut self,
        timeout: Duration,
        mut receive: impl FnMut(usize, &[u8], &mut Vec<u8>) -> Result<()>,
    ) -> Result<Vec<(usize, anyhow::Error)>> {
        self.flush();
        self.ring.wait(Some(timeout), Duration::ZERO)?;
        let mut failures = Vec::new();
        while let Some(event) = self.ring.next_event() {
            let (Event::Received { socket, .. }
            | Event::Sent { socket, .. }
            | Event::Ended { socket, .. }) = event
            else {
                continue;
            };
            let number = self.owners[socket.index()];
            let connection = self.connections[number].as_mut().expect("the connection is open");
            let outcome = match event {
                Event::Received { chunk, .. } => {
                    receive(number, self.ring.received(&chunk), &mut connection.output)
                }
                Event::Sent { mut buffer, .. } if connection.output.is_empty() => {
                    connection.output = mem::take(buffer.tail());
                    Ok(())
                }
                Event::Ended { error: Some(error), .. } => Err(error.into()),
                Event::Ended { .. } => Err(anyhow!(Hangup)),
                _ => Ok(()),
            };
            if let Err(error) = outcome {
                self.close(number);
                failures.push((number, error));
            } else if !connection.output.is_empty() {
                self.output(number);
            }
        }
        Ok(failures)
    }

    fn flush(&mut self) {
        for number in self.to_flush.drain(..) {
            let Some(connection) = &mut self.connections[number] else { continue };
            connection.is_listed = false;
            if !connection.output.is_empty() {
                let buffer = WireBuffer::from(mem::take(&mut connection.output));
                if let Err(mut refused) = self.ring.send(connection.socket, buffer) {
                    connection.output = mem::take(refused.tail());
                }
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the broker closed the connection")]
pub struct Hangup;
