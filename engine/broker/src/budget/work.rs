//! Keeps turns short, whatever clients send and however many there are.

use ringmq_model::ShardSet;

/// What may still be done in this turn, and for the connection that is being read. Ordinary
/// publishes cost nothing here, as their work is bounded by their size. The unit is about one byte of
/// a topic filter to parse and index, which takes some 10 ns.
pub struct WorkBudget {
    per_read: usize,
    read_left: usize,
    turn_left: usize,
    /// The shards on which this read has spent.
    shards: ShardSet,
    /// Connections that have spent their budget, and whose work other shards have yet to do.
    overspent_count: usize,
}

impl WorkBudget {
    const READS_PER_TURN: usize = 4;
    /// In a spent turn, a read gets this share of its budget.
    const LATE_READ_DIVISOR: usize = 64;
    const OVERSPENT_MAX: usize = 8;
    /// A publish that takes no more is ordinary.
    const ORDINARY_MAX: usize = 64;

    pub fn new(per_read: usize) -> Self {
        let turn_left = per_read * Self::READS_PER_TURN;
        Self {
            per_read,
            read_left: per_read,
            turn_left,
            shards: ShardSet::EMPTY,
            overspent_count: 0,
        }
    }

    #[inline]
    pub fn begin_turn(&mut self) {
        self.turn_left = self.per_read * Self::READS_PER_TURN;
    }

    #[inline]
    pub fn begin_read(&mut self) {
        let least = self.per_read.div_ceil(Self::LATE_READ_DIVISOR);
        self.read_left = self.turn_left.clamp(least, self.per_read);
        self.shards = ShardSet::EMPTY;
    }

    #[inline]
    pub fn is_read_spent(&self) -> bool {
        self.read_left == 0
    }

    #[inline]
    pub fn is_turn_spent(&self) -> bool {
        self.turn_left == 0
    }

    /// A connection that has spent its budget waits for these, or it could pile up work for them.
    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    pub fn note_overspent(&mut self) {
        self.overspent_count += 1;
    }

    /// Whether such a connection may be given another budget. Few get one at a time, so that little
    /// of their work waits in front of other clients' on any shard.
    pub fn has_room_for_overspent(&self) -> bool {
        self.overspent_count < Self::OVERSPENT_MAX
    }

    pub fn note_caught_up(&mut self) {
        self.overspent_count -= 1;
    }

    /// One entry of a SUBSCRIBE or UNSUBSCRIBE, of which `shards` may have to be told.
    pub fn spend_on_filter(&mut self, filter: &str, shards: ShardSet) {
        self.shards |= shards;
        self.spend(64 + filter.len());
    }

    /// A packet of a few bytes can name a long topic.
    #[inline]
    pub fn spend_on_alias(&mut self, topic: &[u8]) {
        self.spend(topic.len() / 256 * 8);
    }

    /// Other clients' subscriptions decide what matching and delivering a message takes.
    #[inline]
    pub fn spend_on_message(&mut self, units: usize, shards: ShardSet) {
        if units > Self::ORDINARY_MAX {
            self.shards |= shards;
            self.spend(units);
        }
    }

    /// Changes to another shard's summary of its subscriptions.
    pub fn spend_on_interest(&mut self, count: usize) {
        self.spend(8 * count);
    }

    /// Ending or reviewing a session, apart from its subscriptions.
    pub fn spend_on_session(&mut self) {
        self.spend(256);
    }

    /// The topics that one page of retained messages may look at.
    pub fn search_steps(&self) -> usize {
        (self.turn_left / 32).max(self.per_read / 512).max(1)
    }

    pub fn spend_on_search(&mut self, steps: usize) {
        self.spend(steps * 4);
    }

    #[inline]
    fn spend(&mut self, units: usize) {
        self.read_left = self.read_left.saturating_sub(units);
        self.turn_left = self.turn_left.saturating_sub(units);
    }
}
