//! One TLS connection, on rustls's unbuffered interface.

use std::mem;

use rustls::{
    CommonState, Error, HandshakeKind,
    client::UnbufferedClientConnection,
    pki_types::CertificateDer,
    server::UnbufferedServerConnection,
    unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus, WriteTraffic},
};

use super::{
    hello::{HelloReader, RecordCapacity},
    record_size::{PacketJoiner, RECORD_BYTES_MAX, separate_handshake_messages},
    x509::Certificate,
};
use crate::{Flow, TlsClient, TlsServer, TransportError, scratch::with_scratch};

/// The largest handshake message, and the record that completes it.
const UNFINISHED_BYTES_MAX: usize = (64 + 18) << 10;
/// A header, TLS 1.2's explicit nonce and a tag.
const RECORD_OVERHEAD_MAX: usize = 5 + 8 + 16;

type Deliver<'a> = &'a mut dyn FnMut(&[u8]) -> Result<Flow, TransportError>;

pub(crate) struct Tls {
    side: Side,
    /// Input that rustls has not finished with.
    unfinished: Vec<u8>,
    /// What was sent before the handshake allowed it.
    early: Vec<u8>,
    /// Kept until the handshake ends.
    server: Option<TlsServer>,
    /// On a server, present until the ClientHello is whole. rustls gets no input before that.
    hello: Option<Box<HelloReader>>,
    /// Present if the client may be unable to take full records.
    joiner: Option<PacketJoiner>,
    has_failed: bool,
}

enum Side {
    Server(UnbufferedServerConnection),
    Client(UnbufferedClientConnection),
}

/// What to write once the connection has nothing else to do.
#[derive(Clone, Copy)]
enum Outgoing<'a> {
    Nothing,
    Data(&'a [u8]),
    Close,
}

enum Step {
    Again,
    PeerClosed,
    /// The handshake needs more input, so nothing could be written.
    Blocked,
    Done,
}

impl Tls {
    pub fn accept(server: &TlsServer) -> Result<Box<Self>, Error> {
        let connection = UnbufferedServerConnection::new(server.config.clone())?;
        Ok(Self::new(Side::Server(connection), Some(server.clone())))
    }

    pub fn connect(client: &TlsClient) -> Result<Box<Self>, Error> {
        let TlsClient { config, server_name } = client.clone();
        Ok(Self::new(Side::Client(UnbufferedClientConnection::new(config, server_name)?), None))
    }

    fn new(side: Side, server: Option<TlsServer>) -> Box<Self> {
        Box::new(Self {
            side,
            unfinished: vec![],
            early: vec![],
            hello: server.is_some().then(Box::default),
            server,
            joiner: None,
            has_failed: false,
        })
    }

    pub fn state(&self) -> &CommonState {
        match &self.side {
            Side::Server(connection) => connection,
            Side::Client(connection) => connection,
        }
    }

    pub fn buffered_len(&self) -> usize {
        self.unfinished.len() + self.hello.as_ref().map_or(0, |hello| hello.buffered_len())
    }

    pub fn joiner(&mut self) -> Option<&mut PacketJoiner> {
        self.joiner.as_mut()
    }

    fn is_resumed(&self) -> bool {
        self.state().handshake_kind() == Some(HandshakeKind::Resumed)
    }

    pub fn peer_chain(&self) -> &[CertificateDer<'static>] {
        self.state().peer_certificates().unwrap_or_default()
    }

    pub fn peer_common_name(&self) -> Option<String> {
        Certificate::parse(self.peer_chain().first()?).ok()?.common_name()
    }

