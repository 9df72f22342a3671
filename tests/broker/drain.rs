//! `ringmq ctl drain`

use std::thread;

use ringmq_codec::{ReasonCode, Version};
use serde_json::{Value, json};

use crate::support::{Broker, Launcher, Login, Message, assert_contains, park, wait_until};

const DRAIN: &str = "/api/v5/drain";

fn status(broker: &Broker) -> Value {
    broker.http().get(DRAIN).json()
}

/// One of each version and kind of session. Each one's will says its id.
fn devices(broker: &Broker, name: &str) -> [Login; 4] {
    let device = |number| {
        let client_id = format!("{name}{number}");
        broker.client(&client_id).will(Message::new("wills", &client_id).qos(2))
    };
    let mqtt3 = |number| device(number).version(Version::V311);
    [device(0), device(1).persistent(), mqtt3(2), mqtt3(3).resume()]
}

/// Those published since the last call, sorted.
fn wills(broker: &Broker) -> Vec<String> {
    let mut watcher = broker.client("watcher").persistent().connect();
    broker.connect("marker").publish(Message::new("wills", "end").qos(2));
    let mut wills = watcher.receive_until_end();
    watcher.disconnect();
    wills.sort();
    wills
}

fn assert_upgrade_publishes_only_the_wills_of_those_who_stay_away(end: fn(Broker) -> Launcher) {
    let broker = Broker::start();
    park(&broker.client("watcher").persistent(), "wills");
    broker.connect("publisher").publish(Message::new("wills", "acknowledged").qos(1));

    // Their grace does not end within this test.
    let returning = ["back", "clean"].map(|name| devices(&broker, name));
    let mut clients = Vec::from_iter(returning.as_flattened().iter().map(Login::connect));
    assert_contains(&broker.ctl(&["drain", "--grace", "1h"]).success(), "Held wills: 8.");
    clients.iter_mut().for_each(|it| it.expect_disconnect(ReasonCode::USE_ANOTHER_SERVER));
    broker.ctl(&["drain", "--cancel"]).success();
    let _staying_away = devices(&broker, "away").map(|login| login.connect());
    broker.ctl(&["drain", "--grace", "3s"]).success();

    let broker = end(broker).shards(3).start();
    assert!(status(&broker)["held_wills"].as_u64().unwrap() >= 8);
    let back = devices(&broker, "back").map(|login| login.resume().connect());
    assert_eq!(back.each_ref().map(|it| it.session_present), [false, true, false, true]);
    let _clean = [0, 1, 2, 3].map(|number| broker.connect(&format!("clean{number}")));
    wait_until("no will is held", || status(&broker)["held_wills"] == 0);
    back.into_iter().for_each(|client| client.disconnect());
    // What a stop has settled is in the watcher's queue, and what it has not would come again.
    let broker = broker.stop().start();
    assert_eq!(wills(&broker), ["acknowledged", "away0", "away1", "away2", "away3"]);
    assert_eq!(status(&broker)["held_wills"], 0);
}

#[test]
fn after_a_drain_and_a_restart_only_the_wills_of_those_who_stay_away_come() {
    assert_upgrade_publishes_only_the_wills_of_those_who_stay_away(Broker::stop);
}

#[test]
fn a_kill_after_a_drain_is_as_good_as_a_stop() {
    assert_upgrade_publishes_only_the_wills_of_those_who_stay_away(Broker::crash);
}

