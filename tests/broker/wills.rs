use ringmq_codec::{Notice, PropertyId, ReasonCode};

use crate::protocol::VERSIONS;
use crate::sessions::let_a_second_and_a_half_pass;
use crate::support::{Broker, Client, Message, wait_until};

fn watch(broker: &Broker) -> Client {
    let mut watcher = broker.connect("watcher");
    watcher.subscribe("wills");
    watcher
}

fn delayed(payload: &str, seconds: u32) -> Message {
    Message::new("wills", payload).with_integer(PropertyId::WillDelayInterval, seconds)
}

#[test]
fn a_will_is_published_when_the_link_breaks_and_not_after_disconnect() {
    let broker = Broker::start();
    let mut watcher = watch(&broker);
    for version in VERSIONS {
        let login = broker.client("device").version(version);
        login.clone().will(Message::new("wills", "left in order")).connect().disconnect();
        drop(login.will(Message::new("wills", "vanished")).connect());
        assert_eq!(watcher.receive().text(), "vanished");
    }
}

#[test]
fn a_will_follows_a_time_out_a_violation_a_takeover_or_a_request_for_it() {
    let broker = Broker::start();
    let mut watcher = watch(&broker);
    let device = |payload| broker.client("device").will(Message::new("wills", payload));

    let _silent = device("time-out").keep_alive(1).connect();
    assert_eq!(watcher.receive().text(), "time-out");
    let mut faulty = device("violation").connect();
    faulty.send_bytes(b"\x00\x00");
    assert_eq!(watcher.receive().text(), "violation");
    let _replaced = device("takeover").connect();
    let code = ReasonCode::DISCONNECT_WITH_WILL;
    device("request").connect().disconnect_with(Notice { code, ..Notice::default() });
    assert_eq!([watcher.receive().text(), watcher.receive().text()], ["takeover", "request"]);
}

#[test]
fn a_will_keeps_its_properties_and_may_be_retained() {
    let broker = Broker::start();
    let mut watcher = watch(&broker);
    let will = Message::new("wills", "gone")
        .retained()
        .with_bytes(PropertyId::ContentType, "text/plain")
        .user_property("site", "north");
    drop(broker.client("device").will(will.clone()).connect());
    assert_eq!(watcher.receive().properties, will.properties);
    assert_eq!(Message { id: None, ..watch(&broker).receive() }, will);
}

#[test]
fn a_delayed_will_waits_for_its_delay_or_the_end_of_the_session() {
    let broker = Broker::start();
    let mut watcher = watch(&broker);
    drop(broker.client("late").persistent().will(delayed("much later", 3000)).connect());
    drop(broker.client("soon").persistent().will(delayed("after the delay", 1)).connect());
    assert_eq!(watcher.receive().text(), "after the delay");
    let brief = broker.client("brief").with_integer(PropertyId::SessionExpiryInterval, 1);
    drop(brief.will(delayed("with the session", 3000)).connect());
    assert_eq!(watcher.receive().text(), "with the session");
}

#[test]
fn coming_back_in_time_cancels_a_delayed_will() {
    let broker = Broker::start();
    let mut watcher = watch(&broker);
    let login = broker.client("device").persistent();
    drop(login.clone().will(delayed("cancelled", 3)).connect());
    wait_until("the link to break", || broker.metric("client.disconnected") == 1);
    let mut device = login.connect();
    (0..3).for_each(|_| let_a_second_and_a_half_pass(&broker));
    device.publish(Message::new("wills", "end"));
    assert!(watcher.receive_until_end().is_empty());
}

#[test]
fn a_will_comes_before_what_the_next_connection_publishes() {
    let broker = Broker::start();
    let mut watcher = watch(&broker);
    let login = broker.client("device").will(Message::new("wills", "offline").retained());
    let mut device = login.connect();
    for _ in 0..20 {
        let _former = std::mem::replace(&mut device, login.connect());
        device.send_message(&Message::new("wills", "online").retained());
        assert_eq!([watcher.receive().text(), watcher.receive().text()], ["offline", "online"]);
    }
}
