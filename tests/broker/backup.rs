//! `ringmq ctl backup`

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use rustix::process::{Pid, Signal, Uid, kill_process};
use serde_json::{Value, json};

use crate::support::{Broker, Finished, Launcher, Message, assert_contains, park, wait_until};

const SETTINGS: &str = "/api/v5/plugins/emqx_sync_request-0.1.2/config";
const PUBLISHER_COUNT: usize = 4;
const MESSAGES_MAX: u64 = 20_000;

pub fn names_in(directory: impl AsRef<Path>) -> BTreeSet<String> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn assert_no_backup_in(directory: impl AsRef<Path>) {
    let names = names_in(directory);
    assert!(!names.iter().any(|name| name.contains("backup")), "{names:?}");
}

/// Publishes 0, 1, 2... on `load/<index>`. Half of the publishers use QoS 2, and half retain.
fn publish_until(broker: &Broker, index: usize, acknowledged: &AtomicU64, is_over: &AtomicBool) {
    let mut client = broker.client(&format!("publisher{index}")).persistent().connect();
    for number in (0..MESSAGES_MAX).take_while(|_| !is_over.load(SeqCst)) {
        let message = Message::new(&format!("load/{index}"), format!("{number:1000}"));
        client.publish(Message { retain: index >= 2, ..message.qos(1 + index as u8 % 2) });
        acknowledged.store(number + 1, SeqCst);
    }
}

fn number_of(message: &Message) -> u64 {
    message.text().trim().parse().unwrap()
}

/// How many messages of each publisher come, without a gap or a repeat, before the end.
fn drain(broker: &Broker, client_id: &str) -> [u64; PUBLISHER_COUNT] {
    let mut client = broker.client(client_id).persistent().connect();
    assert!(client.session_present);
    let mut counts = [0; PUBLISHER_COUNT];
    loop {
        let message = client.receive();
        let Ok(index) = message.topic["load/".len()..].parse::<usize>() else { return counts };
        assert_eq!(number_of(&message), counts[index], "{client_id}, {}", message.topic);
        counts[index] += 1;
    }
}

#[test]
fn a_backup_under_load_has_all_that_was_acknowledged_before_it_in_order() {
    for mode in ["store.mode=sync", "store.mode=periodic"] {
        // The quota brings on a checkpoint for each few megabytes.
        let broker = Broker::launcher().set(mode).set("store.max_size=256MB").start();
        park(&broker.client("away").persistent(), "load/#");
        park(&broker.client("member").persistent(), "$share/g/load/#");
        let (acknowledged, is_over) =
            (<[AtomicU64; PUBLISHER_COUNT]>::default(), AtomicBool::new(false));
        let counts = || acknowledged.each_ref().map(|count| count.load(SeqCst));
        let (before, outcome) = thread::scope(|scope| {
            for (index, acknowledged) in acknowledged.iter().enumerate() {
                let (broker, is_over) = (&broker, &is_over);
                scope.spawn(move || publish_until(broker, index, acknowledged, is_over));
            }
            let has_load = || counts().iter().all(|count| *count > 0);
            wait_until("a checkpoint", || has_load() && !packs(&broker).is_empty());
            let backed_up = (counts(), broker.ctl(&["backup", "backup.tar"]));
            is_over.store(true, SeqCst);
            backed_up
        });
        assert_contains(&outcome.success(), "backup.tar");

        let elsewhere = Broker::launcher().shards(3);
        elsewhere.run(&["restore", broker.path("backup.tar").to_str().unwrap()]).success();
        let restored = elsewhere.start();
        let mut reader = restored.connect("reader");
        for index in [2, 3] {
            reader.subscribe(&format!("load/{index}"));
            let number = number_of(&reader.receive());
            assert!((before[index] - 1..counts()[index]).contains(&number), "{number} is retained");
        }
        reader.publish(Message::new("load/end", "end"));
        for client_id in ["away", "member"] {
            for (index, count) in drain(&restored, client_id).into_iter().enumerate() {
                let allowed = before[index]..=counts()[index];
                assert!(allowed.contains(&count), "{client_id} got {count}, not {allowed:?}");
            }
        }
    }
}

