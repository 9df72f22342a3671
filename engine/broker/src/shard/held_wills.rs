//! The two ends of a held will: its client is back, or it is published.

use ringmq_model::QueueId;

use super::Shard;

impl Shard {
    pub(super) fn drop_held_will(&mut self, id: QueueId) {
        let (client_hash, held) = self.held_wills.remove(id, &mut self.context);
        self.sessions.note_ended(client_hash, &mut self.context);
        // Its timer may be due and not yet fired.
        if held.due_at <= self.context.now() {
            self.presence().publish_held_will(client_hash, &held);
        }
    }

    pub(super) fn publish_held_will(&mut self, id: QueueId) {
        self.context.work.spend_on_session();
        let (client_hash, held) = self.held_wills.remove(id, &mut self.context);
        self.presence().publish_held_will(client_hash, &held);
    }
}
