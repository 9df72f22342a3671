//! Connecting, routing and the three protocol versions.

use ringmq_codec::{
    Packet, PacketId, PropertyId, QoS, ReasonCode, SubscriptionOptions, Value, Version,
};

use crate::support::{Broker, Incoming, Message};

pub const VERSIONS: [Version; 3] = [Version::V31, Version::V311, Version::V5];

pub fn subscription_identifiers(message: &Message) -> Vec<u32> {
    let properties = message.properties.as_properties().iter();
    let mut identifiers: Vec<_> = properties
        .filter_map(|property| match property {
            (PropertyId::SubscriptionIdentifier, Value::Integer(value)) => Some(value),
            _ => None,
        })
        .collect();
    identifiers.sort_unstable();
    identifiers
}

#[test]
fn every_version_reaches_every_version_at_the_lower_qos() {
    let broker = Broker::start();
    let mut subscribers = Vec::new();
    for version in VERSIONS {
        for qos in [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce] {
            let mut client =
                broker.client(&format!("{version:?}{qos:?}")).version(version).connect();
            client.subscribe_with("a/+", qos.into());
            subscribers.push((client, version, qos));
        }
    }
    for version in VERSIONS {
        let mut publisher = broker.client("publisher").version(version).connect();
        for level in 0..3 {
            let sent = Message::new("a/b", format!("{version:?} {level}")).qos(level);
            publisher.publish(sent.clone().user_property("k", "v"));
            for (subscriber, its_version, granted) in &mut subscribers {
                let got = subscriber.receive();
                assert_eq!((&got.topic, got.text()), (&sent.topic, sent.text()));
                assert_eq!(got.qos, sent.qos.min(*granted));
                let property_count = got.properties.as_properties().user_properties().count();
                assert_eq!(property_count, usize::from(version.is_v5() && its_version.is_v5()));
            }
        }
    }
}

#[test]
fn forwarded_properties_arrive_intact_and_in_order() {
    let broker = Broker::start();
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("t");
    let sent = Message::new("t", "{}")
        .with_integer(PropertyId::PayloadFormatIndicator, 1)
        .with_bytes(PropertyId::ContentType, "application/json")
        .with_bytes(PropertyId::ResponseTopic, "reply/here")
        .with_bytes(PropertyId::CorrelationData, [0, 255, 7])
        .user_property("b", "2")
        .user_property("a", "ü")
        .user_property("b", "1");
    broker.connect("publisher").publish(sent.clone());
    assert_eq!(subscriber.receive().properties, sent.properties);
}

#[test]
fn wildcards_match_as_the_standard_says() {
    let broker = Broker::start();
    let topics = ["a", "a/b", "a/b/c", "a/", "/a", "b/b", "$app/b"];
    let expectations: [(&str, &[&str]); 7] = [
        ("a/#", &["a", "a/b", "a/b/c", "a/"]),
        ("a/+", &["a/b", "a/"]),
        ("+/b", &["a/b", "b/b"]),
        ("+", &["a"]),
        ("+/+", &["a/b", "a/", "/a", "b/b"]),
        ("#", &["a", "a/b", "a/b/c", "a/", "/a", "b/b"]),
        ("$app/#", &["$app/b"]),
    ];
    let subscribers = expectations.map(|(filter, expected)| {
        let mut subscriber = broker.connect(filter);
        subscriber.subscribe(filter);
        subscriber.subscribe("$end");
        (subscriber, filter, expected)
    });
    let mut publisher = broker.connect("publisher");
    topics.iter().for_each(|topic| publisher.publish(Message::new(topic, topic)));
    publisher.publish(Message::new("$end", "end"));
    for (mut subscriber, filter, expected) in subscribers {
        assert_eq!(subscriber.receive_until_end(), expected, "{filter}");
    }
}

#[test]
fn a_publish_right_after_suback_is_delivered_from_any_shard() {
    let broker = Broker::start();
    let mut publishers: Vec<_> = (0..8).map(|n| broker.connect(&format!("publisher{n}"))).collect();
    let mut subscriber = broker.connect("subscriber");
    for round in 0..200 {
        let topic = format!("fresh/{round}");
        subscriber.subscribe(&topic);
        publishers[round % 8].publish(Message::new(&topic, "x").qos(0));
        assert_eq!(subscriber.receive().topic, topic);
    }
}

