use std::{
    io::Read,
    net::{TcpListener, TcpStream},
    time::{Duration, Instant},
};

use ringmq_ring::{Event, Ring, RingConfig, SocketId};
use socket2::SockRef;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn ring() -> Ring {
    Ring::new(RingConfig::default()).unwrap()
}

/// A ring with incremental buffers, and one as on a kernel without them.
pub fn both_rings() -> [Ring; 2] {
    [ring(), Ring::new(RingConfig { incremental_buffers: false, ..Default::default() }).unwrap()]
}

/// A socket on the ring, and its peer.
pub fn connect(ring: &mut Ring) -> (SocketId, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    (ring.adopt(listener.accept().unwrap().0.into()), peer)
}

/// Makes a send of a few megabytes take many writes.
pub fn shrink_send_buffer(ring: &Ring, socket: SocketId) {
    SockRef::from(&ring.fd(socket)).set_send_buffer_size(128 << 10).unwrap();
}

/// Bytes in which a gap or a repeat shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = (0..=250).collect::<Vec<u8>>().repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

pub fn read_to_end(mut peer: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    peer.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Runs turns until `handle` gives a result.
pub fn run<T>(ring: &mut Ring, mut handle: impl FnMut(&mut Ring, Event) -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        while let Some(event) = ring.next_event() {
            if let Some(result) = handle(ring, event) {
                return result;
            }
        }
        ring.wait(Some(PATIENCE), Duration::ZERO).unwrap();
        assert!(start.elapsed() < PATIENCE, "the ring stalled");
    }
}

pub fn next(ring: &mut Ring) -> Event {
    run(ring, |_, event| Some(event))
}

/// The events of one turn that does not sleep.
pub fn poll(ring: &mut Ring) -> Vec<Event> {
    ring.wait(Some(Duration::ZERO), Duration::ZERO).unwrap();
    std::iter::from_fn(|| ring.next_event()).collect()
}

/// Appends what the ring's only socket receives until it ends.
pub fn receive_to_end(ring: &mut Ring, bytes: &mut Vec<u8>) {
    run(ring, |ring, event| match event {
        Event::Received { chunk, .. } => {
            bytes.extend_from_slice(ring.received(&chunk));
            None
        }
        Event::Ended { .. } => Some(()),
        _ => None,
    });
}

/// Runs turns until every socket is gone. None of them may report anything.
pub fn finish_closing(ring: &mut Ring) {
    let start = Instant::now();
    while ring.socket_count() > 0 {
        ring.wait(Some(PATIENCE), Duration::ZERO).unwrap();
        assert!(ring.next_event().is_none());
        assert!(start.elapsed() < PATIENCE, "a closed socket stayed");
    }
}
