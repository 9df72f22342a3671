//! Sync requests to MQTT 5 devices.

use ringmq_codec::{Ack, AckKind, Packet, PropertyId, QoS, ReasonCode};
use rustix::process::Signal;
use serde_json::json;

use crate::calls::*;
use crate::support::{Broker, Incoming, Message, assert_contains, park};

/// Enough client ids that each shard is likely to hold some.
fn names(prefix: &str) -> impl Iterator<Item = String> {
    (0..12).map(move |number| format!("{prefix}{number}"))
}

#[test]
fn the_documented_request_gets_the_documented_answer() {
    let broker = Broker::start();
    let mut device = device(&broker, "devices/1001/request");
    let call = Ask(json!({"timeout": "5s", "request": {
        "topic": "devices/1001/request", "response_topic": "devices/1001/response",
        "request_id": "request-id-1", "qos": 0, "payload_encoding": "plain",
        "payload": "{\"cmd\":\"reboot\"}", "content_type": "application/json"}}))
    .send(&broker);
    let request = device.receive();
    assert_eq!((request.text(), request.retain), ("{\"cmd\":\"reboot\"}", false));
    assert_eq!(request.bytes(PropertyId::ContentType), Some(&b"application/json"[..]));
    assert_eq!(request.bytes(PropertyId::CorrelationData), Some(&b"request-id-1"[..]));
    let reply = reply_to(&request, "{\"result\":\"ok\"}");
    device.publish(reply.with_bytes(PropertyId::ContentType, "application/json"));

    let response = call.response();
    let expected = json!({"code": "OK", "message": "OK", "response": {
        "topic": "devices/1001/response", "request_id": "request-id-1", "payload_encoding": "base64",
        "payload": "eyJyZXN1bHQiOiJvayJ9", "content_type": "application/json"}});
    assert_eq!((response.status, response.json()), (200, expected));
    assert_settles(&broker, 1, &[]);
}

#[test]
fn binary_payloads_and_user_properties_pass_both_ways() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let ask = Ask::new("d", "\"é\n").with("payload_encoding", "base64").with("payload", "AP8=");
    let call = ask.with("user_properties", json!({"unit": "C"})).send(&broker);
    let request = device.receive();
    assert_eq!(
        (&request.payload[..], request.bytes(PropertyId::ContentType)),
        (&[0, 255][..], None)
    );
    let properties: Vec<_> = request.properties.as_properties().user_properties().collect();
    assert_eq!(properties, [(&b"unit"[..], &b"C"[..])]);
    let reply = reply_to(&request, [255, 0]).user_property("a", "1").user_property("b", "2");
    device.publish(reply.user_property("a", "3"));
    let expected = json!({"topic": "d/reply", "request_id": "\"é\n", "payload_encoding": "base64",
        "payload": "/wA=", "user_properties": {"a": ["1", "3"], "b": "2"}});
    assert_eq!(call.response().json()["response"], expected);
}

#[test]
fn the_qos_is_the_lower_of_the_requests_and_the_subscriptions() {
    let broker = Broker::start();
    let mut device = broker.connect("d");
    for (granted, asked) in (0..3).flat_map(|granted| (0..3).map(move |asked| (granted, asked))) {
        device.subscribe_with("d", QoS::from_level(granted).unwrap().into());
        let call = Ask::new("d", "1").with("qos", asked).send(&broker);
        let request = device.receive();
        assert_eq!(request.qos as u8, granted.min(asked));
        device.publish(reply_to(&request, "done").qos(asked));
        assert_eq!(call.reply(), "done");
    }
}

#[test]
fn wildcard_subscribers_see_the_reply_but_not_the_request() {
    let broker = Broker::start();
    let mut observer = broker.connect("observer");
    observer.subscribe("d/#");
    let refusal = assert_fails(Ask::new("d", "1").call(&broker), 404, "NO_SUBSCRIBERS");
    assert_eq!(refusal["message"], "No exact subscriber is online for the request topic.");

    let mut device = device(&broker, "d");
    let call = Ask::new("d", "2").send(&broker);
    echo(&mut device);
    assert_eq!(call.reply(), "2");
    assert_eq!(observer.receive().topic, "d/reply");
    assert_settles(&broker, 1, &[("no_subscribers", 1)]);
}