#[test]
fn each_publishers_messages_keep_their_order_retained_or_not() {
    let broker = Broker::start();
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("order/#");
    let mut publishers: Vec<_> = (0..6).map(|n| broker.connect(&format!("publisher{n}"))).collect();
    for count in 0..300 {
        for (n, publisher) in publishers.iter_mut().enumerate() {
            let message = Message::new(&format!("order/{n}"), count.to_string());
            publisher.send_message(&Message { retain: count % 7 == 0, ..message });
        }
    }
    let mut counts = [0; 6];
    for _ in 0..6 * 300 {
        let message = subscriber.receive();
        let count = &mut counts[message.topic["order/".len()..].parse::<usize>().unwrap()];
        assert_eq!(message.text(), count.to_string());
        *count += 1;
    }
}

#[test]
fn unsubscribing_ends_delivery() {
    let broker = Broker::start();
    let (mut subscriber, mut publisher) =
        (broker.connect("subscriber"), broker.connect("publisher"));
    subscriber.subscribe("t/+");
    assert_eq!(publisher.try_publish(Message::new("t/1", "kept")), ReasonCode::SUCCESS);
    assert_eq!(subscriber.unsubscribe("t/+"), ReasonCode::SUCCESS);
    assert_eq!(subscriber.unsubscribe("t/+"), ReasonCode::NO_SUBSCRIPTION_EXISTED);
    subscriber.subscribe("end");
    publisher.publish(Message::new("t/1", "missed"));
    publisher.publish(Message::new("end", "end"));
    assert_eq!(subscriber.receive_until_end(), ["kept"]);
}

#[test]
fn overlapping_subscriptions_give_one_copy_with_all_identifiers() {
    let broker = Broker::start();
    let mut subscriber = broker.connect("subscriber");
    subscriber.try_subscribe(&[("a/#", QoS::AtMostOnce.into())], Some(1));
    subscriber.try_subscribe(&[("a/+", QoS::AtLeastOnce.into())], Some(268_435_455));
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("a/b", "once").qos(2));
    publisher.publish(Message::new("a/b", "end"));
    let message = subscriber.receive();
    assert_eq!(message.qos, QoS::AtLeastOnce);
    assert_eq!(subscription_identifiers(&message), [1, 268_435_455]);
    assert_eq!(subscriber.receive().text(), "end");
}

#[test]
fn no_local_holds_back_a_clients_own_messages() {
    let broker = Broker::start();
    let mut client = broker.connect("client");
    client.subscribe_with("t", SubscriptionOptions { no_local: true, ..Default::default() });
    client.publish(Message::new("t", "own"));
    client.publish(Message::new("t", "own and retained").retained());
    broker.connect("other").publish(Message::new("t", "foreign"));
    assert_eq!(client.receive().text(), "foreign");
}

#[test]
fn a_client_without_an_id_is_given_one() {
    let broker = Broker::start();
    let clients = [broker.connect(""), broker.connect("")];
    let [first, second] = clients.each_ref().map(|client| {
        client.granted.as_properties().text(PropertyId::AssignedClientIdentifier).unwrap()
    });
    assert_ne!(first, second);
    let old = broker.client("").version(Version::V311);
    old.connect().ping();
    assert_eq!(old.resume().refusal(), ReasonCode::CLIENT_ID_NOT_VALID);
}

#[test]
fn long_client_ids_are_accepted_in_every_version() {
    let broker = Broker::start();
    for version in VERSIONS {
        broker.client(&"x".repeat(2000)).version(version).connect().ping();
    }
}

#[test]
fn packets_may_come_byte_by_byte_or_all_in_one_write() {
    let broker = Broker::start();
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("t");
    for (client_id, piece_len) in [("trickle", 1), ("burst", usize::MAX)] {
        let login = broker.client(client_id);
        let mut bytes = login.to_vec();
        for payload in ["1", "2", "end"] {
            Message::new("t", payload).qos(0).as_publish().encode(Version::V5, &mut bytes);
        }
        Packet::PingReq.encode(Version::V5, &mut bytes);
        let mut client = login.open();
        bytes.chunks(piece_len).for_each(|piece| client.send_bytes(piece));
        assert_eq!(client.next(), Incoming::ConnAck(ReasonCode::SUCCESS));
        assert_eq!(client.next(), Incoming::PingResp);
        assert_eq!(subscriber.receive_until_end(), ["1", "2"]);
    }
}

