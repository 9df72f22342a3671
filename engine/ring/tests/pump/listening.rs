use std::net::{TcpListener, TcpStream};

use ringmq_ring::Event;

use crate::support::*;

#[test]
fn a_listener_accepts_pauses_resumes_and_stops() {
    let mut ring = ring();
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let listener = ring.listen(socket.into());

    let peer = TcpStream::connect(address).unwrap();
    let Event::Accepted { fd, .. } = next(&mut ring) else { panic!("expected Accepted") };
    assert_eq!(TcpStream::from(fd).peer_addr().unwrap(), peer.local_addr().unwrap());

    ring.pause_accepting(listener);
    poll(&mut ring);
    let _waiting = TcpStream::connect(address).unwrap();
    assert!(poll(&mut ring).is_empty());
    ring.resume_accepting(listener);
    assert!(matches!(next(&mut ring), Event::Accepted { .. }));

    ring.stop_listening(listener);
    poll(&mut ring);
    assert!(TcpStream::connect(address).is_err());
}

#[test]
fn a_failing_listener_reports_it_and_tries_again() {
    let mut ring = ring();
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    // It is not listening yet, so accepting fails.
    ring.listen(socket.try_clone().unwrap().into());
    assert!(matches!(next(&mut ring), Event::AcceptFailed { .. }));
    socket.listen(1).unwrap();
    let _peer = TcpStream::connect(socket.local_addr().unwrap().as_socket().unwrap()).unwrap();
    assert!(matches!(next(&mut ring), Event::Accepted { .. }));
}
