//! Publishing through the API, and retained messages.

use ringmq_codec::{PropertyId, QoS};
use serde_json::{Value, json};

use crate::calls::{assert_fails, sample};
use crate::management_clients::{assert_includes, column};
use crate::support::{Broker, Message, Response, assert_contains, park, wait_for, wait_until};

const RETAINED: &str = "/api/v5/mqtt/retainer/messages";

fn publish(broker: &Broker, message: Value) -> Response {
    broker.http().post("/api/v5/publish", &message)
}

fn bulk(broker: &Broker, messages: impl IntoIterator<Item = Value>) -> Response {
    broker.http().post("/api/v5/publish/bulk", &Value::from_iter(messages))
}

#[test]
fn a_publish_carries_its_properties_and_says_whether_anyone_listens() {
    let broker = Broker::start();
    let message = json!({"topic": "t", "payload": "aGk=", "encoding": "base64", "qos": 1,
        "clientid": "ignored", "properties": {
            "payload_format_indicator": 1, "message_expiry_interval": 600, "response_topic": "r",
            "correlation_data": "c", "content_type": "text/plain", "user_properties": {"k": "v"}}});
    let unheard = publish(&broker, message.clone());
    let expected = json!({"reason_code": 16, "message": "no_matching_subscribers"});
    assert_eq!((unheard.status, unheard.json()), (202, expected));

    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("t");
    let heard = publish(&broker, message);
    assert_eq!((heard.status, heard.json()["id"].as_str().unwrap().len()), (200, 32));
    let got = subscriber.receive();
    assert_eq!((got.text(), got.qos), ("hi", QoS::AtLeastOnce));
    let texts = [PropertyId::ResponseTopic, PropertyId::CorrelationData, PropertyId::ContentType];
    assert_eq!(texts.map(|id| got.bytes(id).unwrap()), ["r", "c", "text/plain"].map(str::as_bytes));
    assert_eq!(got.integer(PropertyId::PayloadFormatIndicator), Some(1));
    assert!((1..=600).contains(&got.integer(PropertyId::MessageExpiryInterval).unwrap()));
    assert_eq!(got.properties.as_properties().user_properties().count(), 1);
}

#[test]
fn a_bad_message_is_refused_with_its_cause() {
    let broker = Broker::start();
    for (message, reason_code) in [
        (json!({"topic": "a/#", "payload": ""}), 144),
        (json!({"topic": "$SYS/brokers", "payload": ""}), 144),
        (json!({"topic": "t", "payload": "x".repeat(1 << 20)}), 151),
        (json!({"topic": "t", "payload": "!", "payload_encoding": "base64"}), 131),
    ] {
        let response = publish(&broker, message);
        assert_eq!((response.status, &response.json()["reason_code"]), (400, &json!(reason_code)));
    }
    let list = json!(["t", "", null, null, null, null, null]);
    assert_contains(
        &assert_fails(publish(&broker, list), 400, "BAD_REQUEST").to_string(),
        "object",
    );
    for (name, value, part) in [
        ("payload", json!(null), "payload is required"),
        ("qos", json!(3), "qos must be"),
        ("retain", json!("yes"), "retain"),
        ("retained", json!(true), "unknown field `retained`"),
        ("properties", json!({"content_type": "x".repeat(65_536)}), "content_type"),
        ("properties", json!({"response_topic": "#"}), "wildcards"),
        ("properties", json!({"payload_format_indicator": 2}), "0 or 1"),
    ] {
        let mut message = json!({"topic": "t", "payload": ""});
        message[name] = value;
        assert_contains(
            &assert_fails(publish(&broker, message), 400, "BAD_REQUEST").to_string(),
            part,
        );
    }
}

