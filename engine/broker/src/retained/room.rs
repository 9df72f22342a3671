//! Whether a retained message fits into `limits.max_state_memory` at its home.

use ringmq_model::{MessageRef, Retained, ShardId};

use super::RetainedSet;
use crate::context::ShardContext;
use crate::link::{LinkMessage, RetainedMessage};

/// Its entry, its places in the map and in the index, and the heads of its allocations.
const ENTRY_BYTES: usize = 320;
const EXPIRY_BYTES: usize = 64;

/// A full home still takes a new value that is no larger than the old, to within this.
const SIZE_STEP: usize = 64;

pub(super) fn bytes_of(Retained { message, author, .. }: &Retained) -> usize {
    let MessageRef { topic, payload, expires_at, .. } = message.view();
    let expiry = expires_at.map_or(0, |_| EXPIRY_BYTES + topic.len());
    let bytes = ENTRY_BYTES + topic.len() + message.size() + author.size() + expiry;
    if payload.is_empty() { 0 } else { bytes }
}

impl RetainedSet {
    #[inline]
    pub fn has_full_home(&self) -> bool {
        !self.full_homes.is_empty()
    }

    /// The message's home, if that is full and the message would be retained.
    pub fn full_home_of(
        &self,
        message: &MessageRef<'_>,
        context: &ShardContext,
    ) -> Option<ShardId> {
        // Clearing makes room, so that is always allowed.
        (message.retain && !message.payload.is_empty())
            .then(|| context.setup.topology.home_of_topic(message.topic))
            .filter(|&home| self.full_homes.contains(home))
    }

    pub fn may_replace(&self, topic: &[u8], size: usize) -> bool {
        let old = self.messages.get(topic);
        old.is_some_and(|old| size <= old.message.size().next_multiple_of(SIZE_STEP))
    }

    pub fn set_full(&mut self, home: ShardId, is_full: bool) {
        self.full_homes.set(home, is_full);
    }

    /// Tells the other shards when this one fills up, or has room again.
    #[inline]
    pub fn review_room(&mut self, context: &mut ShardContext) {
        let is_full = !context.state.has_room(true);
        if is_full != self.full_homes.contains(context.shard) {
            self.set_full(context.shard, is_full);
            context.links.broadcast(|| LinkMessage::Retained(RetainedMessage::Full(is_full)));
        }
    }
}
