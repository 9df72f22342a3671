//! Bad input ends its own connection with the right code, and nothing else.

use ringmq_codec::{PropertyId, QoS, ReasonCode, Version};

use crate::support::{Broker, Incoming, Message};

#[test]
fn a_bad_packet_closes_only_its_own_connection_with_the_right_code() {
    let cases: [(&str, &[u8], u8); 17] = [
        ("packet type 0", b"\x00\x00", 0x81),
        ("a length of five bytes", b"\x30\xFF\xFF\xFF\xFF\x01", 0x81),
        ("flags on PINGREQ", b"\xC1\x00", 0x81),
        ("QoS 3", b"\x36\x06\x00\x01t\x00\x01\x00", 0x81),
        ("a topic longer than its packet", b"\x30\x03\x00\x09t", 0x81),
        ("a topic that is not UTF-8", b"\x30\x04\x00\x01\xFF\x00", 0x81),
        ("an unknown property", b"\x30\x06\x00\x01t\x02\x7F\x00", 0x81),
        ("a repeated property", b"\x30\x08\x00\x01t\x04\x01\x00\x01\x00", 0x82),
        ("SUBSCRIBE without a filter", b"\x82\x03\x00\x01\x00", 0x82),
        ("a second CONNECT", b"\x10\x0E\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x01c", 0x82),
        ("a packet that only a server sends", b"\xD0\x00", 0x82),
        ("no topic and no alias", b"\x30\x03\x00\x00\x00", 0x82),
        ("a Subscription Identifier in PUBLISH", b"\x30\x06\x00\x01t\x02\x0B\x01", 0x82),
        ("a wildcard in a topic name", b"\x30\x04\x00\x01#\x00", 0x90),
        ("Topic Alias 0", b"\x30\x07\x00\x01t\x03\x23\x00\x00", 0x94),
        ("a Topic Alias above the maximum", b"\x30\x07\x00\x01t\x03\x23\xFF\xFF", 0x94),
        ("a declared length of 256 MB", b"\x30\xFF\xFF\xFF\x7F", 0x95),
    ];
    let broker = Broker::launcher().shards(1).start();
    let mut bystander = broker.connect("bystander");
    bystander.subscribe("#");
    for (fault, bytes, code) in cases {
        let mut client = broker.connect("faulty");
        client.send_bytes(bytes);
        assert_eq!(client.next(), Incoming::Disconnect(ReasonCode(code)), "{fault}");
        assert_eq!(client.next(), Incoming::Closed, "{fault}");
        bystander.publish(Message::new("t", fault));
        assert_eq!(bystander.receive().text(), fault);
    }
    assert_eq!(broker.metric("client.violations"), cases.len() as u64);
}

#[test]
fn an_mqtt_3_client_is_closed_without_a_word() {
    let broker = Broker::start();
    let mut client = broker.client("faulty").version(Version::V311).connect();
    client.send_bytes(b"\x00\x00");
    assert_eq!(client.next(), Incoming::Closed);
}

#[test]
fn what_came_before_a_bad_packet_is_still_delivered() {
    let broker = Broker::start();
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("t");
    let mut client = broker.connect("faulty");
    client.send_bytes(b"\x30\x06\x00\x01t\x00ok\x00\x00");
    client.expect_disconnect(ReasonCode::MALFORMED_PACKET);
    assert_eq!(subscriber.receive().text(), "ok");
}

#[test]
fn a_connection_must_start_with_connect() {
    let broker = Broker::start();
    for bytes in [b"\xC0\x00".as_slice(), b"GET / HTTP/1.1\r\n\r\n"] {
        let mut client = broker.client("").open();
        client.send_bytes(bytes);
        assert_eq!(client.next(), Incoming::Closed);
    }
}

#[test]
fn an_unknown_protocol_level_is_refused_readably() {
    let broker = Broker::start();
    let mut client = broker.client("").version(Version::V311).open();
    client.send_bytes(b"\x10\x0D\x00\x04MQTT\x09\x02\x00\x00\x00\x01c");
    assert_eq!(client.next(), Incoming::ConnAck(ReasonCode::UNSUPPORTED_PROTOCOL_VERSION));
    assert_eq!(client.next(), Incoming::Closed);
}

#[test]
fn an_invalid_filter_is_refused_alone() {
    let broker = Broker::start();
    let filters =
        ["a/#/b", "good", "a+", "$share/g"].map(|filter| (filter, QoS::AtMostOnce.into()));
    let codes = broker.connect("client").try_subscribe(&filters, None);
    assert_eq!(codes, [0x8F, 0x00, 0x8F, 0x8F].map(ReasonCode));
}

#[test]
fn an_alias_that_was_never_set_is_a_protocol_error() {
    let broker = Broker::start();
    let mut client = broker.connect("client");
    client.send_message(&Message::new("", "x").with_integer(PropertyId::TopicAlias, 3));
    client.expect_disconnect(ReasonCode::PROTOCOL_ERROR);
}
