//! Retained messages: the broker keeps the latest, and every subscriber ends on it.

use std::collections::BTreeSet;

use ringmq_codec::RetainHandling;

use super::{History, Kind, Message, Route, SessionRecord, copy_with};
use crate::{Machine, Moment};

impl History {
    pub(super) fn judge_retained(&mut self, now: Moment, machine: &Machine) {
        let retained = self.messages.iter().filter(|message| message.retain);
        let topics: BTreeSet<_> = retained.map(|message| message.topic.clone()).collect();
        for topic in &topics {
            let kept = machine[machine.setup().topology.home_of_topic(topic.as_bytes())]
                .retained()
                .get(topic.as_bytes());
            let kept = kept.map(|kept| copy_with(kept.message.view().payload));
            self.check_kept(topic, kept, now);
            let checked = self
                .sessions
                .iter()
                .filter(|session| self.check_last_value(session, topic, kept, now, machine));
            let count = checked.count() as u64;
            self.coverage.add("retained: last values", count);
        }
    }

    fn retained_on(&self, topic: &str) -> impl Iterator<Item = &Message> {
        (self.messages.iter()).filter(move |message| {
            message.retain && message.topic == topic && message.sent.is_some()
        })
    }

    /// Whether an acknowledged message is known to have come after this copy.
    fn is_replaced(&self, copy: usize) -> bool {
        let old = self.message_of(copy);
        self.retained_on(&old.topic).filter(|new| new.acknowledged.is_some()).any(|new| {
            let is_next_in_line = new.source == old.source
                && self.copies[new.copies[0]].position > self.copies[copy].position;
            is_next_in_line || old.acknowledged.or(old.judged).is_some_and(|at| Some(at) < new.sent)
        })
    }

    fn may_be_latest(&self, message: &Message) -> bool {
        message.copies.iter().any(|&copy| !self.is_replaced(copy))
    }

    fn check_kept(&self, topic: &str, kept: Option<usize>, now: Moment) {
        if let Some(copy) = kept {
            let message = self.message_of(copy);
            let is_refused = message.is_refused && message.copies.len() == 1;
            assert!(!self.is_replaced(copy) && !is_refused, "{message:?} should not be retained");
        } else if let Some(lost) = self.retained_on(topic).find(|it| it.acknowledged.is_some()) {
            let may_be_gone = self.retained_on(topic).any(|message| {
                (message.kind == Kind::Clearing || message.may_have_expired(now))
                    && self.may_be_latest(message)
            });
            assert!(may_be_gone, "nothing is retained after {lost:?}");
        }
    }

    /// Returns whether the session was owed the value.
    fn check_last_value(
        &self,
        session: &SessionRecord,
        topic: &str,
        kept: Option<usize>,
        now: Moment,
        machine: &Machine,
    ) -> bool {
        let value = kept.map(|copy| self.message_of(copy));
        let owing = session.subscriptions.iter().find(|subscription| {
            let is_queued = value
                .is_some_and(|value| value.qos.min(subscription.options.qos).is_acknowledged());
            subscription.filter.group.is_none()
                && subscription.filter.label_min.is_none()
                && subscription.filter.covers(topic)
                && subscription.options.retain_handling == RetainHandling::Always
                && !subscription.options.no_local
                && subscription.is_sure(now, now)
                && !self.has_restarted_since(subscription.sent)
                && (is_queued || !self.may_have_missed_qos_0(session, subscription.sent, machine))
        });
        let is_reachable =
            !session.is_over && !value.is_some_and(|value| session.may_refuse(value));
        let Some(subscription) = owing.filter(|_| is_reachable) else { return false };
        let last = session.receipts.iter().map(|&index| &self.receipts[index]).rfind(|receipt| {
            // The client drops a resend at QoS 2, but not the older one at QoS 1 before it.
            receipt.topic == topic
                && !receipt.is_resend
                && !matches!(receipt.route, Route::Shared(_))
                && receipt.copy.is_none_or(|copy| self.message_of(copy).retain)
        });
        // Nobody is told of an expiry, nor of a clearing from before the subscription.
        let may_be_untold = self.retained_on(topic).any(|message| {
            let is_early = message.kind == Kind::Clearing && message.sent < subscription.confirmed;
            (is_early || message.may_have_expired(now)) && self.may_be_latest(message)
        });
        assert!(
            last.and_then(|last| last.copy) == kept || (kept.is_none() && may_be_untold),
            "{} ends on {last:?}, but copy {kept:?} is retained",
            session.client_id
        );
        true
    }
}
