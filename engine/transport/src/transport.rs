//! The layers of one connection, stacked.

use std::{mem, net::SocketAddr};

use ringmq_codec::WireBuffer;

use crate::{
    TlsClient, TlsServer, TransportError, proxy, scratch::with_scratch, tls::Tls,
    websocket::WebSocket,
};

/// What a listener expects of its clients.
#[derive(Clone, Default)]
pub struct ServerLayers {
    pub proxy_protocol: bool,
    pub tls: Option<TlsServer>,
    pub websocket: bool,
    /// Whether the layers carry HTTP. Otherwise each send is whole MQTT packets.
    pub is_http: bool,
}

/// How a client reaches a server.
#[derive(Clone, Default)]
pub struct ClientLayers {
    pub tls: Option<TlsClient>,
    /// A URL such as `ws://localhost:8083/mqtt`. Only its host and path are used.
    pub websocket: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// The peer has said that it sends no more. Answer with [`Transport::close`].
    Ended,
}

/// Every method that takes `wire` appends to it what must be written to the socket, in order.
pub struct Transport {
    /// The start of a PROXY header that is still expected.
    proxy_header: Option<Vec<u8>>,
    proxied_source: Option<SocketAddr>,
    tls: Option<Box<Tls>>,
    websocket: Option<WebSocket>,
    /// What was sent before the handshakes had finished.
    early: Vec<u8>,
    is_http: bool,
}

impl Transport {
    /// The server's side of a new connection, or `None` if there are no layers.
    pub fn accept(layers: &ServerLayers) -> Result<Option<Box<Self>>, TransportError> {
        let transport = Self {
            proxy_header: layers.proxy_protocol.then(Vec::new),
            proxied_source: None,
            tls: layers.tls.as_ref().map(Tls::accept).transpose()?,
            websocket: layers.websocket.then(WebSocket::accept),
            early: Vec::new(),
            is_http: layers.is_http,
        };
        Ok((!transport.is_transparent()).then(|| Box::new(transport)))
    }

    /// The client's side of a new connection, or `None` if there are no layers.
    pub fn connect(
        layers: &ClientLayers,
        wire: &mut Vec<u8>,
    ) -> Result<Option<Box<Self>>, TransportError> {
        let mut upgrade = Vec::new();
        let websocket = layers.websocket.as_ref().map(|url| WebSocket::connect(url, &mut upgrade));
        let mut transport = Self {
            proxy_header: None,
            proxied_source: None,
            tls: layers.tls.as_ref().map(Tls::connect).transpose()?,
            websocket: websocket.transpose()?,
            early: Vec::new(),
            is_http: false,
        };
        transport.seal(&upgrade, wire)?;
        Ok((!transport.is_transparent()).then(|| Box::new(transport)))
    }

    /// Takes bytes from the socket and appends what they carry to `plain`.
    ///
    /// After an error, `plain` holds what came before the fault and `wire` may tell the peer why.
    pub fn receive(
        &mut self,
        input: &[u8],
        plain: &mut Vec<u8>,
        wire: &mut Vec<u8>,
    ) -> Result<Flow, TransportError> {
        let Some(seen) = &mut self.proxy_header else {
            return self.unwrap_layers(input, plain, wire);
        };
        seen.extend_from_slice(input);
        let Some(header) = proxy::parse(seen)? else { return Ok(Flow::Open) };
        let seen = mem::take(seen);
        (self.proxy_header, self.proxied_source) = (None, header.source);
        self.unwrap_layers(&seen[header.len..], plain, wire)
    }

    /// Wraps `plain` for the socket. Before the handshakes have finished, it is held until then.
    pub fn send(&mut self, plain: &WireBuffer, wire: &mut Vec<u8>) -> Result<(), TransportError> {
        if plain.is_empty() {
            return Ok(());
        }
        if !self.is_established() {
            append(plain, &mut self.early);
            return Ok(());
        }
        if !self.is_http && self.tls.as_mut().is_some_and(|tls| tls.joiner().is_some()) {
            return match plain.as_contiguous() {
                Some(packets) => self.send_in_small_records(packets, wire),
                None => with_scratch(|packets| {
                    append(plain, packets);
                    self.send_in_small_records(packets, wire)
                }),
            };
        }
        let frame = |output: &mut Vec<u8>| match &self.websocket {
            Some(websocket) => websocket.send(plain, output),
            None => append(plain, output),
        };
        match (&mut self.tls, plain.as_contiguous()) {
            (None, _) => {
                frame(wire);
                Ok(())
            }
            (Some(tls), Some(bytes)) if self.websocket.is_none() => tls.send(bytes, wire),
            (Some(tls), _) => with_scratch(|joined| {
                frame(joined);
                tls.send(joined, wire)
            }),
        }
    }

