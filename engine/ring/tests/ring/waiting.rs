use std::{
    io::{Read, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

use ringmq_ring::{Doorbell, Event, Gather, Ring, RingConfig};

use crate::support::*;

fn ring_with_doorbell() -> (Ring, Doorbell) {
    let doorbell = Doorbell::new().unwrap();
    (Ring::with_doorbell(RingConfig::default(), doorbell.clone()).unwrap(), doorbell)
}

#[test]
fn no_doorbell_ring_is_lost() {
    const RINGS: usize = 20_000;
    let (mut ring, doorbell) = ring_with_doorbell();
    let (answer, answers) = mpsc::channel();
    thread::spawn(move || {
        for _ in 0..RINGS {
            doorbell.ring();
            answers.recv().unwrap()
        }
    });
    for _ in 0..RINGS {
        assert!(matches!(next(&mut ring), Event::Doorbell));
        answer.send(()).unwrap();
    }
    assert!(poll(&mut ring).is_empty());
}

#[test]
fn one_turn_collects_every_ready_socket() {
    let mut ring = ring();
    let mut peers: Vec<_> = (0..200).map(|_| connect(&mut ring)).collect();
    poll(&mut ring);
    for (socket, peer) in &mut peers {
        peer.write_all(b"x").unwrap();
        std::net::TcpStream::from(ring.fd(*socket).try_clone_to_owned().unwrap())
            .peek(&mut [0])
            .unwrap();
    }
    ring.wait(None, Duration::ZERO).unwrap();
    assert_eq!(std::iter::from_fn(|| ring.next_event()).count(), peers.len());
}

#[test]
fn a_gathering_wait_still_ends_for_a_lone_message() {
    let mut ring = ring();
    let (socket, mut peer) = connect(&mut ring);
    thread::spawn(move || {
        peer.read_exact(&mut [0; 4]).unwrap();
        peer.write_all(b"pong").unwrap();
    });
    ring.send(socket, b"ping".to_vec().into()).unwrap();
    let chunk = loop {
        match ring.next_event() {
            Some(Event::Received { chunk, .. }) => break chunk,
            Some(_) => {}
            None => ring.wait(None, Gather::DEFAULT_WINDOW_MAX).unwrap(),
        }
    };
    assert_eq!(ring.received(&chunk), b"pong");
}

#[test]
fn a_small_send_is_reported_even_if_nothing_else_happens() {
    let mut ring = ring();
    let (socket, _peer) = connect(&mut ring);
    ring.send(socket, b"x".to_vec().into()).unwrap();
    ring.wait(None, Duration::ZERO).unwrap();
    assert!(matches!(ring.next_event(), Some(Event::Sent { .. })));
}

#[test]
fn more_operations_than_the_submission_queue_holds_all_complete() {
    let mut ring = ring();
    // A receive, its cancellation and a send for each socket.
    let peers: Vec<_> = (0..180).map(|_| connect(&mut ring)).collect();
    for (socket, _) in &peers {
        ring.send(*socket, b"x".to_vec().into()).unwrap();
        ring.pause(*socket);
    }
    for _ in &peers {
        assert!(matches!(next(&mut ring), Event::Sent { .. }));
    }
}

#[test]
fn a_process_holds_many_rings() {
    let mut rings: Vec<_> = (0..24).map(|_| ring_with_doorbell()).collect();
    for (ring, doorbell) in &mut rings {
        doorbell.ring();
        assert!(matches!(next(ring), Event::Doorbell));
    }
}

/// Bytes that arrive while deferred work runs can leave the kernel's flag for such work set.
#[test]
fn a_wait_ends_after_any_burst_from_another_thread() {
    const SOCKETS: usize = 8;
    const BURSTS: usize = 5000;
    let mut ring = ring();
    let mut peers: Vec<_> = (0..SOCKETS).map(|_| connect(&mut ring).1).collect();
    let (answer, answers) = mpsc::channel();
    thread::spawn(move || {
        while answers.recv().is_ok() {
            peers.iter_mut().for_each(|peer| peer.write_all(b"x").unwrap());
        }
    });
    for _ in 0..BURSTS {
        answer.send(()).unwrap();
        for _ in 0..SOCKETS {
            assert!(matches!(next(&mut ring), Event::Received { .. }));
        }
    }
}
