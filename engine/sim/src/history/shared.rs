//! Shared subscriptions: each message goes to one member, and to another only if the first ended.

use ringmq_codec::QoS;

use super::{Filter, Grant, History, Kind, Life, Message, Receipt, Route};
use crate::{Cluster, Moment, Post};

impl History {
    pub(super) fn check_share(
        &self,
        receipt: &Receipt,
        group: Filter,
        copy: usize,
        post: &Post,
        sent: Moment,
    ) {
        let (message, life) = (self.message_of(copy), &self.lives[receipt.life]);
        let is_member = life.grants.iter().any(|grant| {
            grant.filter == group
                && grant.is_possible(sent, receipt.at)
                && grant.options.qos >= post.qos
        });
        assert!(is_member && group.wants(message), "{} did not ask for {post:?}", life.client_id);
    }

    pub(super) fn judge_sharing(
        &mut self,
        index: usize,
        sent: Moment,
        now: Moment,
        cluster: &Cluster,
    ) {
        let message = &self.messages[index];
        let mut groups = Vec::new();
        for grant in self.lives.iter().flat_map(|life| &life.grants) {
            if grant.filter.group.is_some()
                && grant.filter.wants(message)
                && !groups.contains(&grant.filter)
            {
                groups.push(grant.filter);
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
                is_stable && self.check_hashed_order(message, &receipts, group, cluster);
            let is_owed = self.is_owed_to(group, message, sent, now, cluster);
            let is_done = |it: &&Receipt| it.is_acknowledged || it.qos == QoS::ExactlyOnce;
            assert!(!is_owed || receipts.iter().any(is_done), "{group:?} never got {message:?}");
            let has_moved = receipts.iter().any(|receipt| receipt.life != receipts[0].life);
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
    ) -> impl Iterator<Item = (&Life, &Grant)> {
        let lives = self.lives.iter().filter(move |life| life.gone_by.is_none_or(|at| at > from));
        lives
            .flat_map(|life| life.grants.iter().map(move |grant| (life, grant)))
            .filter(move |(_, grant)| grant.filter == group && grant.is_possible(from, until))
    }

    fn is_owed_to(
        &self,
        group: Filter,
        message: &Message,
        sent: Moment,
        now: Moment,
        cluster: &Cluster,
    ) -> bool {
        let may_lose = |(life, grant): (&Life, &Grant)| {
            let was_in_memory = life.expiry_seconds == 0
                && self.power_cuts.iter().any(|&cut| cut > sent.max(life.began));
            was_in_memory
                || life.may_refuse(message)
                || match self.owed_qos(message, grant.options.qos) {
                    QoS::AtMostOnce => {
                        !self.is_stable(group, now)
                            || self.may_have_missed_qos_0(life, sent, cluster)
                    }
                    // Once sent, it goes to no other member [MQTT-4.8.2-5].
                    QoS::ExactlyOnce => life.is_over,
                    QoS::AtLeastOnce => false,
                }
        };
        let has_lasted = |(life, grant): (&Life, &Grant)| !life.is_over && grant.is_sure(sent, now);
        !message.may_have_expired(now)
            && self.members(group, sent, now).any(has_lasted)
            && !self.members(group, sent, now).any(may_lose)
    }

    fn check_single_member(&self, message: &Message, receipts: &[&Receipt], sent: Moment) {
        let has_lost_power = self.has_lost_power_since(sent);
        let may_go_again = |receipt: &Receipt| {
            let life = &self.lives[receipt.life];
            let is_kept = receipt.qos == QoS::ExactlyOnce && life.expiry_seconds > 0;
            (receipt.qos == QoS::AtLeastOnce && life.is_over) || (has_lost_power && !is_kept)
        };
        for (index, later) in receipts.iter().enumerate() {
            for earlier in &receipts[..index] {
                let is_resend = earlier.life == later.life
                    && earlier.visit != later.visit
                    && earlier.qos == QoS::AtLeastOnce;
                let is_publishers_resend =
                    earlier.copy != later.copy && message.qos == QoS::AtLeastOnce;
                assert!(
                    is_resend
                        || is_publishers_resend
                        || may_go_again(earlier)
                        || may_go_again(later),
                    "a group got {message:?} twice: {earlier:?} and {later:?}"
                );
            }
        }
    }

    /// Whether its members have stayed the same, and online, since the last calm.
    fn is_stable(&self, group: Filter, now: Moment) -> bool {
        self.members(group, self.last_calm, now).all(|(life, grant)| {
            !life.is_over
                && grant.is_sure(self.last_calm, now)
                && self.last_accepted(life).is_some_and(|at| at < self.last_calm)
        })
    }

    /// Returns whether there was an earlier message to compare with.
    fn check_hashed_order(
        &self,
        message: &Message,
        receipts: &[&Receipt],
        group: Filter,
        cluster: &Cluster,
    ) -> bool {
        let strategy = cluster.setup().settings.shared_subscription_strategy;
        let Some(own) = receipts.first().filter(|_| {
            strategy == ringmq_model::SharedStrategy::HashClientid && message.kind != Kind::Event
        }) else {
            return false;
        };
        let place = |receipt: &Receipt| receipt.copy.map(|copy| self.copies[copy].place);
        let previous =
            self.receipts.iter().rev().take_while(|other| other.at > self.last_calm).find(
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
                let is_in_order = previous.life == own.life && place(previous) < place(own);
                assert!(is_in_order, "hash_clientid gave {own:?} after {previous:?}");
            })
            .is_some()
    }
}
