use std::collections::HashMap;
use std::thread;

use ringmq_codec::{AckKind, PropertyId, QoS, RetainHandling, SubscriptionOptions, Version};

use crate::sessions::let_a_second_and_a_half_pass;
use crate::support::{Broker, Client, Message};

/// Retains `payload` on `many/0` and the following topics.
pub fn retain_many(publisher: &mut Client, count: usize, payload: &str) {
    for start in (0..count).step_by(500) {
        let ids: Vec<_> = (start..count.min(start + 500))
            .map(|n| Message::new(&format!("many/{n}"), payload).retained())
            .map(|message| publisher.send_message(&message).unwrap())
            .collect();
        ids.into_iter()
            .for_each(|id| assert!(!publisher.expect_ack(AckKind::PubAck, id).is_error()));
    }
}

#[test]
fn a_new_subscriber_gets_the_latest_value_with_its_properties() {
    let broker = Broker::start();
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("room/1", "old").retained());
    let latest = Message::new("room/1", "new").retained().user_property("unit", "celsius");
    publisher.publish(latest.clone());
    publisher.publish(Message::new("room/1", "not retained"));
    for (n, filter) in ["room/1", "room/+", "#"].into_iter().enumerate() {
        let mut subscriber = broker.connect(&format!("subscriber{n}"));
        subscriber.subscribe(filter);
        assert_eq!(Message { id: None, ..subscriber.receive() }, latest);
    }
    let mut old = broker.client("old").version(Version::V311).connect();
    old.subscribe_with("room/#", QoS::AtMostOnce.into());
    assert_eq!(old.receive(), Message::new("room/1", "new").qos(0).retained());
}

#[test]
fn a_cleared_or_expired_value_is_not_sent() {
    let broker = Broker::start();
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("t/cleared", "x").retained());
    publisher.publish(Message::new("t/cleared", "").retained());
    let brief = Message::new("t/expired", "x").with_integer(PropertyId::MessageExpiryInterval, 1);
    publisher.publish(brief.retained());
    publisher.publish(Message::new("end", "end").retained());
    let_a_second_and_a_half_pass(&broker);
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("t/+");
    subscriber.subscribe("end");
    assert!(subscriber.receive_until_end().is_empty());
}

#[test]
fn retain_handling_decides_when_values_are_sent() {
    let broker = Broker::start();
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("t", "value").retained());
    publisher.publish(Message::new("end", "end").retained());
    for (retain_handling, counts) in [
        (RetainHandling::Always, [1, 1]),
        (RetainHandling::IfNew, [1, 0]),
        (RetainHandling::Never, [0, 0]),
    ] {
        let mut subscriber = broker.connect("subscriber");
        for count in counts {
            subscriber
                .subscribe_with("t", SubscriptionOptions { retain_handling, ..Default::default() });
            subscriber.subscribe("end");
            assert_eq!(subscriber.receive_until_end().len(), count, "{retain_handling:?}");
        }
    }
}

#[test]
fn a_live_message_keeps_its_retain_flag_only_if_asked() {
    let broker = Broker::start();
    for retain_as_published in [false, true] {
        let topic = retain_as_published.to_string();
        let mut subscriber = broker.connect("subscriber");
        let options = SubscriptionOptions {
            retain_as_published,
            retain_handling: RetainHandling::Never,
            ..Default::default()
        };
        subscriber.subscribe_with(&topic, options);
        broker.connect("publisher").publish(Message::new(&topic, "x").retained());
        assert_eq!(subscriber.receive().retain, retain_as_published);
    }
}

#[test]
fn a_set_larger_than_the_queue_limit_arrives_whole_and_never_ends_stale() {
    const COUNT: usize = 20_000;
    let broker = Broker::launcher().set("mqtt.max_client_queue_size=4MB").start();
    let mut publisher = broker.connect("publisher");
    retain_many(&mut publisher, COUNT, &"old".repeat(200));
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("many/#");
    let mut values = HashMap::new();
    thread::scope(|scope| {
        scope.spawn(|| retain_many(&mut publisher, COUNT / 4, "new"));
        let mut new_count = 0;
        while values.len() < COUNT || new_count < COUNT / 4 {
            let message = subscriber.receive();
            let is_new = message.text() == "new";
            let was_new = values.insert(message.topic, is_new).unwrap_or(false);
            assert!(is_new || !was_new, "an old value followed a new one");
            new_count += usize::from(is_new && !was_new);
        }
    });
}
