//! What one session's subscriptions cost the broker, and the limits on that.

use ringmq_matching::has_wildcards;
use ringmq_model::MqttSettings;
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
type Shape = Box<[bool]>;

#[derive(Default)]
pub struct SubscriptionCost {
    bytes: usize,
    /// Sorted, each with the number of subscriptions that have it.
    shapes: Vec<(Shape, u32)>,
    shape_levels: usize,
}

impl SubscriptionCost {
    /// Names the limit that one more subscription would exceed.
    pub fn check(
        &self,
        record: &SubscriptionRecord,
        settings: &MqttSettings,
    ) -> Result<(), &'static str> {
        if self.bytes + bytes_of(record) > settings.max_subscription_memory.bytes() {
            return Err("the session's subscriptions would exceed mqtt.max_subscription_memory");
        }
        let new_shape = shape_of(record).filter(|shape| self.find(shape).is_err());
        if new_shape
            .is_some_and(|shape| self.shape_levels + shape.len() > settings.max_wildcard_levels)
        {
            return Err("the session's topic filters would exceed mqtt.max_wildcard_levels");
        }
        Ok(())
    }

    pub fn add(&mut self, record: &SubscriptionRecord) {
        self.bytes += bytes_of(record);
        let Some(shape) = shape_of(record) else { return };
        match self.find(&shape) {
            Ok(index) => self.shapes[index].1 += 1,
            Err(index) => {
                self.shape_levels += shape.len();
                // Most sessions have one shape at most.
                self.shapes.reserve_exact(usize::from(self.shapes.is_empty()));
                self.shapes.insert(index, (shape, 1));
            }
        }
    }

    pub fn remove(&mut self, record: &SubscriptionRecord) {
        self.bytes -= bytes_of(record);
        if let Some(Ok(index)) = shape_of(record).map(|shape| self.find(&shape)) {
            self.shapes[index].1 -= 1;
            if self.shapes[index].1 == 0 {
                self.shape_levels -= self.shapes.remove(index).0.len();
            }
        }
    }

    fn find(&self, shape: &Shape) -> Result<usize, usize> {
        self.shapes.binary_search_by(|(other, _)| other.cmp(shape))
    }
}

/// On one shard. The text is kept twice there: in the record and in the routes.
fn bytes_of(record: &SubscriptionRecord) -> usize {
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

fn shape_of(record: &SubscriptionRecord) -> Option<Shape> {
    let (head, _) = record.split();
    // Keeping the two levels of `$share/<name>/` would let different shapes pass for one.
    let prefix_levels = if head.starts_with(SHARE_PREFIX) { 2 } else { 0 };
    head.contains('+')
        .then(|| head.split('/').skip(prefix_levels).map(|level| level == "+").collect())
}
