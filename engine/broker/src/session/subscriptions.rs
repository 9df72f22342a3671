use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Bound;

use ringmq_model::MqttSettings;
use ringmq_model::storage::SubscriptionRecord;

use super::subscription_cost::SubscriptionCost;

/// A session's subscriptions, found by their string.
#[derive(Default)]
pub struct Subscriptions {
    plain: BTreeSet<ByFilter>,
    /// Apart, so that those on one topic filter are found without passing any other.
    with_expression: BTreeSet<ByFilter>,
    cost: SubscriptionCost,
}

/// Boxed, because a tree's node has room for eleven and most devices have one or two.
struct ByFilter(Box<SubscriptionRecord>);

impl Subscriptions {
    pub fn len(&self) -> usize {
        self.plain.len() + self.with_expression.len()
    }

    pub fn get(&self, filter: &str) -> Option<&SubscriptionRecord> {
        self.plain.get(filter).or_else(|| self.with_expression.get(filter)).map(|entry| &*entry.0)
    }

    /// Names the limit that one more subscription would exceed.
    pub fn check_room(
        &self,
        record: &SubscriptionRecord,
        settings: &MqttSettings,
    ) -> Result<(), &'static str> {
        if self.len() >= settings.max_subscriptions {
            return Err("the session has mqtt.max_subscriptions subscriptions");
        }
        self.cost.check(record, settings)
    }

    /// Returns the one that it replaces.
    pub fn insert(&mut self, record: SubscriptionRecord) -> Option<SubscriptionRecord> {
        let old = self.remove(&record.filter);
        self.cost.add(&record);
        let set = if record.has_expression { &mut self.with_expression } else { &mut self.plain };
        set.insert(ByFilter(Box::new(record)));
        old
    }

    pub fn remove(&mut self, filter: &str) -> Option<SubscriptionRecord> {
        let entry = self.plain.take(filter).or_else(|| self.with_expression.take(filter))?;
        self.cost.remove(&entry.0);
        Some(*entry.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &SubscriptionRecord> {
        self.plain.iter().chain(&self.with_expression).map(|entry| &*entry.0)
    }

    /// One of those that are `head` with an expression.
    pub fn first_with_expression_on(&self, head: &str) -> Option<&SubscriptionRecord> {
        self.with_expression.first()?;
        let prefix = format!("{head}?");
        let mut rest =
            self.with_expression.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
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
