//! `GET /subscriptions`

use ringmq_broker::Shard;
use ringmq_codec::topic;
use ringmq_matching::filter_matches;
use ringmq_model::{Gauge, SubscriptionInfo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::clients::at_home_at_length;
use super::listing::{self, Pager, ROWS_SIZE_MAX, passes};
use super::scan::{Row, Scan};
use crate::ApiError;
use crate::http::{Answer, Exchange, JsonList, json_work};
use crate::memory::Purpose;

#[derive(Serialize, JsonSchema)]
pub struct Subscription<'a> {
    clientid: &'a str,
    /// The topic filter, with any `$share/<group>/`.
    topic: &'a str,
    /// What follows the `?` of a subscription filter.
    #[serde(skip_serializing_if = "Option::is_none")]
    expression: Option<&'a str>,
    qos: u8,
    /// No Local
    nl: u8,
    /// Retain As Published
    rap: u8,
    /// Retain Handling
    rh: u8,
    node: &'a str,
    durable: bool,
}

impl<'a> Subscription<'a> {
    fn new(info: &'a SubscriptionInfo, node: &'a str) -> Self {
        let ((topic, expression), options) = (info.record.split(), info.record.options);
        Self {
            clientid: &info.client_id,
            topic,
            expression,
            qos: options.qos as u8,
            nl: options.no_local.into(),
            rap: options.retain_as_published.into(),
            rh: options.retain_handling as u8,
            node,
            durable: info.is_stored,
        }
    }

    /// Each row repeats the client id, so they can be far larger than what the broker holds.
    pub async fn all(
        exchange: &Exchange,
        infos: Vec<SubscriptionInfo>,
    ) -> Result<JsonList, ApiError> {
        let _infos = exchange.account.claim(size_of_val(&*infos), Purpose::Request)?;
        let mut list = JsonList::new(exchange);
        for info in &infos {
            list.push(&Subscription::new(info, exchange.node_name())).await?;
            if list.size() > ROWS_SIZE_MAX {
                let message =
                    "The subscriptions exceed 32 MiB. Page through /api/v5/subscriptions.";
                return Err(ApiError::too_large(message));
            }
        }
        Ok(list)
    }
}

impl Row for SubscriptionInfo {
    fn step(shard: &Shard, cursor: usize, count: usize, visit: impl FnMut(Self)) -> Option<usize> {
        shard.scan_subscriptions(cursor, count, visit)
    }

    fn text_size(&self) -> usize {
        self.client_id.len() + self.record.filter.len()
    }
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
pub struct SubscriptionQuery {
    clientid: Option<String>,
    /// Exactly this topic filter.
    topic: Option<String>,
    qos: Option<u8>,
    share_group: Option<String>,
    /// A topic name that the subscription's topic filter matches.
    match_topic: Option<String>,
    node: Option<String>,
    durable: Option<bool>,
}

impl SubscriptionQuery {
    fn matches(&self, info: &SubscriptionInfo) -> bool {
        let (whole, _) = info.record.split();
        let shared = whole.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
        let (group, filter) = shared.map_or((None, whole), |(group, filter)| (Some(group), filter));
        let matches = |topic: &String| filter_matches(filter.as_bytes(), topic.as_bytes());
        self.topic.as_deref().is_none_or(|topic| [whole, filter].contains(&topic))
            && self.match_topic.as_ref().is_none_or(matches)
            && passes(self.share_group.as_deref().map(Some), group)
            && passes(self.qos, info.record.options.qos as u8)
            && passes(self.durable, info.is_stored)
    }
}

pub async fn list(exchange: Exchange) -> Answer {
    let (query, mut pager) = (exchange.query::<SubscriptionQuery>()?, Pager::new(&exchange)?);
    let (control, node) = (exchange.control(), exchange.node_name());
    if let Some(topic) = &query.match_topic
        && (topic.starts_with("$share/") || topic::check_filter(topic).is_err())
    {
        return Err(ApiError::invalid_parameter("match_topic_invalid"));
    }
    if !passes(query.node.as_deref(), node) {
        return pager.finish(None);
    }
    let mut total = None;
    if query == SubscriptionQuery::default() {
        total = Some(listing::total(control, Gauge::Subscriptions).await?);
    }
    if let Some(client_id) = &query.clientid {
        let found = at_home_at_length(&exchange, client_id, |shard, id| shard.subscriptions_of(id));
        let found = found.await?.unwrap_or_default();
        let _found = exchange.account.claim(size_of_val(&*found), Purpose::Request)?;
        let mut infos = found.iter();
        while let Some(info) = infos.next().filter(|_| pager.wants_more()) {
            exchange.worker.local.spend(json_work(info.record.filter.len())).await;
            if query.matches(info) {
                pager.offer(|| Subscription::new(info, node)).await?;
            }
        }
    } else {
        let mut infos = Scan::new(&exchange, move |info| query.matches(info));
        while pager.wants_more()
            && let Some(info) = infos.next().await?
        {
            pager.offer(|| Subscription::new(&info, node)).await?;
        }
    }
    pager.finish(total)
}
