//! Applies a reload to the sessions and groups that exist, some of them in each turn.

use std::sync::Arc;

use ringmq_access::{Permissions, Policy};
use ringmq_model::{ConnectionId, Counter, MqttSettings};

use super::Shard;
use crate::context::QueueLimits;
use crate::ids::{GroupId, SessionId};
use crate::queue_limit::Holder;
use crate::session::DisconnectReason;
use crate::subscribe::Leaving;

pub(super) struct Review {
    /// The next place in the tables of sessions and of groups.
    place: u32,
    has_new_policy: bool,
}

impl Shard {
    /// Applies reloaded credentials and ACLs to those who are already in.
    pub fn handle_policy(&mut self, policy: Arc<Policy>, has_certificate_users: bool) {
        let setup = &mut self.context.setup;
        (setup.policy, setup.has_certificate_users) = (policy, has_certificate_users);
        self.review = Some(Review { place: 0, has_new_policy: true });
        self.continue_review();
    }

    /// Puts reloaded settings in force. Only those that a reload may change can differ.
    pub fn handle_settings(&mut self, settings: MqttSettings) {
        self.context.setup.settings = settings;
        self.context.limits = QueueLimits::new(&self.context.setup);
        let has_new_policy = self.review.as_ref().is_some_and(|review| review.has_new_policy);
        self.review = Some(Review { place: 0, has_new_policy });
        self.continue_review();
    }

    /// Ends a connection that its listener no longer admits.
    pub fn handle_revoked(&mut self, connection: ConnectionId) {
        if let Some(id) = self.sessions.of_connection(connection) {
            self.expel(id, Counter::Revoked, DisconnectReason::REVOKED);
        }
    }

    pub(super) fn continue_review(&mut self) {
        /// So that it gets on beside any other work.
        const PLACES_MIN: u32 = 256;
        let Some(Review { place: first, has_new_policy }) = self.review.take() else { return };
        let end = self.sessions.place_count().max(self.groups.place_count()) as u32;
        for place in first..end {
            if place - first >= PLACES_MIN && self.context.work.is_turn_spent() {
                self.review = Some(Review { place, has_new_policy });
                return;
            }
            self.context.work.spend_on_session();
            if has_new_policy {
                self.apply_policy(SessionId(place));
            }
            self.apply_settings(SessionId(place));
            self.queue_limit().review(Holder::Group(GroupId(place)));
        }
    }

    fn apply_policy(&mut self, id: SessionId) {
        if let Some(mut client) = self.sessions.connected(id) {
            match client.review_login(&mut self.context) {
                true => self.shared_groups().report_change(id),
                false => self.expel(id, Counter::Revoked, DisconnectReason::REVOKED),
            }
        }
        if let Some(client) = self.sessions.get_mut(id).filter(|it| it.connection().is_none()) {
            // Its queue is judged again when it is sent.
            client.session.permissions = Permissions::default();
            match client.session.has_deleted_owner(&self.context) {
                true => self.subscribing().suspend(id, Leaving::ForGood),
                false => self.subscribing().resume(id),
            }
        }
    }

    fn apply_settings(&mut self, id: SessionId) {
        let Some(client) = self.sessions.get_mut(id) else { return };
        client.session.apply_settings(&self.context.setup.settings);
        if client.connection().is_none() {
            self.sessions.watch_expiry(id, &mut self.context);
        }
        self.queue_limit().review(Holder::Session(id));
    }
}
