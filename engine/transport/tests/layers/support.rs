use std::mem;

use ringmq_codec::WireBuffer;
use ringmq_transport::{ClientLayers, Flow, ServerLayers, Transport, TransportError};

pub struct End {
    pub transport: Box<Transport>,
    pub plain: Vec<u8>,
    pub wire: Vec<u8>,
    pub flow: Flow,
}

impl End {
    pub fn server(layers: &ServerLayers) -> Self {
        let transport = Transport::accept(layers).unwrap().unwrap();
        Self { transport, plain: vec![], wire: vec![], flow: Flow::Open }
    }

    pub fn client(layers: &ClientLayers) -> Self {
        let mut wire = Vec::new();
        let transport = Transport::connect(layers, &mut wire).unwrap().unwrap();
        Self { transport, plain: vec![], wire, flow: Flow::Open }
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.transport.send(&WireBuffer::from(bytes.to_vec()), &mut self.wire).unwrap();
    }

    pub fn receive(&mut self, bytes: &[u8], piece_len: usize) -> Result<(), TransportError> {
        for piece in bytes.chunks(piece_len) {
            if self.transport.receive(piece, &mut self.plain, &mut self.wire)? == Flow::Ended {
                self.flow = Flow::Ended;
            }
        }
        Ok(())
    }
}

/// Carries bytes both ways, in pieces, until both ends are silent.
pub fn exchange(
    client: &mut End,
    server: &mut End,
    piece_len: usize,
) -> Result<(), TransportError> {
    while !client.wire.is_empty() || !server.wire.is_empty() {
        server.receive(&mem::take(&mut client.wire), piece_len)?;
        client.receive(&mem::take(&mut server.wire), piece_len)?;
    }
    Ok(())
}
