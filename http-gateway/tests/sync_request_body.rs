//! What the body of a sync request may hold, and the words for what it may not.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringmq_codec::{Frame, PACKET_SIZE_MAX, Packet, PropertyId, Publish, QoS, Version};
use ringmq_http_gateway::{SyncRequestSettings, parse_sync_request};
use ringmq_model::{MqttSettings, SyncRequest};
use serde_json::{Value, json};

fn parse(body: impl AsRef<[u8]>) -> Result<SyncRequest, String> {
    let (settings, limits) = (SyncRequestSettings::default(), MqttSettings::default());
    parse_sync_request(body.as_ref(), &settings, &limits).map_err(|error| {
        assert_eq!((error.status.as_u16(), error.code), (400, "BAD_REQUEST"));
        error.message.into()
    })
}

/// Parses a valid body with some fields replaced. A name is a path such as `request.qos`.
fn with(changes: &[(&str, Value)]) -> Result<SyncRequest, String> {
    let request = json!({"topic": "q", "response_topic": "a", "request_id": "1", "payload": "p"});
    let mut body = json!({ "request": request });
    for (path, value) in changes {
        *path.split('.').fold(&mut body, |object, name| &mut object[name]) = value.clone();
    }
    parse(body.to_string())
}

#[test]
fn each_fault_has_emqxs_message() {
    let topic = "Topic must be a valid MQTT topic name without wildcards.";
    let duration = "timeout must be a valid duration.";
    let range = "timeout must be greater than 0 and no more than max_timeout.";
    let qos = "request.qos must be 0, 1, or 2.";
    let encoding = "request.payload_encoding must be plain or base64.";
    let long_id = "request.request_id must be no longer than 128 bytes.";
    let cases = [
        ("request", json!([null, [], "x"]), "request object is required."),
        ("request.topic", json!([null]), "request.topic is required."),
        ("request.response_topic", json!([null]), "request.response_topic is required."),
        ("request.payload", json!([null]), "request.payload is required."),
        ("request.request_id", json!([null]), "request.request_id is required."),
        ("request.payload", json!([{}, [], 1.5, true]), "request.payload must be a string."),
        (
            "request.payload",
            json!(["x".repeat(65_537)]),
            "request.payload exceeds max_payload_size.",
        ),
        ("request.qos", json!([3, -1, 256, "3", "+1", 1.5, true]), qos),
        ("request.payload_encoding", json!(["hex", "BASE64", 1]), encoding),
        ("request.topic", json!(["", "a/+", "#", "a\0", "x".repeat(65_536)]), topic),
        ("request.response_topic", json!(["", "a/+", "#", "a\0", "x".repeat(65_536)]), topic),
        ("request.request_id", json!(["x".repeat(129), "é".repeat(65)]), long_id),
        ("timeout", json!(["", "soon", "5 s", "-5s", "1.5", 1.5, "1.s", "1.2.3s", {}]), duration),
        ("timeout", json!([0, -5, "-5", "0ms", "0.4ms", "60001ms", "9".repeat(30)]), range),
        ("wait_for_subscriber", json!(["yes", 1]), "wait_for_subscriber must be true or false."),
        ("request.client_id", json!([""]), "request.client_id must not be empty."),
    ];
    for (path, values, message) in cases {
        for value in values.as_array().unwrap() {
            assert_eq!(with(&[(path, value.clone())]).unwrap_err(), message, "{path}: {value}");
        }
    }
}

#[test]
fn the_body_must_be_one_json_object() {
    for body in ["", "{", "{} {}", "topic=a", &"[".repeat(100_000)] {
        assert_eq!(parse(body).unwrap_err(), "Invalid json message received");
    }
    assert_eq!(parse(b"{\"timeout\":\"\xff\"}").unwrap_err(), "Invalid json message received");
    for body in ["\"text\"", "[]", "null", "7"] {
        assert_eq!(parse(body).unwrap_err(), "Request body must be a JSON object.");
    }
    assert_eq!(parse("\u{feff} {}\r\n").unwrap_err(), "request object is required.");
}

