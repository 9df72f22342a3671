//! The body of a sync request. Faults are found in EMQX's order and told in its words.

use std::time::Duration;

use ringmq_codec::{PropertyId, PropertyList};
use ringmq_model::{MessageRef, MqttSettings, Period, SyncRequest};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::json::{self, Loose};
use crate::message::{
    self, PayloadEncoding, UserProperties, mqtt_text, optional, property_text, required,
};
use crate::{ApiError, SyncRequestSettings};

const REQUEST_ID_SIZE_MAX: usize = 128;
/// Every waiting request keeps its properties, and `max_payload_size` does not count them.
const USER_PROPERTIES_SIZE_MAX: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncRequestBody<'a> {
    /// One deadline for delivery and reply, such as `5s`.
    #[serde(borrow)]
    #[schemars(with = "Option<String>")]
    timeout: Option<Loose<'a>>,
    /// Instead of answering 404, wait within the deadline for the device to subscribe.
    #[serde(borrow)]
    #[schemars(with = "Option<bool>")]
    wait_for_subscriber: Option<Loose<'a>>,
    #[serde(borrow)]
    #[schemars(with = "DeviceRequest")]
    request: Option<Loose<'a, DeviceRequest<'a>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DeviceRequest<'a> {
    /// One online client must subscribe to exactly this topic.
    #[serde(borrow)]
    #[schemars(with = "String")]
    topic: Option<Loose<'a>>,
    /// Where the device publishes its reply.
    #[serde(borrow)]
    #[schemars(with = "String")]
    response_topic: Option<Loose<'a>>,
    /// Sent as Correlation Data. At most 128 bytes.
    #[serde(borrow)]
    #[schemars(with = "String")]
    request_id: Option<Loose<'a>>,
    #[serde(borrow)]
    #[schemars(with = "Option<u8>", range(max = 2))]
    qos: Option<Loose<'a>>,
    #[serde(borrow)]
    #[schemars(with = "Option<PayloadEncoding>")]
    payload_encoding: Option<Loose<'a>>,
    #[serde(borrow)]
    #[schemars(with = "String")]
    payload: Option<Loose<'a>>,
    #[serde(borrow)]
    #[schemars(with = "Option<String>")]
    content_type: Option<Loose<'a>>,
    /// Deliver to this client through any matching subscription, and accept only its reply.
    #[serde(borrow)]
    #[schemars(with = "Option<String>")]
    client_id: Option<Loose<'a>>,
    user_properties: Option<UserProperties>,
}

/// Turns the body of a call into the request that a shard takes, or into its 400.
pub fn parse_sync_request(
    body: &[u8],
    settings: &SyncRequestSettings,
    limits: &MqttSettings,
) -> Result<SyncRequest, ApiError> {
    let body = serde_json::from_str::<Loose<'_, SyncRequestBody<'_>>>(json::text_of(body)?);
    let Loose::Object(body) = body.map_err(|error| json::refusal(&error, &error))? else {
        return refuse("Request body must be a JSON object.");
    };
    let Some(Loose::Object(mut request)) = body.request else {
        return refuse("request object is required.");
    };
    let topic = required(request.topic.take(), "request.topic")?;
    request_to(&topic, request, body.timeout, body.wait_for_subscriber, settings, limits)
        .map_err(|error| error.with_topic(&*topic))
}

fn refuse(message: &'static str) -> Result<SyncRequest, ApiError> {
    Err(ApiError::bad_request(message))
}

fn request_to(
    topic: &str,
    request: DeviceRequest<'_>,
    timeout: Option<Loose<'_>>,
    wait_for_subscriber: Option<Loose<'_>>,
    settings: &SyncRequestSettings,
    limits: &MqttSettings,
) -> Result<SyncRequest, ApiError> {
    let response_topic = required(request.response_topic, "request.response_topic")?;
    let payload = required(request.payload, "request.payload")?;
    let request_id = required(request.request_id, "request.request_id")?;
    let qos = message::qos(request.qos, "request.qos")?;
    let encoding = PayloadEncoding::read(request.payload_encoding, "request.payload_encoding")?;
    let content_type = optional(request.content_type, "request.content_type")?;
    let client_id = optional(request.client_id, "request.client_id")?;
    let wait_for_subscriber = message::flag(wait_for_subscriber, "wait_for_subscriber")?;
    let timeout = timeout_of(timeout, settings)?;

    let Some(payload) = encoding.decode(&payload) else {
        return refuse("request.payload must be valid base64 when payload_encoding is base64.");
    };
    if payload.len() > settings.max_payload_size.bytes() {
        return Err(ApiError::too_large("request.payload exceeds max_payload_size."));
    }
    message::check_topic(topic, limits)?;
    message::check_topic(&response_topic, limits)?;
    if request_id.len() > REQUEST_ID_SIZE_MAX {
        return refuse("request.request_id must be no longer than 128 bytes.");
    }
    if let Some(client_id) = &client_id
        && mqtt_text(client_id, "request.client_id")?.is_empty()
    {
        return refuse("request.client_id must not be empty.");
    }

    let mut properties = PropertyList::with_capacity(128);
    properties.bytes(
        PropertyId::ResponseTopic,
        property_text(&response_topic, "request.response_topic", limits)?,
    );
    properties.bytes(PropertyId::CorrelationData, &*request_id);
    if let Some(content_type) = &content_type {
        properties.bytes(
            PropertyId::ContentType,
            property_text(content_type, "request.content_type", limits)?,
        );
    }
    if let Some(user_properties) = &request.user_properties {
        user_properties.append_to(&mut properties, USER_PROPERTIES_SIZE_MAX, limits)?;
    }
    let (topic, properties) = (topic.as_bytes(), properties.as_properties());
    let message = MessageRef { topic, properties, payload: &payload, qos, ..MessageRef::default() };
    if !message::fits_a_packet(message, limits) {
        return Err(ApiError::too_large("The request exceeds mqtt.max_packet_size."));
    }
    Ok(SyncRequest {
        message: message.to_message(),
        client_id: client_id.map(Box::from),
        wait_for_subscriber,
        timeout,
        reply_size_max: settings.max_payload_size.bytes(),
        late_reply_grace: settings.late_reply_grace.0,
        mqtt3_responder: settings.mqtt3_responder,
    })
}

fn timeout_of(
    field: Option<Loose<'_>>,
    settings: &SyncRequestSettings,
) -> Result<Duration, ApiError> {
    let Some(field) = field else { return Ok(settings.default_timeout.0) };
    let text = field.into_text().unwrap_or_default();
    let fault = match text.parse::<Period>() {
        Ok(timeout) if !timeout.0.is_zero() && timeout <= settings.max_timeout => {
            return Ok(timeout.0);
        }
        Err(_) if text.parse::<i128>().is_err() => "timeout must be a valid duration.",
        _ => "timeout must be greater than 0 and no more than max_timeout.",
    };
    Err(ApiError::bad_request(fault))
}
