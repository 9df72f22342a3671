//! A message while it is routed, with all that its receivers can share.

use std::rc::Rc;

use ringmq_codec::{Frame, PacketId, PropertyId, PropertyList, Publish, QoS, Version};
use ringmq_model::{Message, MessageId, MessageRef, Timestamp};

use crate::budget::{Memory, SharedBody};
use crate::ids::Publisher;

/// Room for a message's encodings: MQTT 3 and 5, each without and with a packet id.
#[derive(Default)]
pub struct Layouts([Vec<u8>; 4]);

/// A whole PUBLISH in which only the first byte and the packet id remain to be set.
#[derive(Clone, Copy)]
pub struct Wire<'a> {
    pub bytes: &'a [u8],
    pub id_offset: usize,
}

#[inline]
fn layout_of(version: Version, qos: QoS) -> usize {
    usize::from(version.is_v5()) * 2 + usize::from(qos.is_acknowledged())
}

pub struct RoutedMessage<'a> {
    pub message: MessageRef<'a>,
    pub id: MessageId,
    pub publisher: Publisher,
    /// Whether a receiver's buffer already has a copy of a large payload.
    pub was_copied: bool,
    /// The packet that it came in, if that can go out as it is, with its layout.
    received: Option<(usize, Wire<'a>)>,
    /// For each of the [`Layouts`] that holds this message, where its packet id is.
    id_offsets: [Option<u32>; 4],
    owned: Option<Message>,
    body: Option<Rc<SharedBody>>,
}

impl<'a> RoutedMessage<'a> {
    #[inline]
    pub fn new(message: MessageRef<'a>, id: MessageId, publisher: Publisher) -> Self {
        Self {
            message,
            id,
            publisher,
            was_copied: false,
            received: None,
            id_offsets: [None; 4],
            owned: None,
            body: None,
        }
    }

    pub fn of_owned(message: &'a Message, id: MessageId, publisher: Publisher) -> Self {
        Self { owned: Some(message.clone()), ..Self::new(message.view(), id, publisher) }
    }

    pub fn of_body(body: &'a Rc<SharedBody>) -> Self {
        Self {
            body: Some(Rc::clone(body)),
            ..Self::new(body.message.view(), body.id, Publisher::UNKNOWN)
        }
    }

    /// Offers the received packet to receivers with the same layout.
    #[inline]
    pub fn reuse(&mut self, frame: Frame<'a>, version: Version) {
        let id_offset = frame.bytes.len() - frame.body().len() + 2 + self.message.topic.len();
        let wire = Wire { bytes: frame.bytes, id_offset };
        self.received = Some((layout_of(version, self.message.qos), wire));
    }

    #[inline]
    pub fn is_owned(&self) -> bool {
        self.owned.is_some() || self.body.is_some()
    }

    /// The one copy that outlives the receive buffer, made on first use.
    pub fn owned(&mut self) -> &Message {
        match &self.body {
            Some(body) => &body.message,
            None => self.owned.get_or_insert_with(|| self.message.to_message()),
        }
    }

    pub fn body(&mut self, memory: &Memory) -> Rc<SharedBody> {
        Rc::clone(self.body.get_or_insert_with(|| {
            memory.hold(self.owned.take().unwrap_or_else(|| self.message.to_message()), self.id)
        }))
    }

    /// The packet for a receiver, with the properties that all receivers get in `properties`.
    pub fn to_publish<'p>(
        &self,
        qos: QoS,
        now: Timestamp,
        properties: &'p mut PropertyList,
        add_own: impl FnOnce(&mut PropertyList),
    ) -> Publish<'p>
    where
        'a: 'p,
    {
        properties.clear();
        properties.append(self.message.properties);
        if let Some(expiry) = self.message.expires_at {
            // What is left of it [MQTT-3.3.2-6].
            let seconds = expiry.since(now).as_millis().div_ceil(1000);
            properties.integer(PropertyId::MessageExpiryInterval, seconds as u32);
        }
        add_own(properties);
        Publish {
            qos,
            topic: self.message.topic,
            id: qos.is_acknowledged().then_some(PacketId::FIRST),
            properties: properties.as_properties(),
            payload: self.message.payload,
            ..Publish::default()
        }
    }

    /// The encoding that all receivers of this layout share, made on first use.
    #[inline]
    pub fn wire<'w>(
        &mut self,
        version: Version,
        qos: QoS,
        now: Timestamp,
        layouts: &'w mut Layouts,
        scratch: &mut PropertyList,
    ) -> Wire<'w>
    where
        'a: 'w,
    {
        let layout = layout_of(version, qos);
        if let Some((received_layout, wire)) = self.received
            && received_layout == layout
        {
            return wire;
        }
        let bytes = &mut layouts.0[layout];
        let id_offset = match self.id_offsets[layout] {
            Some(id_offset) => id_offset,
            None => self.encode(version, qos, now, bytes, scratch),
        };
        Wire { bytes, id_offset: id_offset as usize }
    }

    fn encode(
        &mut self,
        version: Version,
        qos: QoS,
        now: Timestamp,
        bytes: &mut Vec<u8>,
        scratch: &mut PropertyList,
    ) -> u32 {
        let publish = self.to_publish(qos, now, scratch, |_| {});
        bytes.clear();
        publish.encode(version, bytes);
        *self.id_offsets[layout_of(version, qos)].insert(publish.id_offset(version) as u32)
    }
}
