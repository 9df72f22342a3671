use ringmq_codec::{Properties, QoS};
use ringmq_model::{Message, MessageId, MessageRef, Timestamp};

use crate::ids::Publisher;
use crate::message::RoutedMessage;

/// A [`RoutedMessage`] between shards, or in a burst.
#[derive(Debug)]
pub struct PackedMessage {
    id: MessageId,
    publisher: Publisher,
    body: Body,
}

#[derive(Debug)]
enum Body {
    /// Topic, properties and payload lie between these offsets in the batch's bytes.
    Inline {
        offsets: [u32; 4],
        qos: QoS,
        retain: bool,
        expires_at: Option<Timestamp>,
    },
    Shared(Message),
}

impl PackedMessage {
    /// Copies a small message to the end of `bytes`, and shares a large one. This and `unpack` are
    /// inlined, because moving a value that was just written stalls the processor.
    #[inline(always)]
    pub fn pack(routed: &mut RoutedMessage<'_>, bytes: &mut Vec<u8>, shared_min: usize) -> Self {
        let MessageRef { topic, properties, payload, qos, retain, expires_at } = routed.message;
        let body = if routed.is_owned() || routed.message.size() >= shared_min {
            Body::Shared(routed.owned().clone())
        } else {
            let mut append = |part| {
                bytes.extend_from_slice(part);
                bytes.len() as u32
            };
            let offsets =
                [append(&[]), append(topic), append(properties.as_bytes()), append(payload)];
            Body::Inline { offsets, qos, retain, expires_at }
        };
        Self { id: routed.id, publisher: routed.publisher, body }
    }

    #[inline(always)]
    pub fn unpack<'a>(&'a self, bytes: &'a [u8]) -> RoutedMessage<'a> {
        match self.body {
            Body::Shared(ref message) => RoutedMessage::of_owned(message, self.id, self.publisher),
            Body::Inline { offsets, qos, retain, expires_at } => {
                let part =
                    |index: usize| &bytes[offsets[index] as usize..offsets[index + 1] as usize];
                let properties = Properties::from_checked(part(1));
                let message = MessageRef {
                    topic: part(0),
                    properties,
                    payload: part(2),
                    qos,
                    retain,
                    expires_at,
                };
                RoutedMessage::new(message, self.id, self.publisher)
            }
        }
    }
}
