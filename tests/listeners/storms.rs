use std::io::{Read, Write};
use std::thread;

use ringmq_codec::{ReasonCode, Version};

use crate::certificates::Authority;
use crate::dial::{listener, wrap};
use crate::support::{Broker, Client, Incoming, Message, Response, open_socket, wait_until};

/// `secret`, hashed in Mosquitto's PBKDF2 format.
const HASH: &str = "$7$101$dHdlbHZlIGJ5dGVz$v/lj6L3NtZzRH+EyeyPkX06ZV2hBBVZqta7rtt0tD+UEtFehuQLthWWy1s9ZSdmRV5IZqoUymx/Udzry8Wtupw==";
const ACCEPTED: Incoming = Incoming::ConnAck(ReasonCode::SUCCESS);

/// Sends CONNECT and does not wait for the answer.
fn knock(broker: &Broker, id: &str) -> Client {
    let mut client = broker.client(id).open();
    client.send_bytes(&broker.client(id).to_vec());
    client
}

fn wait_for_count(broker: &Broker, name: &str) {
    wait_until(name, || broker.metric(name) > 0);
}

#[test]
fn a_crowd_with_tls_and_passwords_all_get_in_while_a_pair_talks() {
    const CROWD: usize = 200;
    let authority = Authority::new();
    let users: String = (0..CROWD).map(|index| format!("user-{index}:{HASH}\n")).collect();
    let tables = ["tcp", "tls"].map(|protocol| listener(protocol, &authority.server()));
    let broker = Broker::launcher()
        .config(&tables.join("allow_anonymous = true\n"))
        .set("mqtt.idle_timeout=60s")
        .file("passwords", users)
        .set("auth.password_file=passwords")
        .start();
    let (mut speaker, mut hearer) = (broker.connect("speaker"), broker.connect("hearer"));
    hearer.subscribe("talk");

    let tls = authority.client();
    let crowd: Vec<_> = (0..CROWD)
        .map(|index| {
            let (name, is_impostor) = (format!("user-{index}"), index % 10 == 0);
            let login =
                broker.client(&name).user(&name, if is_impostor { "guess" } else { "secret" });
            let transport = wrap("tls", open_socket(broker.listener(1)), &tls);
            thread::spawn(move || login.connect_over(transport))
        })
        .collect();
    for number in (0..).take_while(|_| !crowd.iter().all(|client| client.is_finished())) {
        speaker.publish(Message::new("talk", format!("{number}")));
        assert_eq!(hearer.receive().text(), format!("{number}"));
    }
    for (index, client) in crowd.into_iter().enumerate() {
        let expected = (index % 10 == 0).then_some(ReasonCode::BAD_USER_NAME_OR_PASSWORD);
        assert_eq!(client.join().unwrap().err(), expected);
    }
    assert_eq!(broker.log().matches("wrong user name or password").count(), CROWD / 10);
}

#[test]
fn at_the_connection_limit_only_a_takeover_gets_in() {
    let broker = Broker::launcher().set("limits.max_connections=2").start();
    let (mut first, second) = (broker.connect("first"), broker.connect("second"));
    assert_eq!(broker.client("third").refusal(), ReasonCode::QUOTA_EXCEEDED);
    assert_eq!(broker.metric("connection.refused.max_connections"), 1);

    let _replacement = broker.connect("first");
    first.expect_disconnect(ReasonCode::SESSION_TAKEN_OVER);
    second.disconnect();
    wait_until("room", || knock(&broker, "third").next() == ACCEPTED);
}

#[test]
fn connections_above_the_rate_wait_their_turn() {
    let broker = Broker::launcher().set("limits.max_conn_rate=20").start();
    let clients: Vec<_> = (0..60).map(|index| knock(&broker, &format!("{index}"))).collect();
    assert!(clients.into_iter().all(|mut client| client.next() == ACCEPTED));
    assert!(broker.metric("connection.delayed.max_conn_rate") > 0);
}

#[test]
fn at_the_handshake_limit_newcomers_wait_for_a_place() {
    let broker = Broker::launcher().set("limits.max_handshakes=2").start();
    let silent = [(); 2].map(|()| open_socket(broker.listener(0)));
    let mut waiting = knock(&broker, "waiting");
    wait_for_count(&broker, "connection.delayed.max_handshakes");
    drop(silent);
    assert_eq!(waiting.next(), ACCEPTED);
}

#[test]
fn a_stalled_tls_handshake_times_out() {
    let authority = Authority::new();
    let broker = Broker::launcher()
        .config(&listener("tls", &authority.server()))
        .set("mqtt.idle_timeout=200ms")
        .start();
    let mut socket = open_socket(broker.listener(0));
    socket.write_all(b"\x16\x03\x01\x02\0").unwrap();
    socket.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(broker.metric("connection.refused.timeout"), 1);
}

#[test]
fn memory_before_login_is_bounded_at_the_cost_of_the_greedy_alone() {
    let limited = Broker::launcher().shards(1).set("limits.max_handshakes=64");
    let broker = limited.set("limits.max_handshake_memory=1MB").start();
    let unfinished_connect = [&b"\x10\xc0\x84\x3d"[..], &[0; 600_000]].concat();
    let mut greedy = [(); 2].map(|()| broker.client("greedy").open());
    greedy.iter_mut().for_each(|client| client.send_bytes(&unfinished_connect));
    wait_for_count(&broker, "connection.refused.max_handshake_memory");
    broker.client("modest").version(Version::V311).connect().ping();
}

#[test]
fn a_large_connect_with_much_behind_it_is_admitted_whole() {
    let broker = Broker::launcher().file("passwords", format!("user:{HASH}\n"));
    let broker = broker.set("auth.password_file=passwords").start();
    let will = Message::new("will", vec![b'w'; 60_000]);
    let login = broker.client("eager").user("user", "secret").will(will);
    let mut client = login.open();
    client.send_bytes(&login.to_vec());
    for index in 0..50 {
        client.send_message(&Message::new(&format!("kept/{index}"), [0; 10_000]).qos(0).retained());
    }
    assert_eq!(client.next(), ACCEPTED);
    client.subscribe("kept/#");
    (0..50).for_each(|_| assert_eq!(client.receive().payload.len(), 10_000));
}

#[test]
fn without_descriptors_newcomers_wait_and_the_store_and_api_go_on() {
    let limited = ["sh", "-c", r#"ulimit -n 256 && exec "$@""#, "sh"];
    let broker = Broker::launcher().shards(2).under(&limited).start();
    let mut resident = broker.client("resident").persistent().connect();
    let crowd: Vec<_> = (0..300).map(|index| knock(&broker, &format!("{index}"))).collect();
    wait_for_count(&broker, "connection.delayed.descriptors");

    resident.subscribe("stored");
    resident.publish(Message::new("stored", "kept").retained());
    assert_eq!(resident.receive().text(), "kept");
    assert!(crowd.into_iter().all(|mut client| client.next() == ACCEPTED));
    assert_eq!(broker.log().matches("out of file descriptors").count(), 1);
}

#[test]
fn http_connections_above_their_limit_wait() {
    let broker = Broker::launcher().set("limits.max_http_connections=1").start();
    let idle = open_socket(broker.http_address());
    let mut waiting = broker.http().send("GET", "/api/v5/clients", "");
    broker.wait_for_log("limits.max_http_connections is reached");
    drop(idle);
    assert_eq!(Response::read(&mut waiting).status, 200);
}
