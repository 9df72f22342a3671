//! The calls under `/mqtt/retainer`.

mod merge;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::Arc;

use merge::Merge;
use ringmq_broker::Shard;
use ringmq_codec::topic;
use ringmq_model::{Author, Gauge, Retained, ShardSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::listing::{self, Pager};
use super::{Time, sync};
use crate::ApiError;
use crate::http::{Answer, Exchange, Reply, json_work};
use crate::message::Base64;

const PAYLOAD_SIZE_MAX: usize = 1 << 20;
/// Messages that a shard deletes in one turn.
const DELETIONS_MAX: usize = 256;

/// What a listing shows of a message. It does not keep the payload alive.
struct Summary {
    topic: Box<[u8]>,
    qos: u8,
    author: Author,
    published_at: Time,
}

impl Summary {
    fn of(retained: &Retained) -> Self {
        let message = retained.message.view();
        Self {
            topic: message.topic.into(),
            qos: message.qos as u8,
            author: retained.author.clone(),
            published_at: Time(retained.published_at),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct RetainedMessage<'a> {
    msgid: String,
    topic: &'a str,
    qos: u8,
    publish_at: Time,
    from_clientid: &'a str,
    from_username: &'a str,
    /// In base64. Left out of listings, and above 1 MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<Base64<'a>>,
}

impl<'a> RetainedMessage<'a> {
    fn new(summary: &'a Summary) -> Self {
        let mut hasher = DefaultHasher::new();
        summary.topic.hash(&mut hasher);
        Self {
            msgid: format!("{:016X}{:016X}", summary.published_at.0.0, hasher.finish()),
            topic: str::from_utf8(&summary.topic).unwrap_or_default(),
            qos: summary.qos,
            publish_at: summary.published_at,
            from_clientid: &summary.author.client_id,
            from_username: summary.author.username.as_deref().unwrap_or_default(),
            payload: None,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct RetainedQuery {
    /// A topic filter.
    topic: Option<Arc<str>>,
}

fn missing() -> ApiError {
    ApiError::not_found("Viewed message doesn't exist")
}

pub async fn list(exchange: Exchange) -> Answer {
    let (RetainedQuery { topic: filter }, mut pager) = (exchange.query()?, Pager::new(&exchange)?);
    let control = exchange.control();
    let mut total = None;
    match &filter {
        Some(filter) => topic::check_filter(filter)
            .map_err(|_| ApiError::invalid_parameter("topic: not a valid topic filter"))?,
        None => total = Some(listing::total(control, Gauge::Retained).await?),
    }
    let mut messages = Merge::start(&exchange, filter).await?;
    while pager.wants_more()
        && let Some(summary) = messages.next().await?
    {
        pager.offer(|| RetainedMessage::new(&summary)).await?;
    }
    pager.finish(total)
}

pub async fn delete_all(exchange: Exchange) -> Answer {
    let shards = ShardSet::first(exchange.control().topology().shard_count());
    for shard in shards.iter() {
        let mut cursor = None;
        loop {
            cursor = exchange.visit_at_length(shard, |shard| delete_some(shard, cursor)).await?;
            if cursor.is_none() {
                break;
            }
        }
    }
    sync(exchange.control(), shards).await?;
    Ok(Reply::no_content())
}

/// Gives the cursor to go on from.
fn delete_some(shard: &mut Shard, after: Option<Box<[u8]>>) -> Option<Box<[u8]>> {
    let mut doomed = Vec::new();
    let next = shard.retained().scan_all(after.as_deref(), DELETIONS_MAX, |_, retained| {
        doomed.push(retained.message.clone());
        ControlFlow::Continue(())
    });
    doomed.iter().for_each(|message| _ = shard.delete_retained(message.view().topic));
    next
}

pub async fn get(exchange: Exchange) -> Answer {
    let (control, topic) = (exchange.control(), exchange.parameter.clone());
    let home = control.topology().home_of_topic(topic.as_bytes());
    let look = move |shard: &mut Shard| shard.retained().get(topic.as_bytes()).cloned();
    let found = control.visit(home, look).await?;
    let found = found.filter(|retained| !retained.message.view().has_expired(exchange.now()));
    let retained = found.ok_or_else(missing)?;
    let payload = Some(retained.message.view().payload).filter(|it| it.len() <= PAYLOAD_SIZE_MAX);
    let size = payload.map_or(0, <[u8]>::len) * 4 / 3 + retained.message.view().topic.len() + 512;
    exchange.worker.local.spend(json_work(size)).await;
    let summary = Summary::of(&retained);
    let row = RetainedMessage { payload: payload.map(Base64), ..RetainedMessage::new(&summary) };
    Ok(Reply::json_of_size(&row, size))
}

pub async fn delete(exchange: Exchange) -> Answer {
    let (control, topic) = (exchange.control(), exchange.parameter.clone());
    let home = control.topology().home_of_topic(topic.as_bytes());
    if !control.visit(home, move |shard| shard.delete_retained(topic.as_bytes())).await? {
        return Err(missing());
    }
    sync(control, home.into()).await?;
    Ok(Reply::no_content())
}
