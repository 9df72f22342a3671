//! How each outcome of a sync request reads in HTTP.

use hyper::StatusCode;
use ringmq_codec::PropertyId;
use ringmq_model::{Message, Outcome, SyncRequest, Undeliverable};
use schemars::JsonSchema;
use serde::Serialize;

use crate::ApiError;
use crate::http::{Answer, Reply};
use crate::memory::{Account, Purpose};
use crate::message::{Base64, PayloadEncoding, UserProperties};
use crate::refusals::Refusal;

#[derive(Serialize, JsonSchema)]
pub struct Answered<'a> {
    /// Always `OK`, as is `message`.
    code: &'static str,
    message: &'static str,
    response: DeviceReply<'a>,
}

#[derive(Serialize, JsonSchema)]
struct DeviceReply<'a> {
    topic: &'a str,
    request_id: &'a str,
    /// Always `base64`.
    payload_encoding: PayloadEncoding,
    payload: Base64<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_properties: Option<UserProperties>,
}

pub fn answer(request: &SyncRequest, outcome: Outcome, account: &Account) -> Answer {
    let error = match outcome {
        Outcome::Reply(reply) => {
            let reply = answered(request, &reply);
            match account.check_room(reply.size(), Purpose::Response) {
                // A small one takes no more than the call gives back.
                Err(full) if reply.size() > super::CALL_SIZE => {
                    let key = full.key();
                    let message =
                        format!("The device replied, but {key} had no room for the reply.");
                    ApiError::unavailable(message).refused_as(Refusal::MemoryFull)
                }
                _ => return Ok(reply),
            }
        }
        Outcome::ReplyTooLarge => {
            ApiError::too_large("MQTT response payload exceeds max_payload_size.")
        }
        Outcome::NoSubscribers => ApiError::new(
            StatusCode::NOT_FOUND,
            "NO_SUBSCRIBERS",
            "No exact subscriber is online for the request topic.",
        ),
        Outcome::Conflict => ApiError::new(
            StatusCode::CONFLICT,
            "CONFLICT",
            "The request topic has a shared subscription or more than one exact subscriber.",
        ),
        Outcome::Timeout(progress) => ApiError::new(
            StatusCode::GATEWAY_TIMEOUT,
            "TIMEOUT",
            "Timed out waiting for a matching MQTT response.",
        )
        .with_delivery(progress),
        Outcome::Undeliverable(cause @ Undeliverable::Left) => {
            ApiError::unavailable(explain(cause))
        }
        Outcome::Undeliverable(cause) => {
            ApiError::unavailable(explain(cause)).refused_as(Refusal::Undeliverable)
        }
        Outcome::Stopping => ApiError::unavailable("Sync request service is stopping."),
        Outcome::Done | Outcome::StoreFull | Outcome::QueueFull | Outcome::MemoryFull => {
            ApiError::internal("The shard gave no reply.")
        }
    };
    Err(error.with_topic(request.message.view().topic))
}

fn answered(request: &SyncRequest, reply: &Message) -> Reply {
    let size = 160 + request.message.view().properties.as_bytes().len() + reply.size() * 4 / 3;
    let reply = reply.view();
    let request_id = request.message.view().properties.text(PropertyId::CorrelationData);
    let response = DeviceReply {
        topic: str::from_utf8(reply.topic).unwrap_or_default(),
        request_id: request_id.unwrap_or_default(),
        payload_encoding: PayloadEncoding::Base64,
        payload: Base64(reply.payload),
        content_type: reply.properties.text(PropertyId::ContentType),
        user_properties: UserProperties::of(reply.properties),
    };
    Reply::json_of_size(&Answered { code: "OK", message: "OK", response }, size)
}

fn explain(cause: Undeliverable) -> &'static str {
    macro_rules! because {
        ($cause:literal) => {
            concat!("Failed to dispatch the request to the subscriber node. ", $cause)
        };
    }
    match cause {
        Undeliverable::QueueFull => because!("The subscriber's queue is full."),
        Undeliverable::PacketTooLarge => because!("It exceeds the subscriber's packet size."),
        Undeliverable::NotAuthorized => because!("The subscriber may not read the topic."),
        Undeliverable::Left => because!("The subscriber left before it was sent."),
        Undeliverable::Rejected => because!("The subscriber rejected it."),
    }
}
