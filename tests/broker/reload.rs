//! SIGHUP and `ringmq ctl reload`.

use ringmq_codec::ReasonCode;
use rustix::process::Signal;

use crate::authentication::{PASSWORDS, as_user, with_passwords};
use crate::support::{Broker, Message, assert_contains};

fn only(user: &str) -> &'static str {
    PASSWORDS.lines().find(|line| line.starts_with(user)).unwrap()
}

#[test]
fn sighup_ends_a_removed_user_and_keeps_the_others() {
    let broker = with_passwords().start();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| as_user(&broker, user, user).connect());
    broker.write("passwords", only("alice"));
    broker.signal(Signal::HUP);
    bob.expect_disconnect(ReasonCode::NOT_AUTHORIZED);
    assert_eq!(as_user(&broker, "bob", "bob").refusal(), ReasonCode::BAD_USER_NAME_OR_PASSWORD);
    alice.ping();
}

#[test]
fn a_changed_acl_governs_subscriptions_that_exist() {
    let launcher = Broker::launcher().file("acl", "topic readwrite #").set("auth.acl_file=acl");
    let broker = launcher.start();
    let mut reader = broker.connect("reader");
    reader.subscribe("news/#");
    broker.write("acl", "topic write #\ntopic read news/public");
    broker.ctl(&["reload"]).success();
    // A shard takes a reload up at its next turn.
    reader.ping();
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("news/private", "revoked"));
    publisher.publish(Message::new("news/public", "end"));
    assert!(reader.receive_until_end().is_empty());
}

#[test]
fn api_keys_are_added_and_revoked() {
    let broker = Broker::launcher().file("keys", "old:1").args(&["--api-keys", "keys"]).start();
    let statuses =
        || ["old:1", "new:2"].map(|key| broker.http().with_key(key).get("/api/v5/stats").status);
    assert_eq!(statuses(), [200, 401]);
    broker.write("keys", "new:2");
    broker.ctl(&["reload"]).success();
    assert_eq!(statuses(), [401, 200]);
}

#[test]
fn one_bad_file_leaves_all_the_old_ones_in_force_and_says_why() {
    let files = [
        ("passwords", PASSWORDS, only("alice"), "\nno hash"),
        ("acl", "pattern readwrite #", "pattern read t", "\nnonsense"),
        ("keys", "old:1", "new:2", "\nno secret"),
        ("ringmq.toml", "", "", "\nunknown = 1"),
    ];
    let launcher = files
        .iter()
        .fold(with_passwords().config(""), |launcher, (name, old, ..)| launcher.file(name, old));
    let broker = launcher.set("auth.acl_file=acl").args(&["--api-keys", "keys"]).start();
    let mut bob = as_user(&broker, "bob", "bob").connect();
    for (bad_name, .., bad) in files {
        files.iter().for_each(|(name, _, new, _)| broker.write(name, new));
        broker.write(bad_name, bad);
        assert_contains(&broker.ctl(&["reload"]).failure(), &format!("{bad_name}, line 2: "));
        broker.wait_for_log(&format!("changed nothing: {bad_name}, line 2: "));
        bob.publish(Message::new("t", "still allowed"));
        as_user(&broker, "bob", "bob again").connect();
        assert_eq!(broker.http().with_key("old:1").get("/api/v5/stats").status, 200);
    }
}

#[test]
fn switching_authentication_on_ends_anonymous_clients() {
    let broker = Broker::launcher().config("").file("passwords", PASSWORDS).start();
    let mut anonymous = broker.connect("anonymous");
    broker.write("ringmq.toml", "auth.password_file = 'passwords'");
    broker.ctl(&["reload"]).success();
    anonymous.expect_disconnect(ReasonCode::NOT_AUTHORIZED);
    as_user(&broker, "alice", "alice").connect().ping();
}

#[test]
fn a_setting_that_needs_a_restart_is_named() {
    let broker = Broker::launcher().config("").start();
    broker.write("ringmq.toml", "mqtt.max_packet_size = '2MB'");
    broker.ctl(&["reload"]).success();
    assert_contains(&broker.log(), "mqtt.max_packet_size has changed");
    assert_eq!(broker.log().matches("has changed").count(), 1);

    broker.write("ringmq.toml", "[[listeners]]\nbind = '127.0.0.1:0'\nprotocol = 'ws'");
    assert_contains(&broker.ctl(&["reload"]).failure(), "needs a restart");
    broker.connect("client").ping();
}
