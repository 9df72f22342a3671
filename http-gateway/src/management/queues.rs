//! `GET /shared_groups` and `GET /large_queues`

use std::sync::Arc;

use ringmq_broker::Shard;
use ringmq_model::{GroupInfo, LargeQueue, QueueOwner};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::listing::{Pager, Ranking, passes};
use super::scan::{Row, Scan};
use super::shards;
use crate::ApiError;
use crate::http::{Answer, Exchange};

/// A shared group and its queue.
#[derive(Serialize, JsonSchema)]
pub struct SharedGroup {
    /// As its members subscribe to it: `$share/<name>/<topic filter>`, with any expression.
    subscription: Arc<str>,
    members_cnt: usize,
    /// The members that are connected.
    online_cnt: usize,
    /// Messages that wait for a member, in memory or in the store.
    mqueue_len: u64,
    /// Messages that members have been given and have not acknowledged.
    inflight_cnt: usize,
    /// What the store holds for it, to within a few percent.
    stored_bytes: u64,
    /// How long the oldest message has waited. 0 if none waits.
    age_seconds: f64,
    /// While it has no member, the time until its messages are dropped.
    ends_in_seconds: Option<f64>,
}

impl From<GroupInfo> for SharedGroup {
    fn from(info: GroupInfo) -> Self {
        Self {
            subscription: info.subscription,
            members_cnt: info.member_count,
            online_cnt: info.online_count,
            mqueue_len: info.queue_len,
            inflight_cnt: info.inflight_count,
            stored_bytes: info.stored_bytes,
            age_seconds: info.age.as_secs_f64(),
            ends_in_seconds: info.ends_in.map(|time| time.as_secs_f64()),
        }
    }
}

impl Row for GroupInfo {
    fn step(shard: &Shard, cursor: usize, count: usize, visit: impl FnMut(Self)) -> Option<usize> {
        shard.scan_groups(cursor, count, visit)
    }

    fn text_size(&self) -> usize {
        self.subscription.len()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct GroupQuery {
    /// The name after `$share/`.
    share_group: Option<String>,
    /// Lists the groups with the most of this first. Only the first 1,000 can be reached.
    sort_by: Option<GroupOrder>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum GroupOrder {
    MqueueLen,
    StoredBytes,
    AgeSeconds,
}

impl GroupOrder {
    fn score(self, group: &GroupInfo) -> u64 {
        match self {
            Self::MqueueLen => group.queue_len,
            Self::StoredBytes => group.stored_bytes,
            Self::AgeSeconds => group.age.as_millis() as u64,
        }
    }

    async fn rank(
        self,
        mut groups: Scan<'_, GroupInfo>,
        mut ranking: Ranking<GroupInfo>,
    ) -> Result<Ranking<GroupInfo>, ApiError> {
        while let Some(group) = groups.next().await? {
            ranking.offer(self.score(&group), group);
        }
        Ok(ranking)
    }
}

pub async fn list_groups(exchange: Exchange) -> Answer {
    let (GroupQuery { share_group, sort_by }, mut pager) =
        (exchange.query()?, Pager::new(&exchange)?);
    let mut groups = Scan::new(&exchange, move |group: &GroupInfo| {
        passes(share_group.as_deref().map(Some), group.subscription.split('/').nth(1))
    });
    if let Some(order) = sort_by {
        let ranking = order.rank(groups, pager.ranking(&exchange)?).await?;
        return pager.finish_with(ranking, SharedGroup::from).await;
    }
    while pager.wants_more()
        && let Some(group) = groups.next().await?
    {
        pager.offer(|| SharedGroup::from(group)).await?;
    }
    pager.finish(None)
}

/// The groups for which the most messages wait.
pub async fn deepest_groups(
    exchange: &Exchange,
    count: usize,
) -> Result<Ranking<GroupInfo>, ApiError> {
    GroupOrder::MqueueLen.rank(Scan::new(exchange, |_| true), Ranking::new(exchange, count)?).await
}

/// A stored queue that holds at least half of `mqtt.max_mqueue_size`.
#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "LargeQueue")]
pub struct Queue {
    /// `session` or `group`.
    pub kind: &'static str,
    /// The session's client id, or the group's subscription.
    pub name: Arc<str>,
    pub stored_bytes: u64,
    /// Whether the publishes that it subscribes to are refused.
    pub refusing: bool,
}

impl From<LargeQueue> for Queue {
    fn from(LargeQueue { owner, bytes, is_refusing }: LargeQueue) -> Self {
        let (kind, name) = match owner {
            QueueOwner::Session(client_id) => ("session", client_id),
            QueueOwner::Group(subscription) => ("group", subscription),
        };
        Self { kind, name, stored_bytes: bytes, refusing: is_refusing }
    }
}

/// Those that refuse publishes come first, and then the largest.
pub async fn rank_large(
    exchange: &Exchange,
    mut ranking: Ranking<Queue>,
) -> Result<Ranking<Queue>, ApiError> {
    for shard in shards(exchange.control()) {
        for queue in exchange.visit_at_length(shard, |shard| shard.large_queues()).await? {
            ranking.offer(u64::from(queue.is_refusing) << 63 | queue.bytes, queue.into());
        }
    }
    Ok(ranking)
}

pub async fn list_large(exchange: Exchange) -> Answer {
    let pager = Pager::new(&exchange)?;
    let ranking = rank_large(&exchange, pager.ranking(&exchange)?).await?;
    pager.finish_with(ranking, |queue| queue).await
}
