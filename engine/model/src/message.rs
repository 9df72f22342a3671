use std::sync::Arc;

use bytes::Bytes;
use ringmq_codec::{Properties, QoS};

use crate::{Timestamp, WallTime};

/// An application message, borrowed from wherever it lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageRef<'a> {
    /// A valid topic name.
    pub topic: &'a [u8],
    /// Those that are forwarded unchanged: no Topic Alias, Subscription Identifier or expiry.
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
    pub qos: QoS,
    pub retain: bool,
    pub expires_at: Option<Timestamp>,
}

impl MessageRef<'_> {
    /// The bytes of topic, properties and payload.
    #[inline]
    pub fn size(&self) -> usize {
        self.topic.len() + self.properties.as_bytes().len() + self.payload.len()
    }

    #[inline]
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
    }

    /// Copies the message into one allocation.
    pub fn to_message(&self) -> Message {
        let properties = self.properties.as_bytes();
        Message {
            body: [self.topic, properties, self.payload].concat().into(),
            properties_start: self.topic.len() as u32,
            payload_start: (self.topic.len() + properties.len()) as u32,
            qos: self.qos,
            retain: self.retain,
            expires_at: self.expires_at,
        }
    }
}

/// An application message. Clones share its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    body: Bytes,
    properties_start: u32,
    payload_start: u32,
    qos: QoS,
    retain: bool,
    expires_at: Option<Timestamp>,
}

impl Message {
    #[inline]
    pub fn view(&self) -> MessageRef<'_> {
        let (head, payload) = self.body.split_at(self.payload_start as usize);
        let (topic, properties) = head.split_at(self.properties_start as usize);
        MessageRef {
            topic,
            properties: Properties::from_checked(properties),
            payload,
            qos: self.qos,
            retain: self.retain,
            expires_at: self.expires_at,
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.body.len()
    }

    pub fn shared_payload(&self) -> Bytes {
        self.body.slice(self.payload_start as usize..)
    }
}

/// Who published a retained message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Author {
    pub client_id: Arc<str>,
    pub username: Option<Arc<str>>,
}

impl Author {
    /// For a message that no client has sent.
    pub fn broker(name: Arc<str>) -> Self {
        Self { client_id: name, username: None }
    }

    /// The bytes of its names.
    pub fn size(&self) -> usize {
        self.client_id.len() + self.username.as_deref().map_or(0, str::len)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retained {
    pub message: Message,
    pub author: Author,
    pub published_at: WallTime,
}
