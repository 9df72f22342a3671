//! The runtime under a service that echoes each stream.

use std::{
    future::poll_fn,
    io::{ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use futures_lite::future::block_on;
use ringmq_model::{Call, MqttSettings, Outcome, ShardId};
use ringmq_runtime::{
    Access, Clock, HttpListener, HttpService, LimitSettings, ListenerError, ListenerSettings,
    Local, Plan, Runtime, Stopped, Stream,
};
use ringmq_store::{Mode, Store, StoreSettings};
use rustix::thread::sched_getcpu;

const PATIENCE: Duration = Duration::from_secs(60);

/// Before it echoes, each task needs a timer, the pool and its shard to wake it.
struct Echo {
    served_on: mpsc::Sender<ShardId>,
}

impl HttpService for Echo {
    fn start(self: Arc<Self>, local: Local) -> Box<dyn Fn(Stream)> {
        Box::new(move |stream| {
            let _ = self.served_on.send(local.shard());
            local.spawn(echo(local.clone(), stream));
        })
    }
}

async fn echo(local: Local, stream: Stream) {
    local.sleep(Duration::from_millis(2)).await;
    local.control().offload(|| ()).await.unwrap();
    assert_eq!(local.call(Call::Sync).await, Outcome::Done);
    loop {
        let bytes = poll_fn(|context| stream.poll_take(context)).await;
        if bytes.is_empty() {
            return poll_fn(|context| stream.poll_shutdown(context)).await;
        }
        poll_fn(|context| stream.poll_output(context)).await.unwrap().splice(bytes.freeze());
    }
}

fn access(mqtt: SocketAddr) -> Access {
    let http = HttpListener { bind: any_port(), tls: None };
    Access::load(&[ListenerSettings::tcp(mqtt)], &http, Arc::default()).unwrap()
}

fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

fn plan(shard_count: usize) -> (Plan, mpsc::Receiver<ShardId>) {
    let settings = StoreSettings { mode: Mode::Memory, ..StoreSettings::default() };
    let (store, recovered) = Store::open(Path::new("unused"), &settings).unwrap();
    let (served_on, shards) = mpsc::channel();
    let plan = Plan {
        cores: vec![sched_getcpu(); shard_count],
        access: access(any_port()),
        mqtt: MqttSettings::default(),
        limits: LimitSettings::default(),
        node_name: "test".into(),
        clock: Clock::start(None),
        store,
        recovered,
        http: Arc::new(Echo { served_on }),
    };
    (plan, shards)
}

fn start(shard_count: usize) -> Runtime {
    Runtime::start(plan(shard_count).0).unwrap()
}

fn connect(runtime: &Runtime) -> TcpStream {
    let socket = TcpStream::connect(runtime.addresses().http).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn read_all(mut socket: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn connections_are_spread_over_sixteen_shards() {
    let (plan, served_on) = plan(16);
    let runtime = Runtime::start(plan).unwrap();
    for _ in 0..16 {
        let mut socket = connect(&runtime);
        socket.write_all(b"hello").unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_all(&socket), b"hello");
    }
    assert!(served_on.try_iter().eq((0..16).map(ShardId)));
}

#[test]
fn a_peer_that_does_not_read_is_held_back_and_loses_nothing() {
    let runtime = start(1);
    let mut socket = connect(&runtime);
    socket.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let pattern: Vec<u8> = (0..=250).cycle().take(251 * 256).collect();
    let mut written = 0;
    loop {
        match socket.write(&pattern[written % pattern.len()..]) {
            Ok(len) => written += len,
            Err(error) => break assert_eq!(error.kind(), ErrorKind::WouldBlock),
        }
        assert!(written < 256 << 20, "the stream buffers without bound");
    }
    socket.shutdown(Shutdown::Write).unwrap();
    assert!(read_all(&socket).into_iter().eq((0..=250).cycle().take(written)));
}

#[test]
fn control_reaches_a_shard_from_any_thread_until_the_stop() {
    let runtime = start(2);
    let control = runtime.control().clone();
    let thread_name = |_: &mut _| thread::current().name().map(String::from);
    assert_eq!(block_on(control.visit(ShardId(1), thread_name)), Ok(Some("shard-1".into())));
    assert_eq!(block_on(control.call_at(ShardId(1), Call::Sync)), Outcome::Done);

    let mut socket = connect(&runtime);
    socket.write_all(b"x").unwrap();
    socket.read_exact(&mut [0]).unwrap();
    runtime.stop();
    assert_eq!(read_all(&socket), b"");
    assert!(control.is_stopping());
    assert_eq!(control.runtime_stats().http_connections, 0);
    assert_eq!(block_on(control.visit(ShardId(1), thread_name)), Err(Stopped));
    assert_eq!(block_on(control.call_at(ShardId(1), Call::Sync)), Outcome::Stopping);
}

#[test]
fn a_port_that_another_broker_has_is_refused() {
    let first = start(1);
    let taken = first.addresses().listeners[0];
    let error = Runtime::start(Plan { access: access(taken), ..plan(1).0 }).err().unwrap();
    assert!(error.to_string().contains(&format!("{taken}: Address already in use")), "{error}");
}

#[test]
fn a_core_that_does_not_exist_is_named() {
    for core in [1023, 100_000] {
        let cores = vec![sched_getcpu(), core];
        let error = Runtime::start(Plan { cores, ..plan(1).0 }).err().unwrap();
        assert!(error.to_string().starts_with(&format!("CPU {core} ")), "{error}");
    }
}

#[test]
fn a_reload_cannot_move_a_listener() {
    let runtime = start(1);
    runtime.control().reload(access(any_port())).unwrap();
    let moved = access(([127, 0, 0, 2], 0).into());
    assert!(matches!(runtime.control().reload(moved), Err(ListenerError::Changed)));
}
