//! The clients of a run, each under a small number.

mod listeners;
mod network;
mod session;

use std::{
    io,
    ops::{ControlFlow, Range},
    time::Duration,
};

use anyhow::{Result, ensure};
use ringmq_codec::{FrameReader, Notice, PACKET_SIZE_MAX, Packet, PacketId, QoS, ReasonCode};

use listeners::Listeners;
pub use listeners::Role;
pub use network::Endpoint;
use network::{Hangup, Network};
use session::{KEEP_ALIVE_SECONDS, Refusal, Session};
pub use session::{Profile, Signal};

use crate::{
    options::Target,
    tally::{SECOND, Tally, Time},
};

/// Descriptors for the rings, /proc and the standard streams.
const SPARE_FILES: usize = 32;

pub trait Handler {
    /// `output` goes to the broker on this client's connection.
    fn handle(
        &mut self,
        client: usize,
        signal: Signal,
        output: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<()>;

    /// A busy broker turned a connecting client away. Returns whether the load will try again.
    fn retry(&mut self, _client: usize, _now: Time) -> bool {
        false
    }
}

struct Client {
    reader: FrameReader,
    session: Session,
}

pub struct Clients<'a> {
    target: &'a Target,
    listeners: Listeners,
    network: Network,
    /// `None` for a number that is unused, or whose connection does not speak MQTT.
    clients: Vec<Option<Client>>,
    /// Starts every client id.
    name: String,
    joined: u64,
    connected: usize,
    published: u64,
    acknowledged: u64,
    keep_alive_seconds: u16,
    last_ping: Time,
    /// How to end each persistent session whose client has left.
    left_behind: Vec<Profile>,
}

impl<'a> Clients<'a> {
    pub fn new(target: &'a Target, name: String) -> Result<Self> {
        Ok(Self {
            target,
            listeners: Listeners::new(target)?,
            network: Network::new()?,
            clients: Vec::new(),
            name,
            joined: 0,
            connected: 0,
            published: 0,
            acknowledged: 0,
            keep_alive_seconds: KEEP_ALIVE_SECONDS,
            last_ping: 0,
            left_behind: Vec::new(),
        })
    }

    /// Sets numbers aside for `count` more clients.
    pub fn reserve(&mut self, count: usize) -> Result<Range<usize>> {
        let numbers = self.clients.len()..self.clients.len() + count;
        let (needed, limit) = (numbers.end + SPARE_FILES, rlimit::Resource::NOFILE.get_soft()?);
        ensure!(
            needed as u64 <= limit,
            "this run needs at least {needed} open files and may have {limit}; raise the hard \
             limit (`ulimit -Hn`) or use fewer clients"
        );
        self.clients.resize_with(numbers.end, || None);
        Ok(numbers)
    }

    /// Starts to connect. [`Signal::Ready`] follows.
    pub fn join(&mut self, client: usize, mut profile: Profile) -> Result<()> {
        self.network.open(client, self.listeners.of(client, profile.role))?;
        self.connected += 1;
        self.joined += 1;
        profile.client_id.get_or_insert_with(|| format!("bench{}{}", self.name, self.joined));
        let session = Session::start(profile, self.target, self.network.output(client));
        self.clients[client] = Some(Client { reader: FrameReader::default(), session });
        Ok(())
    }

    /// Opens a connection whose input is passed on as [`Signal::Bytes`].
    pub fn join_raw(&mut self, client: usize, endpoint: &mut Endpoint) -> Result<()> {
        self.network.open(client, endpoint)?;
        self.connected += 1;
        Ok(())
    }

    pub fn leave(&mut self, client: usize) {
        if let Some(Client { session: Session { profile, .. }, .. }) = self.clients[client].take() {
            Packet::Disconnect(Notice::default()).encode(profile.version, self.output(client));
            if profile.persistent {
                self.left_behind.push(Profile { persistent: false, ..profile });
            }
        }
        self.connected -= usize::from(self.network.close(client));
    }

