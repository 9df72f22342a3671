//! What one session's subscriptions cost the broker, in memory and in matching work.

use ringmq_matching::has_wildcards;
use ringmq_model::storage::SubscriptionRecord;

use crate::selector::SHARE_PREFIX;

/// The record, and its place in the session and in the routes.
const SUBSCRIPTION_BYTES: usize = 256;
/// A node of the trie, which holds the topic filters that have a wildcard.
const LEVEL_BYTES: usize = 80;
/// A clause, and its node in the index of expressions.
const CLAUSE_BYTES: usize = 256;
const GROUP_BYTES: usize = 512;

/// For each level of a topic filter, whether it is `+`. A topic can follow only one of all the
/// filters of a shape, so the levels of the shapes bound the steps that matching it takes.
pub type Shape = Box<[bool]>;

/// The shapes of one session's topic filters.
#[derive(Default)]
pub struct Shapes {
    /// Sorted, each with the number of subscriptions that have it.
    counts: Vec<(Shape, u32)>,
    level_count: usize,
}

impl Shapes {
    /// The levels of all of them and of one more.
    pub fn level_count_with(&self, shape: &Shape) -> usize {
        self.level_count + if self.find(shape).is_ok() { 0 } else { shape.len() }
    }

    pub fn add(&mut self, shape: Shape) {
        match self.find(&shape) {
            Ok(index) => self.counts[index].1 += 1,
            Err(index) => {
                self.level_count += shape.len();
                // Most sessions have one shape at most.
                self.counts.reserve_exact(usize::from(self.counts.is_empty()));
                self.counts.insert(index, (shape, 1));
            }
        }
    }

    pub fn remove(&mut self, shape: &Shape) {
        let Ok(index) = self.find(shape) else { return };
        self.counts[index].1 -= 1;
        if self.counts[index].1 == 0 {
            self.level_count -= self.counts.remove(index).0.len();
        }
    }

    fn find(&self, shape: &Shape) -> Result<usize, usize> {
        self.counts.binary_search_by(|(other, _)| other.cmp(shape))
    }
}

/// On the session's home. The text is kept twice there: in the record and in the routes.
pub fn bytes_of(record: &SubscriptionRecord) -> usize {
    let (head, expression) = record.split();
    let levels = if has_wildcards(head.as_bytes()) { head.split('/').count() } else { 0 };
    let clauses = expression.map_or(0, |text| text.split('&').count());
    let group = if head.starts_with(SHARE_PREFIX) { GROUP_BYTES } else { 0 };
    SUBSCRIPTION_BYTES
        + 2 * record.filter.len()
        + levels * LEVEL_BYTES
        + clauses * CLAUSE_BYTES
        + group
}

/// What subscriptions take in the summaries that shards keep of each other.
#[derive(Default)]
pub struct SummaryCost {
    node_count: u32,
    /// Of expressions, on each shard.
    bytes_on_each: u32,
}

impl SummaryCost {
    pub fn of(record: &SubscriptionRecord) -> Self {
        const EXPRESSION_BYTES: usize = 64;
        const RANGE_BYTES: usize = 96;
        let (head, expression) = record.split();
        let clauses = || expression.into_iter().flat_map(|text| text.split('&'));
        let ranges = clauses().filter(|clause| clause.contains(['<', '>'])).count();
        // Many topic filters share the node of their first `+`.
        let levels = head.bytes().filter(|&byte| byte == b'+').count().max(1);
        let bytes = expression.map_or(0, |_| EXPRESSION_BYTES + ranges * RANGE_BYTES);
        Self {
            node_count: (levels + clauses().count() - ranges) as u32,
            bytes_on_each: bytes as u32,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.node_count += other.node_count;
        self.bytes_on_each += other.bytes_on_each;
    }

    pub fn remove(&mut self, other: Self) {
        self.node_count -= other.node_count;
        self.bytes_on_each -= other.bytes_on_each;
    }

    pub fn bytes_on(&self, shard_count: usize) -> usize {
        // Its counts at the home, its place in a snapshot, and its share of each shard's changes.
        let node_bytes = if shard_count > 1 { 56 + 3 * shard_count } else { 0 };
        self.node_count as usize * node_bytes + self.bytes_on_each as usize * (shard_count - 1)
    }
}

pub fn shape_of(record: &SubscriptionRecord) -> Option<Shape> {
    let (head, _) = record.split();
    // Keeping the two levels of `$share/<name>/` would let different shapes pass for one.
    let prefix_levels = if head.starts_with(SHARE_PREFIX) { 2 } else { 0 };
    head.contains('+')
        .then(|| head.split('/').skip(prefix_levels).map(|level| level == "+").collect())
}
