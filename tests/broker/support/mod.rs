//! What the tests share: the real binary in a temporary directory, and blocking clients for it.

mod broker;
mod client;
mod http;
mod login;
mod message;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

pub use broker::{Broker, Finished, Launcher, cores};
pub use client::{Client, Incoming};
pub use http::{Http, REQUEST, Response};
pub use login::{Login, park};
pub use message::Message;

/// How long a test waits for something that must happen. Only a failing test waits that long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A socket, or TLS or WebSocket on one.
pub trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

/// A socket whose reads and writes give up after [`PATIENCE`].
pub fn open_socket(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).expect("the broker listens");
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}
