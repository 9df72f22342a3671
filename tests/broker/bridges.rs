//! Other brokers as clients. `tests/clients` does the same with a real Mosquitto.

use ringmq_codec::{ReasonCode, Version};

use crate::support::{Broker, Incoming, Login, Message, assert_contains};

const STATE: &str = "$SYS/broker/connection/edge/state";

fn bridge(broker: &Broker, version: Version) -> Login {
    broker.client("edge").version(version).bridge().will(Message::new(STATE, "0").retained())
}

fn with_acl(rules: &str) -> crate::support::Launcher {
    Broker::launcher().file("acl", rules).set("auth.acl_file=acl")
}

#[test]
fn an_mqtt_3_bridge_gets_no_echo_and_keeps_the_retain_flag() {
    for version in [Version::V31, Version::V311] {
        let broker = Broker::start();
        let mut edge = bridge(&broker, version).connect();
        edge.subscribe("t");
        edge.subscribe("$share/edges/work");
        edge.publish(Message::new("t", "own"));
        broker.connect("other").publish(Message::new("t", "other's").retained());
        let message = edge.receive();
        assert_eq!((message.text(), message.retain), ("other's", true));
    }
}

#[test]
fn a_bridge_may_publish_its_state_and_nothing_else_under_sys() {
    let broker = Broker::start();
    let mut monitor = broker.connect("monitor");
    monitor.subscribe("$SYS/broker/connection/#");
    let mut edge = bridge(&broker, Version::V5).connect();
    for topic in ["$SYS/broker/connection/edge/other", "$SYS/broker/connection/a/b/state", "$SYS"] {
        assert_eq!(edge.try_publish(Message::new(topic, "forged")), ReasonCode::NOT_AUTHORIZED);
    }
    edge.publish(Message::new(STATE, "1").retained());
    drop(edge);
    assert_eq!([monitor.receive().text(), monitor.receive().text()], ["1", "0"]);
}

#[test]
fn the_acl_governs_a_bridges_state_and_a_bridge_connects_without_it() {
    let rules = "topic read $SYS/#\npattern write $SYS/broker/connection/%c/state\n";
    let broker = with_acl(rules).start();
    bridge(&broker, Version::V311).connect().publish(Message::new(STATE, "1").retained());
    let forger = broker.client("forger").will(Message::new(STATE, "forged").retained());
    let code = forger.connect().try_publish(Message::new(STATE, "forged").retained());
    assert_eq!(code, ReasonCode::NOT_AUTHORIZED);
    assert_contains(&broker.log(), "dropped a will");
    broker.connect("forger");
    let mut monitor = broker.connect("monitor");
    monitor.subscribe(STATE);
    assert_ne!(monitor.receive().text(), "forged");
}

#[test]
fn a_forbidden_mqtt_3_publish_is_acknowledged_and_blocks_nothing_behind_it() {
    let broker = with_acl("topic readwrite open\ntopic read shut\n").start();
    let mut reader = broker.connect("reader");
    reader.subscribe("open");
    reader.subscribe("shut");
    let mut edge = broker.client("edge").version(Version::V311).persistent().connect();
    edge.publish(Message::new("shut", "forbidden"));
    edge.publish(Message::new("shut", "forbidden").qos(2));
    edge.publish(Message::new("open", "end"));
    assert!(reader.receive_until_end().is_empty());
    assert_eq!(broker.metric("messages.dropped.not_authorized"), 2);
}

#[test]
fn deny_action_can_close_an_mqtt_3_client_instead() {
    let broker = with_acl("").set("auth.deny_action=disconnect").start();
    let mut edge = broker.client("edge").version(Version::V311).connect();
    edge.send_message(&Message::new("shut", "forbidden"));
    assert_eq!(edge.next(), Incoming::Closed);
}
