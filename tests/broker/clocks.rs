//! The system's time is set, or the process stands still.

use std::fs;
use std::process::Command;

use ringmq_codec::{Packet, PropertyId, ReasonCode};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::authentication::{now_seconds, token, with_tokens};
use crate::support::{Broker, Incoming, Launcher, Message, park, wait_until};

const DAY: i64 = 86_400;

fn with_settable_clock() -> Launcher {
    let launcher = Broker::launcher().file("clock.c", include_str!("fixtures/settable_clock.c"));
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o", "clock.so", "clock.c"]).current_dir(launcher.path(""));
    assert!(compiler.status().unwrap().success());
    launcher.under(&["env", "LD_PRELOAD=./clock.so"])
}

/// Sets the broker's system time this far from the true one, and waits until it has noticed.
fn set_clock(broker: &Broker, seconds: i64) {
    let noticed_count = || broker.log().matches("the system's time was set").count();
    let before = noticed_count();
    broker.write("next-step", seconds.to_string());
    fs::rename(broker.path("next-step"), broker.path("clock-step")).unwrap();
    wait_until("the broker notices the step", || noticed_count() > before);
    broker.ctl(&["reload"]).success();
}

fn lasting(payload: &str, seconds: u32) -> Message {
    Message::new("t", payload).with_integer(PropertyId::MessageExpiryInterval, seconds)
}

/// Returns once the store has swept the session that waits on `t`.
fn let_a_brief_message_expire(broker: &Broker) {
    let before = broker.metric("delivery.dropped.expired");
    broker.connect("publisher").publish(lasting("brief", 1));
    wait_until("it has expired", || broker.metric("delivery.dropped.expired") > before);
}

#[test]
fn a_step_either_way_expires_nothing_early_and_keeps_nothing_late_even_after_a_crash() {
    for step in [DAY, -DAY] {
        let broker = with_settable_clock().start();
        park(&broker.client("reader").persistent(), "t");
        broker.connect("publisher").publish(lasting("before", 3600).retained());
        set_clock(&broker, step);
        broker.connect("publisher").publish(lasting("after", 3600));
        let_a_brief_message_expire(&broker);

        let broker = broker.crash().start();
        let_a_brief_message_expire(&broker);
        let mut reader = broker.client("reader").persistent().connect();
        reader.subscribe("t");
        let mut payloads = [(); 3].map(|()| {
            let message = reader.receive();
            let left = message.integer(PropertyId::MessageExpiryInterval).unwrap();
            assert!((3000..=3600).contains(&left), "{message:?}");
            (message.text().to_owned(), message.retain)
        });
        payloads.sort();
        assert_eq!(
            payloads,
            [("after".into(), false), ("before".into(), false), ("before".into(), true)]
        );
    }
}

#[test]
fn tokens_follow_the_systems_time() {
    let broker = with_tokens(with_settable_clock()).start();
    let login = |claims| broker.client("device").user("carol", &token(claims));
    let for_an_hour = login(json!({"sub": "carol", "exp": now_seconds() + 3600}));
    let from_tonight = login(json!({"sub": "carol", "nbf": now_seconds() + 43_200}));
    assert_eq!(from_tonight.refusal(), ReasonCode::BAD_USER_NAME_OR_PASSWORD);
    let mut device = for_an_hour.connect();

    set_clock(&broker, DAY);
    device.expect_disconnect(ReasonCode::MAXIMUM_CONNECT_TIME);
    assert_eq!(broker.metric("client.token_expired"), 1);
    assert_eq!(for_an_hour.refusal(), ReasonCode::BAD_USER_NAME_OR_PASSWORD);
    from_tonight.connect().disconnect();

    set_clock(&broker, 0);
    for_an_hour.connect().ping();
}

#[test]
fn shown_times_follow_the_systems_time() {
    let broker = with_settable_clock().start();
    set_clock(&broker, 100 * DAY);
    let tomorrow = (now_seconds() + DAY as u64) * 1000;
    let mut monitor = broker.connect("monitor");
    monitor.subscribe("$SYS/brokers/+/clients/device/+");
    broker.client("device").persistent().connect().disconnect();
    for field in ["connected_at", "disconnected_at"] {
        let event: Value = serde_json::from_slice(&monitor.receive().payload).unwrap();
        assert!([field, "ts"].iter().all(|name| event[name].as_u64() > Some(tomorrow)), "{event}");
    }
    let query = format!("/api/v5/clients?gte_created_at={tomorrow}&gte_connected_at={tomorrow}");
    assert_eq!(broker.http().get(&query).json()["data"].as_array().unwrap().len(), 2);
}

#[test]
fn clients_whose_packets_lay_unread_in_a_pause_stay_connected() {
    // More than one turn reads.
    const COUNT: usize = 700;
    let broker = Broker::launcher().shards(1).set("mqtt.idle_timeout=3s").start();
    // Another broker tells the time: it closes a silent client after 4.5 s.
    let timekeeper = Broker::launcher().shards(1).start();
    let login = |number| broker.client(&format!("device{number}")).keep_alive(2);
    let mut devices = Vec::from_iter((0..COUNT).map(|number| login(number).connect()));
    let mut newcomer = login(COUNT).open();
    devices.iter_mut().for_each(|device| device.ping());

    broker.signal(Signal::STOP);
    let mut silent = timekeeper.client("silent").keep_alive(3).connect();
    silent.expect_disconnect(ReasonCode::KEEP_ALIVE_TIMEOUT);
    devices.iter_mut().for_each(|device| device.send(Packet::PingReq));
    broker.signal(Signal::CONT);

    devices.iter_mut().for_each(|device| assert_eq!(device.next(), Incoming::PingResp));
    newcomer.send_bytes(&login(COUNT).to_vec());
    assert_eq!(newcomer.next(), Incoming::ConnAck(ReasonCode::SUCCESS));
    assert_eq!(broker.metric("client.keepalive_timeout"), 0);
}
