//! Counts the memory of sessions, subscriptions and retained messages: `limits.max_state_memory`.

/// One shard's part. Homes are spread evenly, so all shards fill at about the same pace.
pub struct StateMemory {
    used: usize,
    limit: usize,
}

impl StateMemory {
    pub fn new(limit: usize) -> Self {
        Self { used: 0, limit }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Whether something new is taken. What `is_stored` stays until someone removes it, so it leaves
    /// an eighth to the clients whose state goes when they do.
    pub fn has_room(&self, is_stored: bool) -> bool {
        self.used < if is_stored { self.limit - self.limit / 8 } else { self.limit }
    }

    /// Something that took `old` bytes now takes `new`.
    pub fn replace(&mut self, old: usize, new: usize) {
        self.used = self.used + new - old;
    }
}
