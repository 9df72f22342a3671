//! Retained messages, as far as they are in memory.

use std::collections::BTreeMap;

use ringmq_model::Retained;

use crate::ledger::{Archive, MESSAGE_WEIGHT};

/// The latest `Change::Retain` of each topic.
#[derive(Clone, Debug, Default)]
pub(crate) struct RetainedSet {
    pub by_topic: BTreeMap<Box<[u8]>, Retained>,
    /// The memory that they take.
    pub weight: u64,
}

impl RetainedSet {
    pub fn insert(&mut self, retained: &Retained) {
        let replaced = self.by_topic.insert(retained.message.view().topic.into(), retained.clone());
        self.weight = self.weight + weight_of(retained) - replaced.as_ref().map_or(0, weight_of);
    }
}

impl Archive for RetainedSet {
    fn retain(&mut self, retained: &Retained) {
        if !is_deletion(retained) {
            self.insert(retained);
        } else if let Some(removed) = self.by_topic.remove(retained.message.view().topic) {
            self.weight -= weight_of(&removed);
        }
    }
}

pub(crate) fn is_deletion(retained: &Retained) -> bool {
    retained.message.view().payload.is_empty()
}

fn weight_of(retained: &Retained) -> u64 {
    let message = retained.message.view();
    2 * MESSAGE_WEIGHT + (message.topic.len() + message.size() + retained.author.size()) as u64
}
