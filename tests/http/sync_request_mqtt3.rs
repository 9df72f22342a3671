//! Sync requests to MQTT 3 devices, whose replies can only be matched by their order.

use ringmq_codec::Version;

use crate::calls::*;
use crate::support::{Broker, Client, Message};

fn old_device(broker: &Broker, name: &str) -> Client {
    device_of(Version::V311, broker, name)
}

/// Sends a request and waits until the device has it.
fn deliver(ask: Ask, broker: &Broker, device: &mut Client) -> Waiting {
    let call = ask.send(broker);
    assert_eq!(device.receive().text(), ask.0["request"]["payload"]);
    call
}

#[test]
fn replies_complete_requests_in_order() {
    let broker = Broker::start();
    for version in [Version::V31, Version::V311] {
        let name = format!("{version:?}");
        let mut device = device_of(version, &broker, &name);
        let ask = |id: u8| Ask::new(&name, &id.to_string()).with("content_type", "text/plain");
        let calls: Vec<_> = (0..8).map(|id| deliver(ask(id), &broker, &mut device)).collect();
        for (id, call) in calls.into_iter().enumerate() {
            device.publish(Message::new(&format!("{name}/reply"), id.to_string()));
            let answer = call.response().json();
            assert_eq!(payload_of(&answer), id.to_string());
            assert_eq!(answer["response"]["request_id"], id.to_string());
            assert_eq!(answer["response"].get("content_type"), None);
        }
    }
    assert_settles(&broker, 16, &[]);
}

/// Eight devices with one request each, all on the response topic `replies`.
fn share_a_response_topic(broker: &Broker) -> Vec<(Client, Waiting)> {
    let one = |number| {
        let name = format!("d{number}");
        let mut device = old_device(broker, &name);
        let call =
            deliver(Ask::new(&name, "1").with("response_topic", "replies"), broker, &mut device);
        (device, call)
    };
    (0..8).map(one).collect()
}

#[test]
fn devices_that_share_a_response_topic_cannot_answer_for_each_other() {
    let broker = Broker::start();
    let waiting = share_a_response_topic(&broker);
    broker.connect("stranger").publish(Message::new("replies", "forged"));
    for (number, (mut device, call)) in waiting.into_iter().enumerate().rev() {
        device.publish(Message::new("replies", number.to_string()));
        assert_eq!(call.reply(), number.to_string());
    }
}

#[test]
fn emqxs_rule_lets_anyone_answer_the_oldest_request() {
    let broker = Broker::launcher().set("sync_request.mqtt3_responder=any").start();
    let mut responder = broker.client("responder").version(Version::V311).connect();
    for (number, (_device, call)) in share_a_response_topic(&broker).into_iter().enumerate() {
        responder.publish(Message::new("replies", number.to_string()));
        assert_eq!(call.reply(), number.to_string());
    }
    assert_settles(&broker, 8, &[]);
}

#[test]
fn a_late_reply_is_discarded_and_the_next_request_waits_for_it() {
    let broker = Broker::launcher().set("sync_request.late_reply_grace=10m").start();
    let mut device = old_device(&broker, "d");
    let timed_out =
        deliver(Ask::new("d", "timed out").timeout(AFTER_DELIVERY), &broker, &mut device);
    drop(deliver(Ask::new("d", "abandoned"), &broker, &mut device));
    assert_fails(timed_out.response(), 504, "TIMEOUT");
    wait_for_inflight(&broker, 0);

    let held = Ask::new("d", "held").timeout("100ms").call(&broker);
    assert_eq!(assert_fails(held, 504, "TIMEOUT")["delivery"], "not_sent");
    let next = Ask::new("d", "next").send(&broker);
    wait_for_inflight(&broker, 1);
    device.publish(Message::new("d/reply", "late"));
    assert_eq!(device.take_arrived(), []);
    device.publish(Message::new("d/reply", "late too"));
    assert_eq!(device.receive().text(), "next");
    device.publish(Message::new("d/reply", "right"));
    assert_eq!(next.reply(), "right");
    assert_settles(&broker, 1, &[("timeout", 3)]);
}

#[test]
fn a_place_for_a_late_reply_ends_with_its_grace() {
    let broker = Broker::launcher().set("sync_request.late_reply_grace=200ms").start();
    let mut device = old_device(&broker, "d");
    drop(deliver(Ask::new("d", "ignored"), &broker, &mut device));
    wait_for_inflight(&broker, 0);
    let next = deliver(Ask::new("d", "next"), &broker, &mut device);
    device.publish(Message::new("d/reply", "right"));
    assert_eq!(next.reply(), "right");
}

#[test]
fn another_response_topic_does_not_wait_for_a_late_reply() {
    let broker = Broker::launcher().set("sync_request.late_reply_grace=10m").start();
    let mut device = old_device(&broker, "d");
    drop(deliver(Ask::new("d", "ignored"), &broker, &mut device));
    wait_for_inflight(&broker, 0);
    let next = deliver(Ask::new("d", "next").with("response_topic", "d/2"), &broker, &mut device);
    device.publish(Message::new("d/2", "right"));
    assert_eq!(next.reply(), "right");
}