#[test]
fn a_second_exact_subscriber_on_any_shard_is_a_conflict_and_nobody_gets_the_request() {
    let broker = Broker::start();
    let mut first = device(&broker, "d");
    for name in names("second") {
        let mut second = broker.connect(&name);
        second.subscribe("d");
        assert_fails(Ask::new("d", "1").call(&broker), 409, "CONFLICT");
        assert_eq!((first.take_arrived(), second.take_arrived()), (vec![], vec![]));
        second.unsubscribe("d");
    }
    assert_settles(&broker, 0, &[("conflict", 12)]);
}

#[test]
fn only_a_shared_subscription_on_exactly_the_topic_is_a_conflict() {
    let broker = Broker::start();
    let mut member = broker.connect("member");
    member.subscribe("$share/g/d");
    assert_fails(Ask::new("d", "1").call(&broker), 409, "CONFLICT");
    let mut device = device(&broker, "d");
    assert_fails(Ask::new("d", "2").call(&broker), 409, "CONFLICT");

    member.unsubscribe("$share/g/d");
    member.subscribe("$share/g/+");
    let call = Ask::new("d", "3").send(&broker);
    echo(&mut device);
    assert_eq!((call.reply().as_str(), member.take_arrived()), ("3", vec![]));
}

#[test]
fn offline_sessions_and_subscriptions_with_an_expression_are_not_receivers() {
    let broker = Broker::launcher().set("mqtt.subscription_message_filter=enable").start();
    for name in names("away") {
        park(&broker.client(&name).persistent(), "d");
    }
    let mut filtered = broker.connect("filtered");
    filtered.subscribe("d?a=1");
    let ask = Ask::new("d", "1").with("qos", 1).with("user_properties", json!({"a": "1"}));
    assert_fails(ask.call(&broker), 404, "NO_SUBSCRIBERS");

    let mut device = device(&broker, "d");
    let call = ask.send(&broker);
    echo(&mut device);
    assert_eq!((call.reply().as_str(), filtered.take_arrived()), ("1", vec![]));
    assert_eq!(broker.client("away0").persistent().connect().take_arrived(), []);
}

#[test]
fn any_client_on_any_shard_may_answer_on_a_fresh_response_topic() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    for name in names("responder") {
        let mut responder = broker.connect(&name);
        let call = Ask::new("d", "1").with("response_topic", format!("r/{name}")).send(&broker);
        responder.publish(reply_to(&device.receive(), &name));
        assert_eq!(call.reply(), name);
    }
    assert_settles(&broker, 12, &[]);
}

#[test]
fn a_reply_needs_the_response_topic_and_the_correlation_data_and_the_first_wins() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let correlated =
        |topic, id: &str| Message::new(topic, "wrong").with_bytes(PropertyId::CorrelationData, id);
    device.publish(correlated("d/reply", "1").retained());
    let call = Ask::new("d", "1").send(&broker);
    let request = device.receive();
    device.publish(Message::new("d/reply", "uncorrelated"));
    device.publish(correlated("d/reply", "2"));
    device.publish(correlated("d/other", "1"));
    device.publish(reply_to(&request, "first"));
    device.publish(reply_to(&request, "second"));
    assert_eq!(call.reply(), "first");
}

#[test]
fn with_equal_ids_a_device_completes_its_own_oldest_request() {
    let broker = Broker::start();
    let mut rounds: Vec<_> = names("d")
        .map(|name| {
            let mut device = device(&broker, &name);
            let ask = Ask::new(&name, "same").with("response_topic", "replies");
            let calls = [(); 2].map(|()| (ask.send(&broker), device.receive()));
            (name, device, calls)
        })
        .collect();
    while let Some((name, mut device, calls)) = rounds.pop() {
        for (index, (call, request)) in calls.into_iter().enumerate() {
            device.publish(reply_to(&request, format!("{name} {index}")));
            assert_eq!(call.reply(), format!("{name} {index}"));
        }
    }
}

