//! The calls under `/mqtt/retainer`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::Arc;

use ringmq_broker::Shard;
use ringmq_codec::topic;
use ringmq_model::{Gauge, Retained, ShardId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::listing::{self, Pager, STEPS_MAX};
use super::{Time, sync};
use crate::ApiError;
use crate::http::{Answer, Exchange, Reply};
use crate::message::Base64;

const PAYLOAD_SIZE_MAX: usize = 1 << 20;

type Cursor = Option<Box<[u8]>>;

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
    fn new(retained: &'a Retained) -> Self {
        let message = retained.message.view();
        let mut hasher = DefaultHasher::new();
        message.topic.hash(&mut hasher);
        Self {
            msgid: format!("{:016X}{:016X}", retained.published_at.0, hasher.finish()),
            topic: str::from_utf8(message.topic).unwrap_or_default(),
            qos: message.qos as u8,
            publish_at: Time(retained.published_at),
            from_clientid: &retained.author.client_id,
            from_username: retained.author.username.as_deref().unwrap_or_default(),
            payload: None,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct RetainedQuery {
    /// A topic filter.
    topic: Option<Arc<str>>,
}

fn step(shard: &Shard, filter: Option<&str>, after: Cursor) -> (Vec<Retained>, Cursor) {
    let mut found = Vec::new();
    let visit = |_: &[u8], retained: &Retained| {
        found.push(retained.clone());
        ControlFlow::Continue(())
    };
    let next = match filter {
        Some(filter) => {
            shard.retained().scan(filter.as_bytes(), after.as_deref(), STEPS_MAX, visit)
        }
        None => shard.retained().scan_all(after.as_deref(), STEPS_MAX, visit),
    };
    (found, next)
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
    let mut cursor = None;
    loop {
        let filter = filter.clone();
        let found;
        (found, cursor) = control
            .visit(ShardId::RETAINED_SHARD, move |shard| step(shard, filter.as_deref(), cursor))
            .await?;
        let flow = found
            .iter()
            .filter(|retained| !retained.message.view().has_expired(exchange.now()))
            .try_for_each(|retained| pager.offer(|| RetainedMessage::new(retained)));
        if flow.is_break() || cursor.is_none() {
            return pager.finish(total);
        }
    }
}

pub async fn delete_all(exchange: Exchange) -> Answer {
    let mut cursor = None;
    loop {
        let delete = move |shard: &mut Shard| {
            let (found, next) = step(shard, None, cursor);
            found.iter().for_each(|old| _ = shard.delete_retained(old.message.view().topic));
            next
        };
        cursor = exchange.control().visit(ShardId::RETAINED_SHARD, delete).await?;
        if cursor.is_none() {
            sync(exchange.control(), ShardId::RETAINED_SHARD).await?;
            return Ok(Reply::no_content());
        }
    }
}

pub async fn get(exchange: Exchange) -> Answer {
    let topic = exchange.parameter.clone();
    let look = move |shard: &mut Shard| shard.retained().get(topic.as_bytes()).cloned();
    let found = exchange.control().visit(ShardId::RETAINED_SHARD, look).await?;
    let found = found.filter(|retained| !retained.message.view().has_expired(exchange.now()));
    let retained = found.ok_or_else(missing)?;
    let payload = retained.message.view().payload;
    let payload = (payload.len() <= PAYLOAD_SIZE_MAX).then_some(Base64(payload));
    Ok(Reply::json(&RetainedMessage { payload, ..RetainedMessage::new(&retained) }))
}

pub async fn delete(exchange: Exchange) -> Answer {
    let topic = exchange.parameter.clone();
    let delete = move |shard: &mut Shard| shard.delete_retained(topic.as_bytes());
    if !exchange.control().visit(ShardId::RETAINED_SHARD, delete).await? {
        return Err(missing());
    }
    sync(exchange.control(), ShardId::RETAINED_SHARD).await?;
    Ok(Reply::no_content())
}
