//! The packet ids of sync requests.
//!
//! Requests are never stored, yet a client that is left holding a QoS 2 id would take a later
//! request with that id for a repeat. So requests use the lowest free id, a stored session notes how
//! far up those have gone, and after a restart all of them are released.

use ringmq_codec::{AckKind, PacketId, QoS};

use super::outbox::POSITION_IDS;
use super::{RequestFlight, Session};
use crate::commons::Commons;
use crate::fence::Stage;

/// Each id with its rank, from 1.
fn request_ids() -> impl Iterator<Item = (u16, PacketId)> {
    (1..).zip((POSITION_IDS as u16 + 1..=u16::MAX).filter_map(PacketId::new))
}

impl Session {
    /// `None` if the request must wait. The connection is woken when it is worth asking again.
    pub fn claim_request_id(&mut self, qos: QoS, commons: &mut Commons) -> Option<PacketId> {
        let (rank, id) =
            request_ids().find(|(_, id)| !self.outbox.request_flights.contains_key(id))?;
        if qos != QoS::ExactlyOnce || self.queue.is_none() {
            return Some(id);
        }
        if rank > self.outbox.reserved_request_ids {
            self.outbox.reserved_request_ids = rank.next_power_of_two();
            self.save(&mut commons.journal);
            self.outbox.reserved_by = self.connected().wake_at(Stage::Synced, commons);
        }
        commons.fences.has_passed(Stage::Synced, self.outbox.reserved_by).then_some(id)
    }

    /// After a restart, has the client's next connection begin with a PUBREL for each.
    pub fn restore_request_ids(&mut self, reserved: u16) {
        self.outbox.reserved_request_ids = reserved;
        let unfinished = |(_, id)| (id, RequestFlight { call: None, awaits: AckKind::PubComp });
        self.outbox.request_flights = request_ids().take(reserved.into()).map(unfinished).collect();
    }
}
