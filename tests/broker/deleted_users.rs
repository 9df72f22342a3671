//! What becomes of a session whose user is deleted, and tying client ids to users.

use ringmq_codec::{PropertyId, ReasonCode};

use crate::authentication::{PASSWORDS, as_user, token, with_passwords, with_tokens};
use crate::reload::only;
use crate::support::{Broker, Message, assert_contains, park};

fn publish(broker: &Broker, payload: &str) -> ReasonCode {
    as_user(broker, "alice", "publisher").connect().try_publish(Message::new("t", payload))
}

/// Bob has taken the id `device` and been sent a message, and then been deleted.
fn broker_without_bob() -> Broker {
    let broker = with_tokens(with_passwords()).start();
    park(&as_user(&broker, "bob", "device").persistent(), "t");
    park(&as_user(&broker, "bob", "worker").persistent(), "$share/g/t");
    publish(&broker, "for bob");
    broker.write("passwords", only("alice"));
    broker.ctl(&["reload"]).success();
    crate::support::wait_until("every shard has taken up the reload", || {
        broker.http().get("/api/v5/stats?aggregate=true").json()["subscriptions.count"] == 0
    });
    broker
}

#[test]
fn a_deleted_users_session_stops_queueing_shows_its_owner_and_locks_nobody_out() {
    for restarts in [false, true] {
        let broker = broker_without_bob();
        let broker = if restarts { broker.crash().shards(3).start() } else { broker };
        assert_eq!(publish(&broker, "unwanted"), ReasonCode::NO_MATCHING_SUBSCRIBERS);
        let row = broker.http().get("/api/v5/clients/device").json();
        assert_eq!((&row["username"], &row["mqueue_len"]), (&"bob".into(), &1.into()));
        assert_contains(&broker.ctl(&["client", "device"]).success(), "bob");

        let mut device = as_user(&broker, "alice", "device").persistent().connect();
        assert!(!device.session_present && device.take_arrived().is_empty());
    }
}

#[test]
fn a_user_who_was_deleted_by_mistake_finds_the_session_again() {
    let broker = broker_without_bob();
    broker.write("passwords", PASSWORDS);
    broker.ctl(&["reload"]).success();
    let mut device = as_user(&broker, "bob", "device").persistent().connect();
    assert_eq!(device.receive().text(), "for bob");
    publish(&broker, "again");
    assert_eq!(device.receive().text(), "again");
}

#[test]
fn a_user_of_tokens_is_not_taken_for_deleted() {
    let broker = with_tokens(with_passwords()).start();
    let token = token(serde_json::json!({"sub": "carol"}));
    park(&broker.client("device").user("carol", &token).persistent(), "t");
    let broker = broker.crash().start();
    assert_eq!(publish(&broker, "for carol"), ReasonCode::SUCCESS);
    assert_eq!(as_user(&broker, "alice", "device").refusal(), ReasonCode::NOT_AUTHORIZED);
}

#[test]
fn the_user_name_can_be_made_the_client_id() {
    let launcher = with_passwords().set("listeners.0.allow_anonymous=true");
    let broker = launcher.set("mqtt.use_username_as_clientid=true").start();
    let mut bob = as_user(&broker, "bob", "alice").persistent().connect();
    let alice = as_user(&broker, "alice", "").connect();
    let assigned = alice.granted.as_properties().text(PropertyId::AssignedClientIdentifier);
    assert_eq!(assigned, Some("alice"));
    assert_eq!(broker.client("bob").refusal(), ReasonCode::NOT_AUTHORIZED);
    bob.ping();
    assert_eq!(broker.http().get("/api/v5/clients/bob").json()["username"], "bob");
}
