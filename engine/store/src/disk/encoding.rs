//! How values are spelled in the files. Any change here needs a new format version.
//!
//! Integers are LEB128. Bytes, strings and lists follow their length. An option or a choice begins
//! with a tag. A record is its fields, in the order given here.

use std::sync::Arc;

use ringmq_codec::{PacketId, Properties, QoS, SubscriptionOptions, Version};
use ringmq_model::storage::{
    Arrival, DeliveryOptions, HeldWill, Owner, Recipient, SessionRecord, SubscriptionRecord,
    Unrouted, WillRecord,
};
use ringmq_model::{
    Author, Message, MessageId, MessageRef, QueueId, Retained, Timestamp, WallTime,
};

pub trait Stored: Sized {
    fn put(&self, out: &mut Vec<u8>);
    /// Reads a value off the front of `input`. `None` if it is malformed.
    fn take(input: &mut &[u8]) -> Option<Self>;
}

pub fn take<T: Stored>(input: &mut &[u8]) -> Option<T> {
    T::take(input)
}

/// Reads a value that fills `input`.
pub fn decode<T: Stored>(mut input: &[u8]) -> Option<T> {
    T::take(&mut input).filter(|_| input.is_empty())
}

pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    bytes.len().put(out);
    out.extend_from_slice(bytes);
}

pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take(input)?;
    input.split_off(..length)
}

fn put_list<T: Stored>(items: &[T], out: &mut Vec<u8>) {
    items.len().put(out);
    items.iter().for_each(|item| item.put(out));
}

/// Appends each value to a buffer.
macro_rules! put {
    ($out:expr, $($value:expr),+) => {{ $($crate::disk::encoding::Stored::put($value, $out);)+ }};
}

/// Spells a struct as these fields. Any after the semicolon are left out, and read as their default.
macro_rules! stored_record {
    ($type:ty: $($field:tt),+ $(; $omitted:tt)?) => {
        impl $crate::disk::encoding::Stored for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $crate::disk::encoding::put!(out, $(&self.$field),+);
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::disk::encoding::take(input)?,)+ $($omitted: Default::default())? })
            }
        }
    };
}

/// Spells a type as the integer that it converts to and from.
macro_rules! stored_as_integer {
    ($type:ty, $to:expr, $from:expr) => {
        impl Stored for $type {
            fn put(&self, out: &mut Vec<u8>) {
                u64::put(&$to(*self), out);
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                take::<u64>(input)?.try_into().ok().and_then($from)
            }
        }
    };
}

pub(super) use {put, stored_record};

impl Stored for u64 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Option<Self> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *input.split_off_first()?;
            value |= Self::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}

stored_as_integer!(u8, u64::from, Some);
stored_as_integer!(u16, u64::from, Some);
stored_as_integer!(u32, u64::from, Some);
stored_as_integer!(usize, |length| length as u64, Some);
stored_as_integer!(bool, u64::from, |tag: u8| (tag < 2).then_some(tag == 1));
stored_as_integer!(PacketId, |id: PacketId| id.get().into(), PacketId::new);
// These two as MQTT 5 spells them.
stored_as_integer!(QoS, |qos| qos as u64, QoS::from_level);
stored_as_integer!(
    SubscriptionOptions,
    |options: SubscriptionOptions| options.to_byte(Version::V5).into(),
    |byte| SubscriptionOptions::from_byte(byte, Version::V5).ok()
);

stored_record!(Timestamp: 0);
stored_record!(WallTime: 0);
stored_record!(QueueId: 0);
stored_record!(MessageId: 0);
stored_record!(Author: client_id, username);
stored_record!(Retained: message, author, published_at);
stored_record!(Arrival: at, publisher_hash);
stored_record!(SubscriptionRecord: filter, has_expression, options, identifier);
stored_record!(WillRecord: message, delay_seconds, expiry_seconds);
stored_record!(HeldWill: author, is_verified, due_at, will);
stored_record!(Unrouted: id, message, served);
stored_record!(
    SessionRecord: client_id, user, expiry_seconds, created_at, disconnected_at, unsent_from,
    reserved_request_ids, will; has_password
);

impl<T: Stored> Stored for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<T: Stored> Stored for Box<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        T::take(input).map(Self::new)
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let count = take(input).filter(|count| *count <= input.len())?;
        let mut items = Self::with_capacity(count);
        for _ in 0..count {
            items.push(take(input)?);
        }
        Some(items)
    }
}

impl<T: Stored> Stored for Box<[T]> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(self, out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Vec::take(input).map(Vec::into_boxed_slice)
    }
}

impl Stored for Arc<str> {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        str::from_utf8(take_bytes(input)?).ok().map(Self::from)
    }
}

/// Properties are as MQTT 5 spells them.
impl Stored for Message {
    fn put(&self, out: &mut Vec<u8>) {
        let MessageRef { topic, properties, payload, qos, retain, expires_at } = self.view();
        for bytes in [topic, properties.as_bytes(), payload] {
            put_bytes(bytes, out);
        }
        put!(out, &qos, &retain, &expires_at);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let message = MessageRef {
            topic: take_bytes(input)?,
            properties: Properties::from_checked(take_bytes(input)?),
            payload: take_bytes(input)?,
            qos: take(input)?,
            retain: take(input)?,
            expires_at: take(input)?,
        };
        Some(message.to_message())
    }
}

/// Since version 3, the second bit of the integer for `retain` says that an arrival follows. That
/// leaves the records of earlier versions valid, and costs other entries nothing.
impl Stored for DeliveryOptions {
    fn put(&self, out: &mut Vec<u8>) {
        let flags = u8::from(self.retain) | u8::from(self.arrival.is_some()) << 1;
        put!(out, &self.qos, &flags, &self.subscription_ids, &self.group);
        if let Some(arrival) = &self.arrival {
            arrival.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let (qos, flags) = (take(input)?, take::<u8>(input).filter(|flags| *flags < 4)?);
        let (subscription_ids, group) = (take(input)?, take(input)?);
        let arrival = if flags & 2 == 0 { None } else { Some(take(input)?) };
        Some(Self { qos, retain: flags & 1 == 1, subscription_ids, group, arrival })
    }
}

impl Stored for Owner {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            // Since version 2. A tag of its own leaves the records of version 1 valid.
            Self::Session(session) if session.has_password => put!(out, &3_u8, session),
            Self::Session(session) => put!(out, &0_u8, session),
            Self::Group(name) => put!(out, &1_u8, name),
            Self::Nobody => put!(out, &2_u8),
            // Since version 3.
            Self::Will(held) => put!(out, &4_u8, held),
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        match take::<u8>(input)? {
            0 => take(input).map(Self::Session),
            1 => take(input).map(Self::Group),
            2 => Some(Self::Nobody),
            3 => Some(Self::Session(SessionRecord { has_password: true, ..take(input)? })),
            4 => take(input).map(Self::Will),
            _ => None,
        }
    }
}

impl Stored for Recipient {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Queue(id) => put!(out, &0_u8, id),
            Self::Group(name) => put!(out, &1_u8, name),
            Self::Retained => put!(out, &2_u8),
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        match take::<u8>(input)? {
            0 => take(input).map(Self::Queue),
            1 => take(input).map(Self::Group),
            2 => Some(Self::Retained),
            _ => None,
        }
    }
}
