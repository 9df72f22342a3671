//! A home reads a page before it hands it over, and an update can get into the common order between
//! the two. Subscribers would then get the new value first, and end on the old. So while a shard waits
//! for pages it notes the updates that it delivers, and corrects the pages with them.

use ahash::AHashMap;
use ringmq_model::Message;

use crate::ids::Publisher;
use crate::message::RoutedMessage;

/// For one home, which answers in the order in which it is asked.
#[derive(Default)]
pub struct RecentUpdates {
    asked_count: u64,
    answered_count: u64,
    /// By topic, each with the number of the last request that was made before it came.
    latest: AHashMap<Box<[u8]>, (u64, Message, Publisher)>,
    len_after_pruning: usize,
}

impl RecentUpdates {
    pub fn note_request(&mut self) {
        self.asked_count += 1;
    }

    pub fn note(&mut self, routed: &mut RoutedMessage<'_>) {
        if self.answered_count < self.asked_count {
            let update = (self.asked_count, routed.owned().clone(), routed.publisher);
            self.latest.insert(routed.message.topic.into(), update);
        }
    }

    /// For the answer to the oldest open request. An empty payload says that a topic was cleared.
    pub fn correct(&mut self, page: &mut [(u64, Message, Publisher)]) {
        self.answered_count += 1;
        for (_, message, author) in page {
            if let Some((request, newer, publisher)) = self.latest.get(message.view().topic)
                && *request >= self.answered_count
            {
                (*message, *author) = (newer.clone(), *publisher);
            }
        }
        if self.answered_count == self.asked_count {
            (self.latest, self.len_after_pruning) = Default::default();
        } else if self.latest.len() > 2 * self.len_after_pruning {
            self.latest.retain(|_, (request, ..)| *request > self.answered_count);
            self.len_after_pruning = self.latest.len();
        }
    }
}
