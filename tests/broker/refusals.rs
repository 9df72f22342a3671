//! Every refusal has a counter, and a line in the log that says whose it is.

use ringmq_codec::{PropertyId, ReasonCode, Version};

use crate::authentication::{as_user, with_passwords};
use crate::support::{Broker, Message};

fn guarded_broker() -> Broker {
    with_passwords()
        .file("acl", "pattern readwrite open/#\n")
        .set("auth.acl_file=acl")
        .set("mqtt.max_packet_size=1KB")
        .start()
}

#[track_caller]
fn assert_traced(broker: &Broker, counter: &str, client_id: &str, user: &str, topic: Option<&str>) {
    let client = format!("client_id={client_id:?} user={user:?} address=127.0.0.1:");
    let topic = topic.map(|topic| format!("topic={topic:?} ")).unwrap_or_default();
    let (log, end) = (broker.log(), format!("{topic}counter={counter:?}"));
    let is_its_line = |line: &&str| ["WARN", &client, &end].iter().all(|part| line.contains(part));
    assert_eq!(log.lines().filter(is_its_line).count(), 1, "{counter} in:\n{log}");
    assert_eq!(broker.metric(counter), 1, "{counter}");
}

#[test]
fn a_refused_connection_is_traced() {
    let broker = guarded_broker();
    as_user(&broker, "bob", "heir").will(Message::new("shut", "x")).refusal();
    assert_traced(&broker, "connection.refused.will_topic", "heir", "bob", Some("shut"));

    let _owner = as_user(&broker, "alice", "taken").connect();
    as_user(&broker, "bob", "taken").refusal();
    assert_traced(&broker, "connection.refused.client_id_in_use", "taken", "bob", None);

    as_user(&broker, "bob", "odd").will(Message::new("open/\u{1}", "x")).refusal();
    assert_traced(&broker, "connection.refused.bad_connect", "odd", "bob", Some("open/\u{1}"));

    broker.client("typist").user("bob", "guess").refusal();
    assert_traced(&broker, "connection.refused.not_authenticated", "typist", "bob", None);
}

#[test]
fn a_refused_packet_is_traced() {
    let broker = guarded_broker();
    let mut client = as_user(&broker, "bob", "device").version(Version::V311).connect();
    client.subscription_code("shut/#");
    assert_traced(&broker, "client.subscribe.refused", "device", "bob", Some("shut/#"));

    client.publish(Message::new("shut/1", "x"));
    assert_traced(&broker, "messages.dropped.not_authorized", "device", "bob", Some("shut/1"));

    client.send_message(&Message::new("open/large", [0; 2000]));
    client.expect_disconnect(ReasonCode::PACKET_TOO_LARGE);
    assert_traced(&broker, "client.violations", "device", "bob", Some("open/large"));
}

#[test]
fn a_message_that_a_limit_keeps_from_its_reader_is_traced() {
    let broker = guarded_broker();
    let small = as_user(&broker, "bob", "small").with_integer(PropertyId::MaximumPacketSize, 100);
    let mut small = small.connect();
    small.subscribe("open/#");
    small.publish(Message::new("open/large", [0; 200]));
    assert_traced(&broker, "delivery.dropped.too_large", "small", "bob", Some("open/large"));
}

#[test]
fn a_client_that_is_refused_all_the_time_neither_floods_the_log_nor_hides_another() {
    let broker = guarded_broker();
    let mut noisy = as_user(&broker, "bob", "noisy").connect();
    for number in 0..1000 {
        noisy.publish(Message::new(&format!("shut/{number}"), "x").qos(0));
    }
    noisy.ping();
    let mut quiet = as_user(&broker, "bob", "quiet").connect();
    quiet.try_publish(Message::new("shut", "x"));
    let lines_of = |client_id| broker.log().matches(&format!("client_id={client_id:?}")).count();
    assert_eq!((lines_of("noisy"), lines_of("quiet")), (5, 1));
    assert_eq!(broker.metric("messages.dropped.not_authorized"), 1001);
}

#[test]
fn a_user_name_that_may_be_a_password_stays_out_of_the_log() {
    let broker = guarded_broker();
    broker.client("muddled").user("correct horse", "bob").refusal();
    let log = broker.log();
    assert!(log.contains("muddled") && !log.contains("correct horse"), "{log}");
}
