//! One TCP connection, with the bytes that are on their way in each direction.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use ringmq_broker::ConnectRequest;
use ringmq_codec::{
    Frame, FrameReader, PACKET_SIZE_MAX, Packet, PacketId, PropertyId, Version, WireBuffer,
};
use ringmq_model::{ConnectionId, ListeningTime, MqttSettings, ShardId};

use super::{Moment, Seen};

/// Never used again. It is also the listener port that the shard is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId(pub usize);

#[derive(Default)]
pub(super) enum Phase {
    /// CONNECT is not whole yet.
    #[default]
    Greeting,
    Arriving(ShardId, Box<ConnectRequest>),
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
    pub departure: Option<&'static str>,
    /// The client has stopped reading, so no send completes.
    pub is_deaf: bool,

    pub(super) phase: Phase,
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
    pub(super) put_back: Vec<Seen>,

    terms: Option<Terms>,
    arrived: Vec<u8>,
    reader: FrameReader,
    aliases: BTreeMap<u32, String>,
    is_close_seen: bool,
}

/// What the client's CONNECT allows the broker to send.
#[derive(Clone, Copy)]
struct Terms {
    version: Version,
    packet_size_max: usize,
    alias_max: u32,
}

impl Socket {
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
        (self.has_hung_up, self.is_deaf) = (true, true);
        if matches!(self.phase, Phase::Greeting | Phase::Arriving(..)) {
            self.phase = Phase::Closed;
        }
    }

    /// Carries up to `len` of the broker's bytes to the client. Returns whether there were any.
    pub fn transmit(&mut self, len: usize) -> bool {
        let len = if self.is_deaf { 0 } else { len.min(self.outbound.len()) };
        self.arrived.extend(self.outbound.drain(..len));
        len > 0
    }

    pub(super) fn version(&self) -> Version {
        self.terms.map_or(Version::V311, |terms| terms.version)
    }

    pub(super) fn shard(&self) -> Option<ShardId> {
        match self.phase {
            Phase::Arriving(shard, _) | Phase::Open(shard, _) => Some(shard),
            Phase::Greeting | Phase::Closed => None,
        }
    }

    pub(super) fn is_readable(&self) -> bool {
        let has_news = !self.inbound.is_empty() || (self.has_hung_up && !self.is_end_told);
        matches!(self.phase, Phase::Arriving(..))
            || (has_news && (!self.is_paused || self.has_late_read))
    }

    /// Reads CONNECT as the runtime does, before any shard is involved.
    pub(super) fn greet(
        &mut self,
        id: SocketId,
        settings: &MqttSettings,
    ) -> Option<Box<ConnectRequest>> {
        if let Ok(Some(frame)) = Frame::first(&self.inbound, PACKET_SIZE_MAX)
            && let Ok(Packet::Connect(connect)) = Packet::decode(frame, Version::V5)
        {
            let integer = |id| connect.properties.integer(id);
            self.terms = Some(Terms {
                version: connect.version,
                packet_size_max: integer(PropertyId::MaximumPacketSize).unwrap_or(u32::MAX)
                    as usize,
                alias_max: integer(PropertyId::TopicAliasMaximum).unwrap_or(0),
            });
        }
        match ConnectRequest::read(&self.inbound, settings, || format!("assigned-{}", id.0)) {
            Ok(hello) => hello.map(|(hello, len)| {
                self.inbound.drain(..len);
                self.client_id = Arc::clone(&hello.client_id);
                Box::new(hello)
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

    pub(super) fn decode(&mut self) -> Vec<Seen> {
        let (version, mut seen) = (self.version(), std::mem::take(&mut self.put_back));
        let size_max = self.terms.map_or(PACKET_SIZE_MAX, |terms| terms.packet_size_max);
        let read = self.reader.read(&std::mem::take(&mut self.arrived), size_max, |frame| {
            seen.push(Packet::decode(frame, version)?.into());
            Ok(Continue(()))
        });
        if let Err(violation) = read {
            panic!("{} was sent a bad packet: {violation}", self.client_id);
        }
        seen.iter_mut().for_each(|packet| self.resolve_alias(packet));
        if matches!(self.phase, Phase::Closed)
            && self.outbound.is_empty()
            && !self.is_deaf
            && !std::mem::replace(&mut self.is_close_seen, true)
        {
            seen.push(Seen::Closed);
        }
        seen
    }

    fn resolve_alias(&mut self, packet: &mut Seen) {
        let Seen::Publish(post) = packet else { return };
        let Some(alias) = post.properties.as_properties().integer(PropertyId::TopicAlias) else {
            return;
        };
        assert!(
            self.terms.is_some_and(|terms| alias <= terms.alias_max),
            "alias {alias} is too high"
        );
        if post.topic.is_empty() {
            post.topic.clone_from(self.aliases.get(&alias).expect("the alias was set"));
        } else {
            self.aliases.insert(alias, post.topic.clone());
        }
    }
}
