//! What operators can read from a shard. Each call is bounded, so that none stalls it.

use std::sync::Arc;

use ringmq_model::{ClientInfo, Counter, Counters, Gauge, Gauges, MessageRef, SubscriptionInfo};

use super::Shard;
use crate::session::{Session, SessionId};

const FORMER_CLIENTS_MAX: usize = 4096;
/// Longer names are not remembered, which bounds the list's memory.
const FORMER_NAME_BYTES_MAX: usize = 512;

fn subscriptions(session: &Session) -> impl Iterator<Item = SubscriptionInfo> {
    session.subscriptions.iter().map(|record| SubscriptionInfo {
        client_id: Arc::clone(&session.client_id),
        is_stored: session.queue.is_some(),
        record: record.clone(),
    })
}

impl Shard {
    pub fn counters(&self) -> Counters {
        let mut counters = self.commons.counters.clone();
        // The publish path counts each message once, under one or the other.
        counters[Counter::Published] += self.commons.counters[Counter::NoSubscribers];
        counters
    }

    pub fn gauges(&self) -> Gauges {
        let mut gauges = Gauges::default();
        for (gauge, value) in [
            (Gauge::Connections, self.commons.connection_count),
            (Gauge::Sessions, self.sessions.len()),
            (Gauge::Topics, self.routes.local_count),
            (Gauge::Subscriptions, self.subscription_count),
            (Gauge::SharedSubscriptions, self.shared_subscription_count),
            (Gauge::Retained, self.retained().len()),
            (Gauge::QueuedBytes, self.commons.memory.used()),
            (Gauge::PendingResponses, self.requests.pending_count),
        ] {
            gauges[gauge] = value as u64;
        }
        gauges
    }

    /// Whether it holds nothing but retained messages, as it should once every session and every
    /// request has ended.
    pub fn is_vacant(&self) -> bool {
        self.sessions.len() == 0
            && self.routes.is_empty()
            && self.groups.is_empty()
            && self.requests.is_empty()
            && self.backlogs.is_empty()
            && self.fetches.is_empty()
            && self.herald.is_idle()
            && self.timers.next().is_none()
            && self.logins.next_token_end().is_none()
    }

    /// Start with a `cursor` of 0. Returns the cursor to go on with, or `None` at the end.
    pub fn scan_clients(
        &self,
        cursor: usize,
        steps_max: usize,
        mut visit: impl FnMut(ClientInfo),
    ) -> Option<usize> {
        self.sessions.scan(cursor, steps_max, |session| {
            visit(session.info());
            1
        })
    }

    /// Like [`Self::scan_clients`]. One client's subscriptions come together.
    pub fn scan_subscriptions(
        &self,
        cursor: usize,
        steps_max: usize,
        mut visit: impl FnMut(SubscriptionInfo),
    ) -> Option<usize> {
        self.sessions.scan(cursor, steps_max, |session| {
            subscriptions(session).for_each(&mut visit);
            1 + session.subscriptions.len()
        })
    }

    pub fn client(&self, client_id: &str) -> Option<ClientInfo> {
        Some(self.sessions[self.find_session(client_id)?].info())
    }

    pub fn subscriptions_of(&self, client_id: &str) -> Option<Vec<SubscriptionInfo>> {
        Some(subscriptions(&self.sessions[self.find_session(client_id)?]).collect())
    }

    /// Whether a subscription on any shard matches the message's topic.
    pub fn has_audience(&self, message: &MessageRef<'_>) -> bool {
        self.routes.matches(message).has_audience
    }

    /// The last state of a session that ended lately.
    pub fn former_client(&self, client_id: &str) -> Option<ClientInfo> {
        self.former_clients.iter().rfind(|info| *info.client_id == *client_id).cloned()
    }

    pub(super) fn remember_former_client(&mut self, id: SessionId) {
        let info = self.sessions[id].info();
        if info.client_id.len() + info.username.as_deref().map_or(0, str::len)
            <= FORMER_NAME_BYTES_MAX
        {
            if self.former_clients.len() == FORMER_CLIENTS_MAX {
                self.former_clients.pop_front();
            }
            self.former_clients.push_back(info);
        }
    }
}
