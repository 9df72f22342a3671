//! Shared groups and large queues in the API, in Prometheus and in `ctl`.

use serde_json::{Value, json};

use crate::calls::{assert_fails, sample};
use crate::management_clients::{assert_includes, column};
use crate::support::{Broker, Message, assert_contains, park, wait_for, wait_until};

/// The output with each run of spaces as one.
fn ctl(broker: &Broker, arguments: &[&str]) -> String {
    let output = broker.ctl(arguments).success();
    output.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn rows(broker: &Broker, path: &str) -> Value {
    broker.http().get(&format!("/api/v5/{path}")).json()["data"].take()
}

#[test]
fn without_groups_or_large_queues_every_view_is_empty() {
    let broker = Broker::start();
    for path in ["shared_groups", "shared_groups?sort_by=age_seconds", "large_queues"] {
        let meta = json!({"page": 1, "limit": 100, "hasnext": false, "count": 0});
        assert_eq!(
            broker.http().get(&format!("/api/v5/{path}")).json(),
            json!({"data": [], "meta": meta})
        );
    }
    for path in ["shared_groups?sort_by=name", "large_queues?limit=2000"] {
        assert_fails(broker.http().get(&format!("/api/v5/{path}")), 400, "INVALID_PARAMETER");
    }
    assert_eq!(["shared_groups", "large_queues"].map(|name| sample(&broker, name)), [0.0; 2]);
    assert_eq!(ctl(&broker, &["large_queues"]), "QUEUE KIND STORED PUBLISHES\n");
    assert_eq!(ctl(&broker, &["groups", "--sort", "size"]).lines().count(), 1);
    assert!(ctl(&broker, &["status"]).ends_with("Large queues: 0\n"));
}

#[test]
fn a_groups_backlog_shows_its_depth_and_age_also_without_a_member() {
    let broker = Broker::start();
    park(&broker.client("worker").persistent(), "$share/jobs/t");
    let mut client = broker.connect("client");
    client.subscribe("$share/idle/other");
    (0..50).for_each(|_| client.publish(Message::new("t", [0; 1000])));

    let group = wait_for("the backlog to age", || {
        let group = rows(&broker, "shared_groups?sort_by=mqueue_len")[0].clone();
        (group["age_seconds"].as_f64() > Some(0.0) && group["stored_bytes"].as_u64() > Some(45_000))
            .then_some(group)
    });
    assert_includes(
        &group,
        json!({"subscription": "$share/jobs/t", "members_cnt": 1, "online_cnt": 0,
            "mqueue_len": 50, "inflight_cnt": 0, "ends_in_seconds": null}),
    );
    assert_eq!(
        column(&broker, "shared_groups?share_group=idle", "subscription"),
        ["$share/idle/other"]
    );
    assert_eq!(sample(&broker, r#"group_queued_messages{group="$share/jobs/t"}"#), 50.0);
    assert!(sample(&broker, r#"group_age_seconds{group="$share/jobs/t"}"#) > 0.0);
    assert!(sample(&broker, r#"group_stored_bytes{group="$share/jobs/t"}"#) > 45_000.0);
    assert_contains(&ctl(&broker, &["groups", "--sort", "queue"]), "IN\n$share/jobs/t 1 0 50 0 ");

    let _fresh = broker.connect("worker");
    let group = wait_for("the group to lose its member", || {
        Some(rows(&broker, "shared_groups?share_group=jobs")[0].clone())
            .filter(|it| it["members_cnt"] == 0)
    });
    assert_eq!(group["mqueue_len"], 50);
    assert!((1.0..=600.0).contains(&group["ends_in_seconds"].as_f64().unwrap()));
}

#[test]
fn groups_are_paged_and_prometheus_names_only_the_deepest() {
    let broker = Broker::start();
    let mut client = broker.connect("client");
    let mut groups = Vec::from_iter((0..150).map(|number| format!("$share/g{number}/t")));
    groups.iter().for_each(|group| client.subscribe(group));
    park(&broker.client("worker").persistent(), "$share/deep/jobs");
    client.publish(Message::new("jobs", "x"));
    groups.push("$share/deep/jobs".into());

    let mut listed = [1, 2]
        .map(|page| column(&broker, &format!("shared_groups?page={page}"), "subscription"))
        .concat();
    listed.sort();
    groups.sort();
    assert_eq!(listed, groups);
    let text = broker.http().get("/api/v5/prometheus/stats").body;
    assert_eq!(text.matches("ringmq_group_queued_messages{").count(), 100);
    assert_contains(&text, "ringmq_group_queued_messages{group=\"$share/deep/jobs\"} 1\n");
    assert_contains(&text, "ringmq_shared_groups 151\n");
}

#[test]
fn a_large_queue_is_named_everywhere_and_at_its_limit_refuses_only_its_own_topics() {
    const FORGOTTEN: &str = "old\"}\\\n";
    let broker = Broker::launcher().set("mqtt.max_mqueue_size=1MB").start();
    park(&broker.client(FORGOTTEN).persistent(), "t");
    park(&broker.client("worker").persistent(), "$share/g/jobs");
    let publish = |topic| {
        let message = json!({"topic": topic, "payload": "x".repeat(50_000), "qos": 1});
        broker.http().post("/api/v5/publish", &message)
    };
    (0..14).for_each(|_| assert_eq!(publish("jobs").status, 200));
    let mut responses = (0..200).map(|_| publish("t"));
    let refusal = responses.find(|response| response.status != 200).expect("the limit is reached");
    let expected = json!({"reason_code": 151, "message": "queue_full"});
    assert_eq!((refusal.status, refusal.json()), (503, expected));
    broker.wait_for_log("A queue that subscribes to it is at mqtt.max_mqueue_size");
    assert_eq!(publish("jobs").status, 200);

    wait_until("both to be large", || sample(&broker, "large_queues") == 2.0);
    let queues = rows(&broker, "large_queues");
    assert_includes(&queues[0], json!({"kind": "session", "name": FORGOTTEN, "refusing": true}));
    assert_includes(
        &queues[1],
        json!({"kind": "group", "name": "$share/g/jobs", "refusing": false}),
    );
    assert_eq!(broker.http().get("/api/v5/overview").json()["large_queues"][0]["name"], FORGOTTEN);
    let labels = r#"{kind="session",name="old\"}\\\n"}"#;
    assert_eq!(sample(&broker, &format!("large_queue_refusing{labels}")), 1.0);
    assert!(sample(&broker, &format!("large_queue_bytes{labels}")) > 1e6);
    for command in ["status", "large_queues"] {
        let output = ctl(&broker, &[command]);
        let lines = Vec::from_iter(output.lines().rev().take(2));
        assert!(
            lines[1].starts_with(r#"old"}\\n session "#) && lines[1].ends_with(" REFUSED"),
            "{output}"
        );
        assert!(
            lines[0].starts_with("$share/g/jobs group ") && lines[0].ends_with(" accepted"),
            "{output}"
        );
    }
}
