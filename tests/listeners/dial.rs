//! Blocking TLS and WebSocket clients.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::SocketAddr;

use ringmq_runtime::transport::{self, ClientLayers, Flow, TlsClient, TlsSettings};
use rustls::{ClientConnection, StreamOwned};

use crate::support::{Transport, open_socket};

pub const PROTOCOLS: [&str; 4] = ["tcp", "tls", "ws", "wss"];

/// A `[[listeners]]` table on a free port. More keys can be appended.
pub fn listener(protocol: &str, tls: &TlsSettings) -> String {
    let table = format!("[[listeners]]\nbind = '127.0.0.1:0'\nprotocol = '{protocol}'\n");
    match protocol {
        "tls" | "wss" => format!("{table}tls = {}\n", toml::Value::try_from(tls).unwrap()),
        _ => table,
    }
}

pub fn tls<S: Transport>(socket: S, client: &TlsClient) -> StreamOwned<ClientConnection, S> {
    let TlsClient { config, server_name } = client.clone();
    StreamOwned::new(ClientConnection::new(config, server_name).unwrap(), socket)
}

pub fn dial(protocol: &str, address: SocketAddr, client: &TlsClient) -> Box<dyn Transport> {
    wrap(protocol, open_socket(address), client)
}

pub fn wrap(
    protocol: &str,
    socket: impl Transport + 'static,
    client: &TlsClient,
) -> Box<dyn Transport> {
    match protocol {
        "tcp" => Box::new(socket),
        "tls" => Box::new(tls(socket, client)),
        "ws" => Box::new(Frames::open(socket)),
        _ => Box::new(Frames::open(tls(socket, client))),
    }
}

/// A WebSocket as a stream of bytes.
struct Frames<S> {
    socket: S,
    layers: Box<transport::Transport>,
    unread: VecDeque<u8>,
    flow: Flow,
}

impl<S: Transport> Frames<S> {
    fn open(mut socket: S) -> Self {
        let layers = ClientLayers { tls: None, websocket: Some("ws://localhost/mqtt".into()) };
        let mut request = Vec::new();
        let layers = transport::Transport::connect(&layers, &mut request).unwrap().unwrap();
        socket.write_all(&request).unwrap();
        let mut frames = Self { socket, layers, unread: VecDeque::new(), flow: Flow::Open };
        while !frames.layers.is_established() {
            frames.receive().unwrap();
        }
        frames
    }

    /// The socket must not end before a Close frame.
    fn receive(&mut self) -> io::Result<()> {
        let (mut input, mut plain) = ([0; 16 << 10], Vec::new());
        let len = self.socket.read(&mut input)?;
        assert_ne!(len, 0, "the broker closed without a Close frame");
        self.flow = self.layers.receive(&input[..len], &mut plain, &mut Vec::new()).unwrap();
        self.unread.extend(plain);
        Ok(())
    }
}

impl<S: Transport> Read for Frames<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && self.flow == Flow::Open {
            self.receive()?;
        }
        self.unread.read(buffer)
    }
}

impl<S: Transport> Write for Frames<S> {
    /// Sends three frames, so that packets straddle them.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut wire = Vec::new();
        for piece in bytes.chunks(bytes.len() / 3 + 1) {
            self.layers.send(&piece.to_vec().into(), &mut wire).unwrap();
        }
        self.socket.write_all(&wire).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}
