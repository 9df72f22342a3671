//! The load generator as a process, against a broker that is right or wrong on request.

mod broker;

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use broker::{Broker, Fault};
use ringmq_codec::{
    Connect, Frame, Packet, PacketId, PropertyId, PropertyList, Publish, QoS, Subscribe, Version,
};
use serde_json::{Value, json};

const TOO_SHORT: &str = "raise --duration";

fn command(broker: &Broker, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq-bench"));
    command.args(arguments.split(' ')).args(["--json", "--mqtt", &broker.address.to_string()]);
    if !arguments.contains("--warm-up") {
        command.args(["--warm-up", "0s"]);
    }
    command
}

fn bench_for(milliseconds: u64, broker: &Broker, arguments: &str) -> Value {
    let timed = format!("{arguments} --duration {milliseconds}ms --pid {}", std::process::id());
    let output = command(broker, &timed).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{arguments}: {}", String::from_utf8_lossy(&output.stderr)));
    assert_eq!(report["ok"], output.status.success());
    report
}

/// Runs against a fresh broker, and again for longer if the machine was too slow to measure
/// anything in the time.
fn bench_with_broker(fault: Fault, arguments: &str) -> (Value, Broker) {
    [200, 2000, 20_000]
        .into_iter()
        .map(|milliseconds| {
            let broker = Broker::start(fault);
            (bench_for(milliseconds, &broker, arguments), broker)
        })
        .find(|(report, _)| !error_of(report).contains(TOO_SHORT))
        .unwrap_or_else(|| panic!("{arguments}: nothing was completed"))
}

fn bench(fault: Fault, arguments: &str) -> Value {
    bench_with_broker(fault, arguments).0
}

fn error_of(report: &Value) -> &str {
    report["error"].as_str().unwrap_or_default()
}

fn faults(fault: Fault, arguments: &str) -> Value {
    let report = bench(fault, arguments);
    assert_eq!(report["ok"], false);
    json!([report["lost"], report["repeated"], report["reordered"]])
}

#[test]
fn every_engine_passes_a_correct_broker_and_leaves_nothing_retained() {
    for arguments in [
        "pipelined --pairs 2 --window 8 --retain --user-properties 3",
        "durable --pairs 2 --qos 2 --wildcard --background-subscriptions 150",
        "fan-out-qos1 --subscribers 3",
        "fan-in --publishers 6 --window 3",
        "fleet-paced --pairs 3 --rate 500",
        "large --pairs 1 --window 1",
        "filters --publishers 2 --window 4 --predicates 25",
        "filters --publishers 2 --window 4 --predicates 25 --ranges",
        "requests-mqtt --callers 5 --devices 2 --window 3 --qos 1 --fresh-response-topics",
        "idle --clients 20",
        "connect --clients 2 --rate 100 --persistent",
        "subscribe --clients 2",
        "subscriptions --clients 3 --topics 50",
        "storm --clients 20",
        "retained --topics 200 --publishers 2",
    ] {
        let (report, broker) = bench_with_broker(Fault::None, arguments);
        assert_eq!(report["ok"], true, "{report}");
        let headline = &report["results"][0];
        assert!(headline["count"].as_u64() > Some(0), "{report}");
        assert!(headline["latency_microseconds"]["p999"].as_f64() > Some(0.0), "{report}");
        assert!(headline["broker"]["resident_bytes"].as_u64() > Some(0), "{report}");
        assert!(broker.state.lock().unwrap().retained.is_empty());
    }
}

#[test]
fn clients_spread_over_the_listeners_of_their_role() {
    let broker = Broker::start(Fault::None);
    let [first, second, third] = [(); 3].map(|()| broker.add_listener());
    let listeners = format!("--mqtt {first} --subscriber-mqtt {second},{third}");
    let report = bench_for(1000, &broker, &format!("pipelined --pairs 4 --window 2 {listeners}"));
    assert_eq!(report["ok"], true, "{report}");
    let state = broker.state.lock().unwrap();
    assert_eq!(state.published_at, [broker.address, first].into());
    assert_eq!(state.subscribed_at, [second, third].into());
}

/// The entries of each SUBSCRIBE in a run that passes.
fn subscribes(arguments: &str) -> Vec<Vec<String>> {
    let (report, broker) = bench_with_broker(Fault::None, arguments);
    assert_eq!(report["ok"], true, "{report}");
    broker.state.lock().unwrap().subscribes.clone()
}

