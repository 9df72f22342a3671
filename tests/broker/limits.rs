//! Named limits, and what happens to a reader that falls behind.

use ringmq_codec::{AckKind, PropertyId, QoS, ReasonCode, Version};

use crate::support::{Broker, Client, Incoming, Message, assert_contains, park};

/// The most memory that the broker has held, in MiB.
pub fn peak_memory(broker: &Broker) -> u64 {
    let status = broker.process_file("status");
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

/// A message of 64 KiB that starts with its number.
pub fn bulky(topic: &str, number: usize) -> Message {
    let mut message = Message::new(topic, number.to_be_bytes());
    message.payload.resize(64 << 10, b'.');
    message
}

pub fn receive_bulky(reader: &mut Client, count: usize) {
    for number in 0..count {
        assert_eq!(reader.receive().payload[..8], number.to_be_bytes());
    }
}

#[test]
fn connack_announces_the_limits() {
    let broker = Broker::launcher()
        .config("[mqtt]\nmax_topic_alias = 5\nreceive_maximum = 7\nserver_keepalive = 30")
        .start();
    let client = broker.client("client").keep_alive(600).connect();
    for (id, value) in [
        (PropertyId::MaximumPacketSize, 1 << 20),
        (PropertyId::TopicAliasMaximum, 5),
        (PropertyId::ReceiveMaximum, 7),
        (PropertyId::ServerKeepAlive, 30),
    ] {
        assert_eq!(client.granted.as_properties().integer(id), Some(value), "{id:?}");
    }
}

#[test]
fn connack_announces_no_larger_packet_than_a_remaining_length_can_describe() {
    let broker = Broker::launcher().set("mqtt.max_packet_size=256MB").start();
    let granted = broker.connect("client").granted;
    assert_eq!(granted.as_properties().integer(PropertyId::MaximumPacketSize), Some(268_435_455));
}

#[test]
fn a_client_can_read_why_its_oversize_packet_was_refused() {
    let broker = Broker::launcher().set("mqtt.max_packet_size=1KB").start();
    let mut client = broker.connect("client");
    client.publish(Message::new("t", [0; 1000]));
    client.send_message(&Message::new("t", vec![0; 500_000]));
    client.expect_disconnect(ReasonCode::PACKET_TOO_LARGE);
}

#[test]
fn a_message_above_the_readers_maximum_is_dropped_for_that_reader_alone() {
    let broker = Broker::start();
    let small = broker.client("small").with_integer(PropertyId::MaximumPacketSize, 100);
    let (mut small, mut large) = (small.connect(), broker.connect("large"));
    small.subscribe("t");
    large.subscribe("t");
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("t", "x".repeat(200)));
    publisher.publish(Message::new("t", "end"));
    assert_eq!((small.receive_until_end().len(), large.receive_until_end().len()), (0, 1));
    assert_eq!(broker.metric("delivery.dropped.too_large"), 1);
}

#[test]
fn the_readers_receive_maximum_bounds_what_is_in_flight() {
    let broker = Broker::start();
    let mut reader = broker.client("reader").with_integer(PropertyId::ReceiveMaximum, 2).connect();
    reader.subscribe("t");
    let mut publisher = broker.connect("publisher");
    (0..5).for_each(|n| publisher.publish(Message::new("t", n.to_string())));
    let window = [reader.receive_unacknowledged(), reader.receive_unacknowledged()];
    assert_eq!(reader.take_arrived(), []);
    reader.acknowledge(&window[0]);
    assert_eq!(reader.receive_unacknowledged().text(), "2");
    assert_eq!(reader.take_arrived(), []);
}

#[test]
fn a_publisher_past_the_brokers_receive_maximum_is_closed() {
    let broker = Broker::launcher().set("mqtt.receive_maximum=2").start();
    let mut client = broker.connect("client");
    for _ in 0..2 {
        let id = client.send_message(&Message::new("t", "x").qos(2)).unwrap();
        client.expect_ack(AckKind::PubRec, id);
    }
    client.send_message(&Message::new("t", "x").qos(2));
    client.expect_disconnect(ReasonCode::RECEIVE_MAXIMUM_EXCEEDED);
}

