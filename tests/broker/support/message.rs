use std::fmt;

use ringmq_codec::{PacketId, PropertyId, PropertyList, Publish, QoS};

/// A PUBLISH that owns its parts.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Message {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: QoS,
    pub retain: bool,
    pub dup: bool,
    pub id: Option<PacketId>,
    pub properties: PropertyList,
}

impl Message {
    /// At QoS 1, so that publishing it waits until every subscriber's queue has it.
    pub fn new(topic: &str, payload: impl AsRef<[u8]>) -> Self {
        let payload = payload.as_ref().into();
        Self { topic: topic.into(), payload, qos: QoS::AtLeastOnce, ..Self::default() }
    }

    pub fn qos(self, level: u8) -> Self {
        Self { qos: QoS::from_level(level).unwrap(), ..self }
    }

    pub fn retained(self) -> Self {
        Self { retain: true, ..self }
    }

    pub fn user_property(mut self, key: &str, value: &str) -> Self {
        self.properties.user_property(key, value);
        self
    }

    pub fn with_integer(mut self, id: PropertyId, value: u32) -> Self {
        self.properties.integer(id, value);
        self
    }

    pub fn with_bytes(mut self, id: PropertyId, value: impl AsRef<[u8]>) -> Self {
        self.properties.bytes(id, value);
        self
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.payload).unwrap()
    }

    pub fn integer(&self, id: PropertyId) -> Option<u32> {
        self.properties.as_properties().integer(id)
    }

    pub fn bytes(&self, id: PropertyId) -> Option<&[u8]> {
        self.properties.as_properties().bytes(id)
    }

    pub fn as_publish(&self) -> Publish<'_> {
        Publish {
            dup: self.dup,
            qos: self.qos,
            retain: self.retain,
            topic: self.topic.as_bytes(),
            id: self.id,
            properties: self.properties.as_properties(),
            payload: &self.payload,
        }
    }
}

impl From<Publish<'_>> for Message {
    fn from(
        Publish { dup, qos, retain, topic, id, properties: borrowed, payload }: Publish,
    ) -> Self {
        let mut properties = PropertyList::default();
        properties.append(borrowed);
        let topic = str::from_utf8(topic).unwrap().into();
        Self { topic, payload: payload.into(), qos, retain, dup, id, properties }
    }
}

/// Shows only the start of the payload.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, payload, qos, retain, dup, id, properties } = self;
        let start = String::from_utf8_lossy(&payload[..payload.len().min(60)]);
        write!(f, "{topic} {start:?} {qos:?} retain={retain} dup={dup} {id:?} {properties:?}")
    }
}
