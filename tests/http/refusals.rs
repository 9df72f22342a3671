//! Every refused request has a counter, and a line in the log that says whose it is.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use crate::calls::*;
use crate::support::{Broker, Http, Launcher, assert_contains, wait_until};

const PUBLISH: &str = "/api/v5/publish";

fn launcher() -> Launcher {
    Broker::launcher().file("keys", "app:hunter2:publisher").args(&["--api-keys", "keys"])
}

fn with_key(broker: &Broker, key: &str) -> Http {
    Http::new(broker.http_address()).with_key(key)
}

/// Gives the log line of the one refusal that `cause` must bring about.
#[track_caller]
fn trace<T>(broker: &Broker, reason: &str, cause: impl FnOnce() -> T) -> String {
    let counter = format!("http.refused.{reason}");
    let (count, start) = (broker.metric(&counter), broker.log().len());
    let _open = cause();
    let end = format!("counter={counter:?}");
    wait_until(&end, || broker.log()[start..].contains(&end));
    assert_eq!(broker.metric(&counter), count + 1, "{counter}");
    let log = broker.log();
    let line = log[start..].lines().find(|line| line.contains(&end)).unwrap();
    assert!(line.contains("WARN") && line.contains("address=127.0.0.1:"), "{line}");
    line.into()
}

#[test]
fn a_denial_names_a_known_key_and_no_secret() {
    let broker = launcher().start();
    let get = |key| with_key(&broker, key).get("/api/v5/clients");
    assert_contains(&trace(&broker, "not_authenticated", || get("app:hunter3")), "user=\"app\"");
    assert!(!trace(&broker, "not_authenticated", || get("hunter2:app")).contains("user="));
    assert_contains(&trace(&broker, "not_authorized", || get("app:hunter2")), "user=\"app\"");

    let log_in = |body| Http::new(broker.http_address()).post("/api/v5/login", &body);
    trace(&broker, "bad_request", || log_in(json!("hunter2")));
    let guess = || log_in(json!({"username": "hunter2", "password": "hunter3"}));
    (0..5).for_each(|_| drop(guess()));
    trace(&broker, "login_locked", guess);
    assert!(!broker.log().contains("hunter"), "{}", broker.log());
    let page = broker.http().get("/api/v5/prometheus/stats").body;
    assert_contains(&page, "ringmq_http_refused_total{reason=\"not_authenticated\"} 7\n");
}

#[test]
fn a_refused_message_names_its_key_and_topic() {
    let broker = launcher().set("sync_request.max_inflight_requests=1").start();
    let app = with_key(&broker, "app:hunter2");
    let _waiting = Ask::new("absent", "1").patient().send(&broker);
    wait_for_inflight(&broker, 1);
    let large = Ask::new("d/3", "1").with("payload", "x".repeat(65 << 10));
    for (reason, path, body, topic) in [
        ("bad_request", PUBLISH, json!({"topic": "d/#", "payload": ""}), "d/#"),
        ("bad_request", "/api/v5/publish/bulk", json!([{"topic": "d/1"}]), "d/1"),
        ("bad_request", REQUEST, Ask::new("d/2", "1").with("qos", 3).0, "d/2"),
        ("too_large", REQUEST, large.0, "d/3"),
        ("too_many_requests", REQUEST, Ask::new("d/4", "1").0, "d/4"),
    ] {
        let line = trace(&broker, reason, || app.post(path, &body));
        assert_contains(&line, "user=\"app\"");
        assert_contains(&line, &format!("topic={topic:?}"));
    }
    let forgery = json!({ format!("a\nforged{}", "x".repeat(9000)): 1 });
    let line = trace(&broker, "bad_request", || app.post(PUBLISH, &forgery));
    assert!(line.contains("a\\nforged") && line.len() < 1000, "{line}");
}

#[test]
fn a_request_that_is_oversized_slow_or_not_http_is_traced() {
    let broker = launcher().set("http.read_timeout=2s").start();
    let login = |rest: &str| format!("POST /api/v5/login HTTP/1.1\r\n{rest}");
    for (reason, bytes) in [
        ("too_large", login("Content-Length: 5000\r\n\r\n")),
        ("too_large", login(&format!("Padding: {}\r\n\r\n", "x".repeat(17_000)))),
        ("too_slow", login("Content-Length: 5\r\n\r\n")),
        ("too_slow", login("")),
        ("bad_request", "\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0".into()),
    ] {
        trace(&broker, reason, || {
            let mut socket = TcpStream::connect(broker.http_address()).unwrap();
            socket.write_all(bytes.as_bytes()).unwrap();
            socket
        });
    }
}

#[test]
fn ordinary_outcomes_are_no_refusals() {
    let broker = Broker::start();
    let _silent = device(&broker, "silent");
    assert_eq!(Ask::new("silent", "1").timeout("10ms").call(&broker).status, 504);
    assert_eq!(Ask::new("absent", "1").call(&broker).status, 404);
    assert_eq!(broker.http().get("/api/v5/clients/absent").status, 404);
    assert_eq!(broker.http().post(PUBLISH, &json!({"topic": "t", "payload": ""})).status, 202);
    assert!(!broker.log().contains("http.refused"), "{}", broker.log());
}

#[test]
fn a_listing_that_long_names_swell_is_refused_and_can_be_paged() {
    let broker = Broker::start();
    let id = "c".repeat(15_000);
    let mut client = broker.connect(&id);
    (0..2300).for_each(|number| client.subscribe(&format!("t/{number}")));
    let get = |path: &str| broker.http().get(&format!("/api/v5/{path}"));
    for path in ["subscriptions?limit=10000", &format!("clients/{id}/subscriptions")] {
        trace(&broker, "too_large", || assert_fails(get(path), 400, "BAD_REQUEST"));
    }
    let last = get("subscriptions?limit=100&page=23").json();
    assert_eq!(
        (last["data"].as_array().unwrap().len(), &last["meta"]["count"]),
        (100, &json!(2300))
    );
}

#[test]
fn a_search_over_long_client_ids_misses_none() {
    let broker = Broker::launcher().shards(1).start();
    let connect = |number| broker.connect(&format!("{}-{number}", "c".repeat(65_000)));
    let _clients: Vec<_> = (0..70).map(connect).collect();
    let page = broker.http().get("/api/v5/clients?like_clientid=c-&page=2").json();
    assert_eq!(page["meta"]["count"], 70);
}
