//! Shared subscriptions: each message goes to one member, and to another only if the first left.

use ringmq_codec::QoS;
use ringmq_model::{Counter, SharedStrategy};

use super::{Filter, History, Kind, Message, Receipt, Route, SessionRecord, Subscription};
use crate::{Machine, Moment, Publication};

fn is_hashed(machine: &Machine) -> bool {
    machine.setup().settings.shared_subscription_strategy == SharedStrategy::HashClientid
}

impl History {
    pub(super) fn check_share(
        &self,
        receipt: &Receipt,
        group: Filter,
        copy: usize,
        publish: &Publication,
        sent: Moment,
    ) {
        let (message, session) = (self.message_of(copy), &self.sessions[receipt.session]);
        let is_member = session.subscriptions.iter().any(|subscription| {
            subscription.filter == group
                && subscription.is_possible(sent, receipt.at)
                && subscription.options.qos >= publish.qos
        });
        assert!(
            is_member && group.wants(message),
            "{} did not ask for {publish:?}",
            session.client_id
        );
    }

    pub(super) fn judge_sharing(
        &mut self,
        index: usize,
        sent: Moment,
        now: Moment,
        machine: &Machine,
    ) {
        let message = &self.messages[index];
        let mut groups = Vec::new();
        for subscription in self.sessions.iter().flat_map(|session| &session.subscriptions) {
            if subscription.filter.group.is_some()
                && subscription.filter.wants(message)
                && !groups.contains(&subscription.filter)
            {
                groups.push(subscription.filter);
            }
        }
        for group in groups {
            let message = &self.messages[index];
            let receipts: Vec<_> = (message.receipts.iter().map(|&index| &self.receipts[index]))
                .filter(|receipt| receipt.route == Route::Shared(group))
                .collect();
            self.check_single_member(message, &receipts, sent);
            let is_stable = self.is_stable(group, now);
            let is_ordered =
                is_stable && self.check_hashed_order(message, &receipts, group, machine);
            let is_owed = self.is_owed_to(group, message, sent, now, machine);
            let is_done = |it: &&Receipt| it.is_acknowledged || it.qos == QoS::ExactlyOnce;
            assert!(!is_owed || receipts.iter().any(is_done), "{group:?} never got {message:?}");
            let has_moved = receipts.iter().any(|receipt| receipt.session != receipts[0].session);
            self.coverage.add("owed: to a group", is_owed.into());
            self.coverage.add("shared: moved on", has_moved.into());
            self.coverage.add("shared: hashed order", is_ordered.into());
        }
    }

    /// The subscriptions through which a message sent then may have been given to a session.
    fn members(
        &self,
        group: Filter,
        from: Moment,
        until: Moment,
    ) -> impl Iterator<Item = (&SessionRecord, &Subscription)> {
        let sessions =
            self.sessions.iter().filter(move |session| session.gone_by.is_none_or(|at| at > from));
        sessions
            .flat_map(|session| {
                session.subscriptions.iter().map(move |subscription| (session, subscription))
            })
            .filter(move |(_, subscription)| {
                subscription.filter == group && subscription.is_possible(from, until)
            })
    }

    fn is_owed_to(
        &self,
        group: Filter,
        message: &Message,
        sent: Moment,
        now: Moment,
        machine: &Machine,
    ) -> bool {
        // To keep its order, a QoS 0 message waits in the group's queue, and is dropped if that is full.
        let may_overflow = is_hashed(machine) && machine.counters()[Counter::DroppedQueueFull] > 0;
        let may_lose = |(session, subscription): (&SessionRecord, &Subscription)| {
            let was_in_memory = session.expiry_seconds == 0
                && self.power_cuts.iter().any(|&cut| cut > sent.max(session.began));
            was_in_memory
                || session.may_refuse(message)
                || match self.owed_qos(message, subscription.options.qos) {
                    QoS::AtMostOnce => {
                        !self.is_stable(group, now)
                            || may_overflow
                            || self.may_have_missed_qos_0(session, sent, machine)
                    }
                    // Once sent, it goes to no other member [MQTT-4.8.2-5].
                    QoS::ExactlyOnce => session.is_over,
                    QoS::AtLeastOnce => false,
                }
        };
        let has_lasted = |(session, subscription): (&SessionRecord, &Subscription)| {
            !session.is_over && subscription.is_sure(sent, now)
        };
        !message.may_have_expired(now)
            && self.members(group, sent, now).any(has_lasted)
            && !self.members(group, sent, now).any(may_lose)
    }

    fn check_single_member(&self, message: &Message, receipts: &[&Receipt], sent: Moment) {
        let has_lost_power = self.has_lost_power_since(sent);
        let may_go_again = |receipt: &Receipt| {
            let session = &self.sessions[receipt.session];
            let is_kept = receipt.qos == QoS::ExactlyOnce && session.expiry_seconds > 0;
            let has_left = self.connections[receipt.connection].closed.is_some();
            (receipt.qos == QoS::AtLeastOnce && has_left) || (has_lost_power && !is_kept)
        };
        for (index, later) in receipts.iter().enumerate() {
            for earlier in &receipts[..index] {
                let is_publishers_resend =
                    earlier.copy != later.copy && message.qos == QoS::AtLeastOnce;
                assert!(
                    is_publishers_resend || may_go_again(earlier) || may_go_again(later),
                    "a group got {message:?} twice: {earlier:?} and {later:?}"
                );
            }
        }
    }

    /// Whether its members have stayed the same, and online, since the last quiet phase.
    fn is_stable(&self, group: Filter, now: Moment) -> bool {
        self.members(group, self.last_quiet_phase, now).all(|(session, subscription)| {
            !session.is_over
                && subscription.is_sure(self.last_quiet_phase, now)
                && self.last_accepted(session).is_some_and(|at| at < self.last_quiet_phase)
        })
    }

    /// Returns whether there was an earlier message to compare with.
    fn check_hashed_order(
        &self,
        message: &Message,
        receipts: &[&Receipt],
        group: Filter,
        machine: &Machine,
    ) -> bool {
        let Some(own) =
            receipts.first().filter(|_| is_hashed(machine) && message.kind != Kind::Event)
        else {
            return false;
        };
        let position = |receipt: &Receipt| receipt.copy.map(|copy| self.copies[copy].position);
        let previous =
            self.receipts.iter().rev().take_while(|other| other.at > self.last_quiet_phase).find(
                |other| {
                    let sent = other.copy.map(|copy| self.message_of(copy));
                    other.at < own.at
                        && other.route == Route::Shared(group)
                        && sent.is_some_and(|sent| {
                            sent.source == message.source && sent.kind != Kind::Event
                        })
                },
            );
        previous
            .inspect(|previous| {
                let is_in_order =
                    previous.session == own.session && position(previous) < position(own);
                assert!(is_in_order, "hash_clientid gave {own:?} after {previous:?}");
            })
            .is_some()
    }
}