#[test]
fn a_timeout_says_how_far_the_request_got() {
    let broker = Broker::start();
    let delivery = |call: Waiting| assert_fails(call.response(), 504, "TIMEOUT")["delivery"].take();
    assert_eq!(delivery(Ask::new("d", "1").patient().timeout("50ms").send(&broker)), "not_sent");

    let mut device = device(&broker, "d");
    let ask = Ask::new("d", "2").with("qos", 1).timeout(AFTER_DELIVERY);
    let sent = ask.send(&broker);
    assert_eq!(device.receive_unacknowledged().text(), "2");
    let acknowledged = ask.send(&broker);
    device.receive();
    assert_eq!([delivery(sent), delivery(acknowledged)], ["sent", "acknowledged"]);
    assert_settles(&broker, 0, &[("timeout", 3)]);
}

#[test]
fn a_queued_request_is_not_sent_after_its_deadline_or_a_hang_up() {
    let broker = Broker::start();
    let mut device = broker.client("d").with_integer(PropertyId::ReceiveMaximum, 1).connect();
    device.subscribe("d");
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("d", "fills the window"));
    let blocker = device.receive_unacknowledged();

    let late = Ask::new("d", "late").with("qos", 1).timeout("100ms").call(&broker);
    assert_eq!(assert_fails(late, 504, "TIMEOUT")["delivery"], "not_sent");
    let abandoned = Ask::new("d", "abandoned").with("qos", 1).send(&broker);
    wait_for_inflight(&broker, 1);
    drop(abandoned);
    assert_settles(&broker, 0, &[("timeout", 2)]);

    device.acknowledge(&blocker);
    publisher.publish(Message::new("d", "end"));
    assert_eq!(device.receive_until_end(), [""; 0]);
}

#[test]
fn an_ended_request_is_not_resent_on_resume_and_qos_2_is_released() {
    let broker = Broker::start();
    let login = broker.client("d").persistent();
    let mut device = login.connect();
    device.subscribe_with("d", QoS::ExactlyOnce.into());
    let ids = [1, 2].map(|qos| {
        let _call = Ask::new("d", "reboot").with("qos", qos).send(&broker);
        device.receive_unacknowledged().id.unwrap()
    });
    assert_settles(&broker, 0, &[("timeout", 2)]);
    device.disconnect();

    let mut device = login.connect();
    assert!(matches!(device.next(), Incoming::Ack(AckKind::PubRel, id, _) if id == ids[1]));
    device.send_ack(AckKind::PubComp, ids[1]);
    assert_eq!(device.take_arrived(), []);
}

#[test]
fn a_request_is_never_stored() {
    let broker = Broker::start();
    let mut device = broker.client("d").persistent().connect();
    device.subscribe("d");
    let _call = Ask::new("d", "reboot").with("qos", 1).send(&broker);
    device.receive_unacknowledged();
    device.subscribe("synced");
    let broker = broker.crash().start();
    let mut device = broker.client("d").persistent().connect();
    assert!(device.session_present);
    broker.connect("publisher").publish(Message::new("d", "end"));
    assert_eq!(device.receive_until_end(), [""; 0]);
}

#[test]
fn a_device_that_reconnects_can_still_answer() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let call = Ask::new("d", "1").send(&broker);
    let request = device.receive();
    device.disconnect();
    broker.connect("d").publish(reply_to(&request, "back"));
    assert_eq!(call.reply(), "back");
}

#[test]
fn a_subscriber_that_cannot_take_the_request_gives_503() {
    let broker = Broker::launcher().set("mqtt.max_client_queue_size=64KB").start();
    let login = broker.client("d").with_integer(PropertyId::MaximumPacketSize, 50_000);
    let mut device = login.with_integer(PropertyId::ReceiveMaximum, 1).connect();
    device.subscribe("d");
    let sized = |size| Ask::new("d", "1").with("qos", 1).with("payload", "x".repeat(size));
    let cause = |call: Waiting| {
        assert_fails(call.response(), 503, "SERVICE_UNAVAILABLE")["message"].to_string()
    };
    assert_contains(&cause(sized(60_000).send(&broker)), "packet size");

    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("d", "fills the window"));
    publisher.publish(Message::new("d", [0; 40_000]));
    assert_contains(&cause(sized(40_000).send(&broker)), "queue is full");

    let queued = sized(1).send(&broker);
    wait_for_inflight(&broker, 1);
    // A later call has made the same trip, so the first is with the device's shard by now.
    assert_fails(sized(1).timeout("200ms").call(&broker), 504, "TIMEOUT");
    drop(device);
    assert_contains(&cause(queued), "left before");
    assert_settles(&broker, 0, &[("dispatch_failed", 3), ("timeout", 1)]);
}