    pub fn receive(
        &mut self,
        input: &[u8],
        wire: &mut Vec<u8>,
        deliver: Deliver,
    ) -> Result<Flow, TransportError> {
        let flow = if let Some(hello) = &mut self.hello {
            match hello.read(input) {
                Some((capacity, records)) => self.answer_hello(capacity, records, wire, deliver)?,
                None => Flow::Open,
            }
        } else if self.unfinished.is_empty() {
            // Records are decrypted in place, so the input is copied either way.
            with_scratch(|records| {
                records.extend_from_slice(input);
                let (used, flow) = self.run(records, Outgoing::Nothing, wire, deliver)?;
                self.unfinished = records[used..].to_vec();
                Ok::<_, TransportError>(flow)
            })?
        } else {
            self.unfinished.extend_from_slice(input);
            self.run_on_unfinished(Outgoing::Nothing, wire, deliver)?
        };
        if flow == Flow::Open && self.buffered_len() > UNFINISHED_BYTES_MAX {
            return Err(Error::PeerSentOversizedRecord.into());
        }
        if !self.early.is_empty() && !self.state().is_handshaking() {
            let early = mem::take(&mut self.early);
            self.send(&early, wire)?;
        }
        Ok(flow)
    }

    pub fn send(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), TransportError> {
        self.run_on_unfinished(Outgoing::Data(plain), wire, &mut |_| Ok(Flow::Open)).map(drop)
    }

    pub fn close(&mut self, wire: &mut Vec<u8>) {
        // A connection that has failed has sent its alert already.
        let _ = self.run_on_unfinished(Outgoing::Close, wire, &mut |_| Ok(Flow::Open));
    }

    /// rustls ignores what a ClientHello says about the size of records, so it is told here.
    fn answer_hello(
        &mut self,
        capacity: RecordCapacity,
        records: Vec<u8>,
        wire: &mut Vec<u8>,
        deliver: Deliver,
    ) -> Result<Flow, TransportError> {
        (self.hello, self.unfinished, self.joiner) = (None, records, PacketJoiner::new(capacity));
        if let (RecordCapacity::Asked(len), Some(server)) = (capacity, &self.server) {
            self.side = Side::Server(UnbufferedServerConnection::new(server.with_record_len(len))?);
        }
        let start = wire.len();
        let flow = self.run_on_unfinished(Outgoing::Nothing, wire, deliver)?;
        if capacity != RecordCapacity::Full {
            let answer = wire.split_off(start);
            separate_handshake_messages(&answer, capacity.record_len_max(), wire);
        }
        Ok(flow)
    }

    fn run_on_unfinished(
        &mut self,
        outgoing: Outgoing,
        wire: &mut Vec<u8>,
        deliver: Deliver,
    ) -> Result<Flow, TransportError> {
        let mut records = mem::take(&mut self.unfinished);
        let (used, flow) = self.run(&mut records, outgoing, wire, deliver)?;
        self.unfinished = if used == 0 { records } else { records[used..].to_vec() };
        Ok(flow)
    }

    /// Works through `records`, writes what is outgoing, and says how many bytes are used up.
    fn run(
        &mut self,
        records: &mut [u8],
        outgoing: Outgoing,
        wire: &mut Vec<u8>,
        deliver: Deliver,
    ) -> Result<(usize, Flow), TransportError> {
        if self.has_failed {
            return Err(Error::HandshakeNotComplete.into());
        }
        let (mut used, mut outcome) = (0, Ok(Flow::Open));
        loop {
            // After the layer above has ended or failed, the remaining records only need using up.
            let mut deliver_while_open = |bytes: &[u8]| {
                if matches!(outcome, Ok(Flow::Open)) {
                    outcome = deliver(bytes);
                }
            };
            let step = self.side.step(records, &mut used, outgoing, wire, &mut deliver_while_open);
            match step.and_then(|step| self.check_resumption().map(|()| step)) {
                Ok(Step::Again) => {}
                Ok(Step::PeerClosed) => outcome = outcome.and(Ok(Flow::Ended)),
                Ok(Step::Blocked) => {
                    if let Outgoing::Data(plain) = outgoing {
                        self.early.extend_from_slice(plain);
                    }
                    break;
                }
                Ok(Step::Done) => break,
                Err(error) => {
                    self.has_failed = true;
                    while self.state().wants_write() {
                        let _ =
                            self.side.step(&mut [], &mut 0, Outgoing::Nothing, wire, &mut |_| {});
                    }
                    return Err(error.into());
                }
            }
        }
        Ok((used, outcome?))
    }

