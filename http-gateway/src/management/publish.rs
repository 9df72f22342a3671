//! `POST /publish` and `POST /publish/bulk`. They answer when a PUBACK would leave.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::StatusCode;
use ringmq_codec::{PropertyId, PropertyList, ReasonCode};
use ringmq_model::{Call, Message, MessageRef, MqttSettings, Outcome, Timestamp};
use ringmq_runtime::Local;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::ApiError;
use crate::gateway::Worker;
use crate::http::json::{Items, Loose};
use crate::http::{Answer, Exchange, JsonList, Reply, json_work};
use crate::memory::{Charge, Purpose};
use crate::message::{self, PayloadEncoding, UserProperties, mqtt_text, property_text, required};
use crate::refusals::Refusal;

const SENDER: &str = "http_api";
const BULK_COUNT_MAX: usize = 10_000;
/// What a publish takes beside its message: its call, its place in the shard, and its receipt.
const CALL_SIZE: usize = 400;
/// About the microseconds in which a shard routes a small message.
const ROUTING_WORK: usize = 8;
const IMPLEMENTATION_SPECIFIC_ERROR: ReasonCode = ReasonCode(0x83);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Publication<'a> {
    #[serde(borrow)]
    #[schemars(with = "String")]
    topic: Option<Loose<'a>>,
    #[serde(borrow)]
    #[schemars(with = "String")]
    payload: Option<Loose<'a>>,
    #[serde(borrow, alias = "encoding")]
    #[schemars(with = "Option<PayloadEncoding>")]
    payload_encoding: Option<Loose<'a>>,
    #[serde(borrow)]
    #[schemars(with = "Option<u8>", range(max = 2))]
    qos: Option<Loose<'a>>,
    retain: Option<bool>,
    properties: Option<Box<PublicationProperties>>,
    /// Ignored, as in EMQX.
    #[serde(rename = "clientid")]
    #[schemars(with = "Option<String>")]
    _client_id: Option<IgnoredAny>,
}

