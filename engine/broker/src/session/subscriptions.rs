use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Bound;

use ringmq_model::storage::SubscriptionRecord;

/// A session's subscriptions, ordered by their string.
#[derive(Default)]
pub struct Subscriptions(BTreeSet<ByFilter>);

/// Boxed, because a tree's node has room for eleven and most devices have one or two.
struct ByFilter(Box<SubscriptionRecord>);

impl Subscriptions {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, filter: &str) -> Option<&SubscriptionRecord> {
        self.0.get(filter).map(|entry| &*entry.0)
    }

    /// Returns the one that it replaces.
    pub fn insert(&mut self, record: SubscriptionRecord) -> Option<SubscriptionRecord> {
        self.0.replace(ByFilter(Box::new(record))).map(|entry| *entry.0)
    }

    pub fn remove(&mut self, filter: &str) -> Option<SubscriptionRecord> {
        self.0.take(filter).map(|entry| *entry.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &SubscriptionRecord> {
        self.0.iter().map(|entry| &*entry.0)
    }

    pub fn starting_with(&self, prefix: &str) -> impl Iterator<Item = &SubscriptionRecord> {
        let rest = self.0.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        rest.map(|entry| &*entry.0).take_while(move |record| record.filter.starts_with(prefix))
    }
}

impl FromIterator<SubscriptionRecord> for Subscriptions {
    fn from_iter<I: IntoIterator<Item = SubscriptionRecord>>(records: I) -> Self {
        Self(records.into_iter().map(|record| ByFilter(Box::new(record))).collect())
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
