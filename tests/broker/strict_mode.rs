//! Text on which client libraries choke reaches no subscriber, by whichever way it comes.

use ringmq_codec::{PropertyId, ReasonCode};
use serde_json::{Value, json};

use crate::support::{Broker, Message, REQUEST};

const PUBLISH: &str = "/api/v5/publish";

fn messages() -> Vec<Message> {
    let plain = || Message::new("t", "x");
    let in_topics = ["t\u{1}", "t\u{7F}", "t\u{FFFF}"].map(|topic| Message::new(topic, "x"));
    let in_properties = [
        plain().user_property("key", "two\nlines"),
        plain().user_property("\u{FEFF}key", "value"),
        (0..=10_000).fold(plain(), |message, _| message.user_property("", "")),
        plain().with_bytes(PropertyId::ContentType, "text\u{85}"),
        plain().with_bytes(PropertyId::ResponseTopic, "reply\u{1}"),
    ];
    in_topics.into_iter().chain(in_properties).collect()
}

fn publications() -> [Value; 5] {
    let with = |properties| json!({"topic": "t", "payload": "x", "properties": properties});
    [
        json!({"topic": "t\u{1}", "payload": "x"}),
        with(json!({"user_properties": {"key": "two\nlines"}})),
        with(json!({"user_properties": {"key": vec![""; 10_001]}})),
        with(json!({"content_type": "text\u{85}"})),
        with(json!({"response_topic": "reply\u{FEFF}"})),
    ]
}

#[test]
fn such_text_is_refused_in_a_publish_in_a_will_and_over_http() {
    let broker = Broker::start();
    let mut reader = broker.connect("reader");
    reader.subscribe("#");
    for message in messages() {
        let mut client = broker.connect("client");
        client.send_message(&message);
        assert!(matches!(client.answer(), crate::support::Incoming::Disconnect(_)), "{message:?}");
        assert!(broker.client("heir").will(message).refusal().is_error());
    }
    for publication in publications() {
        assert_eq!(broker.http().post(PUBLISH, &publication).status, 400, "{publication}");
    }
    for (field, value) in [
        ("topic", json!("t\u{1}")),
        ("response_topic", json!("reply\u{7F}")),
        ("content_type", json!("text\r")),
        ("user_properties", json!({"key": "two\nlines"})),
    ] {
        let mut request =
            json!({"topic": "t", "response_topic": "r", "request_id": "1", "payload": "x"});
        request[field] = value;
        let response = broker.http().post(REQUEST, &json!({"request": request}));
        assert!(
            response.status == 400 && response.body.contains("mqtt.strict_mode"),
            "{response:?}"
        );
    }
    let binary = Message::new("t", "end").with_bytes(PropertyId::CorrelationData, [0, 1, 255]);
    assert_eq!(broker.connect("client").try_publish(binary), ReasonCode::SUCCESS);
    assert!(reader.receive_until_end().is_empty());
}

#[test]
fn without_strict_mode_it_is_delivered_and_what_was_stored_stays_when_the_mode_returns() {
    let broker = Broker::launcher().set("mqtt.strict_mode=false").start();
    crate::support::park(&broker.client("reader").persistent(), "#");
    let mut client = broker.connect("client");
    messages().into_iter().for_each(|message| client.publish(message));
    client.publish(Message::new("kept\u{1}", "x").retained());
    for publication in publications() {
        assert_eq!(broker.http().post(PUBLISH, &publication).status, 200, "{publication}");
    }

    let broker = broker.stop().set("mqtt.strict_mode=true").start();
    let mut reader = broker.client("reader").persistent().connect();
    for sent in messages() {
        let got = reader.receive();
        assert_eq!((got.topic, got.properties), (sent.topic, sent.properties));
    }
    broker.wait_for_log("example=\"kept\\u{1}\"");
    let path = "/api/v5/mqtt/retainer/message/kept%01";
    assert_eq!(broker.http().call("DELETE", path, "").status, 204);
}
