//! SIGHUP and `ringmq ctl reload`.

use std::fs;

use ringmq_codec::ReasonCode;
use rustix::process::Signal;
use serde_json::json;

use crate::authentication::{PASSWORDS, as_user, with_passwords};
use crate::support::{Broker, Login, Message, assert_contains, open_socket, park, wait_until};

pub fn only(user: &str) -> &'static str {
    PASSWORDS.lines().find(|line| line.starts_with(user)).unwrap()
}

fn is_admitted(broker: &Broker, login: Login) -> bool {
    login.connect_over(open_socket(broker.listener(0))).map(|client| client.disconnect()).is_ok()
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
fn a_bad_file_is_named_and_keeps_its_old_contents_while_the_others_are_applied() {
    let files = [
        ("passwords", PASSWORDS, only("alice"), "\nno hash"),
        ("acl", "pattern readwrite #", "pattern readwrite t", "\nnonsense"),
        ("keys", "old:1", "new:2", "\nno secret"),
        ("ringmq.toml", "", "", "\nunknown = 1"),
    ];
    let launcher = files
        .iter()
        .fold(with_passwords().config(""), |launcher, (name, old, ..)| launcher.file(name, old));
    let broker = launcher.set("auth.acl_file=acl").args(&["--api-keys", "keys"]).start();
    for (bad_name, .., bad) in files {
        files.iter().for_each(|(name, old, ..)| broker.write(name, old));
        broker.ctl(&["reload"]).success();
        files.iter().for_each(|(name, _, new, _)| broker.write(name, new));
        broker.write(bad_name, bad);
        let place = format!("{bad_name}, line 2: ");
        assert_contains(&broker.ctl(&["reload"]).failure(), &place);
        assert_contains(&broker.log(), &place);

        assert_eq!(is_admitted(&broker, as_user(&broker, "bob", "bob")), bad_name == "passwords");
        let will = as_user(&broker, "alice", "alice").will(Message::new("elsewhere", ""));
        assert_eq!(is_admitted(&broker, will), bad_name == "acl");
        let status = broker.http().with_key("old:1").get("/api/v5/stats").status;
        assert_eq!(status == 200, bad_name == "keys");
    }
}

#[test]
fn a_new_way_in_does_not_come_without_the_acl_that_was_named_with_it() {
    let broker = with_passwords().config("").file("acl", "nonsense").start();
    broker.write("ringmq.toml", "auth.acl_file = 'acl'\nlisteners = [{allow_anonymous = true}]");
    broker.write("passwords", only("alice"));
    assert_contains(&broker.ctl(&["reload"]).failure(), "the configuration: acl, line 1: ");
    assert!(!is_admitted(&broker, broker.client("anonymous")));
    assert!(!is_admitted(&broker, as_user(&broker, "bob", "bob")));
    assert!(is_admitted(&broker, as_user(&broker, "alice", "alice")));
}

#[test]
fn setting_a_password_again_ends_its_clients_only_if_it_differs() {
    let broker = with_passwords().start();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| as_user(&broker, user, user).connect());
    let batch = "alice:alice-secret\nbob:another";
    let made = Broker::launcher();
    made.run_with_input(&["passwd", "passwords", "--batch"], batch).success();
    broker.write("passwords", fs::read(made.path("passwords")).unwrap());
    broker.ctl(&["reload"]).success();
    bob.expect_disconnect(ReasonCode::NOT_AUTHORIZED);
    alice.ping();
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
fn what_needs_a_restart_is_named_and_fails_the_reload_but_holds_no_credential_back() {
    const RUNNING: &str = "[[listeners]]\nbind = '127.0.0.1:0'\n";
    const NEW: &str = "[[listeners]]\nbind = '127.0.0.1:0'\nprotocol = 'ws'\n";
    let broker = with_passwords().config(RUNNING).start();
    for (staged, change) in [
        (format!("{RUNNING}{NEW}"), "adding the listener ws://127.0.0.1:0"),
        (NEW.into(), "removing the listener tcp://127.0.0.1:0"),
        (format!("mqtt.max_packet_size = '2MB'\n{RUNNING}"), "changing mqtt.max_packet_size"),
        (
            format!("http.tls = {{certfile = 'a', keyfile = 'b'}}\n{RUNNING}"),
            "switching http.tls on or off",
        ),
    ] {
        broker.write("ringmq.toml", RUNNING);
        broker.write("passwords", PASSWORDS);
        broker.ctl(&["reload"]).success();
        let mut bob = as_user(&broker, "bob", "bob").connect();

        broker.write("ringmq.toml", staged);
        broker.write("passwords", only("alice"));
        let report = format!("{change} needs a restart");
        assert_contains(&broker.ctl(&["reload"]).failure(), &report);
        assert_contains(&broker.log(), &report);
        bob.expect_disconnect(ReasonCode::NOT_AUTHORIZED);
        assert!(!is_admitted(&broker, as_user(&broker, "bob", "bob")));
        let answer = broker.http().post("/api/v5/reload", &json!({}));
        assert_eq!(answer.status, 400);
        assert_contains(answer.json()["message"].as_str().unwrap(), &report);
    }

    // The running listener takes its own table, wherever that now stands.
    broker.write("ringmq.toml", format!("{NEW}{RUNNING}allow_anonymous = true"));
    assert_eq!(broker.ctl(&["reload"]).failure().matches("needs a restart").count(), 1);
    broker.connect("anonymous").ping();
}

#[test]
fn the_units_reload_command_gives_the_outcome_whatever_the_api_demands() {
    let unit = include_str!("../../deploy/ringmq.service");
    let commands = Vec::from_iter(unit.lines().filter_map(|it| it.strip_prefix("ExecReload=")));
    let [command] = commands[..] else { panic!("{commands:?}") };
    let command = command.replace("/var/lib/ringmq", "ringmq-data");
    let arguments = Vec::from_iter(command.strip_prefix("/usr/bin/ringmq ").unwrap().split(' '));

    let own = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let launcher = with_passwords()
        .file("own.pem", own.cert.pem() + &own.signing_key.serialize_pem())
        .file("authority.pem", own.cert.pem())
        .set("http.tls={certfile = 'own.pem', keyfile = 'own.pem', cacertfile = 'authority.pem'}");
    let broker = launcher.clone().start();
    fs::remove_file(broker.path("ringmq-data/api-key")).unwrap();
    launcher.run(&arguments).success();
    assert!(broker.path("ringmq-data/api-key").exists());
    broker.write("passwords", "nonsense");
    assert_contains(&launcher.run(&arguments).failure(), "passwords, line 1: ");
}

#[test]
fn a_bad_certificate_does_not_keep_a_deleted_user_in() {
    let own = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let launcher = with_passwords()
        .file("own.pem", own.cert.pem() + &own.signing_key.serialize_pem())
        .set("http.tls={certfile = 'own.pem', keyfile = 'own.pem'}");
    let broker = launcher.start();
    let mut bob = as_user(&broker, "bob", "bob").connect();
    broker.write("own.pem", "");
    broker.write("passwords", only("alice"));
    assert_contains(&broker.ctl(&["reload"]).failure(), "own.pem");
    bob.expect_disconnect(ReasonCode::NOT_AUTHORIZED);
    broker.ctl(&["status"]).success();
}

#[test]
fn queue_limits_need_no_restart() {
    let broker = Broker::launcher().config("").start();
    let _client = broker.connect("client");
    broker.write(
        "ringmq.toml",
        "[mqtt]\nmax_mqueue_size = '1MB'\nfull_queue = 'drop_oldest'\nnever_drop = ['a', '$share/g']\n\
         max_mqueue_len = 7\nmax_client_queue_size = '2MB'\nmax_total_queue_size = '9MB'\n\
         slow_reader_grace = '1s'\nshared_backlog_grace = '1h'\nmax_session_expiry_interval = '1d'",
    );
    broker.ctl(&["reload"]).success();
    assert_eq!(broker.http().get("/api/v5/clients/client").json()["mqueue_max"], 7);
}

#[test]
fn a_reloaded_limit_is_in_force_on_every_shard_when_the_reload_returns() {
    let broker = Broker::launcher().config("").start();
    let ids = Vec::from_iter((0..16).map(|number| format!("sleeper-{number}")));
    ids.iter().for_each(|id| park(&broker.client(id).persistent(), "t"));
    let mut publisher = broker.connect("publisher");
    broker.write("ringmq.toml", "mqtt.max_mqueue_len = 2");
    broker.ctl(&["reload"]).success();
    (0..5).for_each(|_| publisher.publish(Message::new("t", "")));
    for id in &ids {
        assert_eq!(broker.http().get(&format!("/api/v5/clients/{id}")).json()["mqueue_len"], 2);
    }
}

#[test]
fn a_reload_to_drop_oldest_lets_the_publishers_of_a_full_queue_go_on() {
    let broker = Broker::launcher().config("mqtt.max_mqueue_size = '256KB'").start();
    park(&broker.client("forgotten").persistent(), "t");
    let mut publisher = broker.connect("publisher");
    let mut publish = || publisher.try_publish(Message::new("t", [0; 20_000]));
    assert!((0..200).any(|_| publish() == ReasonCode::QUOTA_EXCEEDED));
    broker.write("ringmq.toml", "[mqtt]\nmax_mqueue_size = '256KB'\nfull_queue = 'drop_oldest'");
    broker.ctl(&["reload"]).success();
    wait_until("a publish to be accepted", || publish() == ReasonCode::SUCCESS);
}