#[test]
fn an_unknown_or_repeated_field_is_named() {
    assert!(with(&[("timeuot", json!("1s"))]).unwrap_err().contains("unknown field `timeuot`"));
    assert!(with(&[("request.retain", json!(true))]).unwrap_err().contains("`retain`"));
    assert!(parse(r#"{"timeout":1,"timeout":2}"#).unwrap_err().contains("`timeout`"));
}

#[test]
fn what_mqtt_cannot_carry_is_refused() {
    let long = "x".repeat(65_536);
    let name = "n".repeat(60_000);
    for (path, value, part) in [
        ("request.content_type", json!(long), "request.content_type"),
        ("request.content_type", json!("a\0"), "NUL"),
        ("request.client_id", json!(long), "request.client_id"),
        ("request.user_properties", json!({ &long: "v" }), "name of a user property"),
        ("request.user_properties", json!({ "k": ["v", long] }), "value of a user property"),
        ("request.user_properties", json!({ "k": {} }), "must be a string"),
        ("request.user_properties", json!("k=v"), "user_properties to be an object"),
        ("request.user_properties", json!({ name: vec![""; 2] }), "exceed 65536 bytes"),
        ("request.topic", json!("/".repeat(128)), "mqtt.max_topic_levels"),
        ("request.response_topic", json!("$SYS/brokers"), "$SYS/"),
    ] {
        let message = with(&[(path, value)]).unwrap_err();
        assert!(message.contains(part), "{path}: {message}");
    }
}

#[test]
fn values_may_be_spelled_in_emqxs_other_ways() {
    let request = with(&[
        ("timeout", json!(1500)),
        ("request.qos", json!("2")),
        ("request.request_id", json!(7)),
        ("request.payload", json!("")),
        ("request.content_type", json!(null)),
    ])
    .unwrap();
    let message = request.message.view();
    assert_eq!((request.timeout, message.qos), (Duration::from_millis(1500), QoS::ExactlyOnce));
    assert_eq!(message.properties.text(PropertyId::CorrelationData), Some("7"));
    assert_eq!(message.properties.text(PropertyId::ContentType), None);
    assert_eq!(with(&[("timeout", json!(null))]).unwrap().timeout, Duration::from_secs(10));
}

#[test]
fn limits_are_inclusive() {
    let request = with(&[
        ("timeout", json!("1m")),
        ("request.payload", json!("x".repeat(65_536))),
        ("request.request_id", json!("x".repeat(128))),
        ("request.response_topic", json!("x".repeat(65_535))),
    ]);
    assert_eq!(request.unwrap().message.view().payload.len(), 65_536);
}

#[test]
fn base64_is_padded_and_may_be_wrapped() {
    let decode = |text: &str| {
        with(&[("request.payload_encoding", json!("base64")), ("request.payload", json!(text))])
            .map(|request| request.message.view().payload.to_vec())
    };
    for text in ["AP8=", "AP\r\n 8\t=", "AP9="] {
        assert_eq!(decode(text), Ok(vec![0, 255]), "{text}");
    }
    for text in ["AP8", "not-base64", "A_8=", "AP8=AP8="] {
        let message = "request.payload must be valid base64 when payload_encoding is base64.";
        assert_eq!(decode(text).unwrap_err(), message, "{text}");
    }
}

#[test]
fn user_properties_keep_their_order_and_repeats() {
    let body = r#"{"request": {"topic": "q", "response_topic": "a", "request_id": "1",
        "payload": "", "user_properties": {"z": "1", "a": ["2", "3"], "n": 4}}}"#;
    let request = parse(body).unwrap();
    let pairs = request.message.view().properties.user_properties();
    let pairs: Vec<_> = pairs.map(|(name, value)| [name, value].concat()).collect();
    assert_eq!(pairs, [b"z1", b"a2", b"a3", b"n4"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn what_is_accepted_decodes_as_a_publish(texts in ["[a/é$ \\x00\\x01+#]{0,2}"; 5]) {
        let [topic, response_topic, content_type, name, value] = texts;
        let request = with(&[
            ("request.topic", json!(topic)),
            ("request.response_topic", json!(response_topic)),
            ("request.content_type", json!(content_type)),
            ("request.user_properties", json!({ name: value })),
        ]);
        if let Ok(request) = request {
            let message = request.message.view();
            let (topic, properties) = (message.topic, message.properties);
            let packet = Packet::Publish(Publish { topic, properties, ..Publish::default() });
            let bytes = packet.to_vec(Version::V5);
            let frame = Frame::first(&bytes, PACKET_SIZE_MAX).unwrap().unwrap();
            prop_assert_eq!(Packet::decode(frame, Version::V5), Ok(packet));
        }
    }
}