#[test]
fn topic_depth_subscription_count_and_id_length_are_limited() {
    let broker = Broker::launcher()
        .config("[mqtt]\nmax_topic_levels = 3\nmax_subscriptions = 2\nmax_clientid_len = 8")
        .start();
    assert_eq!(broker.client("123456789").refusal(), ReasonCode::CLIENT_ID_NOT_VALID);
    let mut client = broker.connect("12345678");
    let filters =
        ["a/b/c/d", "a/b/c", "b", "c", "b"].map(|filter| (filter, QoS::AtMostOnce.into()));
    assert_eq!(client.try_subscribe(&filters, None), [0x8F, 0, 0, 0x97, 0].map(ReasonCode));
    client.send_message(&Message::new("a/b/c/d", "x").qos(0));
    client.expect_disconnect(ReasonCode::TOPIC_NAME_INVALID);
}

#[test]
fn a_socket_that_never_finishes_connect_is_closed() {
    let broker = Broker::launcher().set("mqtt.idle_timeout=200ms").start();
    let login = broker.client("slow");
    let (mut mute, mut slow) = (login.open(), login.open());
    slow.send_bytes(&login.to_vec()[..5]);
    assert_eq!((mute.next(), slow.next()), (Incoming::Closed, Incoming::Closed));
}

#[test]
fn a_gigabyte_past_a_reader_that_never_reads_costs_others_nothing() {
    const COUNT: usize = 16 << 10;
    let broker = Broker::start();
    let (mut stuck, mut reader) = (broker.connect("stuck"), broker.connect("reader"));
    stuck.subscribe_with("t", QoS::AtMostOnce.into());
    reader.subscribe_with("t", QoS::AtMostOnce.into());
    let mut publisher = broker.connect("publisher");
    for _ in 0..COUNT / 64 {
        (0..64).for_each(|number| publisher.publish(bulky("t", number).qos(0)));
        receive_bulky(&mut reader, 64);
    }
    publisher.publish(bulky("t", 0));
    assert!(peak_memory(&broker) < 200, "{} MiB", peak_memory(&broker));

    let dropped =
        broker.http().get("/api/v5/clients/stuck").json()["mqueue_dropped"].as_u64().unwrap();
    assert_eq!(broker.metric("delivery.dropped.queue_full"), dropped);
    (dropped..=COUNT as u64).for_each(|_| drop(stuck.receive()));
    publisher.publish(Message::new("t", "end"));
    assert_eq!(stuck.receive().text(), "end");
}

#[test]
fn a_stuck_reader_of_acknowledged_messages_is_closed_and_logged() {
    let broker = Broker::launcher().set("mqtt.max_client_queue_size=1MB").start();
    let stuck = broker.client("stuck").with_integer(PropertyId::ReceiveMaximum, 1);
    let (mut stuck, mut reader) = (stuck.connect(), broker.connect("reader"));
    stuck.subscribe("t");
    reader.subscribe("t");
    let mut publisher = broker.client("publisher").version(Version::V311).connect();
    // In step, so that a pause of this process cannot make the healthy reader a slow one too.
    for _ in 0..100 {
        publisher.publish(bulky("t", 0));
        receive_bulky(&mut reader, 1);
    }
    stuck.expect_disconnect(ReasonCode::QUOTA_EXCEEDED);
    assert_eq!(broker.metric("client.slow_reader_closed"), 1);
    assert_contains(&broker.log(), "\"stuck\"");
}

#[test]
fn a_stuck_reader_with_a_persistent_session_loses_nothing() {
    let broker = Broker::launcher().set("mqtt.max_client_queue_size=1MB").start();
    let mut reader = broker.client("reader").persistent().connect();
    reader.subscribe("t");
    let mut publisher = broker.connect("publisher");
    (0..400).for_each(|number| publisher.publish(bulky("t", number)));
    receive_bulky(&mut reader, 400);
}

#[test]
fn a_cap_on_a_sessions_queue_drops_the_newest_and_counts_them() {
    let broker = Broker::launcher().set("mqtt.max_mqueue_len=2").start();
    let login = broker.client("reader").persistent();
    park(&login, "t");
    let mut publisher = broker.connect("publisher");
    (0..5).for_each(|n| publisher.publish(Message::new("t", n.to_string())));
    let mut reader = login.connect();
    assert_eq!([reader.receive().text(), reader.receive().text()], ["0", "1"]);
    assert_eq!(broker.metric("delivery.dropped.queue_full"), 3);
}

#[test]
fn a_publisher_above_its_rate_is_slowed_and_loses_nothing() {
    let broker = Broker::launcher().set("mqtt.max_publish_rate=100").start();
    let mut client = broker.connect("client");
    client.subscribe("t");
    (0..250).for_each(|n| client.publish(Message::new("t", n.to_string()).qos(0)));
    (0..250).for_each(|n| assert_eq!(client.receive().text(), n.to_string()));
    assert!(broker.metric("client.rate_limited") > 0);
}
