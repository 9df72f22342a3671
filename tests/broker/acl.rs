//! Topic rules, from a file and from a token.

use ringmq_codec::{Packet, PropertyId, ReasonCode, Version};
use serde_json::json;

use crate::authentication::{as_user, token, with_passwords, with_tokens};
use crate::shared::shares;
use crate::support::{Broker, Client, Message, REQUEST, Response};

const DENIED: ReasonCode = ReasonCode::NOT_AUTHORIZED;

/// Alice may do anything. Bob is held to a few topics.
const RULES: &str = "\
topic read public/#

user alice
topic readwrite #

user bob
topic read home/#
topic deny home/safe/#
topic write reports
topic read end

pattern readwrite users/%u/#
pattern write devices/%c/state
";

fn guarded_broker() -> Broker {
    with_tokens(with_passwords())
        .file("acl", RULES)
        .set("auth.acl_file=acl")
        .set("listeners.0.allow_anonymous=true")
        .set("mqtt.subscription_message_filter=enable")
        .start()
}

fn alice_and_bob(broker: &Broker) -> (Client, Client) {
    (as_user(broker, "alice", "a").connect(), as_user(broker, "bob", "b").connect())
}

#[test]
fn a_publish_needs_a_writable_rule() {
    let broker = guarded_broker();
    let (mut alice, mut bob) = alice_and_bob(&broker);
    alice.subscribe("#");
    for level in [1, 2] {
        assert_eq!(bob.try_publish(Message::new("home/lamp", "x").qos(level).retained()), DENIED);
    }
    bob.publish(Message::new("elsewhere", "x").qos(0));
    bob.publish(Message::new("reports", "allowed"));
    let mut old = as_user(&broker, "bob", "old").version(Version::V311).connect();
    old.publish(Message::new("home/lamp", "x").qos(0));
    old.publish(Message::new("reports", "end"));
    assert_eq!(alice.receive_until_end(), ["allowed"]);
    assert_eq!(broker.metric("messages.dropped.not_authorized"), 4);
    assert_eq!(broker.metric("messages.retained"), 0);
}

#[test]
fn a_subscription_needs_a_readable_rule_for_its_whole_base_filter() {
    let broker = guarded_broker();
    let (_, mut bob) = alice_and_bob(&broker);
    for filter in ["home/#", "home/+/lamp?room=1", "$share/g/home/lamp", "$share/g/home/a?x=1"] {
        bob.subscribe(filter);
    }
    for filter in ["#", "+/lamp", "reports", "home/safe/+", "#?home/=1", "$share/home/#", "$SYS/#"]
    {
        assert_eq!(bob.subscription_code(filter), DENIED, "{filter}");
    }
    let mut old = as_user(&broker, "bob", "old").version(Version::V311).connect();
    assert_eq!(old.subscription_code("#"), ReasonCode::UNSPECIFIED_ERROR);
}

#[test]
fn an_anonymous_client_gets_only_the_rules_before_the_first_user() {
    let broker = guarded_broker();
    let mut client = broker.connect("client");
    client.subscribe("public/news");
    assert_eq!(client.subscription_code("home/#"), DENIED);
    assert_eq!(client.subscription_code("users//#"), DENIED);
    assert_eq!(client.try_publish(Message::new("public/news", "x")), DENIED);
}

#[test]
fn a_denied_topic_is_held_back_from_live_and_retained_delivery() {
    let broker = guarded_broker();
    let (mut alice, mut bob) = alice_and_bob(&broker);
    alice.publish(Message::new("home/safe/code", "stored secret").retained());
    alice.publish(Message::new("home/lamp", "on").retained());
    bob.subscribe("home/#");
    assert_eq!(bob.receive().text(), "on");
    alice.publish(Message::new("home/safe/code", "live secret"));
    alice.publish(Message::new("home/lamp", "end"));
    assert!(bob.receive_until_end().is_empty());
}

