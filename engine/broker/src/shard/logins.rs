//! Logins that stop holding: a token expires, or a reload takes a user or a right away.

use std::collections::BTreeSet;
use std::sync::Arc;

use ringmq_access::{Identity, Permissions, Policy};
use ringmq_model::{ConnectionId, Counter, WallTime};

use super::publish::may_publish;
use super::{Ending, Shard, TIMERS_PER_TURN};
use crate::session::SessionId;

pub(super) const WILL_DROPPED: &str = "dropped a will: the client may not publish to its topic";

#[derive(Default)]
pub(super) struct Logins {
    /// By the wall clock, which may be set at any time. The other timers do not follow it.
    token_ends: BTreeSet<(WallTime, SessionId)>,
}

impl Logins {
    pub fn watch_token(&mut self, id: SessionId, identity: &Identity) {
        self.token_ends.extend(identity.expires_at_ms().map(|at| (WallTime(at), id)));
    }

    pub fn unwatch_token(&mut self, id: SessionId, identity: &Identity) {
        identity.expires_at_ms().map(|at| self.token_ends.remove(&(WallTime(at), id)));
    }

    pub fn next_token_end(&self) -> Option<WallTime> {
        self.token_ends.first().map(|(at, _)| *at)
    }
}

impl Shard {
    #[inline]
    pub(super) fn expire_tokens(&mut self) {
        for _ in 0..TIMERS_PER_TURN {
            match self.logins.token_ends.first() {
                Some(&(at, id)) if at <= self.commons.clocks.wall => {
                    self.expel(id, Counter::TokensExpired, Ending::TOKEN_EXPIRED);
                }
                _ => return,
            }
        }
    }

    /// Applies reloaded credentials and ACLs to those who are already in.
    pub fn handle_policy(&mut self, policy: Arc<Policy>, has_certificate_users: bool) {
        (self.setup.policy, self.setup.has_certificate_users) = (policy, has_certificate_users);
        for id in self.sessions.ids() {
            self.review_connection(id);
            let Some(session) = self.sessions.get_mut(id).filter(|it| it.connection.is_none())
            else {
                continue;
            };
            // Its queue is judged again when it is sent.
            session.permissions = Permissions::default();
            let is_deleted = self.setup.is_deleted(session.owner.as_deref(), session.has_password);
            self.set_suspended(id, is_deleted);
        }
    }

    fn review_connection(&mut self, id: SessionId) {
        let (session, policy) = (&mut self.sessions[id], &self.setup.policy);
        let Some(connection) = &session.connection else { return };
        let is_admitted = policy.still_admits(&connection.identity);
        session.permissions = policy.permissions(&connection.identity, &session.client_id);
        let permissions = &session.permissions;
        if let Some(will) =
            session.will.take_if(|will| !may_publish(permissions, &will.message.view()))
        {
            let refused = session.refused(Some(will.message.view().topic));
            self.commons.note_refusal(Counter::RefusedNotAuthorized, refused, &WILL_DROPPED);
            session.save(&mut self.commons.journal);
        }
        if !is_admitted {
            self.expel(id, Counter::Revoked, Ending::REVOKED);
        }
    }

    /// Ends a connection that its listener no longer admits.
    pub fn handle_revoked(&mut self, connection: ConnectionId) {
        if let Some(id) = self.sessions.of_connection(connection) {
            self.expel(id, Counter::Revoked, Ending::REVOKED);
        }
    }

    fn expel(&mut self, id: SessionId, counter: Counter, ending: Ending) {
        let cause = format_args!("closed a connection: {}", ending.detail);
        self.commons.note_refusal(counter, self.sessions[id].refused(None), &cause);
        self.disconnect(id, ending);
    }
}