#[test]
fn a_client_that_publishes_and_closes_without_waiting_is_heard() {
    let broker = Broker::start();
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("t");
    for n in 0..20 {
        let login = broker.client(&format!("sensor{n}")).version(Version::V311);
        let mut bytes = login.to_vec();
        Message::new("t", n.to_string()).qos(0).as_publish().encode(Version::V311, &mut bytes);
        Packet::Disconnect(Default::default()).encode(Version::V311, &mut bytes);
        login.open().send_bytes(&bytes);
        assert_eq!(subscriber.receive().text(), n.to_string());
    }
}

#[test]
fn a_silent_client_is_closed_unless_its_keep_alive_is_zero() {
    let broker = Broker::start();
    let mut patient = broker.connect("patient");
    let mut silent = broker.client("silent").keep_alive(1).connect();
    silent.expect_disconnect(ReasonCode::KEEP_ALIVE_TIMEOUT);
    patient.ping();
}

#[test]
fn topic_aliases_work_in_both_directions() {
    let broker = Broker::start();
    let mut subscriber =
        broker.client("subscriber").with_integer(PropertyId::TopicAliasMaximum, 1).connect();
    subscriber.subscribe("long/topic/+");
    let mut publisher = broker.connect("publisher");
    for (written, meant) in [
        ("long/topic/a", "long/topic/a"),
        ("", "long/topic/a"),
        ("long/topic/b", "long/topic/b"),
        ("", "long/topic/b"),
    ] {
        publisher.publish(Message::new(written, "x").with_integer(PropertyId::TopicAlias, 7));
        let message = subscriber.receive();
        assert_eq!(message.topic, meant);
        assert!(matches!(message.integer(PropertyId::TopicAlias), None | Some(1)), "{message:?}");
    }
}

#[test]
fn large_payloads_arrive_whole() {
    let broker = Broker::start();
    let mut subscribers = VERSIONS.map(|version| {
        let mut subscriber = broker.client(&format!("{version:?}")).version(version).connect();
        subscriber.subscribe("t");
        subscriber
    });
    let mut publisher = broker.connect("publisher");
    for len in [0, 127, 16_383, 70_000, 1_000_000] {
        let payload: Vec<u8> = (0..len).map(|n: u32| (n % 251) as u8).collect();
        publisher.publish(Message::new("t", &payload));
        for subscriber in &mut subscribers {
            assert!(subscriber.receive().payload == payload, "{len} bytes");
        }
    }
}

#[test]
fn an_mqtt_3_packet_with_a_padded_length_is_forwarded_in_its_shortest_form() {
    let broker = Broker::launcher().shards(1).start();
    let mut reader = broker.client("reader").version(Version::V311).connect();
    reader.subscribe("t");
    let mut device = broker.client("").version(Version::V311).open();
    device.send_bytes(b"\x10\x8D\x80\x00\x00\x04MQTT\x04\x02\x00\x00\x00\x01d");
    assert_eq!(device.next(), Incoming::ConnAck(ReasonCode::SUCCESS));
    device.send_bytes(b"\x32\x87\x00\x00\x01t\x00\x09hi");
    let message = reader.receive();
    assert_eq!((&*message.topic, message.text(), message.id), ("t", "hi", Some(PacketId::FIRST)));
}

#[test]
fn a_health_check_on_sys_gets_a_message_at_once() {
    let broker = Broker::launcher().set("mqtt.sys_interval=0").start();
    for (number, filter) in
        ["$SYS/#", "$SYS/broker/uptime", "$SYS/brokers/+/version"].iter().enumerate()
    {
        let mut probe = broker.connect(&format!("probe{number}"));
        probe.subscribe(filter);
        assert!(probe.receive().retain, "{filter}");
    }
    assert_eq!(broker.metric("messages.retained"), 0);
}
