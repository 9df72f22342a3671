//! Messages in a row for the same many subscribers.
//!
//! Delivered one by one, each would touch every session and every write buffer. As a burst they
//! are encoded once, end to end, and each subscriber gets them in one copy.

use ringmq_codec::{QoS, Version};
use smallvec::SmallVec;

use super::Subscribers;
use crate::context::ShardContext;
use crate::link::PackedMessage;
use crate::message::RoutedMessage;
use crate::session::{EncodedBurst, Queued};

#[derive(Default)]
pub struct Burst {
    /// Only to be compared. No subscription changes while a burst is open.
    audiences: SmallVec<*const Subscribers, 4>,
    qos: QoS,
    packed: Vec<PackedMessage>,
    bytes: Vec<u8>,
    /// What it would add to the queue of a reader that cannot take it.
    queued_bytes: usize,
    /// For MQTT 3 and 5, at each QoS. Each is made on first use.
    encodings: [[EncodedBurst; 3]; 2],
}

impl Burst {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packed.is_empty()
    }

    /// A burst ends at a page, because no publisher is paused for a slow reader in the middle of it.
    pub(super) fn has_room_for(
        &self,
        audiences: &[&Subscribers],
        routed: &RoutedMessage<'_>,
        context: &ShardContext,
    ) -> bool {
        self.is_empty()
            || (self.audiences.iter().copied().eq(addresses(audiences))
                && self.qos == routed.message.qos
                && self.queued_bytes + queued_bytes(routed) <= context.page_bytes())
    }

    pub(super) fn push(&mut self, audiences: &[&Subscribers], routed: &mut RoutedMessage<'_>) {
        if self.is_empty() {
            (self.audiences, self.qos) = (addresses(audiences).collect(), routed.message.qos);
        }
        self.queued_bytes += queued_bytes(routed);
        self.packed.push(PackedMessage::pack(routed, &mut self.bytes, usize::MAX));
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = RoutedMessage<'_>> {
        self.packed.iter().map(|packed| packed.unpack(&self.bytes))
    }

    /// The packets for a subscription with the `granted` QoS.
    #[inline]
    pub(super) fn packets(
        &mut self,
        version: Version,
        granted: QoS,
        is_broadcast: bool,
        context: &mut ShardContext,
    ) -> &EncodedBurst {
        let qos = self.qos.min(granted);
        let packets = &mut self.encodings[usize::from(version.is_v5())][qos as usize];
        if packets.count() == 0 {
            for packed in &self.packed {
                packets.append(&packed.unpack(&self.bytes), version, qos, context);
            }
            // So many copies would outgrow the spare buffers, and fresh memory is slow to touch.
            if is_broadcast {
                packets.share(context);
            }
        }
        packets
    }

    pub(super) fn clear(&mut self) {
        self.packed.clear();
        self.bytes.clear();
        self.queued_bytes = 0;
        self.encodings.as_flattened_mut().iter_mut().for_each(EncodedBurst::clear);
    }
}

#[inline]
fn addresses(audiences: &[&Subscribers]) -> impl Iterator<Item = *const Subscribers> {
    audiences.iter().map(|&audience| std::ptr::from_ref(audience))
}

fn queued_bytes(routed: &RoutedMessage<'_>) -> usize {
    routed.message.size() + Queued::OVERHEAD_BYTES
}
