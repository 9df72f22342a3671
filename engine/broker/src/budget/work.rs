//! Keeps one client's input from making a turn long.

/// What a connection may still have done before the others get their turn. Ordinary publishes cost
/// nothing here, as their work is bounded by their size. The unit is about one byte of a topic
/// filter to parse and index.
#[derive(Default)]
pub struct WorkBudget {
    left: usize,
}

impl WorkBudget {
    #[inline]
    pub fn new(units: usize) -> Self {
        Self { left: units }
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.left == 0
    }

    /// One entry of a SUBSCRIBE or UNSUBSCRIBE.
    pub fn spend_on_filter(&mut self, filter: &str) {
        self.spend(64 + filter.len());
    }

    /// A packet of a few bytes can name a long topic.
    #[inline]
    pub fn spend_on_alias(&mut self, topic: &[u8]) {
        self.spend(topic.len() / 256 * 8);
    }

    /// Other clients' subscriptions decide how many steps a match takes, and how many groups it finds.
    #[inline]
    pub fn spend_on_match(&mut self, steps: usize, group_count: usize) {
        const ORDINARY_MAX: usize = 64;
        let units = steps + 16 * group_count;
        if units > ORDINARY_MAX {
            self.spend(units);
        }
    }

    #[inline]
    fn spend(&mut self, units: usize) {
        self.left = self.left.saturating_sub(units);
    }
}
