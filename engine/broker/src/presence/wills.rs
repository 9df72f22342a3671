//! Wills (3.1.2.5).

use ringmq_model::storage::{HeldWill, WillRecord};
use ringmq_model::{Author, MessageRef};

use super::Presence;
use crate::ids::{ClientHash, Publisher, SessionId};
use crate::message::RoutedMessage;
use crate::session::Sessions;

impl Presence<'_> {
    /// Publishes an offline session's will if its delay is over.
    pub fn publish_will_if_due(&mut self, id: SessionId) {
        if self.0.sessions[id].will_is_due_at().is_some_and(|due| due <= self.0.context.now()) {
            self.publish_will(id);
            self.0.sessions[id].save(self.0.context);
        }
    }

    pub fn publish_will(&mut self, id: SessionId) {
        let session = &mut self.0.sessions[id];
        let Some(will) = session.will.take() else { return };
        session.update_size(self.0.context);
        let (client_hash, is_stored) = (session.client_hash, session.queue.is_some());
        self.route_will(&will, client_hash, is_stored, |sessions| sessions[id].author());
    }

    pub fn publish_held_will(&mut self, client_hash: ClientHash, held: &HeldWill) {
        self.route_will(&held.will, client_hash, true, |_| held.author.clone());
    }

    /// One that `is_stored` leaves the store in this turn's commit.
    fn route_will(
        &mut self,
        will: &WillRecord,
        client_hash: ClientHash,
        is_stored: bool,
        author: impl Fn(&Sessions) -> Author,
    ) {
        let context = &mut *self.0.context;
        let expires_at = will.expiry_seconds.map(|seconds| context.now().plus_seconds(seconds));
        let message = MessageRef { expires_at, ..will.message.view() };
        let publisher = Publisher::client(client_hash, None);
        let mut routed = RoutedMessage::new(message, context.commit.fresh_message_id(), publisher);
        let must_finish = is_stored && self.0.begin_once(&mut routed, &author);
        let outcome = self.0.publish(&mut routed, author);
        if must_finish {
            self.0.context.end_routing(routed.id, outcome.needs);
        }
    }
}