    /// Each resumption brings a new ticket, which would let a certificate outlive its expiry. A
    /// resumption is known from the client's first message, so no data has been delivered yet.
    fn check_resumption(&mut self) -> Result<(), Error> {
        if self.server.is_none() || !self.is_resumed() && self.state().is_handshaking() {
            return Ok(());
        }
        match self.server.take() {
            Some(server) if self.is_resumed() => server.verify(self.peer_chain()),
            _ => Ok(()),
        }
    }
}

impl Side {
    fn step(
        &mut self,
        records: &mut [u8],
        used: &mut usize,
        outgoing: Outgoing,
        wire: &mut Vec<u8>,
        deliver: &mut impl FnMut(&[u8]),
    ) -> Result<Step, Error> {
        let records = &mut records[*used..];
        match self {
            Self::Server(side) => {
                obey(side.process_tls_records(records), used, outgoing, wire, deliver)
            }
            Self::Client(side) => {
                obey(side.process_tls_records(records), used, outgoing, wire, deliver)
            }
        }
    }
}

/// Does what rustls asks for.
fn obey<Data>(
    status: UnbufferedStatus<Data>,
    used: &mut usize,
    outgoing: Outgoing,
    wire: &mut Vec<u8>,
    deliver: &mut impl FnMut(&[u8]),
) -> Result<Step, Error> {
    *used += status.discard;
    Ok(match status.state? {
        ConnectionState::ReadTraffic(mut traffic) => {
            while let Some(record) = traffic.next_record().transpose()? {
                *used += record.discard;
                deliver(record.payload);
            }
            Step::Again
        }
        ConnectionState::EncodeTlsData(mut data) => {
            fill(wire, 0, |space| {
                data.encode(space).map_err(|error| match error {
                    EncodeError::InsufficientSize(short) => Some(short.required_size),
                    EncodeError::AlreadyEncoded => None,
                })
            })?;
            Step::Again
        }
        ConnectionState::TransmitTlsData(data) => {
            data.done();
            Step::Again
        }
        ConnectionState::WriteTraffic(traffic) => {
            write(traffic, outgoing, wire)?;
            Step::Done
        }
        ConnectionState::PeerClosed => Step::PeerClosed,
        ConnectionState::BlockedHandshake => Step::Blocked,
        _ => Step::Done,
    })
}

fn write<Data>(
    mut traffic: WriteTraffic<Data>,
    outgoing: Outgoing,
    wire: &mut Vec<u8>,
) -> Result<(), Error> {
    let required = |error| match error {
        EncryptError::InsufficientSize(short) => Some(short.required_size),
        EncryptError::EncryptExhausted => None,
    };
    match outgoing {
        Outgoing::Nothing => Ok(()),
        Outgoing::Data(plain) => {
            let len = plain.len() + plain.len().div_ceil(RECORD_BYTES_MAX) * RECORD_OVERHEAD_MAX;
            fill(wire, len, |space| traffic.encrypt(plain, space).map_err(required))
        }
        Outgoing::Close => {
            fill(wire, 0, |space| traffic.queue_close_notify(space).map_err(required))
        }
    }
}

/// Lets `write` append to `wire`. It returns the length written, or else the length that it needs.
fn fill(
    wire: &mut Vec<u8>,
    mut len: usize,
    mut write: impl FnMut(&mut [u8]) -> Result<usize, Option<usize>>,
) -> Result<(), Error> {
    let start = wire.len();
    loop {
        wire.resize(start + len, 0);
        let written = write(&mut wire[start..]);
        wire.truncate(start + written.unwrap_or(0));
        match written {
            Ok(_) => return Ok(()),
            Err(required) => len = required.ok_or(Error::EncryptError)?,
        }
    }
}
