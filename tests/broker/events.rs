//! The `$SYS` events of clients that come and go.

use ringmq_codec::{ReasonCode, Version};
use serde_json::{Value, json};

use crate::support::{Broker, Client, Message};

fn watch(broker: &Broker) -> Client {
    let mut watcher = broker.connect("watcher");
    watcher.subscribe("$SYS/brokers/+/clients/device/+");
    watcher
}

/// The last level of the topic, and the body.
fn next_event(watcher: &mut Client) -> (String, Value) {
    let message = watcher.receive();
    let name = message.topic.rsplit('/').next().unwrap();
    (name.into(), serde_json::from_slice(&message.payload).unwrap())
}

#[test]
fn events_have_emqxs_shape() {
    let broker = Broker::start();
    let mut watcher = watch(&broker);
    let login = broker.client("device").version(Version::V311).keep_alive(60);
    login.user("a \"name\"", "").connect().disconnect();
    let common = json!({
        "clientid": "device", "username": "a \"name\"", "ipaddress": "127.0.0.1",
        "sockport": broker.listener(0).port(), "protocol": "mqtt", "proto_name": "MQTT", "proto_ver": 4,
    });
    for (expected_name, own) in [
        ("connected", json!({"keepalive": 60, "clean_start": true, "expiry_interval": 0})),
        ("disconnected", json!({"reason": "normal"})),
    ] {
        let (name, event) = next_event(&mut watcher);
        assert_eq!(name, expected_name);
        for (key, value) in common.as_object().unwrap().iter().chain(own.as_object().unwrap()) {
            assert_eq!(event[key], *value, "{key} in {event}");
        }
        assert!(event["ts"].is_u64() && event["connected_at"].is_u64(), "{event}");
    }
}

#[test]
fn events_of_one_id_alternate_through_takeovers() {
    let broker = Broker::start();
    let mut watcher = watch(&broker);
    let login = broker.client("device").persistent();
    let _connections: Vec<_> = (0..20).map(|_| login.connect()).collect();
    for _ in 0..19 {
        assert_eq!(next_event(&mut watcher).0, "connected");
        let (name, event) = next_event(&mut watcher);
        assert_eq!((&*name, &event["reason"]), ("disconnected", &json!("takenover")));
    }
    assert_eq!(next_event(&mut watcher).0, "connected");
}

#[test]
fn clients_cannot_forge_events() {
    let broker = Broker::start();
    let mut watcher = watch(&broker);
    let forged = Message::new("$SYS/brokers/n/clients/device/disconnected", "{}");
    assert_eq!(broker.connect("forger").try_publish(forged), ReasonCode::NOT_AUTHORIZED);
    broker.connect("device");
    assert_eq!(next_event(&mut watcher).0, "connected");
}
