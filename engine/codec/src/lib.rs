//! MQTT 3.1, 3.1.1 and 5 packets.
//!
//! [`FrameReader`] cuts a byte stream into frames, and [`Packet::decode`] reads one by the rules
//! of its version, borrowing from the receive buffer.
//! Clause numbers cite the OASIS text of MQTT 5.0.

mod ack;
mod connect;
mod frame;
mod packet;
mod primitives;
mod properties;
mod publish;
mod reason;
mod subscribe;
mod text;
pub mod topic;
mod types;
mod wire_buffer;

pub use ack::{Ack, AckKind, Notice};
pub use connect::{ConnAck, Connect, Will};
pub use frame::{Frame, FrameReader, PACKET_SIZE_MAX};
pub use packet::{Packet, PacketType};
pub use properties::{Properties, PropertyId, PropertyList, Value};
pub use publish::Publish;
pub use reason::{ReasonCode, Violation};
pub use subscribe::{RetainHandling, SubAck, Subscribe, SubscriptionOptions, Unsubscribe};
pub use text::Strictness;
pub use types::{PacketId, QoS, Version};
pub use wire_buffer::WireBuffer;
