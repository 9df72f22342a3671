//! The limits of sync requests, and changing them while the broker runs.

use serde_json::{Value, json};

use crate::calls::*;
use crate::support::{Broker, Response, assert_contains, wait_until};

fn put(broker: &Broker, settings: Value) -> Response {
    broker.http().call("PUT", SETTINGS, &settings.to_string())
}

fn defaults() -> Value {
    json!({"default_timeout": "10s", "max_timeout": "60s", "max_inflight_requests": 10000,
           "max_payload_size": "64KB"})
}

#[test]
fn the_in_flight_limit_is_exact_across_shards_and_comes_before_the_lookup() {
    let broker = Broker::launcher().set("sync_request.max_inflight_requests=3").start();
    let mut device = device(&broker, "d");
    let calls: Vec<_> = (0..40).map(|id| Ask::new("d", &id.to_string()).send(&broker)).collect();
    wait_until("37 refusals", || number(&broker, "requests.failed") == 37);
    let refusal = assert_fails(Ask::new("nobody", "1").call(&broker), 429, "TOO_MANY_REQUESTS");
    assert_eq!(refusal["message"], "Too many sync requests are waiting for responses.");
    (0..3).for_each(|_| echo(&mut device));
    assert_eq!(calls.into_iter().map(Waiting::response).filter(|r| r.status == 200).count(), 3);
    assert_settles(&broker, 3, &[("too_many_requests", 38)]);
}

#[test]
fn a_slot_is_free_before_the_response_and_at_once_after_a_hang_up() {
    let broker = Broker::launcher().set("sync_request.max_inflight_requests=1").start();
    let mut device = device(&broker, "d");
    drop((Ask::new("d", "abandoned").send(&broker), device.receive()));
    wait_for_inflight(&broker, 0);
    for _ in 0..50 {
        let call = Ask::new("d", "1").send(&broker);
        echo(&mut device);
        assert_eq!(call.reply(), "1");
    }
    assert_settles(&broker, 50, &[("timeout", 1)]);
}

#[test]
fn the_payload_limit_holds_in_both_directions() {
    let broker = Broker::start();
    assert_eq!(put(&broker, json!({"max_payload_size": "8B"})).status, 204);
    let mut device = device(&broker, "d");
    let refusal = assert_fails(Ask::new("d", "123456789").call(&broker), 400, "BAD_REQUEST");
    assert_eq!(refusal["message"], "request.payload exceeds max_payload_size.");

    let call = Ask::new("d", "12345678").send(&broker);
    echo(&mut device);
    assert_eq!(call.reply(), "12345678");

    let call = Ask::new("d", "1").send(&broker);
    let request = device.receive();
    device.publish(reply_to(&request, "123456789"));
    device.publish(reply_to(&request, "smaller"));
    let refusal = assert_fails(call.response(), 400, "BAD_REQUEST");
    assert_eq!(refusal["message"], "MQTT response payload exceeds max_payload_size.");
    assert_settles(&broker, 1, &[("bad_request", 2)]);
}

#[test]
fn the_timeouts_change_at_once() {
    let broker = Broker::start();
    let _silent = device(&broker, "d");
    assert_eq!(put(&broker, json!({"default_timeout": "1ms", "max_timeout": "100ms"})).status, 204);
    assert_fails(Ask::new("d", "1").timeout("101ms").call(&broker), 400, "BAD_REQUEST");
    let mut ask = Ask::new("d", "1");
    ask.0["timeout"] = Value::Null;
    assert_fails(ask.call(&broker), 504, "TIMEOUT");
}

#[test]
fn settings_read_back_as_written_under_any_version() {
    let broker = Broker::start();
    assert_eq!(broker.http().get(SETTINGS).json(), defaults());
    let written = json!({"default_timeout": "1000ms", "max_timeout": "1m30s",
        "max_inflight_requests": 1, "max_payload_size": "1024B", "mqtt3_responder": "any"});
    assert_eq!(put(&broker, written.clone()).status, 204);
    assert_eq!(broker.http().get("/api/v5/plugins/emqx_sync_request-9.9/config").json(), written);
    assert_fails(broker.http().get("/api/v5/plugins/other-0.1.0/config"), 404, "NOT_FOUND");
    assert_eq!(put(&broker, json!({})).status, 204);
    assert_eq!(broker.http().get(SETTINGS).json(), defaults());
}

#[test]
fn a_bad_setting_is_named_and_changes_nothing() {
    let broker = Broker::start();
    for (name, value, word) in [
        ("default_timeout", json!("not-a-duration"), "invalid_duration"),
        ("default_timeout", json!("0ms"), "invalid_duration"),
        ("max_timeout", json!("0ms"), "invalid_duration"),
        ("default_timeout", json!("61s"), "default_timeout_exceeds_max_timeout"),
        ("max_payload_size", json!("not-a-size"), "invalid_bytesize"),
        ("max_payload_size", json!("0B"), "invalid_bytesize"),
        ("max_inflight_requests", json!(0), "invalid_positive_integer"),
        ("max_inflight_requests", json!(-1), "invalid_positive_integer"),
        ("max_inflight", json!(1), "unknown field"),
    ] {
        let message =
            assert_fails(put(&broker, json!({ name: value })), 400, "BAD_CONFIG").to_string();
        assert_contains(&message, name);
        assert_contains(&message, word);
    }
    assert_eq!(broker.http().get(SETTINGS).json(), defaults());
}

#[test]
fn live_settings_survive_a_crash_until_the_configuration_changes() {
    let limits = |broker: &Broker| {
        let settings = broker.http().get(SETTINGS).json();
        json!([settings["max_inflight_requests"], settings["max_timeout"]])
    };
    let broker = Broker::launcher().set("sync_request.max_timeout=20s").start();
    assert_eq!(put(&broker, json!({"max_inflight_requests": 7})).status, 204);
    let broker = broker.crash().start();
    assert_eq!(limits(&broker), json!([7, "20s"]));
    let broker = broker.stop().set("sync_request.max_timeout=30s").start();
    assert_eq!(limits(&broker), json!([10000, "30s"]));
    broker.wait_for_log("replaces what the API had set");
}

#[test]
fn settings_that_cannot_be_saved_give_500_and_a_damaged_file_stops_the_start() {
    let broker = Broker::start();
    let path = broker.path("ringmq-data/sync-request.json");
    std::fs::create_dir(&path).unwrap();
    assert_fails(put(&broker, json!({"max_timeout": "20s"})), 500, "INTERNAL_ERROR");
    assert_eq!(broker.http().get(SETTINGS).json(), defaults());
    std::fs::remove_dir(&path).unwrap();
    std::fs::write(&path, "{").unwrap();
    assert_contains(&broker.stop().refusal(), "sync-request.json");
}