/// What a caller gave as a message.
type Item<'a> = Loose<'a, Publication<'a>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct PublicationProperties {
    #[schemars(range(max = 1))]
    payload_format_indicator: Option<u8>,
    /// In seconds.
    message_expiry_interval: Option<u32>,
    response_topic: Option<String>,
    correlation_data: Option<String>,
    content_type: Option<String>,
    user_properties: Option<UserProperties>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Receipt {
    Delivered { id: String },
    Undelivered { reason_code: u8, message: &'static str },
}

/// The answer to a message that cannot be published. Some have MQTT's shape in EMQX.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the two shapes of an `ApiError`")]
pub enum Rejection {
    Malformed(ApiError),
    Refused(Receipt),
}

fn undelivered(code: ReasonCode, message: &'static str) -> Receipt {
    Receipt::Undelivered { reason_code: code.0, message }
}

fn refused(code: ReasonCode, message: &'static str) -> ApiError {
    ApiError::bad_request(message).with_reason_code(code)
}

impl PublicationProperties {
    fn encode(&self, limits: &MqttSettings) -> Result<PropertyList, ApiError> {
        let mut list = PropertyList::default();
        match self.payload_format_indicator {
            Some(2..) => {
                return Err(ApiError::bad_request("payload_format_indicator must be 0 or 1."));
            }
            Some(format) => _ = list.integer(PropertyId::PayloadFormatIndicator, format.into()),
            None => {}
        }
        if let Some(topic) = &self.response_topic {
            message::check_topic(topic, limits)?;
            list.bytes(PropertyId::ResponseTopic, property_text(topic, "response_topic", limits)?);
        }
        if let Some(data) = &self.correlation_data {
            list.bytes(PropertyId::CorrelationData, mqtt_text(data, "correlation_data")?);
        }
        if let Some(text) = &self.content_type {
            list.bytes(PropertyId::ContentType, property_text(text, "content_type", limits)?);
        }
        if let Some(user_properties) = &self.user_properties {
            user_properties.append_to(&mut list, limits.max_packet_size.bytes(), limits)?;
        }
        Ok(list)
    }
}

fn message_of(item: Item<'_>, limits: &MqttSettings, now: Timestamp) -> Result<Message, ApiError> {
    let Loose::Object(mut item) = item else {
        return Err(ApiError::bad_request("A message must be a JSON object."));
    };
    let topic = required(item.topic.take(), "topic")?;
    message_to(&topic, item, limits, now).map_err(|error| error.with_topic(&*topic))
}

fn message_to(
    topic: &str,
    item: Publication<'_>,
    limits: &MqttSettings,
    now: Timestamp,
) -> Result<Message, ApiError> {
    let payload = required(item.payload, "payload")?;
    let qos = message::qos(item.qos, "qos")?;
    let payload = PayloadEncoding::read(item.payload_encoding, "payload_encoding")?
        .decode(&payload)
        .ok_or(refused(IMPLEMENTATION_SPECIFIC_ERROR, "decode_base64_payload_failed"))?;
    message::check_topic(topic, limits)
        .map_err(|_| refused(ReasonCode::TOPIC_NAME_INVALID, "topic_name_invalid"))?;
    let properties = item.properties.map_or_else(Default::default, |boxed| *boxed);
    let list = properties.encode(limits)?;
    let message = MessageRef {
        topic: topic.as_bytes(),
        properties: list.as_properties(),
        payload: &payload,
        qos,
        retain: item.retain.unwrap_or(false),
        expires_at: properties.message_expiry_interval.map(|seconds| now.plus_seconds(seconds)),
    };
    if !message::fits_a_packet(message, limits) {
        return Err(
            refused(ReasonCode::QUOTA_EXCEEDED, "packet_too_large").refused_as(Refusal::TooLarge)
        );
    }
    Ok(message.to_message())
}

/// A User Property's name is written again for each of its values, so messages can be hundreds of
/// times larger than their JSON. `http.max_body_size` bounds them all together.
async fn messages_of(exchange: &Exchange, charge: &mut Charge) -> Result<Vec<Message>, ApiError> {
    let (options, mut items) = (&exchange.gateway().options, Items::of(&exchange.body)?);
    let (mut messages, mut size) = (Vec::new(), 0);
    while let Some((item, text_size)) = items.read()? {
        if messages.len() == BULK_COUNT_MAX {
            return Err(ApiError::too_large("A bulk publish holds at most 10000 messages."));
        }
        let message = message_of(item, &options.mqtt, exchange.now())?;
        size += message.size();
        if size > options.http.max_body_size.bytes() {
            let fault = "Once encoded, the messages together exceed http.max_body_size.";
            return Err(ApiError::too_large(fault));
        }
        charge.grow(message.size() + size_of::<Message>(), Purpose::Request)?;
        exchange.worker.local.spend(json_work(text_size) + json_work(message.size())).await;
        messages.push(message);
    }
    Ok(messages)
}

/// Submits at once, so that messages keep their order however the futures are awaited.
fn publish(exchange: &Exchange, message: Message) -> impl Future<Output = (StatusCode, Receipt)> {
    let Exchange { worker, peer, caller, .. } = exchange;
    let outcome = worker.local.call(Call::Publish { message: message.clone(), client_id: SENDER });
    async move {
        let (name, cause) = match outcome.await {
            Outcome::Done => return (StatusCode::OK, Receipt::Delivered { id: fresh_id(worker) }),
            Outcome::NoSubscribers => {
                let code = ReasonCode::NO_MATCHING_SUBSCRIBERS;
                return (StatusCode::ACCEPTED, undelivered(code, "no_matching_subscribers"));
            }
            Outcome::StoreFull => ("store_full", "The store is full."),
            Outcome::QueueFull => (
                "queue_full",
                "A queue that subscribes to it is at mqtt.max_mqueue_size. `ctl status` names it.",
            ),
            Outcome::MemoryFull => {
                ("memory_full", "It cannot be retained within limits.max_state_memory.")
            }
            _ => {
                let receipt = undelivered(IMPLEMENTATION_SPECIFIC_ERROR, "failed_to_dispatch");
                return (StatusCode::SERVICE_UNAVAILABLE, receipt);
            }
        };
        let topic = Some(message.view().topic);
        worker.note_refusal(Refusal::Undeliverable, *peer, *caller, topic, cause);
        (StatusCode::SERVICE_UNAVAILABLE, undelivered(ReasonCode::QUOTA_EXCEEDED, name))
    }
}

fn fresh_id(worker: &Worker) -> String {
    let count = worker.published_count.replace(worker.published_count.get() + 1);
    format!("{:014X}{:02X}{count:016X}", worker.local.clocks().steady.0, worker.local.shard().0)
}

pub async fn one(mut exchange: Exchange) -> Answer {
    let message = message_of(exchange.json()?, &exchange.gateway().options.mqtt, exchange.now())?;
    exchange.body = Default::default();
    let charge = exchange.account.claim(message.size() + CALL_SIZE, Purpose::Request)?;
    RunToEnd::new(exchange.worker.local.clone(), async move {
        let _charge = charge;
        let (status, receipt) = publish(&exchange, message).await;
        Ok(Reply::json(&receipt).with_status(status))
    })
    .await
}

/// One invalid message stops them all.
pub async fn many(mut exchange: Exchange) -> Answer {
    let mut charge = exchange.account.charge(0);
    let messages = messages_of(&exchange, &mut charge).await?;
    exchange.body = Default::default();
    charge.grow(messages.len() * CALL_SIZE, Purpose::Request)?;
    RunToEnd::new(exchange.worker.local.clone(), async move {
        let (_charge, mut calls) = (charge, Vec::with_capacity(messages.len()));
        for message in messages {
            exchange.worker.local.spend(ROUTING_WORK + message.size() / 1024).await;
            calls.push(publish(&exchange, message));
        }
        let (mut worst, mut receipts) = (StatusCode::OK, JsonList::new(&exchange));
        for call in calls {
            let (status, receipt) = call.await;
            worst = worst.max(status);
            receipts.push_claimed(&receipt).await;
        }
        Ok(receipts.into_reply().with_status(worst))
    })
    .await
}

/// Publishing that goes on as a task of its own if the caller hangs up. So a bulk is never cut
/// short, and messages stay charged for as long as the shard holds them.
struct RunToEnd {
    local: Local,
    work: Option<Pin<Box<dyn Future<Output = Answer>>>>,
}

impl RunToEnd {
    fn new(local: Local, work: impl Future<Output = Answer> + 'static) -> Self {
        Self { local, work: Some(Box::pin(work)) }
    }
}

impl Future for RunToEnd {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        let answer = ready!(self.work.as_mut().expect("it has not ended").as_mut().poll(context));
        self.work = None;
        Poll::Ready(answer)
    }
}

impl Drop for RunToEnd {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.local.spawn(async { drop(work.await) });
        }
    }
}
