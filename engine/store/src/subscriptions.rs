//! A stored session's subscriptions.

use std::sync::LazyLock;

use ahash::RandomState;
use hashbrown::HashTable;
use ringmq_model::storage::SubscriptionRecord;

/// Shared, as most sessions have fewer bytes of subscriptions than a hasher has.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// By filter.
#[derive(Clone, Debug, Default)]
pub(crate) struct Subscriptions(HashTable<SubscriptionRecord>);

impl Subscriptions {
    pub fn put(&mut self, subscription: SubscriptionRecord) {
        let filter = &*subscription.filter;
        let entry = self.0.entry(hash(filter), |it| *it.filter == *filter, |it| hash(&it.filter));
        entry.insert(subscription);
    }

    pub fn delete(&mut self, filter: &str) {
        if let Ok(entry) = self.0.find_entry(hash(filter), |it| *it.filter == *filter) {
            entry.remove();
        }
    }

    pub fn to_sorted(&self) -> Vec<SubscriptionRecord> {
        let mut sorted: Vec<_> = self.0.iter().cloned().collect();
        sorted.sort_unstable_by(|one, other| one.filter.cmp(&other.filter));
        sorted
    }
}

fn hash(filter: &str) -> u64 {
    HASHER.hash_one(filter)
}
