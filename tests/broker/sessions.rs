//! Sessions that outlive their connection, takeover, and QoS 2.

use ringmq_codec::{AckKind, Notice, PacketId, PropertyId, PropertyList, ReasonCode, Version};

use crate::protocol::VERSIONS;
use crate::support::{Broker, Incoming, Message, park, wait_until};

#[test]
fn a_persistent_session_gets_what_it_missed_in_order() {
    let broker = Broker::start();
    let mut publisher = broker.connect("publisher");
    for version in VERSIONS {
        let topic = format!("{version:?}");
        let login = broker.client(&topic).version(version).persistent();
        park(&login, &topic);
        for (payload, level) in [("1", 1), ("not kept", 0), ("2", 2), ("3", 1), ("end", 1)] {
            publisher.publish(Message::new(&topic, payload).qos(level));
        }
        let mut client = login.connect();
        assert_eq!(client.session_present, version != Version::V31);
        assert_eq!(client.receive_until_end(), ["1", "2", "3"]);
    }
}

#[test]
fn a_clean_start_discards_the_session() {
    let broker = Broker::start();
    park(&broker.client("device").persistent(), "old");
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("old", "queued"));
    let mut device = broker.connect("device");
    assert!(!device.session_present);
    device.subscribe("new");
    publisher.publish(Message::new("old", "unsubscribed"));
    publisher.publish(Message::new("new", "end"));
    assert!(device.receive_until_end().is_empty());
}

#[test]
fn unacknowledged_messages_are_resent_in_order_under_their_ids() {
    let broker = Broker::start();
    let login = broker.client("device").persistent();
    let mut device = login.connect();
    device.subscribe("t");
    let mut publisher = broker.connect("publisher");
    (0..4).for_each(|n| publisher.publish(Message::new("t", n.to_string())));
    device.receive();
    let unacknowledged = [(); 3].map(|()| device.receive_unacknowledged());
    device.disconnect();
    let mut device = login.connect();
    for message in unacknowledged {
        assert_eq!(device.receive(), Message { dup: true, ..message });
    }
}

#[test]
fn a_session_ends_when_its_expiry_has_passed() {
    let broker = Broker::launcher().set("mqtt.session_expiry_interval=1s").start();
    let logins = [
        broker.client("new").resume().with_integer(PropertyId::SessionExpiryInterval, 1),
        broker.client("old").resume().version(Version::V311),
    ];
    logins.iter().for_each(|login| park(login, "t"));
    wait_until("both sessions to expire", || broker.metric("session.expired") == 2);
    assert!(logins.iter().all(|login| !login.connect().session_present));
}

#[test]
fn disconnect_can_end_a_session_at_once() {
    let broker = Broker::start();
    let login = broker.client("device").persistent();
    let mut list = PropertyList::default();
    let properties = list.integer(PropertyId::SessionExpiryInterval, 0).as_properties();
    login.connect().disconnect_with(Notice { properties, ..Notice::default() });
    assert!(!login.connect().session_present);
}

#[test]
fn a_second_connection_takes_the_session_over() {
    let broker = Broker::start();
    let login = broker.client("device").persistent();
    let mut current = login.connect();
    current.subscribe("t");
    let mut publisher = broker.connect("publisher");
    for round in 0..10 {
        let mut former = std::mem::replace(&mut current, login.connect());
        former.expect_disconnect(ReasonCode::SESSION_TAKEN_OVER);
        assert!(current.session_present);
        publisher.publish(Message::new("t", round.to_string()));
        assert_eq!(current.receive().text(), round.to_string());
        current.ping();
    }
}

#[test]
fn of_many_simultaneous_connections_with_one_id_one_survives() {
    let broker = Broker::start();
    let login = broker.client("device");
    let mut clients: Vec<_> = (0..20).map(|_| login.open()).collect();
    clients.iter_mut().for_each(|client| client.send_bytes(&login.to_vec()));
    wait_until("19 takeovers", || broker.metric("client.disconnected") == 19);
    let survivors = clients.iter_mut().filter_map(|client| {
        client.send_bytes(b"\xC0\x00");
        let mut packets = std::iter::repeat_with(|| client.next());
        packets.find(|packet| matches!(packet, Incoming::PingResp | Incoming::Closed))
    });
    assert_eq!(survivors.filter(|packet| *packet == Incoming::PingResp).count(), 1);
}

#[test]
fn a_repeated_qos_2_publish_is_delivered_once_also_after_a_reconnect() {
    let broker = Broker::start();
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("t");
    let (login, id) = (broker.client("publisher").persistent(), PacketId::new(77).unwrap());
    for dup in [false, true, true] {
        let mut publisher = login.connect();
        publisher.send_message(&Message { dup, id: Some(id), ..Message::new("t", "once").qos(2) });
        assert_eq!(publisher.expect_ack(AckKind::PubRec, id), ReasonCode::SUCCESS);
    }
    let mut publisher = login.connect();
    for code in [ReasonCode::SUCCESS, ReasonCode::PACKET_ID_NOT_FOUND] {
        publisher.send_ack(AckKind::PubRel, id);
        assert_eq!(publisher.expect_ack(AckKind::PubComp, id), code);
    }
    publisher.publish(Message { id: Some(id), ..Message::new("t", "end").qos(2) });
    assert_eq!(subscriber.receive_until_end(), ["once"]);
}

#[test]
fn a_received_qos_2_message_resumes_with_pubrel() {
    let broker = Broker::start();
    let login = broker.client("device").persistent();
    park(&login, "t");
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("t", "once").qos(2));
    let mut device = login.connect();
    let id = device.receive_unacknowledged().id.unwrap();
    device.send_ack(AckKind::PubRec, id);
    device.expect_ack(AckKind::PubRel, id);
    let mut device = login.connect();
    assert_eq!(device.next(), Incoming::Ack(AckKind::PubRel, id, ReasonCode::SUCCESS));
    device.send_ack(AckKind::PubComp, id);
    publisher.publish(Message::new("t", "end"));
    assert_eq!(device.receive().text(), "end");
}

#[test]
fn a_queued_message_expires_and_a_surviving_one_shows_its_age() {
    let broker = Broker::start();
    let login = broker.client("device").persistent();
    park(&login, "t");
    let mut publisher = broker.connect("publisher");
    for (payload, seconds) in [("brief", 1), ("lasting", 1000)] {
        let expiry = PropertyId::MessageExpiryInterval;
        publisher.publish(Message::new("t", payload).with_integer(expiry, seconds));
    }
    let_a_second_and_a_half_pass(&broker);
    let message = login.connect().receive();
    assert_eq!(message.text(), "lasting");
    assert!(matches!(message.integer(PropertyId::MessageExpiryInterval), Some(1..1000)));
}

/// Waits by the broker's own clock, for a keep-alive of one second to run out.
pub fn let_a_second_and_a_half_pass(broker: &Broker) {
    broker
        .client("clock")
        .keep_alive(1)
        .connect()
        .expect_disconnect(ReasonCode::KEEP_ALIVE_TIMEOUT);
}