#[test]
fn subscriptions_are_distinct_and_come_in_packets_of_the_size_asked_for() {
    let packets = subscribes("subscriptions --clients 2 --topics 25 --entries 5 --wildcard");
    let mut sizes: Vec<_> = packets.iter().map(Vec::len).collect();
    sizes.sort();
    assert_eq!(sizes, [2, 3, 5, 5, 5, 5]);
    let filters: BTreeSet<_> = packets.iter().flatten().collect();
    assert!(filters.len() == 25 && filters.iter().all(|filter| filter.ends_with("/#")));
}

#[test]
fn plain_topics_take_the_place_of_predicates() {
    for qos in 0..2 {
        let shape = "filters --publishers 2 --window 4 --predicates 25 --plain-topics";
        let filters = subscribes(&format!("{shape} --qos {qos}")).concat();
        assert!(filters.len() == 25 && !filters.concat().contains(['?', '+']), "{filters:?}");
    }
}

#[test]
fn one_subscriber_of_a_fan_out_can_take_every_topic() {
    let filters = subscribes("fan-out --subscribers 3 --window 4 --catch-all").concat();
    assert_eq!(filters.iter().filter(|filter| *filter == "#").count(), 1);
}

#[test]
fn a_publisher_can_alternate_retained_and_plain_messages() {
    let (report, broker) =
        bench_with_broker(Fault::None, "pipelined --pairs 1 --window 4 --retain-every 2");
    assert_eq!(report["ok"], true, "{report}");
    let state = broker.state.lock().unwrap();
    assert!(
        state.publishes.iter().map(|(_, retain)| *retain).take(4).eq([true, false, true, false])
    );
    assert!(state.retained.is_empty());
}

#[test]
fn in_lockstep_no_publisher_gets_a_window_ahead_of_another() {
    let (report, broker) =
        bench_with_broker(Fault::None, "pipelined-qos1 --pairs 3 --window 4 --lockstep");
    assert_eq!(report["ok"], true, "{report}");
    for step in broker.state.lock().unwrap().publishes.as_chunks::<{ 3 * 4 }>().0 {
        let sent_by = |client| step.iter().filter(|(sender, _)| *sender == client).count();
        assert!(step.iter().all(|(client, _)| sent_by(*client) == 4), "{step:?}");
    }
}

#[test]
fn a_lost_message_fails_the_run() {
    // Each waits out the default patience, since with less a slow machine would pass for a loss.
    thread::scope(|scope| {
        for arguments in [
            "pipelined --pairs 1 --window 8",
            "fan-out --subscribers 2 --window 8",
            "requests-mqtt --pairs 1 --window 8",
            // The pair beside the storm loses it while warming up.
            "storm --clients 1 --rate 0 --window 8 --warm-up 60s --patience 10s",
        ] {
            scope.spawn(move || assert_eq!(faults(Fault::Lose, arguments)[0], 1, "{arguments}"));
        }
    });
}

#[test]
fn a_repeated_message_fails_the_run() {
    for shape in ["pipelined --pairs 1", "fan-out --subscribers 2", "requests-mqtt --pairs 1"] {
        assert_eq!(faults(Fault::Repeat, &format!("{shape} --window 8")), json!([0, 1, 0]));
    }
}

#[test]
fn a_reordered_message_fails_the_run() {
    assert_eq!(faults(Fault::Reorder, "pipelined --pairs 1 --window 8"), json!([0, 0, 1]));
}

#[test]
fn a_broker_that_refuses_or_stalls_ends_the_run_with_the_cause() {
    for (fault, arguments, cause) in [
        (Fault::Refuse, "ping-pong", "reason code 0x87"),
        (Fault::Silence, "ping-pong --patience 100ms", "no progress for 100ms"),
        (Fault::Silence, "storm --clients 5 --patience 100ms", "no progress for 100ms"),
    ] {
        let report = bench(fault, arguments);
        assert!(error_of(&report).contains(cause), "{report}");
    }
}

#[test]
fn a_run_that_measured_nothing_does_not_count() {
    let report = bench_for(0, &Broker::start(Fault::None), "ping-pong");
    assert!(report["ok"] == false && error_of(&report).contains(TOO_SHORT), "{report}");
}

