//! What a subscription must have been sent.

use ringmq_codec::QoS;
use ringmq_model::Counter;

use super::{History, Kind, Life, Message, Route, Source};
use crate::{Cluster, Moment};

impl History {
    /// Whether the broker is known to have taken the message, and not to have been free to forget it.
    pub(super) fn was_routed(&self, message: &Message, sent: Moment) -> bool {
        let Some(&last) = message.copies.last() else { return false };
        let visit = self.copies[last].place.0;
        let is_known = match message.kind {
            Kind::Clearing => return false,
            Kind::Will if self.is_will_due(visit) => return true,
            _ if message.acknowledged.is_some() => return true,
            Kind::Will => false,
            Kind::Event => self.visits[visit].accepted.is_some(),
            Kind::Publish => {
                matches!(message.source, Source::Client(_))
                    && !message.is_refused
                    && self.was_read_to_the_end(visit)
            }
        };
        let was_seen = !message.receipts.is_empty();
        (is_known || was_seen) && !self.has_lost_power_since(sent)
    }

    pub(super) fn was_read_to_the_end(&self, visit: usize) -> bool {
        let visit = &self.visits[visit];
        let has_left_in_peace = visit.departure == Some("normal") && !self.was_store_full;
        visit.opened.is_some() && (visit.closed.is_none() || has_left_in_peace)
    }

    pub(super) fn judge_delivery(
        &mut self,
        index: usize,
        sent: Moment,
        now: Moment,
        cluster: &Cluster,
    ) {
        let message = &self.messages[index];
        let last_place = message.copies.last().map(|&copy| &self.copies[copy].place);
        let routed_by = message.acknowledged.unwrap_or(now);
        for (life_index, life) in self.lives.iter().enumerate() {
            // A session that is over has had its chance only if a later message reached it.
            if (life.is_over && life.furthest.get(&message.source) < last_place)
                || life.may_refuse(message)
                || message.may_have_expired(now)
            {
                continue;
            }
            let granted = life
                .own_grants(message)
                .filter(|grant| grant.is_sure(sent, routed_by) && grant.filter.wants(message))
                .map(|grant| grant.options.qos);
            let Some(granted) = granted.max() else { continue };
            let qos = self.owed_qos(message, granted);
            if !qos.is_acknowledged() && self.may_have_missed_qos_0(life, sent, cluster) {
                continue;
            }
            let has_arrived =
                message.receipts.iter().map(|&index| &self.receipts[index]).any(|it| {
                    it.life == life_index && matches!(it.route, Route::Live | Route::LiveOrReplay)
                });
            assert!(has_arrived, "{} never got {message:?}", life.client_id);
            self.coverage.note(match message.kind {
                Kind::Will => "owed: wills",
                Kind::Event => "owed: events",
                _ if self.has_lost_power_since(routed_by) => "owed: across a power cut",
                _ => ["owed: QoS 0", "owed: QoS 1", "owed: QoS 2"][qos as usize],
            });
        }
    }

    /// A full store lowers an event to QoS 0.
    pub(super) fn owed_qos(&self, message: &Message, granted: QoS) -> QoS {
        let is_lowered = message.kind == Kind::Event && self.was_store_full;
        if is_lowered { QoS::AtMostOnce } else { granted.min(message.qos) }
    }

    /// It was away at some time since then, or has had a drop counted against it.
    pub(super) fn may_have_missed_qos_0(
        &self,
        life: &Life,
        since: Moment,
        cluster: &Cluster,
    ) -> bool {
        let has_drops = || {
            let info = cluster[cluster.home_of(&life.client_id)].client(&life.client_id);
            life.is_over || info.is_some_and(|info| info.traffic.messages_dropped > 0)
        };
        self.last_accepted(life).is_none_or(|at| at > since)
            || (cluster.counters()[Counter::DroppedQueueFull] > 0 && has_drops())
    }
}
