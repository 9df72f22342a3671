use std::{fs, io::Write, net::Shutdown, thread, time::Duration};

use ringmq_codec::WireBuffer;
use ringmq_ring::{Event, Ring, RingConfig};

use crate::support::*;

#[test]
fn a_refusal_can_be_read_despite_unread_input() {
    let mut ring = Ring::new(RingConfig { linger: PATIENCE, ..Default::default() }).unwrap();
    let (socket, mut peer) = connect(&mut ring);
    let client = thread::spawn(move || {
        peer.write_all(&pattern(16 << 20)).unwrap();
        read_to_end(peer)
    });
    assert!(matches!(next(&mut ring), Event::Received { .. }));
    ring.pause(socket);
    ring.send(socket, b"first, ".to_vec().into()).unwrap();
    ring.close(socket, b"refused".to_vec().into());
    finish_closing(&mut ring);
    assert_eq!(client.join().unwrap(), b"first, refused");
}

#[test]
fn a_peer_that_ended_first_sees_the_end_while_the_file_is_still_held() {
    for last in [&b""[..], b"bye"] {
        let mut ring = ring();
        let (socket, peer) = connect(&mut ring);
        // A copy of the descriptor stands in for a worker of the kernel.
        let _held = ring.fd(socket).try_clone_to_owned().unwrap();
        peer.shutdown(Shutdown::Write).unwrap();
        assert!(matches!(next(&mut ring), Event::Ended { .. }));
        ring.close(socket, last.to_vec().into());
        finish_closing(&mut ring);
        assert_eq!(read_to_end(peer), last);
    }
}

#[test]
fn a_peer_that_never_reads_or_closes_cannot_hold_a_closed_socket() {
    let linger = Duration::from_millis(20);
    let mut ring = Ring::new(RingConfig { linger, ..Default::default() }).unwrap();
    let _peers = [0, 32 << 20].map(|len| {
        let (socket, peer) = connect(&mut ring);
        ring.close(socket, pattern(len).into());
        peer
    });
    finish_closing(&mut ring);
    assert_eq!(ring.socket_count(), 0);
}

#[test]
fn peers_that_end_and_never_read_cannot_take_a_thread_each() {
    let linger = Duration::from_millis(500);
    let mut ring = Ring::new(RingConfig { linger, ..Default::default() }).unwrap();
    let _peers = [(); 48].map(|()| {
        let (socket, peer) = connect(&mut ring);
        shrink_send_buffer(&ring, socket);
        peer.shutdown(Shutdown::Write).unwrap();
        ring.close(socket, vec![0; 2 << 20].into());
        peer
    });
    finish_closing(&mut ring);

    // The kernel's workers outlive their work by seconds, and are named after this thread.
    let thread = fs::read_link("/proc/thread-self").unwrap();
    let name = format!("iou-wrk-{}\n", thread.file_name().unwrap().display());
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    let worker_count = names.filter(|other| *other == name).count();
    assert!(worker_count <= 16, "{worker_count} workers");
}

#[test]
fn an_id_is_reused_only_after_its_socket_is_gone() {
    let mut ring = ring();
    let (first, peer) = connect(&mut ring);
    ring.close(first, WireBuffer::default());
    let (second, other_peer) = connect(&mut ring);
    assert_ne!(first, second);
    ring.close(second, WireBuffer::default());
    drop((peer, other_peer));
    finish_closing(&mut ring);
    assert!([first, second].contains(&connect(&mut ring).0));
}

#[test]
fn a_release_can_turn_into_a_close_until_it_is_reported() {
    for waits in 0..3 {
        let mut ring = ring();
        let (socket, peer) = connect(&mut ring);
        ring.release(socket);
        (0..waits).for_each(|_| ring.wait(Some(Duration::ZERO), Duration::ZERO).unwrap());
        ring.close(socket, b"bye".to_vec().into());
        let reader = thread::spawn(|| read_to_end(peer));
        finish_closing(&mut ring);
        assert_eq!(reader.join().unwrap(), b"bye");
    }
}

#[test]
fn dropping_a_ring_closes_its_sockets() {
    let mut ring = ring();
    let (socket, peer) = connect(&mut ring);
    ring.send(socket, pattern(32 << 20).into()).unwrap();
    poll(&mut ring);
    drop(ring);
    let bytes = read_to_end(peer);
    assert!(bytes == pattern(bytes.len()));
}