    /// Says goodbye in each layer that still can.
    pub fn close(&mut self, wire: &mut Vec<u8>) {
        let mut frame = Vec::new();
        if let Some(websocket) = &mut self.websocket {
            websocket.close(&mut frame);
        }
        if self.seal(&frame, wire).is_ok()
            && let Some(tls) = &mut self.tls
        {
            tls.close(wire);
        }
    }

    /// Whether every handshake has finished.
    pub fn is_established(&self) -> bool {
        self.proxy_header.is_none()
            && !self.is_in_tls_handshake()
            && self.websocket.as_ref().is_none_or(WebSocket::is_upgraded)
    }

    /// Whether the next input may cost public-key arithmetic.
    pub fn is_in_tls_handshake(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.state().is_handshaking())
    }

    /// Whether bytes now pass unchanged, as after a lone PROXY header, so that this can be dropped.
    pub fn is_transparent(&self) -> bool {
        self.proxy_header.is_none() && self.tls.is_none() && self.websocket.is_none()
    }

    /// The bytes held until the rest of a header or record arrives.
    pub fn buffered_len(&self) -> usize {
        self.proxy_header.as_ref().map_or(0, Vec::len)
            + self.tls.as_ref().map_or(0, |tls| tls.buffered_len())
            + self.websocket.as_ref().map_or(0, WebSocket::buffered_len)
    }

    /// The client's address according to the PROXY header.
    pub fn proxied_source(&self) -> Option<SocketAddr> {
        self.proxied_source
    }

    /// Whether the peer proved that it holds a trusted certificate.
    pub fn has_peer_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| !tls.peer_chain().is_empty())
    }

    /// The common name of the peer's certificate.
    pub fn peer_common_name(&self) -> Option<String> {
        self.tls.as_ref()?.peer_common_name()
    }

    /// Checks the peer's certificates as a new handshake with `server` would. This is how a
    /// revocation reaches a live connection. It costs a signature check per certificate.
    pub fn verify_peer(&self, server: &TlsServer) -> Result<(), TransportError> {
        Ok(server.verify(self.tls.as_ref().map_or(&[], |tls| tls.peer_chain()))?)
    }

    fn unwrap_layers(
        &mut self,
        input: &[u8],
        plain: &mut Vec<u8>,
        wire: &mut Vec<u8>,
    ) -> Result<Flow, TransportError> {
        let mut replies = Vec::new();
        let mut unframe = |bytes: &[u8]| match &mut self.websocket {
            Some(websocket) => websocket.receive(bytes, plain, &mut replies),
            None => {
                plain.extend_from_slice(bytes);
                Ok(Flow::Open)
            }
        };
        let flow = match &mut self.tls {
            Some(tls) => tls.receive(input, wire, &mut unframe),
            None => unframe(input),
        };
        let sealed = if replies.is_empty() { Ok(()) } else { self.seal(&replies, wire) };
        let flow = flow?;
        sealed?;
        if !self.early.is_empty() && self.is_established() {
            let early = mem::take(&mut self.early).into();
            self.send(&early, wire)?;
        }
        Ok(flow)
    }

    fn send_in_small_records(
        &mut self,
        mut packets: &[u8],
        wire: &mut Vec<u8>,
    ) -> Result<(), TransportError> {
        let mut frame = Vec::new();
        while let Some(record) = self.tls.as_mut().and_then(|tls| tls.joiner()?.take(&mut packets))
        {
            let Some(websocket) = &self.websocket else {
                self.seal(record, wire)?;
                continue;
            };
            frame.clear();
            websocket.send(&record.to_vec().into(), &mut frame);
            self.seal(&frame, wire)?;
        }
        Ok(())
    }

    /// Sends bytes that need no WebSocket frame.
    fn seal(&mut self, bytes: &[u8], wire: &mut Vec<u8>) -> Result<(), TransportError> {
        match &mut self.tls {
            Some(tls) => tls.send(bytes, wire),
            None => {
                wire.extend_from_slice(bytes);
                Ok(())
            }
        }
    }
}

pub(crate) fn append(buffer: &WireBuffer, output: &mut Vec<u8>) {
    output.reserve(buffer.len());
    buffer.pieces().for_each(|piece| output.extend_from_slice(piece));
}
