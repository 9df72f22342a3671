//! What operators can read from a shard, or delete in it. Each call is bounded, so that none stalls it.

use std::sync::Arc;

use ringmq_matching::TopicMap;
use ringmq_model::{
    ClientInfo, Counter, Counters, Gauge, Gauges, GroupInfo, LargeQueue, Message, MessageRef,
    Retained, ShardId, SubscriptionInfo,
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
            (Gauge::StateBytes, self.context.state.used()),
            // Gauges are summed over the shards.
            (
                Gauge::Draining,
                (self.drain.is_some() && self.context.shard == ShardId::FIRST).into(),
            ),
            (Gauge::HeldWills, self.held_wills.len()),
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
            && !self.sessions.has_leftovers()
            && self.routes.is_empty()
            && self.groups.is_empty()
            && self.requests.is_empty()
            && !self.context.commit.has_readers()
            && self.loopback.is_empty()
            && self.context.input_bytes == 0
            && (self.context.state.used() == 0 || !self.retained().is_empty())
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
        cursor: usize,
        steps_max: usize,
        visit: impl FnMut(GroupInfo),
    ) -> Option<usize> {
        self.groups.scan(cursor, steps_max, self.context.now(), visit)
    }

    /// This shard's stored queues that hold at least half of their limit: the largest, up to 1,000.
    pub fn large_queues(&self) -> Vec<LargeQueue> {
        self.large_queues.list(1000, &self.sessions, &self.groups)
    }

    pub fn client(&self, client_id: &str) -> Option<ClientInfo> {
        Some(self.sessions.client(self.sessions.find(client_id, &self.context)?).info())
    }

    pub fn subscriptions_of(&self, client_id: &str) -> Option<Vec<SubscriptionInfo>> {
        Some(subscriptions(&self.sessions[self.sessions.find(client_id, &self.context)?]).collect())
    }

    /// Whether a subscription on any shard matches the message's topic.
    pub fn has_audience(&self, message: &MessageRef<'_>) -> bool {
        self.routes.has_audience(message)
    }

    /// The last state of a session that ended lately.
    pub fn former_client(&self, client_id: &str) -> Option<ClientInfo> {
        self.sessions.find_former(client_id).cloned()
    }

    /// The broker's name, version and uptime, as messages under `$SYS`.
    pub fn description(&self) -> impl Iterator<Item = Message> + use<> {
        sys_topics::description(&self.context)
    }

    /// The retained messages whose home is this shard. Some may have just expired.
    pub fn retained(&self) -> &TopicMap<Retained> {
        self.retained.messages()
    }

    /// At the topic's home. Subscribers are not told. Returns whether there was one.
    pub fn delete_retained(&mut self, topic: &[u8]) -> bool {
        self.retained.delete(topic, &mut self.context)
    }
}
