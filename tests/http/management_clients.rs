//! Listing, inspecting and kicking clients, and listing subscriptions.

use std::collections::BTreeSet;

use ringmq_codec::{QoS, ReasonCode, SubscriptionOptions, Version};
use serde_json::{Value, json};

use crate::calls::assert_fails;
use crate::support::{Broker, Message, park};

/// One field of each row of a listing, in its order.
#[track_caller]
pub fn column(broker: &Broker, path: &str, field: &str) -> Vec<String> {
    let page = broker.http().get(&format!("/api/v5/{path}")).json();
    let rows = page["data"].as_array().unwrap_or_else(|| panic!("{path}: {page}"));
    rows.iter().map(|row| row[field].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn sorted(broker: &Broker, path: &str, field: &str) -> String {
    Vec::from_iter(BTreeSet::from_iter(column(broker, path, field))).join(" ")
}

#[track_caller]
pub fn assert_includes(object: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(object.get(name), Some(value), "{name} in {object}");
    }
}

#[test]
fn pages_give_each_client_and_subscription_once() {
    let broker = Broker::launcher().shards(2).set("store.mode=memory").start();
    // More than a shard looks at in one turn.
    (0..1300).for_each(|number| park(&broker.client(&format!("c{number}")).persistent(), "t"));
    for listing in ["clients", "subscriptions"] {
        let page = |page| format!("{listing}?limit=500&page={page}");
        let ids: Vec<_> =
            (1..=4).flat_map(|number| column(&broker, &page(number), "clientid")).collect();
        assert_eq!((ids.len(), BTreeSet::from_iter(&ids).len()), (1300, 1300));
        let meta =
            |query| broker.http().get(&format!("/api/v5/{listing}?{query}")).json()["meta"].take();
        assert_eq!(meta(""), json!({"page": 1, "limit": 100, "hasnext": true, "count": 1300}));
        assert_eq!(
            meta("page=13"),
            json!({"page": 13, "limit": 100, "hasnext": false, "count": 1300})
        );
        assert_eq!(meta("page=18446744073709551615")["hasnext"], false);
        for query in ["page=0", "limit=0", "limit=10001", "page=x"] {
            assert_fails(
                broker.http().get(&format!("/api/v5/{listing}?{query}")),
                400,
                "INVALID_PARAMETER",
            );
        }
    }
}

#[test]
fn clients_are_found_by_each_filter() {
    let broker = Broker::start();
    let _online = [
        broker.client("pump-1").user("alice", "").connect(),
        broker.client("pump-2").user("bob", "").version(Version::V311).connect(),
    ];
    park(&broker.client("valve").persistent(), "t");
    let all = "pump-1 pump-2 valve";
    for (query, expected) in [
        ("clientid=valve&clientid=pump-1&clientid=nobody", "pump-1 valve"),
        ("clientid=valve&conn_state=connected", ""),
        ("username=alice&username=bob", "pump-1 pump-2"),
        ("like_clientid=ump", "pump-1 pump-2"),
        ("like_username=lic", "pump-1"),
        ("conn_state=disconnected", "valve"),
        ("clean_start=false", "valve"),
        ("proto_ver=4", "pump-2"),
        ("ip_address=127.0.0.1&fields=all&like_clientid=", all),
        ("ip_address=127.0.0.2", ""),
        ("node=another", ""),
        ("gte_created_at=2020-01-01T00:00:00+02:00&lte_connected_at=99999999999999", all),
        ("lte_created_at=2020-01-01T00:00:00Z", ""),
        ("gte_connected_at=99999999999999", ""),
    ] {
        assert_eq!(sorted(&broker, &format!("clients?{query}"), "clientid"), expected, "{query}");
    }
    assert_fails(broker.http().get("/api/v5/clients?conn_state=on"), 400, "INVALID_PARAMETER");
}

#[test]
fn one_client_is_shown_in_emqxs_shape_whatever_its_id_holds() {
    let broker = Broker::start();
    let mut client = broker.client("a/b <é>?").user("alice", "").keep_alive(600).connect();
    client.subscribe("t");
    client.publish(Message::new("t", "hello"));
    client.receive();
    client.ping();
    let shown = broker.http().get("/api/v5/clients/a%2Fb%20%3C%C3%A9%3E%3F").json();
    assert_includes(
        &shown,
        json!({
            "clientid": "a/b <é>?", "username": "alice", "connected": true, "ip_address": "127.0.0.1",
            "proto_name": "MQTT", "proto_ver": 5, "keepalive": 600, "clean_start": true,
            "expiry_interval": 0, "subscriptions_cnt": 1, "inflight_cnt": 0, "mqueue_len": 0,
            "mqueue_dropped": 0, "recv_msg": 1, "send_msg": 1, "durable": false, "last_disconnect": null,
        }),
    );
    let connected_at = shown["connected_at"].as_str().unwrap();
    assert_eq!(connected_at.replace(char::is_numeric, "0"), "0000-00-00T00:00:00.000+00:00");
    for path in ["nobody", "nobody/subscriptions", "nobody/story"] {
        assert_fails(
            broker.http().get(&format!("/api/v5/clients/{path}")),
            404,
            "CLIENTID_NOT_FOUND",
        );
    }
}

#[test]
fn a_devices_story_outlives_its_session() {
    let broker = Broker::start();
    let story = |id| broker.http().get(&format!("/api/v5/clients/{id}/story")).json();
    park(&broker.client("sleeper").persistent(), "t");
    let mut publisher = broker.connect("publisher");
    publisher.publish(Message::new("t", "waits"));
    assert_eq!(story("publisher")["state"], "connected");

    let sleeper = story("sleeper");
    assert_eq!([&sleeper["state"], &sleeper["subscriptions"][0]["topic"]], ["offline", "t"]);
    assert_includes(
        &sleeper["client"],
        json!({"connected": false, "mqueue_len": 1, "durable": true}),
    );
    assert_eq!(sleeper["client"]["last_disconnect"]["reason"], "normal");
    assert_eq!(sleeper["client"]["disconnected_at"], sleeper["client"]["last_disconnect"]["at"]);

    broker.client("mute").keep_alive(1).connect().expect_disconnect(ReasonCode(0x8D));
    let mute = story("mute");
    assert_eq!(mute["state"], "ended");
    assert_eq!(mute["client"]["last_disconnect"]["reason"], "keepalive_timeout");
    assert_fails(broker.http().get("/api/v5/clients/mute"), 404, "CLIENTID_NOT_FOUND");
}

#[test]
fn clients_are_ranked_by_queue_and_by_drops() {
    let broker = Broker::start();
    let mut publisher = broker.connect("publisher");
    for number in 0..10 {
        let name = format!("c{number}");
        park(&broker.client(&name).persistent(), &name);
        (number..9).for_each(|_| publisher.publish(Message::new(&name, "dropped").qos(0)));
        (0..=number).for_each(|_| publisher.publish(Message::new(&name, "queued")));
    }
    let ranked = |query| column(&broker, &format!("clients?limit=3&{query}"), "clientid");
    assert_eq!(ranked("sort_by=mqueue_len"), ["c9", "c8", "c7"]);
    assert_eq!(ranked("sort_by=mqueue_len&page=2"), ["c6", "c5", "c4"]);
    assert_eq!(ranked("sort_by=mqueue_dropped"), ["c0", "c1", "c2"]);
    let too_deep = broker.http().get("/api/v5/clients?sort_by=mqueue_len&limit=1001");
    assert_fails(too_deep, 400, "INVALID_PARAMETER");
}

#[test]
fn a_kick_sends_the_will_and_ends_the_session_for_good() {
    let broker = Broker::start();
    let mut observer = broker.connect("observer");
    observer.subscribe("will");
    let mut client = broker.client("c").persistent().will(Message::new("will", "gone")).connect();
    let kick = || broker.http().call("DELETE", "/api/v5/clients/c", "");
    assert_eq!(kick().status, 204);
    client.expect_disconnect(ReasonCode(0x98));
    assert_eq!(observer.receive().text(), "gone");
    assert_fails(kick(), 404, "CLIENTID_NOT_FOUND");

    let names: Vec<_> = (0..12).map(|number| format!("c{number}")).collect();
    names.iter().for_each(|name| park(&broker.client(name).persistent(), "t"));
    let kicked = [&names[1..], &["nobody".into()]].concat();
    assert_eq!(broker.http().post("/api/v5/clients/kickout/bulk", &json!(kicked)).status, 204);
    assert_eq!(sorted(&broker.crash().start(), "clients", "clientid"), "c0");
}

#[test]
fn subscriptions_show_their_expression_and_are_found_by_each_filter() {
    let broker = Broker::launcher().set("mqtt.subscription_message_filter=enable").start();
    let [mut filtered, mut member] = ["filtered", "member"].map(|name| broker.connect(name));
    let options = SubscriptionOptions { no_local: true, ..QoS::ExactlyOnce.into() };
    filtered.subscribe_with("s/+/t?room=A&v>5", options);
    member.subscribe("$share/g/s/#");
    park(&broker.client("stored").persistent(), "other");

    let own = broker.http().get("/api/v5/clients/filtered/subscriptions").json();
    assert_includes(
        &own[0],
        json!({"clientid": "filtered", "topic": "s/+/t",
        "expression": "room=A&v>5", "qos": 2, "nl": 1, "rap": 0, "rh": 0, "durable": false}),
    );
    for (query, expected) in [
        ("", "$share/g/s/# other s/+/t"),
        ("clientid=member", "$share/g/s/#"),
        ("clientid=member&qos=2", ""),
        ("clientid=nobody", ""),
        ("topic=s/%2B/t", "s/+/t"),
        ("qos=2", "other s/+/t"),
        ("share_group=g", "$share/g/s/#"),
        ("match_topic=s/1/t", "$share/g/s/# s/+/t"),
        ("durable=true", "other"),
    ] {
        assert_eq!(
            sorted(&broker, &format!("subscriptions?{query}"), "topic"),
            expected,
            "{query}"
        );
    }
    let shared = broker.http().get("/api/v5/subscriptions?match_topic=$share/g/s");
    assert_eq!(assert_fails(shared, 400, "INVALID_PARAMETER")["message"], "match_topic_invalid");
}

#[test]
fn a_long_bulk_kick_ends_every_session_unless_an_item_is_no_id() {
    let broker = Broker::start();
    let mut ids = Vec::from_iter((0..20_000).map(|number| json!(format!("c{number}"))));
    for id in ids.iter().step_by(999) {
        park(&broker.client(id.as_str().unwrap()).persistent(), "t");
    }
    let kick = |ids: &[Value]| broker.http().post("/api/v5/clients/kickout/bulk", &json!(ids));
    ids.push(json!(7));
    assert_fails(kick(&ids), 400, "BAD_REQUEST");
    assert_eq!(column(&broker, "clients", "clientid").len(), 21);
    assert_eq!(kick(&ids[..20_000]).status, 204);
    assert!(column(&broker.crash().start(), "clients", "clientid").is_empty());
}
