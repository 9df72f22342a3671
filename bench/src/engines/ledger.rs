//! Finds messages that are lost, repeated or out of order.

use std::collections::{HashSet, VecDeque};

/// How a delivery fits what was published.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    InOrder,
    Reordered,
    Repeated,
    NeverPublished,
}

/// What each publisher has under way. A *route* is one publisher's messages to one subscriber.
pub struct Ledger {
    publishers: Vec<UnderWay>,
    /// The deliveries that each message is owed.
    copies: u32,
    /// For each route, the number after the highest that has arrived.
    expected: Vec<u64>,
    /// Routes and numbers that were passed over. With one copy, `UnderWay` already knows.
    skipped: HashSet<(usize, u64)>,
    outstanding: u64,
}

#[derive(Clone, Default)]
struct UnderWay {
    first: u64,
    /// The deliveries still owed for each message from `first` on.
    owed: VecDeque<u32>,
}

impl Ledger {
    /// With more than one copy, every route must carry every message of its publisher.
    pub fn new(publishers: usize, routes: usize, copies: u32) -> Self {
        Self {
            publishers: vec![UnderWay::default(); publishers],
            copies,
            expected: vec![0; routes],
            skipped: HashSet::new(),
            outstanding: 0,
        }
    }

    pub fn outstanding(&self) -> u64 {
        self.outstanding
    }

    /// Whether the first `count` messages of every publisher have arrived.
    pub fn have_all_delivered(&self, count: u64) -> bool {
        self.publishers.iter().all(|under_way| under_way.first >= count)
    }

    /// The number of the publisher's next message, unless `window` are under way.
    #[inline]
    pub fn next_sequence(&self, publisher: usize, window: usize) -> Option<u64> {
        let UnderWay { first, owed } = &self.publishers[publisher];
        (owed.len() < window).then_some(first + owed.len() as u64)
    }

    #[inline]
    pub fn publish(&mut self, publisher: usize) {
        self.publishers[publisher].owed.push_back(self.copies);
        self.outstanding += u64::from(self.copies);
    }

    #[inline]
    pub fn deliver(&mut self, publisher: usize, route: usize, sequence: u64) -> Verdict {
        let under_way = &mut self.publishers[publisher];
        let Some(position) = sequence.checked_sub(under_way.first) else {
            return Verdict::Repeated;
        };
        let Some(owed) = under_way.owed.get_mut(position as usize) else {
            return Verdict::NeverPublished;
        };
        let expected = &mut self.expected[route];
        let verdict = if *owed == 0 {
            return Verdict::Repeated;
        } else if sequence >= *expected {
            if self.copies > 1 && sequence > *expected {
                self.skipped.extend((*expected..sequence).map(|skipped| (route, skipped)));
            }
            *expected = sequence + 1;
            Verdict::InOrder
        } else if self.copies == 1 || self.skipped.remove(&(route, sequence)) {
            Verdict::Reordered
        } else {
            return Verdict::Repeated;
        };
        *owed -= 1;
        self.outstanding -= 1;
        while under_way.owed.pop_front_if(|owed| *owed == 0).is_some() {
            under_way.first += 1;
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    /// One publisher has three messages under way to two routes.
    fn judge(copies: u32, deliveries: &[(usize, u64)]) -> (Vec<Verdict>, u64) {
        let mut ledger = Ledger::new(1, 2, copies);
        (0..3).for_each(|_| ledger.publish(0));
        let verdicts = deliveries.iter().map(|&(route, number)| ledger.deliver(0, route, number));
        (verdicts.collect(), ledger.outstanding())
    }

    #[test]
    fn one_subscribers_repeat_does_not_cover_anothers_loss() {
        assert_eq!(judge(2, &[(0, 0), (0, 0)]), (vec![InOrder, Repeated], 5));
    }

    #[test]
    fn a_late_message_is_reordered_once_and_then_repeated() {
        assert_eq!(judge(2, &[(0, 1), (0, 0), (0, 0)]), (vec![InOrder, Reordered, Repeated], 4));
    }

    #[test]
    fn members_of_a_group_need_only_keep_their_own_order() {
        assert_eq!(judge(1, &[(0, 2), (1, 0), (0, 1)]), (vec![InOrder, InOrder, Reordered], 0));
    }

    #[test]
    fn a_message_to_two_members_of_a_group_is_a_repeat() {
        assert_eq!(judge(1, &[(0, 1), (1, 1), (1, 3)]).0, [InOrder, Repeated, NeverPublished]);
    }
}
