//! The limits on the memory that HTTP callers hold.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::calls::*;
use crate::support::{Broker, Http, Message, Response, assert_contains, open_socket, wait_until};

const PUBLISH: &str = "/api/v5/publish";
pub const MEGABYTE: f64 = (1 << 20) as f64;

/// Requests may take 5.25 MB of it, responses 6.1 MB, and anonymous connections 1 MB.
fn small_broker() -> Broker {
    Broker::launcher()
        .shards(1)
        .config("[http]\nmax_memory = '8MB'\nmax_body_size = '2MB'\nread_timeout = '1h'")
        .start()
}

pub fn held(broker: &Broker) -> f64 {
    sample(broker, "http_memory_bytes")
}

/// All that is left is the connection that asks.
#[track_caller]
pub fn assert_given_back(broker: &Broker) {
    wait_until("the memory to be given back", || held(broker) < 64_000.0);
}

#[track_caller]
fn assert_no_room(response: Response) {
    let error = assert_fails(response, 429, "TOO_MANY_REQUESTS");
    assert_contains(error["message"].as_str().unwrap(), "http.max_memory");
}

fn message_of(size: usize) -> Value {
    json!({"topic": "t", "payload": "x".repeat(size)})
}

/// Sends a request without its body.
fn stall(http: &Http, broker: &Broker, path: &str, body: &Value) -> BufReader<TcpStream> {
    let (body, mut socket) = (body.to_string(), open_socket(broker.http_address()));
    let request = http.request("POST", path, &body);
    socket.write_all(request.strip_suffix(&body).unwrap().as_bytes()).unwrap();
    BufReader::new(socket)
}

#[test]
fn bodies_that_are_being_read_are_limited_and_those_admitted_can_end() {
    let broker = small_broker();
    let message = message_of(800_000);
    let mut stalled = Vec::from_iter((1..=6).map(|count| {
        let connection = stall(&broker.http(), &broker, PUBLISH, &message);
        wait_until("the body to be charged", || held(&broker) > f64::from(count) * 800_000.0);
        connection
    }));
    assert_no_room(broker.http().post(PUBLISH, &message));
    assert_no_room(Ask::new("d", "1").with("payload", "x".repeat(800_000)).call(&broker));
    assert_eq!(broker.metric("http.refused.memory_full"), 2);
    broker.wait_for_log("no room for this call within http.max_memory");

    for mut connection in stalled.drain(..3) {
        connection.get_mut().write_all(message.to_string().as_bytes()).unwrap();
        assert_eq!(Response::read(&mut connection).status, 202);
    }
    drop(stalled);
    assert_given_back(&broker);
}

#[test]
fn waiting_sync_requests_are_limited_by_their_size() {
    let broker = small_broker();
    let mut device = device(&broker, "d");
    let ask = |id: usize| Ask::new("d", &id.to_string()).with("payload", "x".repeat(60_000));
    let mut waiting = Vec::new();
    while held(&broker) < 5.0 * MEGABYTE {
        waiting.push((ask(waiting.len()).send(&broker), device.receive()));
    }
    assert!((75..=90).contains(&waiting.len()), "{}", waiting.len());
    let further = Vec::from_iter((100..110).map(|id| ask(id).send(&broker)));
    wait_until("each to wait or be refused", || {
        let refused = number(&broker, "requests.too_many_requests");
        refused > 0 && number(&broker, "inflight_requests") + refused == waiting.len() as u64 + 10
    });
    drop(further);

    // Each reply is larger than its request, and has room although no request has.
    for (call, request) in waiting {
        device.publish(reply_to(&request, &request.payload));
        assert_eq!(call.reply().len(), 60_000);
    }
    assert_given_back(&broker);
}

#[test]
fn responses_that_nobody_reads_are_limited_and_so_are_listings() {
    let broker = small_broker();
    let mut client = broker.connect("client");
    for number in 0..70 {
        client.publish(Message::new(&format!("{number:060000}"), "x").retained());
    }
    let path = "/api/v5/mqtt/retainer/messages";
    assert_eq!(broker.http().get(path).json()["data"].as_array().unwrap().len(), 70);

    // The kernel's buffers take the first few megabytes.
    let mut deaf = open_socket(broker.http_address());
    deaf.write_all(broker.http().request("GET", path, "").repeat(100).as_bytes()).unwrap();
    deaf.peek(&mut [0]).unwrap();
    wait_until("a listing to be refused", || broker.http().get(path).status == 429);
    assert!(held(&broker) < 7.0 * MEGABYTE);
    drop(deaf);
    assert_given_back(&broker);
    assert_eq!(broker.http().get(path).status, 200);

    for number in 70..100 {
        client.publish(Message::new(&format!("{number:060000}"), "x").retained());
    }
    assert_no_room(broker.http().get(path));
    assert_eq!(broker.http().get(&format!("{path}?limit=50&page=2")).json()["meta"]["count"], 100);
}

#[test]
fn callers_without_credentials_lose_their_oldest_connections_and_keep_nobody_out() {
    let broker = small_broker();
    let mut known = broker.http().send("POST", PUBLISH, &message_of(1).to_string());
    assert_eq!(Response::read(&mut known).status, 202);

    let (stranger, login) =
        (Http::new(broker.http_address()), json!({"username": "x".repeat(4000)}));
    let mut stalled =
        Vec::from_iter((0..200).map(|_| stall(&stranger, &broker, "/api/v5/login", &login)));
    assert_eq!(stalled[0].read(&mut [0]).unwrap(), 0);
    broker.wait_for_log("closed to stay within http.max_memory");
    assert!(held(&broker) < 1.2 * MEGABYTE);

    assert_eq!(stranger.get("/healthz").status, 200);
    assert_eq!(broker.http().post(PUBLISH, &message_of(1_000_000)).status, 202);
    let again = broker.http().request("POST", PUBLISH, &message_of(1).to_string());
    known.get_mut().write_all(again.as_bytes()).unwrap();
    assert_eq!(Response::read(&mut known).status, 202);
    drop((stalled, known));
    assert_given_back(&broker);
}

#[test]
fn a_bulk_is_charged_for_its_messages_and_publishes_all_or_none() {
    let broker = small_broker();
    let mut subscriber = broker.connect("subscriber");
    subscriber.subscribe("t");
    let bulk =
        |size| broker.http().post("/api/v5/publish/bulk", &json!(vec![message_of(size); 10_000]));
    assert_no_room(bulk(170));
    subscriber.ping();
    assert!(subscriber.take_arrived().is_empty());
    assert_eq!(bulk(1).status, 200);
    assert_given_back(&broker);
}