#[test]
fn a_denied_topic_is_held_back_from_a_burst_to_many() {
    let broker = guarded_broker();
    let subscriber = |user, id: &str| {
        let mut client = as_user(&broker, user, id).connect();
        client.subscribe("home/#");
        client
    };
    // However they are spread over the shards, one has enough for bursts.
    let bobs: Vec<_> = (0..80).map(|number| subscriber("bob", &format!("b{number}"))).collect();
    let mut alice = subscriber("alice", "a");
    let messages = [("home/lamp", "on"), ("home/safe/code", "secret"), ("home/lamp", "end")];
    let packets = messages.map(|(topic, payload)| {
        Packet::Publish(Message::new(topic, payload).qos(0).as_publish()).to_vec(Version::V5)
    });
    alice.send_bytes(&packets.concat());
    assert_eq!(alice.receive_until_end(), ["on", "secret"]);
    for mut bob in bobs {
        assert_eq!(bob.receive_until_end(), ["on"]);
    }
}

#[test]
fn a_shared_message_goes_to_a_member_who_may_read_it() {
    let broker = guarded_broker();
    let mut members = ["alice", "bob", "bob", "bob"]
        .iter()
        .zip(0..)
        .map(|(user, n)| {
            let mut member = as_user(&broker, user, &format!("member{n}")).connect();
            member.subscribe("$share/g/home/#");
            member.subscribe("end");
            member
        })
        .collect::<Vec<_>>();
    let (mut alice, _) = alice_and_bob(&broker);
    (0..20).for_each(|_| alice.publish(Message::new("home/safe/code", "secret")));
    let counts: Vec<_> = shares(&mut alice, &mut members).iter().map(Vec::len).collect();
    assert_eq!(counts, [20, 0, 0, 0]);
}

#[test]
fn a_will_needs_a_writable_rule() {
    let broker = guarded_broker();
    let (mut alice, _) = alice_and_bob(&broker);
    alice.subscribe("#");
    let bob = as_user(&broker, "bob", "device");
    assert_eq!(bob.clone().will(Message::new("home/lamp", "denied")).refusal(), DENIED);
    drop(bob.will(Message::new("reports", "allowed")).connect());
    assert_eq!(alice.receive().text(), "allowed");
}

#[test]
fn patterns_follow_the_name_and_a_crafted_name_cannot_widen_them() {
    let broker = guarded_broker();
    let (_, mut bob) = alice_and_bob(&broker);
    bob.subscribe("users/bob/#");
    bob.publish(Message::new("devices/b/state", "x"));
    assert_eq!(bob.subscription_code("users/alice/#"), DENIED);
    assert_eq!(bob.try_publish(Message::new("devices/a/state", "x")), DENIED);

    for client_id in ["+", "#", "a/state/x"] {
        let mut crafted = broker.client(client_id).user("x/#", "odd-secret").connect();
        for topic in ["devices/a/state", "devices/a/state/x/state", "users/x/inbox"] {
            assert_eq!(
                crafted.try_publish(Message::new(topic, "x")),
                DENIED,
                "{client_id} {topic}"
            );
        }
        assert_eq!(crafted.subscription_code("users/x/#"), DENIED);
    }
}

#[test]
fn a_token_carries_its_own_rules() {
    let broker = guarded_broker();
    let token = token(
        json!({"sub": "carol", "acl": {"pub": ["up/${username}"], "sub": ["down/${clientid}"]}}),
    );
    let mut carol = broker.client("phone").user("carol", &token).connect();
    carol.subscribe("down/phone");
    carol.publish(Message::new("up/carol", "x"));
    assert_eq!(carol.subscription_code("down/other"), DENIED);
    assert_eq!(carol.try_publish(Message::new("users/carol/x", "x")), DENIED);
}

#[test]
fn only_a_client_that_may_publish_there_answers_a_sync_request() {
    let broker = guarded_broker();
    let (mut alice, mut bob) = alice_and_bob(&broker);
    bob.subscribe("home/ask");
    let request = json!({"timeout": "60s", "request": {
        "topic": "home/ask", "response_topic": "home/answer", "request_id": "1", "payload": "?",
    }});
    let mut call = broker.http().send("POST", REQUEST, &request.to_string());
    assert_eq!(bob.receive().bytes(PropertyId::CorrelationData), Some(&b"1"[..]));
    let reply =
        |payload| Message::new("home/answer", payload).with_bytes(PropertyId::CorrelationData, "1");
    assert_eq!(bob.try_publish(reply("bob")), DENIED);
    alice.publish(reply("alice"));
    assert_eq!(Response::read(&mut call).json()["response"]["payload"], "YWxpY2U=");
}
