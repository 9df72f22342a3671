//! A stored session's subscriptions.

use ahash::RandomState;
use hashbrown::HashTable;
use ringmq_model::storage::SubscriptionRecord;

/// Up to this many lie in a list with no spare room.
const FEW_MAX: usize = 8;
/// Bytes of memory that one takes beyond its filter's text, with the spare room of a table.
const SUBSCRIPTION_WEIGHT: usize = 72;

/// By filter.
#[derive(Clone, Debug)]
pub(crate) enum Subscriptions {
    Few(Box<[SubscriptionRecord]>),
    Many(Box<Table>),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    records: HashTable<SubscriptionRecord>,
    hasher: RandomState,
    weight: usize,
}

impl Default for Subscriptions {
    fn default() -> Self {
        Self::Few(Box::default())
    }
}

impl Subscriptions {
    pub fn put(&mut self, subscription: SubscriptionRecord) {
        match self {
            Self::Many(table) => table.put(subscription),
            Self::Few(few) => {
                let mut all = without(few, &subscription.filter);
                all.push(subscription);
                if all.len() <= FEW_MAX {
                    *few = all.into();
                } else {
                    *self = Self::Many(Box::default());
                    all.into_iter().for_each(|record| self.put(record));
                }
            }
        }
    }

    pub fn delete(&mut self, filter: &str) {
        match self {
            Self::Many(table) => table.delete(filter),
            Self::Few(few) => *few = without(few, filter).into(),
        }
    }

    pub fn to_sorted(&self) -> Vec<SubscriptionRecord> {
        let mut sorted = match self {
            Self::Many(table) => table.records.iter().cloned().collect(),
            Self::Few(few) => few.to_vec(),
        };
        sorted.sort_unstable_by(|one, other| one.filter.cmp(&other.filter));
        sorted
    }

    /// The bytes of memory that they take.
    pub fn weight(&self) -> usize {
        match self {
            Self::Many(table) => table.weight,
            Self::Few(few) => few.iter().map(weight_of).sum(),
        }
    }
}

impl Table {
    fn put(&mut self, subscription: SubscriptionRecord) {
        self.delete(&subscription.filter);
        self.weight += weight_of(&subscription);
        let hash = |record: &SubscriptionRecord| self.hasher.hash_one(&*record.filter);
        self.records.insert_unique(hash(&subscription), subscription, hash);
    }

    fn delete(&mut self, filter: &str) {
        let found =
            self.records.find_entry(self.hasher.hash_one(filter), |it| *it.filter == *filter);
        let Ok(entry) = found else { return };
        self.weight -= weight_of(&entry.remove().0);
        if self.records.len() < self.records.capacity() / 4 {
            self.records.shrink_to_fit(|record| self.hasher.hash_one(&*record.filter));
        }
    }
}

/// Empties `few`. The result has room for one more than it held.
fn without(few: &mut Box<[SubscriptionRecord]>, filter: &str) -> Vec<SubscriptionRecord> {
    let mut rest = Vec::with_capacity(few.len() + 1);
    rest.extend(std::mem::take(few).into_iter().filter(|record| *record.filter != *filter));
    rest
}

fn weight_of(record: &SubscriptionRecord) -> usize {
    SUBSCRIPTION_WEIGHT + record.filter.len()
}
