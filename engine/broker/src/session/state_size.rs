//! What a session counts towards `limits.max_state_memory`.

use super::{Client, Session};
use crate::context::ShardContext;

/// Its places in the tables and the timers, and what it remembers of its last connection.
const SESSION_BYTES: usize = size_of::<Client>() + 384;
/// What the store keeps in memory of a session, and of a subscription, beside their text.
const STORED_SESSION_BYTES: usize = 384;
const STORED_SUBSCRIPTION_BYTES: usize = 64;

impl Session {
    /// Follows each change of its names, its will or its subscriptions.
    pub fn update_size(&mut self, context: &mut ShardContext) {
        let will = self.will.as_ref().map_or(0, |it| size_of_val(&**it) + it.message.size());
        let text = self.client_id.len() + self.username().map_or(0, |name| name.len()) + will;
        let stored = STORED_SESSION_BYTES + self.subscriptions.len() * STORED_SUBSCRIPTION_BYTES;
        let bytes = SESSION_BYTES
            + text
            + self.subscriptions.bytes_on(context.setup.topology.shard_count())
            + self.queue.map_or(0, |_| stored);
        context.state.replace(std::mem::replace(&mut self.state_bytes, bytes), bytes);
    }
}
