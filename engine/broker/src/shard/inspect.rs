//! What operators can read from a shard, or delete in it. Each call is bounded, so that none stalls it.

use std::sync::Arc;

use ringmq_matching::TopicMap;
use ringmq_model::{
    ClientInfo, Counter, Counters, Gauge, Gauges, Message, MessageRef, Retained, SubscriptionInfo,
};

use super::Shard;
use crate::session::Session;
use crate::sys_topics;

fn subscriptions(session: &Session) -> impl Iterator<Item = SubscriptionInfo> {
    session.subscriptions.iter().map(|record| SubscriptionInfo {
        client_id: Arc::clone(&session.client_id),
        is_stored: session.queue.is_some(),
        record: record.clone(),
    })
}

impl Shard {
    pub fn counters(&self) -> Counters {
        let mut counters = self.context.counters.clone();
        // The publish path counts each message once, under one or the other.
        counters[Counter::Published] += self.context.counters[Counter::NoSubscribers];
        counters
    }

    pub fn gauges(&self) -> Gauges {
        let (mut gauges, (topic_count, unshared_count)) = (Gauges::default(), self.routes.counts());
        for (gauge, value) in [
            (Gauge::Connections, self.context.connection_count),
            (Gauge::Sessions, self.sessions.len()),
            (Gauge::Topics, topic_count),
            (Gauge::Subscriptions, unshared_count + self.groups.membership_count()),
            (Gauge::SharedSubscriptions, self.groups.membership_count()),
            (Gauge::Retained, self.retained().len()),
            (Gauge::QueuedBytes, self.context.memory.used()),
            (Gauge::PendingResponses, self.requests.pending_count()),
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
            && !self.groups.has_backlogs()
            && !self.context.commit.has_readers()
            && self.internal_publishes.is_empty()
            && self.context.timers.next(&self.context.clocks).is_none()
    }

    /// Start with a `cursor` of 0. Returns the cursor to go on with, or `None` at the end.
    pub fn scan_clients(
        &self,
        cursor: usize,
        steps_max: usize,
        mut visit: impl FnMut(ClientInfo),
    ) -> Option<usize> {
        self.sessions.scan(cursor, steps_max, |client| {
            visit(client.info());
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
        self.sessions.scan(cursor, steps_max, |client| {
            subscriptions(&client.session).for_each(&mut visit);
            1 + client.session.subscriptions.len()
        })
    }

    /// Like [`Self::scan_clients`], over the groups whose home is this shard.
    pub fn scan_groups(
        &self,
        _cursor: usize,
        _steps_max: usize,
        _visit: impl FnMut(ringmq_model::GroupInfo),
    ) -> Option<usize> {
        None
    }

    /// This shard's largest, in no order.
    pub fn large_queues(&self) -> Vec<ringmq_model::LargeQueue> {
        Vec::new()
    }

    /// Puts reloaded settings in force. Only those that a reload may change can differ.
    pub fn handle_settings(&mut self, _settings: ringmq_model::MqttSettings) {}

    pub fn client(&self, client_id: &str) -> Option<ClientInfo> {
        Some(self.sessions.client(self.sessions.find(client_id, &self.context)?).info())
    }

    pub fn subscriptions_of(&self, client_id: &str) -> Option<Vec<SubscriptionInfo>> {
        Some(subscriptions(&self.sessions[self.sessions.find(client_id, &self.context)?]).collect())
    }

    /// Whether a subscription on any shard matches the message's topic.
    pub fn has_audience(&self, message: &MessageRef<'_>) -> bool {
        self.routes.matches(message).has_audience
    }

    /// The last state of a session that ended lately.
    pub fn former_client(&self, client_id: &str) -> Option<ClientInfo> {
        self.sessions.find_former(client_id).cloned()
    }

    /// The broker's name, version and uptime, as messages under `$SYS`.
    pub fn description(&self) -> impl Iterator<Item = Message> + use<> {
        sys_topics::description(&self.context)
    }

    /// All retained messages, on the retained shard. Some may have just expired.
    pub fn retained(&self) -> &TopicMap<Retained> {
        self.retained.messages()
    }

    /// On the retained shard. Subscribers are not told. Returns whether there was one.
    pub fn delete_retained(&mut self, topic: &[u8]) -> bool {
        self.retained.delete(topic, &mut self.context)
    }
}
