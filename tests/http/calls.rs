//! What the tests of sync requests share.

use std::io::BufReader;
use std::net::TcpStream;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ringmq_codec::{PropertyId, Version};
use serde_json::{Value, json};

pub use crate::support::REQUEST;
use crate::support::{Broker, Client, Message, Response, wait_until};

pub const SETTINGS: &str = "/api/v5/plugins/emqx_sync_request-0.1.2/config";
/// A timeout that a test waits out, long enough for a busy machine to deliver the request first.
pub const AFTER_DELIVERY: &str = "5s";

/// The body of a sync request. Its payload is its id, and its timeout is one that no test reaches.
#[derive(Clone)]
pub struct Ask(pub Value);

impl Ask {
    /// Its response topic is `<topic>/reply`.
    pub fn new(topic: &str, id: &str) -> Self {
        let reply = format!("{topic}/reply");
        let request =
            json!({"topic": topic, "response_topic": reply, "request_id": id, "payload": id});
        Self(json!({"timeout": "60s", "request": request}))
    }

    /// Sets a field of `request`.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0["request"][name] = value.into();
        self
    }

    pub fn timeout(mut self, timeout: &str) -> Self {
        self.0["timeout"] = timeout.into();
        self
    }

    pub fn patient(mut self) -> Self {
        self.0["wait_for_subscriber"] = true.into();
        self
    }

    pub fn send(&self, broker: &Broker) -> Waiting {
        Waiting(broker.http().send("POST", REQUEST, &self.0.to_string()))
    }

    pub fn call(&self, broker: &Broker) -> Response {
        self.send(broker).response()
    }
}

/// A call under way. Dropping it hangs up.
pub struct Waiting(pub BufReader<TcpStream>);

impl Waiting {
    pub fn response(mut self) -> Response {
        Response::read(&mut self.0)
    }

    /// The reply's payload.
    #[track_caller]
    pub fn reply(self) -> String {
        payload_of(&self.response().json())
    }
}

#[track_caller]
pub fn payload_of(answer: &Value) -> String {
    let payload = answer["response"]["payload"].as_str().unwrap_or_else(|| panic!("{answer}"));
    String::from_utf8(BASE64_STANDARD.decode(payload).unwrap()).unwrap()
}

/// A client that subscribes to the topic of its own name.
pub fn device(broker: &Broker, name: &str) -> Client {
    device_of(Version::V5, broker, name)
}

pub fn device_of(version: Version, broker: &Broker, name: &str) -> Client {
    let mut device = broker.client(name).version(version).connect();
    device.subscribe(name);
    device
}

/// What an MQTT 5 device answers to `request`.
pub fn reply_to(request: &Message, payload: impl AsRef<[u8]>) -> Message {
    let topic = str::from_utf8(request.bytes(PropertyId::ResponseTopic).unwrap()).unwrap();
    let id = request.bytes(PropertyId::CorrelationData).unwrap();
    Message::new(topic, payload).with_bytes(PropertyId::CorrelationData, id)
}

/// Answers the next request with its own payload.
pub fn echo(device: &mut Client) {
    let request = device.receive();
    device.publish(reply_to(&request, &request.payload).qos(0));
}

/// Checks a failure's status and code, and gives its body.
#[track_caller]
pub fn assert_fails(response: Response, status: u16, code: &str) -> Value {
    let body = response.json();
    assert_eq!((response.status, body["code"].as_str()), (status, Some(code)), "{body}");
    assert!(body["message"].is_string() && body.get("response").is_none(), "{body}");
    body
}

/// A series of Prometheus's page, by its name after `ringmq_`.
#[track_caller]
pub fn sample(broker: &Broker, series: &str) -> f64 {
    let (text, start) =
        (broker.http().get("/api/v5/prometheus/stats").body, format!("ringmq_{series} "));
    let value = text.lines().find_map(|line| line.strip_prefix(&start));
    value.unwrap_or_else(|| panic!("{series} is missing from:\n{text}")).parse().unwrap()
}

/// A counter or gauge of sync requests, by its name after `sync_request.`.
pub fn number(broker: &Broker, name: &str) -> u64 {
    let status = broker.http().get("/api/v5/plugin_api/emqx_sync_request/status").json();
    status[format!("sync_request.{name}")].as_u64().unwrap()
}

#[track_caller]
pub fn wait_for_inflight(broker: &Broker, count: u64) {
    wait_until(&format!("{count} calls in flight"), || {
        number(broker, "inflight_requests") == count
    });
    // A reading visits every shard, so after one more each has passed on its calls and hang-ups.
    number(broker, "inflight_requests");
}

/// Waits until both gauges are 0, then checks that exactly these calls were counted.
#[track_caller]
pub fn assert_settles(broker: &Broker, succeeded: u64, failures: &[(&str, u64)]) {
    wait_for_inflight(broker, 0);
    wait_until("no pending responses", || number(broker, "pending_responses") == 0);
    let failed: u64 = failures.iter().map(|(_, count)| count).sum();
    let sums = [("succeeded", succeeded), ("failed", failed), ("total", succeeded + failed)];
    for (name, count) in failures.iter().chain(&sums) {
        assert_eq!(number(broker, &format!("requests.{name}")), *count, "{name}");
    }
}