#[test]
fn a_backup_is_private_and_has_every_file_that_the_broker_keeps() {
    let broker = Broker::start();
    assert_eq!(broker.http().call("PUT", SETTINGS, r#"{"max_timeout": "77s"}"#).status, 204);
    let answer = broker.ctl(&["backup", "backup.tar", "--json"]).success();
    let metadata = broker.path("backup.tar").metadata().unwrap();
    let expected = json!({"code": "OK", "file": "backup.tar", "bytes": metadata.len()});
    assert_eq!(serde_json::from_str::<Value>(&answer).unwrap(), expected);
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);

    let elsewhere = Broker::launcher();
    elsewhere.run(&["restore", broker.path("backup.tar").to_str().unwrap()]).success();
    let mut names = names_in(broker.path("ringmq-data"));
    names.remove("addresses.json");
    assert_eq!(names_in(elsewhere.path("ringmq-data")), names);
    for name in ["api-key", "admin-password", "sync-request.json", "clock.json"] {
        let path = Path::new("ringmq-data").join(name);
        assert_eq!(fs::read(elsewhere.path(&path)).unwrap(), fs::read(broker.path(&path)).unwrap());
        assert_eq!(elsewhere.path(&path).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(elsewhere.start().http().get(SETTINGS).json()["max_timeout"], "77s");
}

#[test]
fn a_backup_that_cannot_be_made_says_why_and_writes_nothing() {
    let broker = Broker::launcher().set("store.mode=memory").file("old.tar", "old").start();
    assert_contains(&broker.ctl(&["backup", "backup.tar"]).failure(), "store.mode is \"memory\"");
    assert_contains(&broker.ctl(&["backup", "old.tar"]).failure(), "old.tar exists");
    assert_eq!(fs::read(broker.path("old.tar")).unwrap(), b"old");
    assert_contains(&broker.ctl(&["backup", "no/b.tar"]).failure(), "cannot write no/b.tar");
    let launcher = broker.stop();
    let refusal = launcher.run(&["ctl", "backup", "backup.tar"]).failure();
    assert_contains(&refusal, "no broker is running");
    assert_no_backup_in(launcher.path(""));
}

fn socket_of(broker: &Broker) -> SocketAddr {
    let addresses = fs::read(broker.path("ringmq-data/addresses.json")).unwrap();
    let pid = &serde_json::from_slice::<Value>(&addresses).unwrap()["pid"];
    SocketAddr::from_abstract_name(format!("ringmq/{pid}/{}/backup", broker.http_address()))
        .unwrap()
}

/// Asks for a backup, and reads only whether there will be one.
fn begin_backup(socket: &SocketAddr) -> (Value, BufReader<UnixStream>) {
    let mut caller = BufReader::new(UnixStream::connect_addr(socket).unwrap());
    let verdict = caller.by_ref().lines().next().unwrap().unwrap();
    (serde_json::from_str(&verdict).unwrap(), caller)
}

fn packs(broker: &Broker) -> BTreeSet<String> {
    let mut names = names_in(broker.path("ringmq-data/store/index"));
    names.retain(|name| name.ends_with(".pack"));
    names
}

/// A broker whose only packs are kept for a caller that has stopped reading.
fn with_stalled_backup() -> (Broker, BufReader<UnixStream>) {
    let broker = Broker::start();
    park(&broker.client("away").persistent(), "t");
    let mut publisher = broker.connect("publisher");
    (0..40).for_each(|_| publisher.publish(Message::new("t", vec![b'x'; 100_000])));
    let has_first_segment = || broker.path("ringmq-data/store/journal/0000000001.journal").exists();
    wait_until("a checkpoint", || !has_first_segment());
    let (verdict, caller) = begin_backup(&socket_of(&broker));
    assert_eq!(verdict, json!({"Ok": null}));

    let manifest = || fs::read(broker.path("ringmq-data/store/index/manifest")).unwrap();
    let full_length = manifest().len();
    broker.ctl(&["kick", "away"]).success();
    wait_until("a merge has dropped the packs", || manifest().len() < full_length);
    assert!(!packs(&broker).is_empty());
    (broker, caller)
}

#[test]
fn a_caller_that_hangs_holds_up_no_other_and_frees_the_disk_when_it_hangs_up() {
    let (broker, caller) = with_stalled_backup();
    broker.ctl(&["backup", "backup.tar"]).success();
    drop(caller);
    broker.wait_for_log("a backup was not finished: its caller hung up");
    wait_until("the packs are gone", || packs(&broker).is_empty());
}

#[test]
fn a_broker_that_ends_during_a_backup_frees_the_disk_at_its_next_start() {
    for end in [Broker::crash, Broker::stop] {
        let (broker, _caller) = with_stalled_backup();
        assert_eq!(packs(&end(broker).start()), BTreeSet::new());
    }
}

/// Stops the broker, and takes its place for `ctl backup` while the file is kept.
fn replace(broker: Broker) -> (Launcher, UnixListener, File) {
    let socket = socket_of(&broker);
    let launcher = broker.stop();
    let addresses = File::open(launcher.path("ringmq-data/addresses.json")).unwrap();
    addresses.lock().unwrap();
    (launcher, UnixListener::bind_addr(&socket).unwrap(), addresses)
}

#[test]
fn a_backup_that_ends_early_leaves_no_file() {
    let broker = Broker::start();
    broker.ctl(&["backup", "whole.tar"]).success();
    let whole = fs::read(broker.path("whole.tar")).unwrap();
    let (launcher, listener, _addresses) = replace(broker);
    let ctl = launcher.run_in_background(&["ctl", "backup", "backup.tar"]);
    let half = [b"{\"Ok\":null}\n", &whole[..whole.len() / 2]].concat();
    listener.accept().unwrap().0.write_all(&half).unwrap();
    let ended = Finished::from(ctl.wait_with_output().unwrap());
    assert_contains(&ended.failure(), "the broker did not finish the backup");
    assert_no_backup_in(launcher.path(""));
}

#[test]
fn a_backup_that_is_interrupted_leaves_no_file() {
    let launcher = Broker::launcher();
    let broker = launcher.clone().start();
    broker.signal(Signal::STOP);
    let ctl = launcher.run_in_background(&["ctl", "backup", "backup.tar"]);
    let has_begun = || names_in(broker.path("")).iter().any(|name| name.ends_with(".partial"));
    wait_until("the temporary file", has_begun);
    kill_process(Pid::from_child(&ctl), Signal::INT).unwrap();
    broker.signal(Signal::CONT);
    let ended = Finished::from(ctl.wait_with_output().unwrap());
    assert_contains(&ended.failure(), "stopped by a signal");
    assert_no_backup_in(broker.path(""));
}

#[test]
#[ignore = "needs root"]
fn another_user_gets_no_backup() {
    let broker = Broker::start();
    let socket = socket_of(&broker);
    let ask = move || {
        rustix::thread::set_thread_uid(Uid::from_raw(65_534)).unwrap();
        begin_backup(&socket)
    };
    let (verdict, caller) = thread::spawn(ask).join().unwrap();
    assert_eq!(verdict, json!({"Err": "only its user and root may ask for one"}));
    assert_eq!(caller.bytes().count(), 0);
}

#[test]
#[ignore = "needs root"]
fn no_backup_is_taken_from_another_user_than_the_brokers() {
    let (launcher, _listener, addresses) = replace(Broker::start());
    fchown(&addresses, Some(883), None).unwrap();
    let refusal = launcher.run(&["ctl", "backup", "backup.tar"]).failure();
    assert_contains(&refusal, "held by a process of user 0");
    assert_no_backup_in(launcher.path(""));
}
