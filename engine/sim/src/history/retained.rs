//! Retained messages: the broker keeps the latest, and every subscriber ends on it.

use std::collections::BTreeSet;

use ringmq_codec::RetainHandling;
use ringmq_model::ShardId;

use super::{History, Kind, Life, Message, Route, copy_with};
use crate::{Cluster, Moment};

impl History {
    pub(super) fn judge_retained(&mut self, now: Moment, cluster: &Cluster) {
        let retained = self.messages.iter().filter(|message| message.retain);
        let topics: BTreeSet<_> = retained.map(|message| message.topic.clone()).collect();
        for topic in &topics {
            let kept = cluster[ShardId::RETAINED_SHARD].retained().get(topic.as_bytes());
            let kept = kept.map(|kept| copy_with(kept.message.view().payload));
            self.check_kept(topic, kept, now);
            let checked = self
                .lives
                .iter()
                .filter(|life| self.check_last_value(life, topic, kept, now, cluster));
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
                && self.copies[new.copies[0]].place > self.copies[copy].place;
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
        life: &Life,
        topic: &str,
        kept: Option<usize>,
        now: Moment,
        cluster: &Cluster,
    ) -> bool {
        let value = kept.map(|copy| self.message_of(copy));
        let owing = life.grants.iter().find(|grant| {
            let is_queued =
                value.is_some_and(|value| value.qos.min(grant.options.qos).is_acknowledged());
            grant.filter.group.is_none()
                && grant.filter.label_min.is_none()
                && grant.filter.covers(topic)
                && grant.options.retain_handling == RetainHandling::Always
                && !grant.options.no_local
                && grant.is_sure(now, now)
                && !self.has_restarted_since(grant.sent)
                && (is_queued || !self.may_have_missed_qos_0(life, grant.sent, cluster))
        });
        let is_reachable = !life.is_over && !value.is_some_and(|value| life.may_refuse(value));
        let Some(grant) = owing.filter(|_| is_reachable) else { return false };
        let last = life.receipts.iter().map(|&index| &self.receipts[index]).rfind(|receipt| {
            // The client drops a resend at QoS 2, but not the older one at QoS 1 before it.
            receipt.topic == topic
                && !receipt.is_resend
                && !matches!(receipt.route, Route::Shared(_))
                && receipt.copy.is_none_or(|copy| self.message_of(copy).retain)
        });
        // Nobody is told of an expiry, nor of a clearing from before the subscription.
        let may_be_untold = self.retained_on(topic).any(|message| {
            let is_early = message.kind == Kind::Clearing && message.sent < grant.confirmed;
            (is_early || message.may_have_expired(now)) && self.may_be_latest(message)
        });
        assert!(
            last.and_then(|last| last.copy) == kept || (kept.is_none() && may_be_untold),
            "{} ends on {last:?}, but copy {kept:?} is retained",
            life.client_id
        );
        true
    }
}