#[test]
fn a_bulk_keeps_its_order_and_one_bad_message_stops_it_all() {
    let broker = Broker::start();
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("t");
    let message = |topic: &str, payload: &str| json!({"topic": topic, "payload": payload});
    assert_eq!(bulk(&broker, [message("t", "never"), message("#", "")]).status, 400);
    assert_eq!(bulk(&broker, vec![message("t", "never"); 10_001]).status, 400);

    let payloads: Vec<_> = (0..500).map(|number| number.to_string()).collect();
    let mixed = payloads.iter().enumerate().map(|(index, payload)| {
        json!({"topic": "t", "payload": payload, "qos": index % 3, "retain": index % 7 == 0})
    });
    assert_eq!(bulk(&broker, mixed).status, 200);
    let partly = bulk(&broker, [message("unheard", ""), message("t", "end")]);
    assert_eq!((partly.status, &partly.json()[0]["reason_code"]), (202, &json!(16)));
    assert!(partly.json()[1]["id"].is_string());
    assert_eq!(subscriber.receive_until_end(), payloads);
    assert_eq!(bulk(&broker, []).json(), json!([]));
}

#[test]
fn what_the_api_accepted_for_a_stored_session_survives_a_crash() {
    let broker = Broker::start();
    park(&broker.client("subscriber").persistent(), "t");
    assert_eq!(publish(&broker, json!({"topic": "t", "payload": "kept", "qos": 1})).status, 200);
    let broker = broker.crash().start();
    assert_eq!(broker.client("subscriber").persistent().connect().receive().text(), "kept");
}

#[test]
fn a_full_store_refuses_a_publish_that_needs_it() {
    let broker =
        Broker::launcher().set("store.max_size=8MB").set("mqtt.max_mqueue_size=1GB").start();
    park(&broker.client("subscriber").persistent(), "t");
    let mut random = fastrand::Rng::with_seed(1);
    let refusal = wait_for("the store to fill", || {
        let payload: String = (0..200_000).map(|_| random.alphanumeric()).collect();
        let response = publish(&broker, json!({"topic": "t", "payload": payload, "qos": 1}));
        (response.status != 200).then_some(response)
    });
    let expected = json!({"reason_code": 151, "message": "store_full"});
    assert_eq!((refusal.status, refusal.json()), (503, expected));
    assert_eq!(broker.http().get("/readyz").status, 200);
}

#[test]
fn a_retained_message_is_shown_and_deleted_by_its_topic() {
    let broker = Broker::start();
    broker
        .client("author")
        .user("alice", "")
        .connect()
        .publish(Message::new("a/b", "hi").retained());
    let path = "/api/v5/mqtt/retainer/message/a%2Fb";
    assert_includes(
        &broker.http().get(path).json(),
        json!({"topic": "a/b", "qos": 1,
        "payload": "aGk=", "from_clientid": "author", "from_username": "alice"}),
    );
    assert_eq!(broker.http().call("DELETE", path, "").status, 204);
    let broker = broker.crash().start();
    for method in ["GET", "DELETE"] {
        assert_fails(broker.http().call(method, path, ""), 404, "NOT_FOUND");
    }
}

#[test]
fn retained_messages_are_paged_filtered_and_cleared() {
    let broker = Broker::start();
    let topics: Vec<_> = (0..1200).map(|number| format!("r/{number:04}/{}", number % 2)).collect();
    bulk(
        &broker,
        topics
            .iter()
            .map(|topic| json!({"topic": topic, "payload": "x", "qos": 1, "retain": true})),
    );
    let listed = |query: &str| column(&broker, &format!("mqtt/retainer/messages?{query}"), "topic");
    assert_eq!(listed("limit=700&page=2"), topics[700..]);
    assert_eq!(listed("limit=1000&topic=r/%2B/1").len(), 600);
    let page = broker.http().get(RETAINED).json();
    assert_eq!((&page["meta"]["count"], page["data"][0].get("payload")), (&json!(1200), None));
    assert_fails(broker.http().get(&format!("{RETAINED}?topic=a%23")), 400, "INVALID_PARAMETER");

    let properties = json!({"message_expiry_interval": 1});
    publish(
        &broker,
        json!({"topic": "brief", "payload": "x", "qos": 1, "retain": true, "properties": properties}),
    );
    wait_until("the message to expire", || listed("topic=brief").is_empty());

    assert_eq!(broker.http().call("DELETE", RETAINED, "").status, 204);
    assert_eq!(broker.crash().start().http().get(RETAINED).json()["meta"]["count"], 0);
}

