//! The thread that accepts connections and gives them to the shards in rotation.
//!
//! It takes one connection at a time, and only when every limit has room, so that the others wait
//! in the kernel's backlog. A ring's multishot accept would empty the backlog before it could be
//! told to stop, and so take the descriptors that the store cannot do without.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use ringmq_model::ShardId;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Resource, getrlimit},
};
use socket2::{Domain, Socket, Type};

use crate::{
    control::Shared,
    error::StartError,
    mailbox::{Mail, Mailer},
    new_connection::Accepted,
    stats::{Permit, RejectReason},
};

/// How long a listener is left alone when a limit is reached.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// The shards are woken after at most this many connections from a listener.
const ROUND_MAX: usize = 64;
/// The connection rate is an average over this time.
const BURST: Duration = Duration::from_secs(1);

/// Without `SO_REUSEPORT`, which would let a second broker share the port in silence.
pub(crate) fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let listen = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit these two. The second finds dead clients that have keep-alive 0.
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
        socket.bind(&address.into())?;
        // The kernel lowers the backlog to net.core.somaxconn.
        socket.listen(i32::MAX)?;
        let listener = TcpListener::from(socket);
        let bound = listener.local_addr()?;
        Ok((listener, bound))
    };
    listen().map_err(|error| StartError::Bind { address, error })
}

pub(crate) struct Acceptor {
    stop: UnixStream,
    thread: JoinHandle<()>,
}

impl Acceptor {
    pub fn start(listeners: Vec<TcpListener>, shared: Arc<Shared>) -> io::Result<Self> {
        let (stop, stopped) = UnixStream::pair()?;
        let accept_loop = AcceptLoop {
            is_http: shared.access().listeners.iter().map(|listener| listener.is_http).collect(),
            mailer: Mailer::new(shared.mailboxes.clone()),
            shared,
            descriptors: Descriptors::new(),
            rate_paid_until: Instant::now(),
            accepted_count: 0,
        };
        let run = move || accept_loop.run(&listeners, &stopped);
        Ok(Self { stop, thread: thread::Builder::new().name("acceptor".into()).spawn(run)? })
    }

    /// Closes the listeners.
    pub fn stop(self) {
        drop(self.stop);
        self.thread.join().expect("the acceptor does not panic");
    }
}

struct AcceptLoop {
    shared: Arc<Shared>,
    is_http: Vec<bool>,
    descriptors: Descriptors,
    /// Each connection moves this on by its share of a second.
    rate_paid_until: Instant,
    accepted_count: usize,
    mailer: Mailer,
}

/// Why a listener is paused, for the counter and for the log.
type Delay = (RejectReason, String);

impl AcceptLoop {
    fn run(mut self, listeners: &[TcpListener], stopped: &UnixStream) {
        let mut paused = vec![false; listeners.len()];
        loop {
            let interest = |is_paused| if is_paused { PollFlags::empty() } else { PollFlags::IN };
            let mut watched: Vec<_> = (listeners.iter().zip(&paused))
                .map(|(listener, &is_paused)| PollFd::new(listener, interest(is_paused)))
                .chain([PollFd::new(stopped, PollFlags::IN)])
                .collect();
            // An interrupted poll reports nothing, and is repeated.
            let _ = poll(&mut watched, paused.contains(&true).then_some(&PAUSE));
            if !watched[listeners.len()].revents().is_empty() {
                return;
            }
            for (index, listener) in listeners.iter().enumerate() {
                let is_ready = !watched[index].revents().is_empty();
                paused[index] = is_ready && !self.accept_round(listener, index);
            }
            self.mailer.flush();
        }
    }

    /// Returns false if a connection is waiting and cannot be taken.
    fn accept_round(&mut self, listener: &TcpListener, index: usize) -> bool {
        if let Err((reason, cause)) = self.accept(listener, index) {
            self.shared.meters.note_delay(reason, self.shared.clock.now(), &cause);
            return false;
        }
        for _ in 1..ROUND_MAX {
            if self.accept(listener, index) != Ok(true) {
                break;
            }
        }
        true
    }

    /// Returns whether there was a connection.
    fn accept(&mut self, listener: &TcpListener, index: usize) -> Result<bool, Delay> {
        let is_http = self.is_http[index];
        let permit = self.acquire_permit(is_http)?;
        let (stream, peer) = match self.descriptors.accept(listener, is_http) {
            Ok(accepted) => accepted,
            Err(error) if is_transient(&error) => return Ok(false),
            Err(error) => {
                return Err((RejectReason::Descriptors, self.descriptors.explain(&error)));
            }
        };
        if let Some(rate) = self.shared.limits.max_conn_rate.filter(|_| !is_http) {
            self.rate_paid_until = self.rate_paid_until.max(Instant::now()) + BURST / rate.get();
        }
        let shard = ShardId((self.accepted_count % self.shared.mailboxes.len()) as u8);
        self.accepted_count += 1;
        let accepted = Accepted { fd: stream.into(), peer, listener: index as u16, permit };
        self.mailer.post(shard, Mail::Accepted(accepted));
        Ok(true)
    }

    fn acquire_permit(&self, is_http: bool) -> Result<Permit, Delay> {
        let Shared { limits, meters, .. } = &*self.shared;
        let (permits, limit, reason, key) = if is_http {
            let limit = limits.max_http_connections;
            (&meters.http_connections, limit, RejectReason::HttpLimit, "max_http_connections")
        } else {
            (
                &meters.handshakes,
                limits.max_handshakes,
                RejectReason::HandshakeLimit,
                "max_handshakes",
            )
        };
        if permits.taken() >= limit.get() {
            Err((reason, format!("limits.{key} is reached")))
        } else if !is_http && self.rate_paid_until >= Instant::now() + BURST {
            Err((RejectReason::Rate, "limits.max_conn_rate is reached".into()))
        } else {
            Ok(permits.take())
        }
    }
}

fn is_transient(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionAborted, Interrupted, WouldBlock};
    matches!(error.kind(), WouldBlock | Interrupted | ConnectionAborted)
}

/// Keeps the highest descriptors free for files. HTTP may use half of them, so that an operator
/// can still look into a full broker.
struct Descriptors {
    limit: u64,
    highest_seen: u64,
}

impl Descriptors {
    fn new() -> Self {
        Self { limit: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX), highest_seen: 0 }
    }

    fn accept(
        &mut self,
        listener: &TcpListener,
        is_http: bool,
    ) -> io::Result<(std::net::TcpStream, SocketAddr)> {
        let reserve = (self.limit / 4).min(512);
        let ceiling = self.limit - if is_http { reserve / 2 } else { reserve };
        // The kernel gives out the lowest free number, so a copy shows what an accept would get.
        if self.highest_seen + 1 >= ceiling && listener.try_clone()?.as_raw_fd() as u64 >= ceiling {
            return Err(rustix::io::Errno::MFILE.into());
        }
        let (stream, peer) = listener.accept()?;
        self.highest_seen = self.highest_seen.max(stream.as_raw_fd() as u64);
        Ok((stream, peer))
    }

    fn explain(&self, error: &io::Error) -> String {
        if error.raw_os_error() != Some(rustix::io::Errno::MFILE.raw_os_error()) {
            return format!("accepting failed: {error}");
        }
        format!(
            "out of file descriptors at the limit of {}. Raise it with `ulimit -n`, or with \
             LimitNOFILE in a systemd unit",
            self.limit
        )
    }
}
