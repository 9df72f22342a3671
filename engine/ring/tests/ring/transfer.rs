use std::{io::Write, net::Shutdown, thread};

use bytes::Bytes;
use ringmq_codec::WireBuffer;
use ringmq_ring::Event;
use socket2::SockRef;

use crate::support::*;

#[test]
fn an_echo_returns_every_byte_in_order() {
    for mut ring in both_rings() {
        let (socket, peer) = connect(&mut ring);
        let mut writer = peer.try_clone().unwrap();
        thread::spawn(move || {
            writer.write_all(&pattern(20 << 20)).unwrap();
            writer.shutdown(Shutdown::Write).unwrap();
        });
        let reader = thread::spawn(|| read_to_end(peer));
        let mut output = WireBuffer::default();
        let error = run(&mut ring, |ring, event| {
            match event {
                Event::Received { chunk, .. } => output.tail().extend(ring.received(&chunk)),
                Event::Ended { error, .. } => return Some(error),
                _ => {}
            }
            if !output.is_empty() {
                output = ring.send(socket, std::mem::take(&mut output)).err().unwrap_or_default();
            }
            None
        });
        assert!(error.is_none());
        ring.close(socket, output);
        finish_closing(&mut ring);
        assert!(reader.join().unwrap() == pattern(20 << 20));
    }
}

#[test]
fn short_writes_of_plain_and_spliced_buffers_are_finished() {
    let mut spliced = WireBuffer::default();
    for index in 0..3000u32 {
        spliced.tail().extend(index.to_be_bytes());
        spliced.splice(Bytes::from(pattern(2000)));
    }
    for buffer in [WireBuffer::from(pattern(6 << 20)), spliced] {
        let mut ring = ring();
        let (socket, peer) = connect(&mut ring);
        shrink_send_buffer(&ring, socket);
        let expected = buffer.to_vec();
        let reader = thread::spawn(|| read_to_end(peer));
        ring.send(socket, buffer).unwrap();
        assert!(ring.send(socket, vec![1].into()).is_err());
        let Event::Sent { buffer, .. } = next(&mut ring) else { panic!("expected Sent") };
        assert!(buffer.is_empty() && buffer.capacity() > 0);
        ring.close(socket, buffer);
        finish_closing(&mut ring);
        assert!(reader.join().unwrap() == expected);
    }
}

#[test]
fn running_out_of_buffers_loses_nothing() {
    const LEN: usize = 48 << 10;
    for mut ring in both_rings() {
        // Three times what the buffers hold is ready before the first wait.
        let mut received = vec![Vec::<u8>::new(); 256];
        for _ in &received {
            connect(&mut ring).1.write_all(&pattern(LEN)).unwrap();
        }
        let mut open = received.len();
        run(&mut ring, |ring, event| {
            match event {
                Event::Received { socket, chunk } => {
                    received[socket.index()].extend(ring.received(&chunk));
                }
                _ => open -= 1,
            }
            (open == 0).then_some(())
        });
        assert!(received.iter().all(|bytes| *bytes == pattern(LEN)));
    }
}

#[test]
fn a_paused_socket_is_silent_until_resumed() {
    let mut ring = ring();
    let (socket, mut peer) = connect(&mut ring);
    ring.pause(socket);
    assert!(poll(&mut ring).is_empty());
    peer.write_all(b"held").unwrap();
    drop(peer);
    assert!(poll(&mut ring).is_empty());
    ring.resume(socket);
    let mut bytes = Vec::new();
    receive_to_end(&mut ring, &mut bytes);
    assert_eq!(bytes, b"held");
}

#[test]
fn pausing_and_resuming_under_load_loses_nothing() {
    let mut ring = ring();
    let (socket, mut peer) = connect(&mut ring);
    thread::spawn(move || peer.write_all(&pattern(16 << 20)).unwrap());
    let mut bytes = Vec::new();
    run(&mut ring, |ring, event| {
        let Event::Received { chunk, .. } = event else { return Some(()) };
        bytes.extend_from_slice(ring.received(&chunk));
        ring.pause(socket);
        ring.resume(socket);
        None
    });
    assert!(bytes == pattern(16 << 20));
}

#[test]
fn a_socket_moves_between_rings_with_no_byte_lost() {
    let mut rings = both_rings();
    let (_, mut peer) = connect(&mut rings[0]);
    thread::spawn(move || peer.write_all(&pattern(32 << 20)).unwrap());
    let mut bytes = Vec::new();
    while let Some(fd) = run(&mut rings[0], |ring, event| match event {
        Event::Received { socket, chunk } => {
            bytes.extend_from_slice(ring.received(&chunk));
            ring.release(socket);
            None
        }
        Event::Released { fd, .. } => Some(Some(fd)),
        _ => Some(None),
    }) {
        assert_eq!(rings[0].socket_count(), 0);
        rings.swap(0, 1);
        rings[0].adopt(fd);
    }
    assert!(bytes == pattern(32 << 20));
}

#[test]
fn a_failed_send_keeps_the_bytes_already_received() {
    let mut ring = ring();
    let (socket, mut peer) = connect(&mut ring);
    ring.pause(socket);
    assert!(poll(&mut ring).is_empty());
    peer.write_all(b"last words").unwrap();
    SockRef::from(&peer).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    drop(peer);
    ring.send(socket, pattern(32 << 20).into()).unwrap();
    assert!(matches!(next(&mut ring), Event::Sent { .. }));
    ring.resume(socket);
    let Event::Received { chunk, .. } = next(&mut ring) else { panic!("expected Received") };
    assert_eq!(ring.received(&chunk), b"last words");
    assert!(matches!(next(&mut ring), Event::Ended { error: Some(_), .. }));
    assert!(poll(&mut ring).is_empty());
}

#[test]
#[should_panic(expected = "only good until")]
fn a_chunk_cannot_be_read_after_the_next_wait() {
    let mut ring = ring();
    let (_, mut peer) = connect(&mut ring);
    peer.write_all(b"x").unwrap();
    let Event::Received { chunk, .. } = next(&mut ring) else { return };
    poll(&mut ring);
    ring.received(&chunk);
}
