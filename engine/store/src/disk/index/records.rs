//! The keys and values of tables.

use ringmq_codec::PacketId;
use ringmq_model::storage::DeliveryOptions;
use ringmq_model::{MessageId, QueueId, Timestamp};

use crate::disk::encoding::{Stored, put, stored_record, take};
use crate::queue::Queue;

/// The bytes of an entry's key.
pub const ENTRY_KEY_BYTES: usize = 17;

/// Keys sort as their bytes do: a tag, then the fields, big-endian. Queues come first, so that a
/// merge knows which are gone by the time it meets their entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    /// Its value is a [`Queue`].
    Queue(QueueId),
    /// A topic. Its value is a [`ringmq_model::Retained`].
    Retained(&'a [u8]),
    /// A queue and a position. Its value is an [`IndexedEntry`].
    Entry(QueueId, u64),
}

impl<'a> Key<'a> {
    pub const FIRST: Self = Self::Queue(QueueId(0));

    /// Replaces the content of `out`.
    pub fn spell(self, out: &mut Vec<u8>) {
        out.clear();
        let mut append = |parts: &[&[u8]]| parts.iter().for_each(|part| out.extend(*part));
        match self {
            Self::Queue(id) => append(&[&[0], &id.0.to_be_bytes()]),
            Self::Retained(topic) => append(&[&[1], topic]),
            Self::Entry(id, position) => {
                append(&[&[2], &id.0.to_be_bytes(), &position.to_be_bytes()])
            }
        }
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (tag, fields) = bytes.split_first()?;
        let number = |bytes: &[u8; 8]| u64::from_be_bytes(*bytes);
        match (tag, fields.as_chunks()) {
            (0, ([id], [])) => Some(Self::Queue(QueueId(number(id)))),
            (1, _) => Some(Self::Retained(fields)),
            (2, ([id, position], [])) => Some(Self::Entry(QueueId(number(id)), number(position))),
            _ => None,
        }
    }
}

/// Where a message lies. It holds when the pack is rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BodyLocation {
    pub pack: u64,
    pub slot: u32,
}

stored_record!(BodyLocation: pack, slot);

#[derive(Clone, Debug)]
pub struct IndexedEntry {
    pub body: BodyLocation,
    pub id: MessageId,
    /// The message's, so that a sweep need not read it.
    pub expires_at: Option<Timestamp>,
    pub options: DeliveryOptions,
    pub is_released: bool,
    /// Since version 3.
    pub message_size: Option<usize>,
}

/// The last integer holds `is_released` in its lowest bit, and above that the size plus one. That
/// leaves the records of earlier versions valid.
impl Stored for IndexedEntry {
    fn put(&self, out: &mut Vec<u8>) {
        let last =
            self.message_size.map_or(0, |size| size + 1) << 1 | usize::from(self.is_released);
        put!(out, &self.body, &self.id, &self.expires_at, &self.options, &last);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let (body, id, expires_at) = (take(input)?, take(input)?, take(input)?);
        let (options, last) = (take(input)?, take::<usize>(input)?);
        let (is_released, message_size) = (last & 1 == 1, (last >> 1).checked_sub(1));
        Some(Self { body, id, expires_at, options, is_released, message_size })
    }
}

/// All of a queue but its entries.
impl Stored for Queue {
    fn put(&self, out: &mut Vec<u8>) {
        let incoming = Vec::from_iter(self.incoming.iter().copied());
        put!(out, &self.owner, &self.subscriptions.to_sorted(), &incoming);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let mut queue = Self::new(take(input)?);
        take::<Vec<_>>(input)?.into_iter().for_each(|record| queue.subscriptions.put(record));
        queue.incoming.extend(take::<Vec<PacketId>>(input)?);
        Some(queue)
    }
}
