//! The configuration file, `--set` and `ringmq check`.

use std::fs;

use ringmq_codec::PropertyId;

use crate::authentication::PASSWORDS;
use crate::support::{Broker, Launcher, assert_contains};

fn packet_size_max(launcher: Launcher) -> Option<u32> {
    let broker = launcher.shards(1).start();
    broker.connect("client").granted.as_properties().integer(PropertyId::MaximumPacketSize)
}

#[test]
fn set_overrides_the_file_and_the_last_one_wins() {
    let launcher = Broker::launcher().config("[mqtt]\nmax_packet_size = \"2KB\"\n");
    assert_eq!(packet_size_max(launcher.clone()), Some(2048));
    let launcher = launcher.set("mqtt.max_packet_size=3KB");
    assert_eq!(packet_size_max(launcher.clone()), Some(3072));
    assert_eq!(packet_size_max(launcher.set("mqtt.max_packet_size = 4000")), Some(4000));
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let saved = "\u{feff}[mqtt] \r\n\r\n# A comment\r\n\tmax_packet_size = \"2KB\"  \r\n";
    assert_eq!(packet_size_max(Broker::launcher().config(saved)), Some(2048));
    let faulty = Broker::launcher().config(&format!("{saved}typo = 1\r\n"));
    assert_contains(&faulty.refusal(), "ringmq.toml, line 5: mqtt.typo: unknown field");
}

#[test]
fn a_fault_in_the_file_is_named_with_its_line_and_cause() {
    for (toml, message) in [
        (
            "[mqtt]\n\nmax_paket_size = 1",
            "line 3: mqtt.max_paket_size: unknown field `max_paket_size`",
        ),
        ("\n[mqqt]\na = 1", "line 2: mqqt: unknown field `mqqt`"),
        ("[http]\nport = 80", "line 2: http.port: unknown field `port`, expected one of `bind`"),
        ("[mqtt]\nmax_packet_size = '1 MiB'", "line 2: mqtt.max_packet_size: expected a size"),
        ("[store]\nmode = 'fast'", "line 2: store.mode: unknown variant `fast`"),
        ("[mqtt]\nmax_inflight = 70000", "line 2: mqtt.max_inflight: invalid value"),
        (
            "mqtt.max_inflight = 99999999999999999999",
            "line 1: invalid type: integer `99999999999999999999`, expected a smaller number",
        ),
        ("[mqtt]\nidle_timeout = 15s", "line 2: "),
        ("[log]\nlevel = 'info'\nlevel = 'debug'", "line 3: duplicate key"),
        (
            "[[listeners]]\nbind = '[::1]:1'\n[[listeners]]\nbind = '1883'",
            "line 4: listeners.1.bind: ",
        ),
        ("\n[[listeners]]\nprotocol = 'ws'", "line 2: listeners.0: missing field `bind`"),
    ] {
        let failure =
            Broker::launcher().file("f.toml", toml).run(&["check", "--config", "f.toml"]).failure();
        assert_contains(&failure, &format!("ringmq: f.toml, {message}"));
        assert_eq!(failure.lines().count(), 1, "{failure}");
    }
}

#[test]
fn a_file_in_another_encoding_is_named_with_its_line() {
    let launcher = Broker::launcher().file("latin", b"\n# Ger\xe4te\n");
    for option in ["--config", "--api-keys"] {
        let failure = launcher.run(&["check", option, "latin"]).failure();
        assert_contains(&failure, "latin, line 2: not UTF-8; save the file as UTF-8");
    }
}

#[test]
fn a_bad_option_is_named_with_its_cause() {
    for (option, value, message) in [
        ("--set", "mqtt.nonsense=1", "the command line: mqtt.nonsense: unknown field"),
        ("--set", "nonsense.key=1", "the command line: nonsense: unknown field"),
        ("--set", "mqtt.subscription_message_filter=on", "expected `enable` or `disable`"),
        ("--set", "mqtt.subscription_message_filter=1", "expected `enable` or `disable`"),
        ("--set", "mqtt.idle_timeout=15", "a number without a unit is milliseconds"),
        ("--cores", "0-1", "as in 0,1,2"),
        ("--mqtt", "localhost:1883", "an IP address and a port"),
        ("--set", "mqtt.max_packet_size", "expected KEY=VALUE"),
        ("--set", "mqtt.max_packet_size=0", "mqtt.max_packet_size must be from"),
        ("--set", "mqtt.max_subscriptions=0", "mqtt.max_subscriptions must be above 0"),
        ("--set", "mqtt.max_mqueue_size=0", "mqtt.max_mqueue_size must be at least 4KB"),
        ("--set", "mqtt.full_queue=drop", "expected `refuse` or `drop_oldest`"),
        ("--set", "mqtt.never_drop=['']", "write a client id, or a group"),
        ("--set", "mqtt.never_drop=['$share/g/t']", "without its topic filter"),
        ("--set", "mqtt.max_session_expiry_interval=0", "must be at least 1s"),
        ("--set", "mqtt.shared_backlog_grace=600", "must be 0 or at least 1s"),
        ("--set", "limits.max_state_memory=8", "a number without a unit is bytes"),
        ("--set", "http.max_memory=8MB", "4 times http.max_body_size, for each shard"),
        ("--set", "http.max_connection_memory=1MB", "max_connection_memory must be at least"),
        ("--set", "listeners.bind=x", "from 0 to 1"),
        ("--set", "listeners.0.protocol=tls", "needs tls.certfile"),
        ("--set", "node.name=a/b", "node.name must"),
        ("--set", "node.cores=[]", "from 1 to 64"),
        ("--set", "sync_request.max_timeout=1s", "default_timeout must not be above max_timeout"),
        ("--set", "store.max_size=1KB", "store.max_size is 1KB"),
        ("--set", "auth.acl_file=absent", "cannot read absent"),
        ("--api-keys", "absent", "cannot read absent"),
        ("--config", "absent", "cannot read absent"),
        ("--cores", "0,9999", "CPU"),
        ("--mqtt", "1883", "--mqtt"),
    ] {
        assert_contains(&Broker::launcher().run(&["check", option, value]).failure(), message);
    }
}

#[test]
fn paths_in_the_file_are_relative_to_the_file() {
    let launcher = Broker::launcher();
    fs::create_dir(launcher.path("etc")).unwrap();
    let toml = "node.data_dir = '../ringmq-data'\nauth.password_file = 'passwords'";
    let launcher = launcher.file("etc/ringmq.toml", toml).file("etc/passwords", PASSWORDS);
    let broker = launcher.args(&["--config", "etc/ringmq.toml"]).start();
    broker.client("client").user("bob", "bob-secret").connect().ping();
}

#[test]
fn check_writes_nothing_and_warns_of_an_exposed_api_without_tls() {
    let launcher = Broker::launcher();
    assert_eq!(launcher.run(&["check"]).success(), "The configuration is valid.\n");
    assert_contains(&launcher.run(&["check", "--http", "0.0.0.0:18083"]).success(), "has no TLS");
    assert_eq!(fs::read_dir(launcher.path("")).unwrap().count(), 0);
}
