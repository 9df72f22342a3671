//! PROXY headers, the WebSocket upgrade and WebSocket frames. How the bytes are cut into reads
//! does not change what comes out.

#![no_main]

use std::net::SocketAddr;

use libfuzzer_sys::fuzz_target;
use ringmq_fuzz::Cuts;
use ringmq_transport::{Flow, ServerLayers, Transport};

const UPGRADE: &[u8] = b"GET /mqtt HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\n\
    Connection: Upgrade\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n";

/// The plain bytes, the proxied address, and the state at the end: `None` after an error, and
/// also within a handshake, since a bad one may be refused early or only once it is whole.
fn receive<'a>(
    layers: &ServerLayers,
    reads: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<u8>, Option<SocketAddr>, Option<Flow>) {
    let mut transport = Transport::accept(layers).unwrap().expect("there is a layer");
    let (mut plain, mut wire) = (Vec::new(), Vec::new());
    let mut flows = reads.into_iter().map(|bytes| transport.receive(bytes, &mut plain, &mut wire));
    let flow = flows.find(|flow| !matches!(flow, Ok(Flow::Open))).unwrap_or(Ok(Flow::Open));
    let flow = flow.ok().filter(|_| transport.is_established());
    transport.close(&mut wire);
    (plain, transport.proxied_source(), flow)
}

fuzz_target!(|input: (Cuts, &[u8])| {
    let (cuts, bytes) = input;
    for (proxy_protocol, websocket, start) in
        [(true, false, &[][..]), (true, true, &[]), (false, true, &[]), (false, true, UPGRADE)]
    {
        let layers = ServerLayers { proxy_protocol, websocket, ..ServerLayers::default() };
        let whole = receive(&layers, [&*[start, bytes].concat()]);
        assert_eq!(receive(&layers, [start].into_iter().chain(cuts.apply(bytes))), whole);
    }
});
