//! A store of format 1 opens whole, although it holds what the defaults now refuse.
//!
//! `fixtures/format-1` is the store of a broker that was killed. Nothing in it expires.

use std::process::Command;

use ringmq_codec::{PropertyId, ReasonCode, Version};

use crate::authentication::{as_user, with_passwords};
use crate::support::{Broker, Client, Message};

const STORE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/fixtures/format-1");
/// Each kind of message in the store comes once with each of these, in this order.
const CHARACTERS: &str = "\u{1}\n\u{7F}\u{85}\u{FDD0}\u{FEFF}\u{FFFF}\u{10FFFF}";

/// Checks the first start on the old store, and a start on what that one leaves.
fn after_upgrade(check: impl Fn(&Broker)) {
    for restarts in [false, true] {
        let launcher = with_passwords().set("listeners.0.allow_anonymous=true");
        std::fs::create_dir(launcher.path("ringmq-data")).unwrap();
        let copy = launcher.path("ringmq-data/store");
        assert!(Command::new("cp").args(["-R", STORE]).arg(copy).status().unwrap().success());
        let broker = launcher.start();
        check(&if restarts { broker.stop().shards(3).start() } else { broker });
    }
}

fn stored(prefix: &str) -> impl Iterator<Item = Message> {
    CHARACTERS.chars().map(move |odd| {
        Message::new(&format!("{prefix}/{odd}"), "x")
            .user_property(&format!("key{odd}"), &format!("value{odd}"))
            .with_bytes(PropertyId::ContentType, format!("type{odd}"))
            .with_bytes(PropertyId::ResponseTopic, format!("reply{odd}"))
    })
}

#[track_caller]
fn expect_stored(client: &mut Client, prefix: &str) {
    let mut received: Vec<_> = CHARACTERS.chars().map(|_| client.receive()).collect();
    received.sort_by(|left, right| left.topic.cmp(&right.topic));
    for (got, sent) in received.into_iter().zip(stored(prefix)) {
        assert_eq!(Message { id: None, retain: false, ..got }, sent);
    }
}

#[track_caller]
fn resume(broker: &Broker, client_id: &str) -> Client {
    let client = broker.client(client_id).persistent().connect();
    assert!(client.session_present);
    client
}

#[test]
fn retained_messages_queues_and_a_groups_backlog_are_delivered() {
    after_upgrade(|broker| {
        let mut newcomer = broker.connect("newcomer");
        newcomer.subscribe("retained/#");
        expect_stored(&mut newcomer, "retained");
        expect_stored(&mut resume(broker, "reader\u{1}"), "queued");
        expect_stored(&mut resume(broker, "worker"), "jobs");
        let mut mqtt3 = broker.client("mqtt3").version(Version::V311).resume().connect();
        stored("queued").for_each(|sent| assert_eq!(mqtt3.receive().topic, sent.topic));
    });
}

#[test]
fn wills_are_published() {
    after_upgrade(|broker| {
        // Every second will is delayed until its session ends, which a clean start brings about.
        for number in (1..CHARACTERS.chars().count()).step_by(2) {
            broker.connect(&format!("mortal{number}"));
        }
        expect_stored(&mut resume(broker, "heir"), "will");
    });
}

#[test]
fn subscriptions_with_such_text_are_kept_and_can_be_removed() {
    after_upgrade(|broker| {
        let mut reader = resume(broker, "reader\u{1}");
        for message in stored("queued") {
            assert_eq!(reader.unsubscribe(&message.topic), ReasonCode::SUCCESS);
        }
        let mut worker = resume(broker, "worker");
        assert_eq!(worker.unsubscribe("$share/group\u{1}/jobs/#"), ReasonCode::SUCCESS);
    });
}

#[test]
fn a_session_over_the_wildcard_limit_keeps_every_filter_and_gets_no_more() {
    let with_level = |position, text| {
        let mut levels = ["a"; 128];
        levels[position] = text;
        levels.join("/")
    };
    after_upgrade(|broker| {
        let mut client = resume(broker, "wildcards");
        assert_eq!(client.receive().text(), "deep");
        let mut publisher = broker.connect("publisher");
        for position in 0..33 {
            let topic = with_level(position, "b");
            publisher.publish(Message::new(&topic, "x"));
            assert_eq!(client.receive().topic, topic);
        }
        assert_eq!(client.subscription_code(&with_level(33, "+")), ReasonCode::QUOTA_EXCEEDED);
    });
}

#[test]
fn a_session_still_belongs_to_its_user() {
    after_upgrade(|broker| {
        assert_eq!(broker.http().get("/api/v5/clients/owned").json()["username"], "alice");
        assert_eq!(as_user(broker, "bob", "owned").refusal(), ReasonCode::NOT_AUTHORIZED);
        let mut owner = as_user(broker, "alice", "owned").persistent().connect();
        assert_eq!(owner.receive().text(), "for alice");
    });
}
