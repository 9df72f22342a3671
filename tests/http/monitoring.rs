//! Status, health, metrics, `$SYS` statistics, the OpenAPI description and the dashboard's files.

use std::collections::HashMap;

use serde_json::json;

use crate::calls::{Ask, device, echo, sample};
use crate::management_clients::assert_includes;
use crate::support::{Broker, Client, Http, Message, assert_contains};

/// Three publishes, of which one is delivered, one filtered and one unheard, and a sync request.
fn broker_with_traffic() -> (Broker, [Client; 2]) {
    let broker = Broker::launcher().set("mqtt.subscription_message_filter=enable").start();
    let (mut device, mut client) = (device(&broker, "d"), broker.connect("c"));
    client.subscribe("t?a=1");
    client.subscribe("d/reply");
    let call = Ask::new("d", "1").send(&broker);
    echo(&mut device);
    assert_eq!([call.reply().as_str(), client.receive().text()], ["1"; 2]);
    client.publish(Message::new("t", "filtered"));
    client.publish(Message::new("unheard", "").qos(2));
    (broker, [device, client])
}

#[test]
fn status_and_health_need_no_credentials() {
    let broker = Broker::start();
    let http = Http::new(broker.http_address());
    let status = http.get("/api/v5/status?format=json").json();
    assert_includes(&status, json!({"broker_status": "started", "app_status": "running"}));
    let text =
        format!("Node {} is started\nemqx is running", status["node_name"].as_str().unwrap());
    for path in ["/status", "/api/v5/status"] {
        let response = http.get(path);
        assert_eq!(
            (response.status, &response.body, &*response.headers["retry-after"]),
            (200, &text, "15")
        );
    }
    assert_eq!(["/healthz", "/readyz"].map(|path| http.get(path).status), [200; 2]);
}

#[test]
fn metrics_and_stats_have_emqxs_names_and_sums() {
    let (broker, [device, _client]) = broker_with_traffic();
    let metrics = broker.http().get("/api/v5/metrics").json();
    assert!(metrics[0]["node"].is_string());
    assert_includes(
        &metrics[0],
        json!({
            "messages.received": 3, "messages.qos2.received": 1, "messages.sent": 2,
            "messages.delivered": 2, "messages.dropped": 1, "messages.dropped.no_subscribers": 1,
            "delivery.dropped": 1, "delivery.dropped.filter": 1, "client.connected": 2,
            "sync_request.requests.succeeded": 1,
        }),
    );
    let stats = || broker.http().get("/api/v5/stats?aggregate=true").json();
    assert_includes(&stats(), json!({"connections.count": 2, "subscriptions.count": 3}));
    device.disconnect();
    assert_includes(&stats(), json!({"live_connections.count": 1, "live_connections.max": 2}));
}

#[test]
fn prometheus_gets_traffic_drops_load_store_and_latency() {
    let (broker, _clients) = broker_with_traffic();
    let text = broker.http().get("/api/v5/prometheus/stats").body;
    let samples = text.lines().filter_map(|line| line.strip_prefix("ringmq_")?.split_once(' '));
    let samples: HashMap<_, f64> =
        samples.map(|(name, value)| (name, value.parse().unwrap())).collect();
    for (series, value) in [
        ("messages_received_total{qos=\"2\"}", 1),
        ("messages_dropped_total{reason=\"no_subscribers\"}", 1),
        ("delivery_dropped_total{reason=\"filter\"}", 1),
        ("live_connections", 2),
        ("store_full", 0),
        ("sync_request_requests_total{result=\"succeeded\"}", 1),
        ("sync_request_inflight_requests", 0),
        ("sync_request_duration_seconds_bucket{le=\"60\"}", 1),
        ("sync_request_duration_seconds_count", 1),
    ] {
        assert_eq!(samples.get(series), Some(&f64::from(value)), "{series} in\n{text}");
    }
    for series in ["shard_busy_seconds_total{shard=\"3\"}", "sync_request_duration_seconds_sum"] {
        assert!(samples[series] > 0.0, "{series}");
    }
    for family in ["connection_refused_total", "store_sync_duration_seconds", "shard_queued_bytes"]
    {
        assert_contains(&text, &format!("# TYPE ringmq_{family} "));
    }
}

#[test]
fn sys_statistics_go_only_to_listeners_and_never_to_the_disk() {
    let broker = Broker::launcher().set("mqtt.sys_interval=20ms").start();
    let commits = || {
        let text = broker.http().get("/api/v5/prometheus/stats").body;
        text.lines().find(|line| line.starts_with("ringmq_store_commits_total")).unwrap().to_owned()
    };
    let mut listener = broker.client("listener").persistent().connect();
    listener.subscribe("$SYS/brokers/+/stats/live_connections/count");
    // The first may have been counted before the listener connected.
    listener.receive();
    let before = commits();
    for _ in 0..5 {
        let message = listener.receive();
        assert_eq!((message.text(), message.retain), ("1", false));
    }
    assert_eq!((commits(), broker.metric("messages.dropped")), (before, 0));
}

#[test]
fn the_openapi_description_has_the_requests_fields_and_no_dangling_reference() {
    let broker = Broker::start();
    let response = broker.http().get("/api-docs/swagger.json");
    let description = response.json();
    for rest in response.body.split("\"$ref\":\"#").skip(1) {
        let pointer = rest.split('"').next().unwrap();
        assert!(description.pointer(pointer).is_some(), "{pointer}");
    }
    let request = &description["components"]["schemas"]["DeviceRequest"];
    assert_eq!(request["required"], json!(["topic", "response_topic", "request_id", "payload"]));
    let responses = &description["paths"][crate::calls::REQUEST]["post"]["responses"];
    let statuses = responses.as_object().unwrap().keys().map(String::as_str);
    let mut statuses: Vec<_> = statuses.collect();
    statuses.sort_unstable();
    assert_eq!(statuses.join(" "), "200 400 401 403 404 409 429 500 503 504 default");
}

#[test]
fn the_dashboard_is_served_under_a_strict_policy() {
    let broker = Broker::start();
    let http = Http::new(broker.http_address());
    let page = http.get("/");
    assert_contains(
        &page.headers["content-security-policy"],
        "default-src 'none'; script-src 'self';",
    );
    assert_contains(&page.body, "dashboard/main.js");
    assert_contains(&http.get("/dashboard/main.js").headers["content-type"], "text/javascript");
}

#[test]
fn the_state_memory_limit_is_shown_and_by_default_is_at_most_half_of_the_machine() {
    let broker = Broker::launcher().set("limits.max_state_memory=3MB").start();
    assert_contains(&broker.log(), "may take 3MB (limits.max_state_memory)");
    assert_contains(&broker.ctl(&["status"]).success(), " of 3.0MB\n");
    assert_eq!(broker.http().get("/api/v5/overview").json()["stats"]["state_bytes.limit"], 3 << 20);

    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let kibibytes: f64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    let broker = Broker::start();
    assert!((1e7..=kibibytes * 512.0).contains(&sample(&broker, "state_limit_bytes")));
    assert!(!broker.log().contains("cannot read"));
}