#[test]
fn a_bulk_is_spread_over_many_turns_and_a_hang_up_does_not_cut_it_short() {
    let broker = Broker::launcher().shards(1).start();
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("t");
    let payloads = Vec::from_iter((0..9999).map(|number| number.to_string()).chain(["end".into()]));
    let messages = Value::from_iter(
        payloads.iter().map(|payload| json!({"topic": "t", "payload": payload, "retain": true})),
    );
    let call = broker.http().send("POST", "/api/v5/publish/bulk", &messages.to_string());
    assert_eq!(subscriber.receive().text(), "0");
    drop(call);
    assert_eq!(subscriber.receive_until_end(), payloads[1..9999]);
    // A turn makes at most one commit.
    wait_until("a commit for each slice", || sample(&broker, "store_commits_total") >= 50.0);
}

#[test]
fn a_bulk_names_its_bad_item_and_cannot_swell() {
    let broker = Broker::start();
    let fault = |response| assert_fails(response, 400, "BAD_REQUEST")["message"].to_string();
    let good = json!({"topic": "t", "payload": ""});
    let mistyped = json!({"topic": "t", "payload": "", "retain": 1});
    assert_contains(&fault(bulk(&broker, [good.clone(), mistyped])), "[1]: retain: invalid type");
    assert_contains(&fault(broker.http().post("/api/v5/publish/bulk", &good)), "JSON array");

    let with = |user_properties| json!({"topic": "t", "payload": "", "properties": {"user_properties": user_properties}});
    let megabyte = with(json!({"n".repeat(995): vec![""; 1000]}));
    assert_eq!(bulk(&broker, vec![megabyte.clone(); 4]).status, 202);
    assert_contains(&fault(bulk(&broker, vec![megabyte; 5])), "http.max_body_size");
    let countless = with(json!({"n": vec![""; 100_000]}));
    assert_contains(&fault(publish(&broker, countless)), "more than 16384 user properties");
}

#[test]
fn retained_messages_of_all_shards_are_found_and_listed_in_order() {
    let broker = Broker::start();
    let mut random = fastrand::Rng::with_seed(1);
    let mut topics = Vec::from_iter((0..3000).map(|number| {
        let length = if number % 100 == 0 { 20_000 } else { 8 };
        String::from_iter((0..length).map(|_| random.alphanumeric())) + ["/a", "/b"][number % 2]
    }));
    let retained = |topic| json!({"topic": topic, "payload": "x", "qos": 1, "retain": true});
    assert_eq!(bulk(&broker, topics.iter().map(retained)).status, 202);
    for topic in topics.split_off(2980) {
        let path = format!("/api/v5/mqtt/retainer/message/{}", topic.replace('/', "%2F"));
        assert_eq!(broker.http().get(&path).json()["topic"], topic);
        assert_eq!(broker.http().call("DELETE", &path, "").status, 204);
    }
    topics.sort();
    let listed = |query: &str| column(&broker, &format!("mqtt/retainer/messages?{query}"), "topic");
    assert_eq!(listed("limit=10000"), topics);
    assert_eq!(listed("limit=7&page=400"), topics[2793..2800]);
    topics.retain(|topic| topic.ends_with("/b"));
    assert_eq!(listed("limit=10000&topic=%2B/b"), topics);
}

#[test]
fn at_the_state_memory_limit_only_a_new_retained_message_is_refused() {
    let broker = Broker::launcher().set("limits.max_state_memory=1MB").start();
    let message = |number: usize, retain| json!({"topic": format!("t/{number}"), "payload": "x".repeat(20_000), "qos": 1, "retain": retain});
    let mut responses = (0..200).map(|number| publish(&broker, message(number, true)));
    let refusal = responses.find(|response| response.status != 202).expect("the limit is reached");
    let expected = json!({"reason_code": 151, "message": "memory_full"});
    assert_eq!((refusal.status, refusal.json()), (503, expected));
    broker.wait_for_log("cannot be retained within limits.max_state_memory");
    assert_eq!(publish(&broker, message(0, false)).status, 202);
    assert!((100_000.0..1_100_000.0).contains(&sample(&broker, "state_bytes")));

    assert_eq!(broker.http().call("DELETE", RETAINED, "").status, 204);
    wait_until("room again", || publish(&broker, message(0, true)).status == 202);
}
