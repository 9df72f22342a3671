//! Wills (3.1.2.5).

use ringmq_model::MessageRef;

use super::{InternalPublish, OnRouted, Presence};
use crate::ids::SessionId;

impl Presence<'_> {
    /// Publishes an offline session's will if its delay is over.
    pub fn publish_will_if_due(&mut self, id: SessionId) {
        if self.sessions[id].will_is_due_at().is_some_and(|due| due <= self.context.now()) {
            self.publish_will(id);
            self.sessions[id].save(self.context);
        }
    }

    pub fn publish_will(&mut self, id: SessionId) {
        let session = &mut self.sessions[id];
        let Some(will) = session.will.take() else { return };
        let expires_at =
            will.expiry_seconds.map(|seconds| self.context.now().plus_seconds(seconds));
        let message = MessageRef { expires_at, ..will.message.view() }.to_message();
        let (id, author) = (self.context.commit.fresh_message_id(), session.author());
        let (client_hash, mut on_routed) = (session.client_hash, OnRouted::Nothing);
        if session.queue.is_some() {
            // It leaves the session's record now, and may be routed only in a later commit.
            self.context.begin_routing(id, message.clone(), author.clone());
            on_routed = OnRouted::EndRouting;
        }
        let publish = InternalPublish { message, id, client_hash, author, on_routed };
        self.internal_publishes.push(publish);
    }
}
