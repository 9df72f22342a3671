//! Wills (3.1.2.5).

use ringmq_model::MessageRef;

use super::Presence;
use crate::ids::{Publisher, SessionId};
use crate::message::RoutedMessage;

impl Presence<'_> {
    /// Publishes an offline session's will if its delay is over.
    pub fn publish_will_if_due(&mut self, id: SessionId) {
        if self.0.sessions[id].will_is_due_at().is_some_and(|due| due <= self.0.context.now()) {
            self.publish_will(id);
            self.0.sessions[id].save(self.0.context);
        }
    }

    pub fn publish_will(&mut self, id: SessionId) {
        let (session, context) = (&mut self.0.sessions[id], &mut *self.0.context);
        let Some(will) = session.will.take() else { return };
        session.update_size(context);
        let expires_at = will.expiry_seconds.map(|seconds| context.now().plus_seconds(seconds));
        let message = MessageRef { expires_at, ..will.message.view() };
        let (publisher, is_stored) =
            (Publisher::client(session.client_hash, None), session.queue.is_some());
        let mut routed = RoutedMessage::new(message, context.commit.fresh_message_id(), publisher);
        // It leaves a stored session's record in this turn's commit.
        let must_finish = is_stored && self.0.begin_once(&mut routed, id);
        let outcome = self.0.publish(&mut routed, |sessions| sessions[id].author());
        if must_finish {
            self.0.context.end_routing(routed.id, outcome.needs);
        }
    }
}
