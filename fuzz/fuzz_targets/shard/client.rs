//! One connection, and the checks on what it is sent.

use ringmq_codec::{Ack, AckKind, Packet, QoS, ReasonCode, Version, WireBuffer};
use ringmq_fuzz::decode_all;

#[derive(Debug)]
pub struct Client {
    pub shard: usize,
    pub version: Version,
    pub packet_size_max: Option<u32>,
    /// The send under way.
    pub sending: Option<WireBuffer>,
    pub owed: Vec<Ack<'static>>,
    pub is_stalled: bool,
    pub has_hung_up: bool,
    has_connack: bool,
}

impl Client {
    pub fn new(shard: usize, version: Version, packet_size_max: Option<u32>) -> Self {
        Self {
            shard,
            version,
            packet_size_max,
            sending: None,
            owed: Vec::new(),
            is_stalled: false,
            has_hung_up: false,
            has_connack: false,
        }
    }

    pub fn receive(&mut self, output: &WireBuffer) {
        for packet in decode_all(&output.to_vec(), self.version) {
            let is_connack = matches!(packet, Packet::ConnAck(_));
            assert_ne!(is_connack, self.has_connack, "CONNACK comes first and once: {packet:?}");
            self.has_connack = true;
            let size = packet.to_vec(self.version).len() as u32;
            assert!(size <= self.packet_size_max.unwrap_or(size), "too large: {packet:?}");
            let (kind, id) = match packet {
                Packet::Publish(publish) => match (publish.qos, publish.id) {
                    (_, None) => continue,
                    (QoS::ExactlyOnce, Some(id)) => (AckKind::PubRec, id),
                    (_, Some(id)) => (AckKind::PubAck, id),
                },
                Packet::Ack(Ack { kind: AckKind::PubRec, id, notice })
                    if !notice.code.is_error() =>
                {
                    (AckKind::PubRel, id)
                }
                Packet::Ack(Ack { kind: AckKind::PubRel, id, .. }) => (AckKind::PubComp, id),
                Packet::Connect(_)
                | Packet::Subscribe(_)
                | Packet::Unsubscribe(_)
                | Packet::PingReq => {
                    panic!("only a client sends {packet:?}")
                }
                _ => continue,
            };
            self.owed.push(Ack::new(kind, id, ReasonCode::SUCCESS));
        }
    }
}