#[test]
fn options_that_cannot_work_are_refused_by_name() {
    let broker = Broker::start(Fault::None);
    for (arguments, cause) in [
        ("pipelined --payload 8", "--payload"),
        ("pipelined --publishers 2 --subscribers 3", "--pairs"),
        ("pipelined --transport tls", "--ca-file"),
        ("filters --mqtt-version 3.1.1", "MQTT 5"),
        ("requests", "--api-key"),
        ("idle --lockstep", "--lockstep"),
        ("pipelined --catch-all", "--catch-all"),
        ("pipelined --plain-topics", "--plain-topics"),
        ("requests-mqtt --name-devices", "--name-devices"),
        ("pipelined --retain-every 0", "--retain-every"),
    ] {
        let output = command(&broker, arguments).output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{arguments}");
    }
}

/// Answers each sync request by itself, with `reply` applied to the request's payload. Returns its
/// address and the `client_id` of each request.
fn gateway(reply: fn(&str) -> String) -> (String, mpsc::Receiver<Value>) {
    let (sender, client_ids) = mpsc::channel();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let serve = move |stream: TcpStream| -> Option<()> {
        let mut reader = BufReader::new(&stream);
        loop {
            let head = (&mut reader).lines().map_while(Result::ok);
            let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
            head.iter().find(|line| *line == "Authorization: Basic azpz")?;
            let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: "))?;
            let body = (&mut reader).take(length.parse().ok()?);
            let request = &serde_json::from_reader::<_, Value>(body).ok()?["request"];
            sender.send(request["client_id"].clone()).ok()?;
            let payload = BASE64_STANDARD.encode(reply(request["payload"].as_str()?));
            let body =
                json!({"response": {"request_id": request["request_id"], "payload": payload}});
            let length = body.to_string().len();
            stream.set_nodelay(true).ok()?;
            // This takes many writes, so the response arrives in pieces.
            write!(&stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}").ok()?;
        }
    };
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    (address, client_ids)
}

#[test]
fn http_callers_match_each_reply_to_its_request() {
    let call = |reply| {
        let (address, client_ids) = gateway(reply);
        let report =
            bench(Fault::None, &format!("requests --pairs 3 --api-key k:s --http {address}"));
        assert!(client_ids.try_iter().all(|id| id.is_null()));
        report
    };
    let report = call(str::to_owned);
    assert!(report["ok"] == true && report["results"][0]["count"].as_u64() > Some(0), "{report}");
    let report = call(|payload| payload.replacen('0', "f", 1));
    assert!(error_of(&report).contains("the reply to another"), "{report}");
}

#[test]
fn http_callers_can_name_their_devices() {
    let ((address, named), broker) = (gateway(str::to_owned), Broker::start(Fault::None));
    let arguments = format!("requests --pairs 3 --name-devices --api-key k:s --http {address}");
    bench_for(0, &broker, &arguments);
    let named: BTreeSet<String> = named.try_iter().map(|id| id.as_str().unwrap().into()).collect();
    assert_eq!(named.len(), 3);
    assert_eq!(named, broker.state.lock().unwrap().client_ids);
}

#[test]
fn the_device_answers_on_the_response_topic_with_the_correlation_data() {
    let broker = Broker::start(Fault::None);
    let mut device =
        command(&broker, "device --duration 60s").stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(device.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap() == "answering requests on devices/1001/request"));

    let mut correlation = PropertyList::default();
    correlation.bytes(PropertyId::CorrelationData, "7");
    let mut asking = correlation.clone();
    asking.bytes(PropertyId::ResponseTopic, "answers");
    let filters = vec![("answers", QoS::AtMostOnce.into())];
    let mut caller = TcpStream::connect(broker.address).unwrap();
    for packet in [
        Packet::Connect(Connect::new(Version::V5, "caller")),
        Packet::Subscribe(Subscribe {
            id: PacketId::FIRST,
            properties: Default::default(),
            filters,
        }),
        Packet::Publish(Publish {
            topic: b"devices/1001/request",
            properties: asking.as_properties(),
            ..Publish::default()
        }),
    ] {
        caller.write_all(&packet.to_vec(Version::V5)).unwrap();
    }
    let mut bytes = BufReader::new(caller).bytes().map(Result::unwrap);
    let mut read_packet = || {
        let mut packet = Vec::new();
        while Frame::first(&packet, usize::MAX).unwrap().is_none() {
            packet.push(bytes.next().unwrap());
        }
        packet
    };
    let [_connack, _suback, reply] = [read_packet(), read_packet(), read_packet()];
    device.kill().unwrap();
    device.wait().unwrap();
    let expected = Publish {
        topic: b"answers",
        properties: correlation.as_properties(),
        payload: br#"{"result":"ok"}"#,
        ..Publish::default()
    };
    assert_eq!(reply, Packet::Publish(expected).to_vec(Version::V5));
}
