//! One TCP connection, with the bytes that are on their way in each direction.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use ringmq_access::Identity;
use ringmq_broker::ConnectRequest;
use ringmq_codec::{
    Connect, Frame, FrameReader, PACKET_SIZE_MAX, Packet, PacketId, Properties, PropertyId,
    Version, WireBuffer,
};
use ringmq_model::{ConnectionId, ListeningTime, MqttSettings, ShardId};

use super::{Moment, Received};

/// Never used again. It is also the listener port that the shard is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId(pub usize);

#[derive(Default)]
pub(super) enum Phase {
    /// CONNECT is not whole yet.
    #[default]
    AwaitingConnect,
    Connecting(ShardId, Box<ConnectRequest>),
    Open(ShardId, ConnectionId),
    Closed,
}

#[derive(Default)]
pub struct Socket {
    /// When a shard took it.
    pub opened: Option<Moment>,
    /// When the broker's side closed.
    pub closed: Option<Moment>,
    /// Why, if the shard could still tell.
    pub disconnect_reason: Option<&'static str>,
    /// The client has stopped reading, so no send completes.
    pub has_stopped_reading: bool,

    pub(super) phase: Phase,
    pub(super) identity: Identity,
    pub(super) client_id: Arc<str>,
    pub(super) inbound: Vec<u8>,
    pub(super) has_hung_up: bool,
    pub(super) is_end_told: bool,
    pub(super) is_paused: bool,
    /// A receive that was under way at the pause.
    pub(super) has_late_read: bool,
    pub(super) last_read_at: ListeningTime,
    pub(super) sending: Option<WireBuffer>,
    pub(super) outbound: VecDeque<u8>,
    pub(super) last_id: Option<PacketId>,
    /// Decoded, and to be read again.
    pub(super) put_back: Vec<Received>,

    limits: Option<ClientLimits>,
    arrived: Vec<u8>,
    reader: FrameReader,
    aliases: BTreeMap<u32, String>,
    has_connack: bool,
    is_close_reported: bool,
}

/// What the client's CONNECT allows the broker to send.
#[derive(Clone, Copy)]
struct ClientLimits {
    version: Version,
    packet_size_max: usize,
    alias_max: u32,
}

impl Socket {
    pub(super) fn new(identity: Identity) -> Self {
        Self { identity, ..Self::default() }
    }

    /// What its shard calls it, while it is open there.
    pub fn connection(&self) -> Option<ConnectionId> {
        match self.phase {
            Phase::Open(_, connection) => Some(connection),
            _ => None,
        }
    }

    /// Whether the broker has closed it, or refused its CONNECT.
    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Ends the client's side. What it has written still arrives.
    pub fn hang_up(&mut self) {
        self.has_hung_up = true;
    }

    /// Breaks the connection, and loses what is on its way.
    pub fn reset(&mut self) {
        self.inbound.clear();
        (self.has_hung_up, self.has_stopped_reading) = (true, true);
        if matches!(self.phase, Phase::AwaitingConnect | Phase::Connecting(..)) {
            self.phase = Phase::Closed;
        }
    }

    /// Carries up to `len` of the broker's bytes to the client. Returns whether there were any.
    pub fn transmit(&mut self, len: usize) -> bool {
        let len = if self.has_stopped_reading { 0 } else { len.min(self.outbound.len()) };
        self.arrived.extend(self.outbound.drain(..len));
        len > 0
    }

    pub fn version(&self) -> Version {
        self.limits.map_or(Version::V311, |limits| limits.version)
    }

    pub(super) fn shard(&self) -> Option<ShardId> {
        match self.phase {
            Phase::Connecting(shard, _) | Phase::Open(shard, _) => Some(shard),
            Phase::AwaitingConnect | Phase::Closed => None,
        }
    }

    pub(super) fn has_input(&self) -> bool {
        matches!(self.phase, Phase::Connecting(..))
            || !self.inbound.is_empty()
            || (self.has_hung_up && !self.is_end_told)
    }

    pub(super) fn is_readable(&self) -> bool {
        self.has_input() && (!self.is_paused || self.has_late_read)
    }

    /// Reads CONNECT as the runtime does, before any shard is involved.
    pub(super) fn read_connect(
        &mut self,
        id: SocketId,
        settings: &MqttSettings,
    ) -> Option<Box<ConnectRequest>> {
        if let Ok(Some(frame)) = Frame::first(&self.inbound, PACKET_SIZE_MAX)
            && let Ok(version) = Connect::version_of(frame)
        {
            // A malformed CONNECT is still refused in its own version.
            let properties = match Packet::decode(frame, version) {
                Ok(Packet::Connect(connect)) => connect.properties,
                _ => Properties::default(),
            };
            let integer = |id| properties.integer(id);
            self.limits = Some(ClientLimits {
                version,
                packet_size_max: integer(PropertyId::MaximumPacketSize).unwrap_or(u32::MAX)
                    as usize,
                alias_max: integer(PropertyId::TopicAliasMaximum).unwrap_or(0),
            });
        }
        match ConnectRequest::read(&self.inbound, settings, || format!("assigned-{}", id.0)) {
            Ok(request) => request.map(|(request, len)| {
                self.inbound.drain(..len);
                self.client_id = Arc::clone(&request.client_id);
                Box::new(request)
            }),
            Err(refusal) => {
                self.outbound.extend(refusal.reply);
                self.phase = Phase::Closed;
                None
            }
        }
    }

    pub(super) fn queue(&mut self, buffer: &WireBuffer) {
        buffer.pieces().for_each(|piece| self.outbound.extend(piece));
    }

    pub(super) fn decode(&mut self) -> Vec<Received> {
        let (version, mut received) = (self.version(), std::mem::take(&mut self.put_back));
        let size_max = self.limits.map_or(PACKET_SIZE_MAX, |limits| limits.packet_size_max);
        let read = self.reader.read(&std::mem::take(&mut self.arrived), size_max, |frame| {
            let packet = Packet::decode(frame, version)?;
            let is_connack = matches!(packet, Packet::ConnAck(_));
            assert_ne!(is_connack, self.has_connack, "CONNACK comes first and once: {packet:?}");
            self.has_connack = true;
            received.push(packet.into());
            Ok(Continue(()))
        });
        if let Err(violation) = read {
            panic!("{} was sent a bad packet: {violation}", self.client_id);
        }
        let is_cut_short = self.outbound.is_empty() && !self.reader.unread().is_empty();
        assert!(!is_cut_short, "a send to {} ends within a packet", self.client_id);
        received.iter_mut().for_each(|packet| self.resolve_alias(packet));
        if self.is_closed()
            && self.outbound.is_empty()
            && !self.has_stopped_reading
            && !std::mem::replace(&mut self.is_close_reported, true)
        {
            received.push(Received::Closed);
        }
        received
    }

    fn resolve_alias(&mut self, packet: &mut Received) {
        let Received::Publish(publish) = packet else { return };
        let Some(alias) = publish.properties.as_properties().integer(PropertyId::TopicAlias) else {
            return;
        };
        assert!(
            self.limits.is_some_and(|limits| alias <= limits.alias_max),
            "alias {alias} is too high"
        );
        if publish.topic.is_empty() {
            publish.topic.clone_from(self.aliases.get(&alias).expect("the alias was set"));
        } else {
            self.aliases.insert(alias, publish.topic.clone());
        }
    }
}
