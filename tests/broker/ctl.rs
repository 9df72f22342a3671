//! `ringmq ctl`

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use ringmq_codec::{PropertyId, ReasonCode};
use serde_json::{Value, json};

use crate::support::{Broker, Incoming, Launcher, Message, REQUEST, assert_contains, park};

/// The output with each run of spaces as one, so that tests do not depend on column widths.
#[track_caller]
fn ctl(broker: &Broker, arguments: &[&str]) -> String {
    let output = broker.ctl(arguments).success();
    output.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn ctl_json(broker: &Broker, arguments: &[&str]) -> Value {
    serde_json::from_str(&broker.ctl(&[arguments, &["--json"]].concat()).success()).unwrap()
}

fn first_column(table: &str) -> Vec<&str> {
    table.lines().skip(1).map(|line| line.split(' ').next().unwrap()).collect()
}

#[test]
fn sync_request_status_has_emqxs_layout() {
    let broker = Broker::start();
    let request = json!({"timeout": "60s", "request": {
        "topic": "t", "response_topic": "r", "request_id": "1", "payload": "",
    }});
    for (body, status) in [(&request, 404), (&request, 404), (&json!({}), 400)] {
        assert_eq!(broker.http().post(REQUEST, body).status, status);
    }
    let mut device = broker.connect("device");
    device.subscribe("t");
    let _waiting = broker.http().send("POST", REQUEST, &request.to_string());
    device.receive();
    assert_eq!(
        broker.ctl(&["sync_request", "status"]).success(),
        "Counters since plugin start:
sync_request.requests.total: 3
sync_request.requests.succeeded: 0
sync_request.requests.failed: 3
sync_request.requests.bad_request: 1
sync_request.requests.no_subscribers: 2
sync_request.requests.conflict: 0
sync_request.requests.too_many_requests: 0
sync_request.requests.dispatch_failed: 0
sync_request.requests.timeout: 0
sync_request.requests.internal_error: 0

Current gauges:
sync_request.inflight_requests: 1
sync_request.pending_responses: 1
"
    );
    assert_eq!(ctl_json(&broker, &["sync_request", "status"])["sync_request.requests.total"], 3);
}

#[test]
fn status_sums_up_the_broker() {
    let broker = Broker::launcher().set("node.name=north").start();
    park(&broker.client("away").persistent(), "t");
    let mut client = broker.connect("client");
    client.publish(Message::new("t", "x").retained());
    let status = ctl(&broker, &["status"]);
    assert_contains(&status, "Node: north, RingMQ");
    assert_contains(&status, &format!("Shards: 4\nMQTT: tcp://{}\n", broker.listener(0)));
    assert_contains(
        &status,
        "Connections: 1\nSessions: 2\nSubscriptions: 1\nRetained: 1\nMessages: 1 received, 0 sent\n",
    );
    assert_contains(
        &status,
        "0 for full queues\nSync requests: 0 succeeded, 0 failed, 0 in flight",
    );
    assert_eq!(ctl_json(&broker, &["status"])["stats"]["sessions.count"], 2);
}

#[test]
fn clients_are_searched_paged_and_ranked_by_queue_or_drops() {
    let broker = Broker::start();
    let mut publisher = broker.connect("publisher");
    for (client_id, count) in [("pump-short", 1), ("pump-long", 3)] {
        park(&broker.client(client_id).persistent(), client_id);
        (0..count).for_each(|_| publisher.publish(Message::new(client_id, "x")));
    }
    let mut picky =
        broker.client("picky").with_integer(PropertyId::MaximumPacketSize, 100).connect();
    picky.subscribe("big");
    publisher.publish(Message::new("big", [0; 200]));

    assert_eq!(first_column(&ctl(&broker, &["clients"])).len(), 4);
    let queues = ctl(&broker, &["clients", "--sort", "queue", "--search", "pump"]);
    assert_eq!(first_column(&queues), ["pump-long", "pump-short"]);
    assert_contains(&queues, "pump-long - no 127.0.0.1 1 0 3 ");
    let drops = ctl(&broker, &["clients", "--sort", "drops", "--limit", "1"]);
    assert_contains(&drops, "\npicky - yes 127.0.0.1 1 0 0 0 1\nThere are more: see --page 2");
    assert_eq!(ctl_json(&broker, &["clients", "--limit", "3", "--page", "2"])["meta"]["count"], 4);
}

#[test]
fn a_clients_story_tells_why_it_left_also_after_its_session() {
    let broker = Broker::launcher().set("mqtt.subscription_message_filter=enable").start();
    let login = broker.client("site/pump 7").persistent();
    park(&login, "orders/+?size>3");
    // On a slow disk the keep-alive may run out before CONNACK, so only the close is awaited.
    let mut device = login.open();
    device.send_bytes(&login.keep_alive(1).to_vec());
    while device.next() != Incoming::Closed {}
    broker.connect("publisher").publish(Message::new("orders/1", "x").user_property("size", "4"));

    let story = ctl(&broker, &["client", "site/pump 7"]);
    for part in
        ["State: offline\n", ", keepalive_timeout: ", "Queued: 1 (", "\norders/+ size>3 2\n"]
    {
        assert_contains(&story, part);
    }
    let row = "\nsite/pump 7 orders/+ size>3 2 yes\n";
    assert_contains(&ctl(&broker, &["subscriptions", "--matching", "orders/1"]), row);
    assert_eq!(ctl_json(&broker, &["subscriptions", "--client", "publisher"])["data"], json!([]));
    ctl(&broker, &["kick", "site/pump 7"]);
    assert_eq!(ctl_json(&broker, &["client", "site/pump 7"])["state"], "ended");
}

#[test]
fn kick_disconnects_and_an_unknown_client_is_an_error() {
    let broker = Broker::start();
    let mut device = broker.connect("..");
    assert_eq!(ctl_json(&broker, &["kick", ".."]), json!({"code": "OK"}));
    device.expect_disconnect(ReasonCode::ADMINISTRATIVE_ACTION);
    for command in ["kick", "client"] {
        assert_eq!(broker.ctl(&[command, "nobody"]).failure(), "ringmq: Client ID not found\n");
    }
}

#[test]
fn a_clients_text_reaches_the_terminal_escaped() {
    const TEXT: &str = "größe\u{1b}[2J\n\u{7f}\u{9b}\u{202e}\\";
    let broker = Broker::start();
    let mut client = broker.client(TEXT).user(TEXT, "").connect();
    client.subscribe(TEXT);
    for arguments in [&["clients"][..], &["subscriptions"], &["client", TEXT]] {
        let (text, json) =
            (ctl(&broker, arguments), ctl(&broker, &[arguments, &["--json"]].concat()));
        assert_contains(&text, r"größe\u{1b}[2J\n\u{7f}\u{9b}\u{202e}\");
        assert!(!(text + &json).contains(['\u{1b}', '\u{7f}', '\u{9b}', '\u{202e}']));
    }
    assert_eq!(ctl_json(&broker, &["clients"])["data"][0]["clientid"], TEXT);
}

#[test]
fn without_a_running_broker_it_says_so_and_calls_nobody() {
    let launcher = Broker::launcher();
    let assert_absent = |launcher: &Launcher| {
        assert_contains(&launcher.run(&["ctl", "status"]).failure(), "no broker is running");
    };
    assert_absent(&launcher);
    assert_absent(&launcher.start().crash());
}

#[test]
fn it_reaches_an_api_behind_tls_and_mutual_tls() {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["mqtt.example.com".into()]).unwrap().signed_by(&key, &authority);
    let launcher = Broker::launcher()
        .file("authority.pem", authority.pem())
        .file("own.pem", certificate.unwrap().pem() + &key.serialize_pem())
        .set("http.tls={certfile = 'own.pem', keyfile = 'own.pem'}");
    let broker = launcher.start();
    assert_contains(
        &ctl(&broker, &["status"]),
        &format!("HTTP: https://{}", broker.http_address()),
    );

    let broker = broker.stop().set("http.tls.cacertfile=authority.pem").start();
    assert_contains(&broker.ctl(&["status"]).failure(), "name one with --client-cert");
    let other_key = KeyPair::generate().unwrap().serialize_pem();
    for (pem, cause) in [
        (authority.pem(), "has no unencrypted PEM private key"),
        (other_key.clone(), "has no PEM certificate"),
        (authority.pem() + &other_key, "its key is not that of its first certificate"),
        (authority.pem()[..100].into(), "a PEM block in it is damaged"),
    ] {
        broker.write("bad.pem", pem);
        assert_contains(&broker.ctl(&["status", "--client-cert", "bad.pem"]).failure(), cause);
    }
    broker.ctl(&["status", "--client-cert", "own.pem"]).success();
}
