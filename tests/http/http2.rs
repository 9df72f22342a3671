//! HTTP/2, through a client that writes its frames by hand.

use std::collections::HashMap;
use std::io::{BufReader, Read, Write};

use ringmq_runtime::transport::TlsClient;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

use crate::calls::*;
use crate::memory::{MEGABYTE, assert_given_back, held};
use crate::support::{Broker, Response, Transport, assert_contains, open_socket, wait_until};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// It reads only bodies, whose `code` tells the status.
struct Http2 {
    socket: BufReader<Box<dyn Transport>>,
    authorization: String,
    next_stream: u32,
    streams_max: u32,
    output: Vec<u8>,
    bodies: HashMap<u32, Vec<u8>>,
}

impl Http2 {
    fn connect(broker: &Broker) -> Self {
        Self::over(open_socket(broker.http_address()), broker)
    }

    fn over(transport: impl Transport + 'static, broker: &Broker) -> Self {
        let mut client = Self {
            socket: BufReader::new(Box::new(transport)),
            authorization: broker.http().authorization.unwrap(),
            next_stream: 1,
            streams_max: 0,
            output: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(),
            bodies: HashMap::new(),
        };
        client.queue(SETTINGS, 0, 0, &[]);
        client.queue(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes());
        client.flush();
        let (_, _, _, settings) = client.read_frame();
        let streams = settings.chunks(6).find(|setting| setting[..2] == [0, 3]).unwrap();
        client.streams_max = u32::from_be_bytes(streams[2..].try_into().unwrap());
        client.queue(SETTINGS, 1, 0, &[]);
        client
    }

    fn queue(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.output.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.output.extend([&[kind, flags], &stream.to_be_bytes()[..], payload].concat());
    }

    fn flush(&mut self) {
        let socket = self.socket.get_mut();
        socket.write_all(&std::mem::take(&mut self.output)).and_then(|()| socket.flush()).unwrap();
    }

    fn read_frame(&mut self) -> (u8, u8, u32, Vec<u8>) {
        let mut head = [0; 9];
        self.socket.read_exact(&mut head).unwrap();
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        self.socket.read_exact(&mut payload).unwrap();
        (head[3], head[4], u32::from_be_bytes(head[5..].try_into().unwrap()), payload)
    }

    /// Queues a sync request and gives its stream.
    fn ask(&mut self, ask: &Ask) -> u32 {
        let stream = self.next_stream;
        self.next_stream += 2;
        let headers = [(":method", "POST"), (":scheme", "http"), (":authority", "localhost")]
            .into_iter()
            .chain([(":path", REQUEST), ("authorization", &self.authorization)]);
        // Literals without indexing (RFC 7541, 6.2.2), each shorter than 127 bytes.
        let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
        let block: Vec<_> = headers
            .flat_map(|(name, value)| [vec![0], literal(name), literal(value)].concat())
            .collect();
        self.queue(HEADERS, END_HEADERS, stream, &block);
        let body = ask.0.to_string();
        let mut chunks = body.as_bytes().chunks(16_384).peekable();
        while let Some(chunk) = chunks.next() {
            self.queue(DATA, if chunks.peek().is_none() { END_STREAM } else { 0 }, stream, chunk);
        }
        stream
    }

    /// The next answer to end, and its stream.
    fn answer(&mut self) -> (u32, Value) {
        self.flush();
        loop {
            let (kind, flags, stream, payload) = self.read_frame();
            assert!(kind != GO_AWAY && kind != RESET, "frame {kind}: {}", payload.escape_ascii());
            if kind == DATA {
                self.bodies.entry(stream).or_default().extend(payload);
                if flags & END_STREAM != 0 {
                    let body = self.bodies.remove(&stream).unwrap();
                    return (stream, serde_json::from_slice(&body).unwrap());
                }
            }
        }
    }
}

#[test]
fn ten_thousand_calls_fit_on_three_connections_and_the_next_gets_429() {
    let broker = Broker::start();
    let mut devices: Vec<_> =
        (0..10).map(|number| device(&broker, &format!("d{number}"))).collect();
    let mut clients = [(); 3].map(|()| Http2::connect(&broker));
    assert!(clients[0].streams_max > 10_000 / 3);
    let mut ids = HashMap::new();
    for id in 0..10_000 {
        let stream = clients[id % 3].ask(&Ask::new(&format!("d{}", id % 10), &id.to_string()));
        ids.insert((id % 3, stream), id.to_string());
    }
    clients.iter_mut().for_each(Http2::flush);
    wait_for_inflight(&broker, 10_000);
    assert_fails(Ask::new("d0", "one more").call(&broker), 429, "TOO_MANY_REQUESTS");

    for device in &mut devices {
        (0..1000).for_each(|_| echo(device));
    }
    for id in 0..10_000 {
        let (stream, answer) = clients[id % 3].answer();
        assert_eq!(Some(payload_of(&answer)), ids.remove(&(id % 3, stream)));
    }
    assert_settles(&broker, 10_000, &[("too_many_requests", 1)]);
}