#[test]
fn a_device_that_rejects_the_publish_gives_503() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let call = Ask::new("d", "1").with("qos", 1).send(&broker);
    let id = device.receive_unacknowledged().id.unwrap();
    device.send(Packet::Ack(Ack::new(AckKind::PubAck, id, ReasonCode(0x80))));
    let refusal = assert_fails(call.response(), 503, "SERVICE_UNAVAILABLE");
    assert_contains(&refusal.to_string(), "rejected");
    assert_settles(&broker, 0, &[("dispatch_failed", 1)]);
}

#[test]
fn waiting_calls_get_503_when_the_broker_stops() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let mut calls: Vec<_> =
        names("").map(|id| (Ask::new("d", &id).send(&broker), device.receive()).0).collect();
    calls.push(Ask::new("asleep", "1").patient().send(&broker));
    wait_for_inflight(&broker, 13);
    broker.signal(Signal::TERM);
    for call in calls {
        let refusal = assert_fails(call.response(), 503, "SERVICE_UNAVAILABLE");
        assert_eq!(refusal["message"], "Sync request service is stopping.");
    }
    drop(device);
    broker.wait_for_exit();
}

#[test]
fn a_client_id_reaches_a_wildcard_subscriber_and_only_it_may_answer() {
    let broker = Broker::start();
    let mut other = device(&broker, "rpc/7");
    for name in names("d") {
        let ask = Ask::new("rpc/7", "1").with("client_id", &*name);
        assert_fails(ask.call(&broker), 404, "NO_SUBSCRIBERS");
        let mut device = broker.connect(&name);
        assert_fails(ask.call(&broker), 404, "NO_SUBSCRIBERS");
        device.subscribe("rpc/+");
        let call = ask.send(&broker);
        let request = device.receive();
        other.publish(reply_to(&request, "forged"));
        device.publish(reply_to(&request, "own"));
        assert_eq!(call.reply(), "own");
    }
    assert_eq!(other.take_arrived(), []);
}

#[test]
fn a_call_can_wait_for_a_sleeping_device() {
    let broker = Broker::start();
    for name in names("d") {
        let by_topic = Ask::new(&name, "1").patient().send(&broker);
        let by_id = Ask::new(&name, "2").with("client_id", &*name).patient().send(&broker);
        wait_for_inflight(&broker, 2);
        let mut device = device(&broker, &name);
        echo(&mut device);
        echo(&mut device);
        assert_eq!([by_topic.reply(), by_id.reply()], ["1", "2"]);
    }
    assert_settles(&broker, 24, &[]);
}

#[test]
fn a_call_can_wait_for_a_session_to_resume() {
    let broker = Broker::start();
    for name in names("d") {
        let login = broker.client(&name).persistent();
        park(&login, &name);
        let call = Ask::new(&name, "1").patient().send(&broker);
        wait_for_inflight(&broker, 1);
        echo(&mut login.connect());
        assert_eq!(call.reply(), "1");
    }
}

#[test]
fn the_counters_add_up_after_timeouts_hang_ups_and_disconnects() {
    let broker = Broker::start();
    let mut timeouts = Vec::new();
    for name in names("d") {
        let mut device = device(&broker, &name);
        let answered = Ask::new(&name, "answered").send(&broker);
        echo(&mut device);
        assert_eq!(answered.reply(), "answered");
        let abandoned = Ask::new(&name, "abandoned").send(&broker);
        device.receive();
        assert!(number(&broker, "pending_responses") > 0);
        timeouts.push(Ask::new(&name, "orphaned").timeout(AFTER_DELIVERY).send(&broker));
        device.receive();
        drop((abandoned, device));
    }
    for call in timeouts {
        assert_fails(call.response(), 504, "TIMEOUT");
    }
    assert_fails(broker.http().call("POST", REQUEST, "{"), 400, "BAD_REQUEST");
    assert_fails(Ask::new("d", "1").with("qos", 3).call(&broker), 400, "BAD_REQUEST");
    assert_settles(&broker, 12, &[("timeout", 24), ("bad_request", 2)]);
    assert_eq!(broker.metric("sync_request.requests.total"), 38);
}
