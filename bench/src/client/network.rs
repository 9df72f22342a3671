//! The byte path: sockets on the ring, and the transport over each.

use std::{
    collections::HashMap,
    io, mem,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use ringmq_codec::WireBuffer;
use ringmq_ring::{Event, Ring, RingConfig, SocketId};
use ringmq_transport::{ClientLayers, Flow, TlsClient, Transport};
use rustls::client::Resumption;
use socket2::{Domain, Socket, Type};

use crate::options::{self, Target};

/// Connections to a loopback address come from this many others, so that ports never run short.
const SOURCE_ADDRESSES: u32 = 250;
const TICKETS: usize = 32;

/// A listener of the broker.
pub struct Endpoint {
    /// As it was given.
    pub name: String,
    address: SocketAddr,
    layers: ClientLayers,
    /// With TLS resumption, each connection number keeps its own tickets, as a device would. A
    /// shared store holds too few for many handshakes at once.
    resuming: Option<HashMap<usize, ClientLayers>>,
}

impl Endpoint {
    pub fn plain(host_and_port: &str) -> Result<Self> {
        let addresses = host_and_port.to_socket_addrs();
        let context = || format!("cannot resolve {host_and_port:?}, which should be HOST:PORT");
        // `localhost` often lists ::1 first, while brokers listen on 127.0.0.1.
        let address = addresses.with_context(context)?.min_by_key(SocketAddr::is_ipv6);
        Ok(Self {
            name: host_and_port.into(),
            address: address.with_context(context)?,
            layers: ClientLayers::default(),
            resuming: None,
        })
    }

    pub fn mqtt(host_and_port: &str, target: &Target) -> Result<Self> {
        use options::Transport::{Tls, Ws, Wss};

        let mut endpoint = Self::plain(host_and_port)?;
        if let (Tls | Wss, Some(ca_file)) = (target.transport, &target.ca_file) {
            let host = host_and_port.rsplit_once(':').map_or("", |(host, _)| host);
            let mut tls = TlsClient::load(host.trim_matches(['[', ']']), ca_file, None)?;
            Arc::make_mut(&mut tls.config).resumption = Resumption::disabled();
            endpoint.resuming = target.tls_resumption.then(HashMap::new);
            endpoint.layers.tls = Some(tls);
        }
        if let Ws | Wss = target.transport {
            endpoint.layers.websocket = Some(format!("ws://{host_and_port}/mqtt"));
        }
        Ok(endpoint)
    }

    fn layers(&mut self, number: usize) -> &ClientLayers {
        let Some(resuming) = &mut self.resuming else { return &self.layers };
        resuming.entry(number).or_insert_with(|| {
            let mut layers = self.layers.clone();
            if let Some(tls) = &mut layers.tls {
                Arc::make_mut(&mut tls.config).resumption = Resumption::in_memory_sessions(TICKETS);
            }
            layers
        })
    }
}

struct Connection {
    socket: SocketId,
    transport: Option<Box<Transport>>,
    output: Vec<u8>,
    /// What the transport has made of earlier output, and has to say itself.
    wrapped: Vec<u8>,
    is_listed: bool,
}

impl Connection {
    /// The buffer that goes to the socket.
    fn wire(&mut self) -> &mut Vec<u8> {
        if self.transport.is_some() { &mut self.wrapped } else { &mut self.output }
    }

    fn wrap_output(&mut self) -> Result<()> {
        if let Some(transport) = &mut self.transport {
            let mut plain = WireBuffer::from(mem::take(&mut self.output));
            transport.send(&plain, &mut self.wrapped)?;
            plain.clear();
            self.output = mem::take(plain.tail());
        }
        Ok(())
    }

    #[inline]
    fn unwrap_input(
        &mut self,
        input: &[u8],
        plain: &mut Vec<u8>,
        receive: impl FnOnce(&[u8], &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let (bytes, flow) = match &mut self.transport {
            Some(transport) => {
                plain.clear();
                let flow = transport.receive(input, plain, &mut self.wrapped);
                (&plain[..], flow)
            }
            None => (input, Ok(Flow::Open)),
        };
        receive(bytes, &mut self.output)?;
        ensure!(flow? == Flow::Open, Hangup);
        Ok(())
    }
}

/// Connections under numbers that the caller picks.
pub struct Network {
    ring: Ring,
    connections: Vec<Option<Connection>>,
    /// The connection's number for each socket.
    owners: Vec<usize>,
    /// Connections that may have output.
    to_flush: Vec<usize>,
    /// Holds input that a transport has unwrapped.
    plain: Vec<u8>,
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
            plain: Vec::new(),
            opened: 0,
        })
    }

    pub fn open(&mut self, number: usize, endpoint: &mut Endpoint) -> Result<()> {
        let address = endpoint.address;
        let socket = self.dial(address).with_context(|| format!("cannot connect to {address}"))?;
        let mut wrapped = Vec::new();
        let transport = Transport::connect(endpoint.layers(number), &mut wrapped)?;
        let socket = self.ring.adopt(socket.into());
        self.owners.resize(self.owners.len().max(socket.index() + 1), 0);
        self.owners[socket.index()] = number;
        self.connections.resize_with(self.connections.len().max(number + 1), || None);
        self.connections[number] =
            Some(Connection { socket, transport, output: Vec::new(), wrapped, is_listed: false });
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
        let Some(mut connection) = self.connections.get_mut(number).and_then(Option::take) else {
            return false;
        };
        // A transport that has failed has nothing more to say.
        if connection.wrap_output().is_ok()
            && let Some(transport) = &mut connection.transport
        {
            transport.close(&mut connection.wrapped);
        }
        self.ring.close(connection.socket, mem::take(connection.wire()).into());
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
        self.flush()?;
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
                    let input = self.ring.received(&chunk);
                    connection.unwrap_input(input, &mut self.plain, |bytes, output| {
                        receive(number, bytes, output)
                    })
                }
                Event::Sent { mut buffer, .. } if connection.wire().is_empty() => {
                    *connection.wire() = mem::take(buffer.tail());
                    Ok(())
                }
                Event::Ended { error: Some(error), .. } => Err(error.into()),
                Event::Ended { .. } => Err(Hangup.into()),
                _ => Ok(()),
            };
            if let Err(error) = outcome {
                self.close(number);
                failures.push((number, error));
            } else if !connection.output.is_empty() || !connection.wrapped.is_empty() {
                self.output(number);
            }
        }
        Ok(failures)
    }

    fn flush(&mut self) -> Result<()> {
        for number in self.to_flush.drain(..) {
            let Some(connection) = &mut self.connections[number] else { continue };
            connection.is_listed = false;
            connection.wrap_output()?;
            if !connection.wire().is_empty() {
                let buffer = WireBuffer::from(mem::take(connection.wire()));
                if let Err(mut refused) = self.ring.send(connection.socket, buffer) {
                    *connection.wire() = mem::take(refused.tail());
                }
            }
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the broker closed the connection")]
pub struct Hangup;