#[test]
fn a_reset_stream_hangs_up_its_own_call_and_a_closed_connection_all() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let mut client = Http2::connect(&broker);
    let streams: Vec<_> = (0..200).map(|id| client.ask(&Ask::new("d", &id.to_string()))).collect();
    client.flush();
    let requests: Vec<_> = streams.iter().map(|_| device.receive()).collect();
    for &stream in &streams[..100] {
        client.queue(RESET, 0, stream, &8_u32.to_be_bytes());
    }
    client.flush();
    wait_for_inflight(&broker, 100);

    let last = requests.iter().find(|request| request.text() == "199").unwrap();
    device.publish(reply_to(last, "alive"));
    let (stream, answer) = client.answer();
    assert_eq!((stream, payload_of(&answer).as_str()), (streams[199], "alive"));
    drop(client);
    assert_settles(&broker, 1, &[("timeout", 199)]);
}

#[test]
fn a_body_may_span_frames_and_each_stream_is_authenticated() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let mut client = Http2::connect(&broker);
    let payload = "x".repeat(40_000);
    client.ask(&Ask::new("d", "1").with("payload", &*payload));
    client.flush();
    echo(&mut device);
    assert_eq!(payload_of(&client.answer().1), payload);

    client.authorization = "Basic d3Jvbmc6d3Jvbmc=".into();
    client.ask(&Ask::new("d", "2"));
    assert_eq!(client.answer().1["code"], "BAD_API_KEY_OR_SECRET");
}

#[test]
fn under_tls_the_client_chooses_the_protocol() {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let broker = Broker::launcher()
        .file("server.crt", identity.cert.pem())
        .file("server.key", identity.signing_key.serialize_pem())
        .config("[http.tls]\ncertfile = 'server.crt'\nkeyfile = 'server.key'\n")
        .start();
    let dial = |offers: &[&str]| {
        let client = TlsClient::load("localhost", &broker.path("server.crt"), None).unwrap();
        let mut config = ClientConfig::clone(&client.config);
        config.alpn_protocols = offers.iter().map(|offer| offer.as_bytes().into()).collect();
        let mut tls = ClientConnection::new(config.into(), client.server_name).unwrap();
        let mut socket = open_socket(broker.http_address());
        tls.complete_io(&mut socket).unwrap();
        assert_eq!(tls.alpn_protocol(), Some(offers[0].as_bytes()));
        StreamOwned::new(tls, socket)
    };
    let mut device = device(&broker, "d");
    let ask = Ask::new("d", "1");

    let mut client = Http2::over(dial(&["h2", "http/1.1"]), &broker);
    client.ask(&ask);
    client.flush();
    echo(&mut device);
    assert_eq!(payload_of(&client.answer().1), "1");

    let mut old = dial(&["http/1.1"]);
    old.write_all(broker.http().request("POST", REQUEST, &ask.0.to_string()).as_bytes()).unwrap();
    echo(&mut device);
    assert_eq!(payload_of(&Response::read(&mut BufReader::new(old)).json()), "1");
}

fn with_small_connections() -> Broker {
    Broker::launcher().set("http.max_connection_memory=8MB").set("http.max_body_size=1MB").start()
}

#[test]
fn one_connections_waiting_calls_are_limited_and_others_are_served() {
    let broker = with_small_connections();
    let mut device = device(&broker, "d");
    let mut client = Http2::connect(&broker);
    let mut count = 0;
    while broker.metric("http.refused.memory_full") == 0 {
        client.ask(&Ask::new("nobody", "1").patient().with("payload", "x".repeat(60_000)));
        client.flush();
        count += 1;
        wait_until("it to wait or be refused", || {
            number(&broker, "inflight_requests") + number(&broker, "requests.failed") == count
        });
    }
    assert!((90..=105).contains(&count), "{count}");
    let (_, refusal) = client.answer();
    assert_eq!(refusal["code"], "TOO_MANY_REQUESTS");
    assert_contains(refusal["message"].as_str().unwrap(), "http.max_connection_memory");

    let call = Ask::new("d", "1").send(&broker);
    echo(&mut device);
    assert_eq!(call.reply(), "1");
    drop(client);
    assert_given_back(&broker);
}

#[test]
fn replies_that_a_caller_gives_no_window_for_are_limited() {
    let broker = with_small_connections();
    let mut device = device(&broker, "d");
    let mut client = Http2::connect(&broker);
    // SETTINGS_INITIAL_WINDOW_SIZE
    let window = |size: u32| [&[0, 4], &size.to_be_bytes()[..]].concat();
    client.queue(SETTINGS, 0, 0, &window(0));
    (0..200).for_each(|id| _ = client.ask(&Ask::new("d", &id.to_string())));
    client.flush();
    for request in Vec::from_iter((0..200).map(|_| device.receive())) {
        device.publish(reply_to(&request, "x".repeat(60_000)));
    }
    wait_for_inflight(&broker, 0);
    assert!((6.0..8.0).contains(&(held(&broker) / MEGABYTE)), "{}", held(&broker));

    client.queue(SETTINGS, 0, 0, &window(1 << 20));
    let answers = Vec::from_iter((0..200).map(|_| client.answer().1));
    let (whole, lost): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer["code"] == "OK");
    assert!((70..=92).contains(&whole.len()), "{}", whole.len());
    assert!(whole.iter().all(|answer| payload_of(answer).len() == 60_000));
    let cause = "The device replied, but http.max_connection_memory had no room for the reply.";
    assert!(lost.iter().all(|answer| answer["message"] == cause));
    drop(client);
    assert_given_back(&broker);
}
