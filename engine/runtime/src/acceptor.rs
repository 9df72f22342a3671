//! The thread that accepts connections and deals them to the shards in turn.
//!
//! It takes one connection at a time, and only when every limit has room, so that the others wait
//! in the kernel's backlog. A ring's multishot accept would empty the backlog before it could be
//! told to stop, and so take the descriptors that the store cannot do without.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use ringmq_model::{ShardId, ShardSet};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Resource, getrlimit},
};
use socket2::{Domain, Socket, Type};

use crate::{Setback, StartError, control::Shared, mailbox::Mail, stats::Seat};

/// How long a listener is left alone when a limit is reached.
const REST: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// The shards are woken after at most this many connections from a listener.
const ROUND_MAX: usize = 64;
/// The connection rate is an average over this time.
const BURST: Duration = Duration::from_secs(1);

pub(crate) struct Accepted {
    pub fd: OwnedFd,
    pub peer: SocketAddr,
    pub listener: usize,
    pub seat: Seat,
}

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
        let dealer = Dealer {
            is_http: shared.access().listeners.iter().map(|listener| listener.is_http).collect(),
            shared,
            descriptors: Descriptors::new(),
            rate_paid_until: Instant::now(),
            dealt: 0,
            unrung: ShardSet::EMPTY,
        };
        let run = move || dealer.run(&listeners, &stopped);
        Ok(Self { stop, thread: thread::Builder::new().name("acceptor".into()).spawn(run)? })
    }

    /// Closes the listeners.
    pub fn stop(self) {
        drop(self.stop);
        self.thread.join().expect("the acceptor does not panic");
    }
}

struct Dealer {
    shared: Arc<Shared>,
    is_http: Vec<bool>,
    descriptors: Descriptors,
    /// Each connection moves this on by its share of a second.
    rate_paid_until: Instant,
    dealt: usize,
    unrung: ShardSet,
}

/// Why a listener must rest.
type Obstacle = (Setback, String);

impl Dealer {
    fn run(mut self, listeners: &[TcpListener], stopped: &UnixStream) {
        let mut resting = vec![false; listeners.len()];
        loop {
            let interest = |is_resting| if is_resting { PollFlags::empty() } else { PollFlags::IN };
            let mut watched: Vec<_> = (listeners.iter().zip(&resting))
                .map(|(listener, &is_resting)| PollFd::new(listener, interest(is_resting)))
                .chain([PollFd::new(stopped, PollFlags::IN)])
                .collect();
            // An interrupted poll reports nothing, and is repeated.
            let _ = poll(&mut watched, resting.contains(&true).then_some(&REST));
            if !watched[listeners.len()].revents().is_empty() {
                return;
            }
            for (index, listener) in listeners.iter().enumerate() {
                let is_ready = !watched[index].revents().is_empty();
                resting[index] = is_ready && !self.accept_round(listener, index);
            }
            for shard in std::mem::take(&mut self.unrung).iter() {
                self.shared.mailbox(shard).doorbell.ring();
            }
        }
    }

    /// Returns false if a connection is waiting and cannot be taken.
    fn accept_round(&mut self, listener: &TcpListener, index: usize) -> bool {
        if let Err((setback, cause)) = self.accept(listener, index) {
            self.shared.meters.note_delay(setback, self.shared.clock.now(), &cause);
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
    fn accept(&mut self, listener: &TcpListener, index: usize) -> Result<bool, Obstacle> {
        let is_http = self.is_http[index];
        let seat = self.find_seat(is_http)?;
        let (stream, peer) = match self.descriptors.accept(listener, is_http) {
            Ok(accepted) => accepted,
            Err(error) if is_transient(&error) => return Ok(false),
            Err(error) => return Err((Setback::Descriptors, self.descriptors.explain(&error))),
        };
        if let Some(rate) = self.shared.limits.max_conn_rate.filter(|_| !is_http) {
            self.rate_paid_until = self.rate_paid_until.max(Instant::now()) + BURST / rate.get();
        }
        let shard = ShardId((self.dealt % self.shared.mailboxes.len()) as u8);
        self.dealt += 1;
        self.unrung |= shard.into();
        let accepted = Accepted { fd: stream.into(), peer, listener: index, seat };
        self.shared.mailbox(shard).push(Mail::Accepted(accepted));
        Ok(true)
    }

    fn find_seat(&self, is_http: bool) -> Result<Seat, Obstacle> {
        let Shared { limits, meters, .. } = &*self.shared;
        let (seats, limit, setback, key) = if is_http {
            let limit = limits.max_http_connections;
            (&meters.http_connections, limit, Setback::HttpLimit, "max_http_connections")
        } else {
            (&meters.handshakes, limits.max_handshakes, Setback::HandshakeLimit, "max_handshakes")
        };
        if seats.taken() >= limit.get() {
            Err((setback, format!("limits.{key} is reached")))
        } else if !is_http && self.rate_paid_until >= Instant::now() + BURST {
            Err((Setback::Rate, "limits.max_conn_rate is reached".into()))
        } else {
            Ok(seats.take())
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