    /// Returns profiles whose connecting ends the persistent sessions, at most one for each client
    /// number. The next call returns more, if there are.
    pub fn leave_all(&mut self) -> Vec<Profile> {
        (0..self.clients.len()).for_each(|client| self.leave(client));
        let rest = self.left_behind.len().saturating_sub(self.clients.len());
        self.left_behind.split_off(rest)
    }

    #[inline]
    pub fn output(&mut self, client: usize) -> &mut Vec<u8> {
        self.network.output(client)
    }

    /// Makes room for another message, and gives its packet id if it needs one. There is none
    /// while `window` messages, or as many as the broker allows, are unacknowledged.
    #[inline]
    pub fn claim_packet_id(
        &mut self,
        client: usize,
        qos: QoS,
        window: usize,
    ) -> Option<Option<PacketId>> {
        if !qos.is_acknowledged() {
            return Some(None);
        }
        let id = self.clients[client].as_mut()?.session.take_id(window)?;
        self.published += 1;
        Some(Some(id))
    }

    pub fn acknowledgements(&self) -> u64 {
        self.acknowledged
    }

    /// Whether every message is acknowledged and every close is through.
    pub fn is_settled(&self) -> bool {
        self.acknowledged == self.published && self.network.socket_count() == self.connected
    }

    /// Sends all output, waits for up to `timeout`, and passes on what arrived.
    pub fn turn(
        &mut self,
        timeout: Duration,
        handler: &mut impl Handler,
        tally: &mut Tally,
    ) -> Result<()> {
        self.keep_alive(tally.now);
        let failures = self.network.turn(timeout, |client, bytes, output| {
            tally.tick();
            let Some(Client { reader, session }) = &mut self.clients[client] else {
                return handler.handle(client, Signal::Bytes(bytes), output, tally);
            };
            let mut outcome = Ok(());
            let _ = reader.read(bytes, PACKET_SIZE_MAX, |frame| {
                let packet = Packet::decode(frame, session.profile.version)?;
                let handled = session.receive(packet, output).and_then(|signal| {
                    let Some(signal) = signal else { return Ok(()) };
                    self.acknowledged += u64::from(matches!(signal, Signal::Acknowledged));
                    handler.handle(client, signal, output, tally)
                });
                Ok(handled.map_or_else(
                    |error| {
                        outcome = Err(error);
                        ControlFlow::Break(())
                    },
                    ControlFlow::Continue,
                ))
            })?;
            self.keep_alive_seconds = self.keep_alive_seconds.min(session.keep_alive_seconds);
            outcome
        })?;
        for (client, error) in failures {
            self.connected -= 1;
            let Some(Client { session, .. }) = self.clients[client].take() else {
                return Err(error.context(format!("HTTP connection to {}", self.target.http)));
            };
            if session.is_ready() || !is_overload(&error) || !handler.retry(client, tally.now) {
                let id = session.profile.client_id.unwrap_or_default();
                let listener = &self.listeners.of(client, session.profile.role).name;
                return Err(error.context(format!("client {id} of {listener}")));
            }
        }
        Ok(())
    }

    fn keep_alive(&mut self, now: Time) {
        if now - self.last_ping < Time::from(self.keep_alive_seconds) * SECOND / 2 {
            return;
        }
        self.last_ping = now;
        for (number, client) in self.clients.iter().enumerate() {
            if let Some(Client { session, .. }) = client {
                Packet::PingReq.encode(session.profile.version, self.network.output(number));
            }
        }
    }
}

fn is_overload(error: &anyhow::Error) -> bool {
    const BUSY: [ReasonCode; 3] = [
        ReasonCode::SERVER_UNAVAILABLE,
        ReasonCode::SERVER_BUSY,
        ReasonCode::CONNECTION_RATE_EXCEEDED,
    ];
    error.is::<Hangup>()
        || error.is::<io::Error>()
        || error.downcast_ref::<Refusal>().is_some_and(|refusal| BUSY.contains(&refusal.code))
}
