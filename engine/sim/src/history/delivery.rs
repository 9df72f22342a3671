//! What a subscription must have been sent.

use ringmq_codec::QoS;
use ringmq_model::Counter;

use super::{History, Kind, Message, Route, SessionRecord, Source};
use crate::{Machine, Moment};

impl History {
    /// Whether the broker is known to have taken the message, and not to have been free to forget it.
    pub(super) fn was_routed(&self, message: &Message, sent: Moment) -> bool {
        let Some(&last) = message.copies.last() else { return false };
        let connection = self.copies[last].position.0;
        let is_known = match message.kind {
            Kind::Clearing => return false,
            Kind::Will if self.is_will_due(connection) => return true,
            _ if message.acknowledged.is_some() => return true,
            Kind::Will => false,
            Kind::Event => self.connections[connection].accepted.is_some(),
            Kind::Publish => {
                matches!(message.source, Source::Client(_))
                    && !message.is_refused
                    && self.was_read_to_the_end(connection)
            }
        };
        let was_seen = !message.receipts.is_empty();
        (is_known || was_seen) && !self.has_lost_power_since(sent)
    }

    pub(super) fn was_read_to_the_end(&self, connection: usize) -> bool {
        let connection = &self.connections[connection];
        let has_left_normally =
            connection.disconnect_reason == Some("normal") && !self.was_store_full;
        connection.opened.is_some() && (connection.closed.is_none() || has_left_normally)
    }

    pub(super) fn judge_delivery(
        &mut self,
        index: usize,
        sent: Moment,
        now: Moment,
        machine: &Machine,
    ) {
        let message = &self.messages[index];
        let last_position = message.copies.last().map(|&copy| &self.copies[copy].position);
        let routed_by = message.acknowledged.unwrap_or(now);
        for (session_index, session) in self.sessions.iter().enumerate() {
            // A session that is over has had its chance only if a later message reached it.
            if (session.is_over && session.furthest.get(&message.source) < last_position)
                || session.may_refuse(message)
                || message.may_have_expired(now)
            {
                continue;
            }
            let granted = session
                .own_subscriptions(message)
                .filter(|subscription| {
                    subscription.is_sure(sent, routed_by) && subscription.filter.wants(message)
                })
                .map(|subscription| subscription.options.qos);
            let Some(granted) = granted.max() else { continue };
            let qos = self.owed_qos(message, granted);
            if !qos.is_acknowledged() && self.may_have_missed_qos_0(session, sent, machine) {
                continue;
            }
            let has_arrived =
                message.receipts.iter().map(|&index| &self.receipts[index]).any(|it| {
                    it.session == session_index
                        && matches!(it.route, Route::Live | Route::LiveOrReplay)
                });
            assert!(has_arrived, "{} never got {message:?}", session.client_id);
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
        session: &SessionRecord,
        since: Moment,
        machine: &Machine,
    ) -> bool {
        let has_drops = || {
            let info = machine[machine.home_of(&session.client_id)].client(&session.client_id);
            session.is_over || info.is_some_and(|info| info.traffic.messages_dropped > 0)
        };
        self.last_accepted(session).is_none_or(|at| at > since)
            || (machine.counters()[Counter::DroppedQueueFull] > 0 && has_drops())
    }
}
