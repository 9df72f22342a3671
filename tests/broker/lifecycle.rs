//! Starting, failing to start, and stopping.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::{env, fs, thread};

use ringmq_codec::{ReasonCode, Version};
use rustix::process::Signal;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::json;

use crate::support::{
    Broker, Incoming, Message, PATIENCE, REQUEST, Response, assert_contains, cores,
};

/// The one line of a refusal that is not routine.
fn complaint(refusal: &str) -> &str {
    let complaints: Vec<_> = refusal.lines().filter(|line| !line.contains(" INFO ")).collect();
    assert_eq!(complaints.len(), 1, "{refusal}");
    complaints[0]
}

#[test]
fn the_first_start_writes_private_credentials_and_says_where() {
    let broker = Broker::start();
    let mode = |name| fs::metadata(broker.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode("ringmq-data"), 0o700);
    for name in ["ringmq-data/api-key", "ringmq-data/admin-password"] {
        assert_eq!(mode(name), 0o600);
        assert_contains(&broker.log(), name);
    }
    assert_contains(&broker.log(), &format!("tcp://{}", broker.listener(0)));
    assert_contains(&broker.log(), &format!("http://{}", broker.http_address()));
    assert!(!broker.log().contains("WARN"), "{}", broker.log());
}

#[test]
fn without_a_list_there_is_a_shard_for_each_cpu_that_the_process_may_use() {
    let cpu = cores(1);
    let broker = Broker::launcher().shards(0).under(&["taskset", "--cpu-list", &cpu]).start();
    assert_contains(&broker.log(), &format!("cores=[{cpu}]"));
}

#[test]
fn the_soft_file_limit_is_raised_to_the_hard_one() {
    let broker = Broker::launcher().under(&["prlimit", "--nofile=100:900"]).start();
    assert_contains(&broker.log(), "open_files_max=900");
}

#[test]
fn the_descriptor_table_is_grown_before_clients_come() {
    let broker = Broker::launcher().under(&["prlimit", "--nofile=100:1024"]).start();
    assert_contains(&broker.process_file("status"), "FDSize:\t1024\n");
}

#[test]
fn running_out_of_descriptors_is_said_once_and_stops_nothing() {
    let broker = Broker::launcher().shards(1).under(&["prlimit", "--nofile=100"]).start();
    let mut client = broker.client("client").persistent().connect();
    client.subscribe("t");
    let crowd: Vec<_> = (0..120).map(|_| TcpStream::connect(broker.listener(0)).unwrap()).collect();
    broker.wait_for_log("ulimit -n");
    client.publish(Message::new("t", "served meanwhile"));
    assert_eq!(client.receive().text(), "served meanwhile");
    drop(crowd);
    broker.connect("newcomer").ping();
    assert_eq!(broker.log().matches("ulimit -n").count(), 1, "{}", broker.log());
}

#[test]
fn a_port_in_use_gives_one_clear_message() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap().to_string();
    for launcher in [Broker::launcher().mqtt(&address), Broker::launcher().http(&address)] {
        assert_contains(complaint(&launcher.refusal()), &format!("cannot listen on {address}"));
    }
}

#[test]
fn a_kernel_without_io_uring_gives_the_cause_and_the_cure() {
    for (errno, cure) in [(libc::ENOSYS, "CONFIG_IO_URING"), (libc::EPERM, "seccomp")] {
        // A filter binds only the thread that installs it, and that thread's children.
        let start_filtered = move || {
            let rules = [(libc::SYS_io_uring_setup, Vec::new())].into();
            let (fail, arch) = (SeccompAction::Errno(errno as u32), env::consts::ARCH.try_into());
            let filter = SeccompFilter::new(rules, SeccompAction::Allow, fail, arch.unwrap());
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
            Broker::launcher().refusal()
        };
        assert_contains(complaint(&thread::spawn(start_filtered).join().unwrap()), cure);
    }
}

#[test]
fn too_little_locked_memory_gives_the_cure() {
    let refusal = Broker::launcher().under(&["prlimit", "--memlock=400000"]).refusal();
    assert_contains(complaint(&refusal), "Raise the locked-memory limit");
}

#[test]
fn a_data_directory_that_is_a_file_is_named() {
    let refusal = Broker::launcher().file("ringmq-data", "").refusal();
    assert_contains(complaint(&refusal), "cannot use ringmq-data as the data directory");
}

#[test]
fn a_stop_tells_clients_why_and_answers_waiting_calls() {
    for signal in [Signal::TERM, Signal::INT] {
        let broker = Broker::start();
        let mut old = broker.client("old").version(Version::V311).connect();
        let mut device = broker.connect("device");
        device.subscribe("ask");
        let request = json!({"timeout": "60s", "request": {
            "topic": "ask", "response_topic": "answer", "request_id": "1", "payload": "?",
        }});
        let mut call = broker.http().send("POST", REQUEST, &request.to_string());
        device.receive();
        let _unfinished = broker.client("unfinished").open();

        broker.signal(signal);
        device.expect_disconnect(ReasonCode::SERVER_SHUTTING_DOWN);
        assert_eq!(old.next(), Incoming::Closed);
        assert_eq!(Response::read(&mut call).status, 503);
        broker.wait_for_exit();
    }
}

#[test]
fn systemd_hears_when_the_broker_is_ready_and_when_it_stops() {
    let launcher = Broker::launcher();
    let path = launcher.path("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    launcher.under(&["env", &format!("NOTIFY_SOCKET={}", path.display())]).start().stop();
    for state in ["READY=1\n", "STOPPING=1\n"] {
        let mut datagram = [0; 64];
        let len = socket.recv(&mut datagram).unwrap();
        assert_eq!(str::from_utf8(&datagram[..len]), Ok(state));
    }
}
