//! Packets that own their bytes, for scripts and model clients.

use std::fmt;

use ringmq_codec::{
    AckKind, Connect, Packet, PacketId, PropertyId, PropertyList, Publish, QoS, ReasonCode,
    Version, Will,
};
use ringmq_model::{Message, MessageRef};

/// A CONNECT.
#[derive(Clone, Debug)]
pub struct Login {
    pub version: Version,
    pub client_id: String,
    pub clean_start: bool,
    pub keep_alive_seconds: u16,
    pub properties: PropertyList,
    pub will: Option<Publication>,
}

impl Login {
    /// Of a clean MQTT 5 session without keep-alive.
    pub fn new(client_id: impl Into<String>) -> Self {
        Self {
            version: Version::V5,
            client_id: client_id.into(),
            clean_start: true,
            keep_alive_seconds: 0,
            properties: PropertyList::default(),
            will: None,
        }
    }

    /// Resumes the session, and has it outlive the connection.
    #[must_use]
    pub fn lasting(self, seconds: u32) -> Self {
        Self { clean_start: false, ..self.with(PropertyId::SessionExpiryInterval, seconds) }
    }

    #[must_use]
    pub fn with(mut self, id: PropertyId, value: u32) -> Self {
        self.properties.integer(id, value);
        self
    }

    pub fn to_packet(&self) -> Packet<'_> {
        Packet::Connect(Connect {
            clean_start: self.clean_start,
            keep_alive_seconds: self.keep_alive_seconds,
            properties: self.properties.as_properties(),
            will: self.will.as_ref().map(|will| Will {
                qos: will.qos,
                retain: will.retain,
                properties: will.properties.as_properties(),
                topic: will.topic.as_bytes(),
                payload: will.payload.as_bytes(),
            }),
            ..Connect::new(self.version, &self.client_id)
        })
    }
}

/// A PUBLISH or a will, with text for a payload.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Publication {
    pub topic: String,
    pub payload: String,
    pub qos: QoS,
    pub retain: bool,
    pub dup: bool,
    pub id: Option<PacketId>,
    pub properties: PropertyList,
}

impl Publication {
    pub fn new(topic: impl Into<String>, payload: impl Into<String>) -> Self {
        Self { topic: topic.into(), payload: payload.into(), ..Self::default() }
    }

    #[must_use]
    pub fn at(self, qos: QoS) -> Self {
        Self { qos, ..self }
    }

    #[must_use]
    pub fn retained(self) -> Self {
        Self { retain: true, ..self }
    }

    #[must_use]
    pub fn with(mut self, id: PropertyId, value: u32) -> Self {
        self.properties.integer(id, value);
        self
    }

    #[must_use]
    pub fn with_text(mut self, id: PropertyId, value: &str) -> Self {
        self.properties.bytes(id, value);
        self
    }

    pub fn to_packet(&self) -> Packet<'_> {
        let Self { qos, retain, dup, id, .. } = *self;
        let (topic, payload) = (self.topic.as_bytes(), self.payload.as_bytes());
        let properties = self.properties.as_properties();
        Packet::Publish(Publish { dup, qos, retain, topic, id, properties, payload })
    }

    /// As the HTTP API would hand it to a shard.
    pub fn to_message(&self) -> Message {
        MessageRef {
            topic: self.topic.as_bytes(),
            properties: self.properties.as_properties(),
            payload: self.payload.as_bytes(),
            qos: self.qos,
            retain: self.retain,
            expires_at: None,
        }
        .to_message()
    }
}

impl fmt::Debug for Publication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} QoS {}", self.topic, self.payload.trim_end(), self.qos as u8)?;
        self.id.iter().try_for_each(|id| write!(f, " id {}", id.get()))?;
        write!(f, "{}", if self.retain { " retain" } else { "" })?;
        write!(f, "{}", if self.dup { " dup" } else { "" })?;
        self.properties.as_properties().iter().try_for_each(|property| write!(f, " {property:?}"))
    }
}

/// What a client reads from its socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Received {
    ConnAck {
        session_present: bool,
        code: ReasonCode,
    },
    /// With its topic alias resolved.
    Publish(Publication),
    Ack(AckKind, PacketId, ReasonCode),
    SubAck(PacketId, Vec<ReasonCode>),
    UnsubAck(PacketId),
    PingResp,
    Disconnect(ReasonCode),
    Closed,
}

impl From<Packet<'_>> for Received {
    fn from(packet: Packet<'_>) -> Self {
        match packet {
            Packet::ConnAck(ack) => {
                Self::ConnAck { session_present: ack.session_present, code: ack.code }
            }
            Packet::Publish(Publish { dup, qos, retain, topic, id, properties, payload }) => {
                let [topic, payload] = [topic, payload].map(String::from_utf8_lossy);
                let mut publish =
                    Publication { qos, retain, dup, id, ..Publication::new(topic, payload) };
                publish.properties.append(properties);
                Self::Publish(publish)
            }
            Packet::Ack(ack) => Self::Ack(ack.kind, ack.id, ack.notice.code),
            Packet::SubAck(ack) => Self::SubAck(ack.id, ack.codes),
            Packet::UnsubAck(ack) => Self::UnsubAck(ack.id),
            Packet::PingResp => Self::PingResp,
            Packet::Disconnect(notice) => Self::Disconnect(notice.code),
            other => panic!("the broker sent a client's packet: {other:?}"),
        }
    }
}