#[test]
fn a_drained_broker_is_not_ready_and_refuses_clients_until_it_is_cancelled() {
    let broker = Broker::start();
    let checks = || ["/healthz", "/readyz"].map(|path| broker.http().get(path).status);
    let _clients = devices(&broker, "device").map(|login| login.connect());
    let drained = broker.ctl(&["drain", "--json"]).success();
    assert_eq!(
        serde_json::from_str::<Value>(&drained).unwrap(),
        json!({"state": "drained", "rate": 1000, "grace": "5m", "connections": 0, "held_wills": 4})
    );
    assert_eq!(checks(), [200, 503]);
    for (version, code) in [
        (Version::V5, ReasonCode::USE_ANOTHER_SERVER),
        (Version::V311, ReasonCode::SERVER_UNAVAILABLE),
        (Version::V31, ReasonCode::SERVER_UNAVAILABLE),
    ] {
        assert_eq!(broker.client("device0").version(version).refusal(), code);
    }
    assert_contains(&broker.ctl(&["status"]).success(), "DRAINED");
    let metrics = broker.http().get("/api/v5/prometheus/stats").body;
    for line in [
        "ringmq_draining 1\n",
        "ringmq_held_wills 4\n",
        "ringmq_client_drained_total 4\n",
        "ringmq_connection_refused_total{reason=\"draining\"} 3\n",
    ] {
        assert_contains(&metrics, line);
    }

    broker.ctl(&["drain", "--cancel"]).success();
    assert_eq!(checks(), [200, 200]);
    let _back = broker.connect("device0");
    assert_eq!(
        status(&broker),
        json!({"state": "serving", "rate": null, "grace": null, "connections": 1, "held_wills": 3})
    );
}

#[test]
fn a_drain_under_way_shows_its_progress_and_can_be_changed_or_cancelled() {
    let broker = Broker::start();
    let _clients = Vec::from_iter((0..200).map(|number| broker.connect(&number.to_string())));
    thread::scope(|scope| {
        let command = scope.spawn(|| broker.ctl(&["drain", "--rate", "1", "--grace", "10s"]));
        wait_until("a client has left", || broker.metric("client.drained") > 0);
        assert_contains(&broker.ctl(&["status"]).success(), "DRAINING");
        let changed = broker.http().post(DRAIN, &json!({"rate": 2})).json();
        assert_eq!((&changed["rate"], &changed["grace"]), (&json!(2), &json!("10s")));
        assert_eq!(broker.http().call("POST", DRAIN, "").json()["rate"], 2);
        broker.ctl(&["drain", "--cancel"]).success();
        let said = command.join().unwrap().failure();
        for part in ["Warning: at this rate", "Clients left: ", "the drain was cancelled"] {
            assert_contains(&said, part);
        }
    });
    assert_ne!(status(&broker)["connections"], 0);
}

#[test]
fn a_full_store_fails_the_command_rather_than_lose_a_will() {
    let broker = Broker::launcher().set("store.mode=memory").set("store.max_size=4MB").start();
    let mut device = devices(&broker, "device")[0].connect();
    wait_until("the store is full", || {
        let topic = format!("r/{}", broker.metric("messages.retained"));
        device.try_publish(Message::new(&topic, vec![0; 100_000]).qos(1).retained())
            == ReasonCode::QUOTA_EXCEEDED
    });
    assert_contains(&broker.ctl(&["drain"]).failure(), "the store is full");
    device.ping();
    assert_eq!(broker.http().call("DELETE", "/api/v5/mqtt/retainer/messages", "").status, 204);
    device.expect_disconnect(ReasonCode::USE_ANOTHER_SERVER);
    assert_eq!(status(&broker)["held_wills"], 1);
}

#[test]
fn bad_input_is_named_and_starts_nothing() {
    let broker = Broker::start();
    for (body, cause) in [
        (json!({"rate": 0}), "rate: expected at least 1"),
        (json!({"grace": "soon"}), "grace: expected a duration"),
        (json!({"grace": "2d"}), "grace: expected at most 1d"),
        (json!({"grace": 300}), "grace: invalid type"),
        (json!({"pace": 1}), "unknown field `pace`"),
    ] {
        let response = broker.http().post(DRAIN, &body);
        assert_eq!(response.status, 400);
        assert_contains(&response.body, cause);
    }
    assert_contains(&broker.ctl(&["drain", "--grace", "300"]).failure(), "expected a unit");
    assert_contains(&broker.ctl(&["drain", "--cancel", "--rate", "1"]).failure(), "cannot be used");
    assert_eq!(status(&broker)["state"], "serving");
}
