use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use ringmq_codec::{Notice, Packet, ReasonCode, Version};
use rustls::HandshakeKind;

use crate::certificates::Authority;
use crate::dial::{PROTOCOLS, dial, listener, tls, wrap};
use crate::support::{Broker, Client, Message, Response, assert_contains, open_socket};

/// One listener for each of [`PROTOCOLS`], each with the keys in `more`.
fn start(authority: &Authority, more: &str) -> Broker {
    let tables = PROTOCOLS.map(|protocol| listener(protocol, &authority.server()) + more);
    Broker::launcher().config(&tables.concat()).start()
}

/// One client on each listener, named after its protocol.
fn connect_all(broker: &Broker, authority: &Authority) -> Vec<Client> {
    let connect = |(index, protocol)| {
        let transport = dial(protocol, broker.listener(index), &authority.client());
        broker.client(protocol).connect_over(transport).unwrap()
    };
    PROTOCOLS.into_iter().enumerate().map(connect).collect()
}

#[test]
fn small_and_large_messages_cross_between_all_transports() {
    let authority = Authority::new();
    let broker = start(&authority, "");
    let mut clients = connect_all(&broker, &authority);
    clients.iter_mut().for_each(|client| client.subscribe("news"));
    for publisher in 0..clients.len() {
        for len in [0, 100, 20_000, 900_000] {
            let payload: Vec<u8> = (0..=250).cycle().take(len).collect();
            clients[publisher].publish(Message::new("news", &payload));
            assert!(clients.iter_mut().all(|client| client.receive().payload == payload));
        }
    }
}

#[test]
fn a_client_that_publishes_and_leaves_in_one_write_loses_nothing() {
    let authority = Authority::new();
    let broker = start(&authority, "");
    let mut reader = broker.connect("reader");
    reader.subscribe("last-words");
    for round in 0..10 {
        for (index, protocol) in PROTOCOLS.into_iter().enumerate() {
            let id = format!("{protocol}-{round}");
            let packets = [
                broker.client(&id).to_vec(),
                Packet::Publish(Message::new("last-words", &id).qos(0).as_publish())
                    .to_vec(Version::V5),
                Packet::Disconnect(Notice::default()).to_vec(Version::V5),
            ];
            let mut transport = dial(protocol, broker.listener(index), &authority.client());
            transport.write_all(&packets.concat()).and_then(|()| transport.flush()).unwrap();
            drop(transport);
            assert_eq!(reader.receive().text(), id);
        }
    }
}

#[test]
fn every_transport_is_told_of_a_stop() {
    let authority = Authority::new();
    let broker = start(&authority, "");
    let clients = connect_all(&broker, &authority);
    broker.stop();
    for mut client in clients {
        client.expect_disconnect(ReasonCode::SERVER_SHUTTING_DOWN);
    }
}

#[test]
fn a_proxy_header_names_the_client_on_every_transport() {
    let authority = Authority::new();
    let broker = start(&authority, "proxy_protocol = true\nallow_anonymous = true\n");
    let text = b"PROXY TCP4 192.0.2.1 192.0.2.2 1000 1883\r\n";
    let binary = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\x03\xe8\x07\x5b";
    for header in [&text[..], binary] {
        for (index, protocol) in PROTOCOLS.into_iter().enumerate() {
            let mut socket = open_socket(broker.listener(index));
            socket.write_all(header).unwrap();
            let transport = wrap(protocol, socket, &authority.client());
            let mut client = broker.client(protocol).connect_over(transport).unwrap();
            client.ping();
            let shown = broker.http().get(&format!("/api/v5/clients/{protocol}")).json();
            assert_eq!((&shown["ip_address"], &shown["port"]), (&"192.0.2.1".into(), &1000.into()));
        }
    }
    let mut direct = open_socket(broker.listener(0));
    direct.write_all(&broker.client("direct").to_vec()).unwrap();
    assert_eq!(direct.read(&mut [0]).unwrap(), 0);
    broker.wait_for_log("PROXY protocol: the connection starts without a header");
}

#[test]
fn a_tls_session_resumes_on_any_shard() {
    let authority = Authority::new();
    let (broker, client) = (start(&authority, ""), authority.client());
    for round in 0..6 {
        let mut stream = tls(open_socket(broker.listener(1)), &client);
        stream.conn.complete_io(&mut stream.sock).unwrap();
        let expected = if round == 0 { HandshakeKind::Full } else { HandshakeKind::Resumed };
        assert_eq!(stream.conn.handshake_kind(), Some(expected));
        broker.client("device").connect_over(stream).unwrap().disconnect();
    }
}

#[test]
fn the_wrong_protocol_on_a_port_harms_nobody() {
    let authority = Authority::new();
    let broker = start(&authority, "");
    let mut clients = connect_all(&broker, &authority);
    for (index, protocol) in PROTOCOLS.into_iter().enumerate() {
        let mut socket = open_socket(broker.listener(index));
        socket.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        assert_eq!(answer.starts_with(b"HTTP/1.1 400"), protocol == "ws");
    }
    clients.iter_mut().for_each(Client::ping);
    assert_eq!(broker.metric("connection.refused.transport"), 3);
    assert_eq!(broker.metric("connection.refused.bad_connect"), 1);
}

#[test]
fn the_http_api_is_served_over_tls() {
    let authority = Authority::new();
    let settings = toml::Value::try_from(authority.server()).unwrap();
    let broker = Broker::launcher().config(&format!("[http]\ntls = {settings}\n")).start();
    let mut client = authority.client();
    Arc::make_mut(&mut client.config).alpn_protocols = vec![b"http/1.1".into()];
    let mut stream = BufReader::new(tls(open_socket(broker.http_address()), &client));
    for _ in 0..2 {
        let request = broker.http().request("GET", "/api/v5/clients", "");
        stream.get_mut().write_all(request.as_bytes()).unwrap();
        assert_eq!(Response::read(&mut stream).status, 200);
    }
    assert_eq!(stream.get_ref().conn.alpn_protocol(), Some(&b"http/1.1"[..]));
}

#[test]
fn ipv6_is_served_where_the_machine_has_it() {
    let launcher = Broker::launcher().mqtt("[::1]:0");
    match TcpListener::bind("[::1]:0") {
        Ok(_) => launcher.start().connect("device").ping(),
        Err(_) => assert_contains(&launcher.refusal(), "cannot listen on [::1]:0"),
    }
}
