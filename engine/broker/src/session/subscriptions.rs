use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Bound;

use ringmq_model::MqttSettings;
use ringmq_model::storage::SubscriptionRecord;

use super::subscription_cost::{Shapes, SummaryCost, bytes_of, shape_of};

/// A session's subscriptions, found by their string.
#[derive(Default)]
pub struct Subscriptions {
    plain: BTreeSet<ByFilter>,
    bytes: usize,
    summary: SummaryCost,
    /// Boxed, because most devices need none of it.
    extras: Option<Box<Extras>>,
}

#[derive(Default)]
struct Extras {
    /// Apart, so that those on one topic filter are found without passing any other.
    with_expression: BTreeSet<ByFilter>,
    shapes: Shapes,
}

/// Boxed, because a tree's node has room for eleven and most devices have one or two.
struct ByFilter(Box<SubscriptionRecord>);

impl Subscriptions {
    pub fn len(&self) -> usize {
        self.plain.len() + self.with_expression().map_or(0, BTreeSet::len)
    }

    /// Their memory on all shards together.
    pub fn bytes_on(&self, shard_count: usize) -> usize {
        self.bytes + self.summary.bytes_on(shard_count)
    }

    /// Their memory on their own shard, which also stands for the work of removing them.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn into_records(self) -> impl Iterator<Item = SubscriptionRecord> {
        let with_expression = self.extras.into_iter().flat_map(|extras| extras.with_expression);
        self.plain.into_iter().chain(with_expression).map(|entry| *entry.0)
    }

    fn with_expression(&self) -> Option<&BTreeSet<ByFilter>> {
        self.extras.as_ref().map(|extras| &extras.with_expression)
    }

    pub fn get(&self, filter: &str) -> Option<&SubscriptionRecord> {
        self.plain
            .get(filter)
            .or_else(|| self.with_expression()?.get(filter))
            .map(|entry| &*entry.0)
    }

    /// Names the limit that one more subscription would exceed.
    pub fn check_room(
        &self,
        record: &SubscriptionRecord,
        settings: &MqttSettings,
    ) -> Result<(), &'static str> {
        let levels = shape_of(record).map_or(0, |shape| match &self.extras {
            Some(extras) => extras.shapes.level_count_with(&shape),
            None => shape.len(),
        });
        if self.len() >= settings.max_subscriptions {
            Err("the session has mqtt.max_subscriptions subscriptions")
        } else if self.bytes + bytes_of(record) > settings.max_subscription_memory.bytes() {
            Err("the session's subscriptions would exceed mqtt.max_subscription_memory")
        } else if levels > settings.max_wildcard_levels {
            Err("the session's topic filters would exceed mqtt.max_wildcard_levels")
        } else {
            Ok(())
        }
    }

    /// Returns the one that it replaces.
    pub fn insert(&mut self, record: SubscriptionRecord) -> Option<SubscriptionRecord> {
        let old = self.remove(&record.filter);
        self.bytes += bytes_of(&record);
        self.summary.add(SummaryCost::of(&record));
        if let Some(shape) = shape_of(&record) {
            self.extras.get_or_insert_default().shapes.add(shape);
        }
        let set = if record.has_expression {
            &mut self.extras.get_or_insert_default().with_expression
        } else {
            &mut self.plain
        };
        set.insert(ByFilter(Box::new(record)));
        old
    }

    pub fn remove(&mut self, filter: &str) -> Option<SubscriptionRecord> {
        let with_expression = || self.extras.as_mut()?.with_expression.take(filter);
        let record = *self.plain.take(filter).or_else(with_expression)?.0;
        self.bytes -= bytes_of(&record);
        self.summary.remove(SummaryCost::of(&record));
        if let (Some(extras), Some(shape)) = (&mut self.extras, shape_of(&record)) {
            extras.shapes.remove(&shape);
        }
        Some(record)
    }

    pub fn iter(&self) -> impl Iterator<Item = &SubscriptionRecord> {
        self.plain.iter().chain(self.with_expression().into_iter().flatten()).map(|entry| &*entry.0)
    }

    /// One of those that are `head` with an expression.
    pub fn first_with_expression_on(&self, head: &str) -> Option<&SubscriptionRecord> {
        let (set, prefix) = (self.with_expression()?, format!("{head}?"));
        let mut rest = set.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        rest.next().map(|entry| &*entry.0).filter(|record| record.split().0 == head)
    }
}

/// Limits apply when a subscription is made, and not to one that was stored.
impl FromIterator<SubscriptionRecord> for Subscriptions {
    fn from_iter<I: IntoIterator<Item = SubscriptionRecord>>(records: I) -> Self {
        let mut subscriptions = Self::default();
        records.into_iter().for_each(|record| _ = subscriptions.insert(record));
        subscriptions
    }
}

impl Borrow<str> for ByFilter {
    fn borrow(&self) -> &str {
        &self.0.filter
    }
}

impl Ord for ByFilter {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.filter.cmp(&other.0.filter)
    }
}

impl PartialOrd for ByFilter {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByFilter {
    fn eq(&self, other: &Self) -> bool {
        self.0.filter == other.0.filter
    }
}

impl Eq for ByFilter {}
