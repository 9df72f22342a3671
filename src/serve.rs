//! `ringmq serve`. Once the shards run, the main thread takes orders to reload or to stop, and
//! watches the system's time.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::{io, process, thread};

use anyhow::{Context, Result};
use ringmq_access::Policy;
use ringmq_http_gateway::{Gateway, GatewayOptions, ReloadHook};
use ringmq_runtime::{Plan, Runtime};
use ringmq_store::Store;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::clock_file::ClockFile;
use crate::config::{Config, Source};
use crate::data_directory::{Addresses, DataDirectory, HttpAddress, MqttAddress};
use crate::{backup, cores, reload};

enum Order {
    /// With someone who waits for the outcome, unless it came as a signal.
    Reload(Option<Sender<Result<(), String>>>),
    Stop,
}

pub fn run(source: &Source) -> Result<()> {
    let config = source.load()?;
    start_logging(&config);
    let (sender, orders) = mpsc::channel();
    forward_signals(sender.clone()).context("cannot watch for signals")?;
    let hook = reload_hook(sender);
    let mut broker = Broker::start(config, hook.clone())?;
    reload::socket::listen(&broker.addresses, hook).context("cannot listen for `ctl reload`")?;
    let (control, data_dir) =
        (broker.runtime.control().clone(), broker.config.node.data_dir.clone());
    backup::socket::listen(&broker.addresses, control, data_dir)
        .context("cannot listen for `ctl backup`")?;
    let announcement = broker.directory.announce(&broker.addresses)?;
    notify_systemd(NotifyState::Ready);

    loop {
        broker.clock_file.refresh();
        let caller = match orders.recv_timeout(ClockFile::INTERVAL) {
            Ok(Order::Reload(caller)) => caller,
            Err(RecvTimeoutError::Timeout) => continue,
            Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => break,
        };
        let outcome = reload::run(source, &mut broker.config, &broker.runtime, &broker.gateway);
        if let Some(caller) = caller {
            let _ = caller.send(outcome);
        }
    }
    // This frees any caller that still waits for a reload.
    drop(orders);

    tracing::info!("stopping");
    notify_systemd(NotifyState::Stopping);
    drop(announcement);
    broker.runtime.stop();
    broker.clock_file.save();
    tracing::info!("stopped");
    Ok(())
}

struct Broker {
    runtime: Runtime,
    gateway: Arc<Gateway>,
    /// The settings in force.
    config: Config,
    addresses: Addresses,
    clock_file: ClockFile,
    directory: DataDirectory,
}

impl Broker {
    fn start(config: Config, reload: ReloadHook) -> Result<Self> {
        let open_files_max = raise_limit(Resource::Nofile)?;
        grow_descriptor_table(open_files_max)?;
        raise_limit(Resource::Memlock)?;
        let cores = cores::choose(config.node.cores.as_deref())?;
        let access = config.load_access(&Policy::default())?;
        let directory = DataDirectory::claim(&config.node.data_dir)?;
        let (mut store, mut recovered) = Store::open(&directory.store_path(), &config.store)?;
        if config.mqtt.max_mqueue_len.is_some() {
            store.read_lifetimes(&mut recovered)?;
        }
        let gateway = Gateway::new(GatewayOptions {
            http: config.http.for_gateway(),
            sync_request: config.sync_request.clone(),
            mqtt: config.mqtt.clone(),
            data_directory: config.node.data_dir.clone(),
            api_keys_file: config.api_key.bootstrap_file.clone(),
            node_name: config.node.name.clone(),
            shard_count: cores.len(),
            reload,
        })?;
        let clock_file = ClockFile::open(&config.node.data_dir)?;
        let runtime = Runtime::start(Plan {
            cores: cores.clone(),
            access,
            mqtt: config.mqtt.clone(),
            limits: config.limits.clone(),
            node_name: config.node.name.clone(),
            clock: clock_file.clock(),
            store,
            recovered,
            http: gateway.clone(),
        })?;

        let addresses = addresses_of(&runtime, &config);
        for MqttAddress { protocol, address } in &addresses.listeners {
            tracing::info!("MQTT listens on {protocol}://{address}");
        }
        tracing::info!("the HTTP API and the dashboard listen on {}", addresses.http.url());
        if let Some(warning) = config.warning() {
            tracing::warn!("{warning}");
        }
        tracing::info!(
            "sessions, subscriptions and retained messages may take {} (limits.max_state_memory)",
            runtime.control().state_memory_max()
        );
        let (version, data_dir) = (env!("CARGO_PKG_VERSION"), &config.node.data_dir);
        tracing::info!(?cores, open_files_max, ?data_dir, "RingMQ {version} is ready");
        Ok(Self { runtime, gateway, config, addresses, clock_file, directory })
    }
}

fn addresses_of(runtime: &Runtime, config: &Config) -> Addresses {
    let bound = runtime.addresses();
    let listeners = config.listeners.iter().zip(&bound.listeners);
    Addresses {
        pid: process::id(),
        listeners: listeners
            .map(|(listener, &address)| MqttAddress { protocol: listener.protocol, address })
            .collect(),
        http: HttpAddress { address: bound.http, tls: config.http.tls.is_some() },
    }
}

/// Raises a soft limit to the hard one, and gives it unless there is none.
fn raise_limit(resource: Resource) -> Result<Option<u64>> {
    let maximum = getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: maximum, maximum })
        .with_context(|| format!("cannot raise the soft limit {resource:?}"))?;
    Ok(maximum)
}

/// Each time that the table of a process with threads doubles, accepting stops for an RCU grace
/// period, some 10 ms. It never shrinks, so one high descriptor gets that over with.
fn grow_descriptor_table(open_files_max: Option<u64>) -> Result<()> {
    /// A megabyte of kernel memory.
    const COUNT_MAX: u64 = 1 << 17;
    let highest = open_files_max.map_or(COUNT_MAX, |limit| limit.min(COUNT_MAX)) - 1;
    rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest as i32)
        .context("cannot grow the table of file descriptors")?;
    Ok(())
}

fn start_logging(config: &Config) {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::from(config.log.level))
        .with_target(false)
        .with_writer(io::stderr)
        // Reporting a failed write on the same stream would panic.
        .log_internal_errors(false)
        .init();
}

fn forward_signals(orders: Sender<Order>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let forward = move || {
        for signal in &mut signals {
            let _ = orders.send(if signal == SIGHUP { Order::Reload(None) } else { Order::Stop });
        }
    };
    thread::Builder::new().name("signals".into()).spawn(forward).map(drop)
}

fn reload_hook(orders: Sender<Order>) -> ReloadHook {
    Arc::new(move || {
        let (caller, outcome) = mpsc::channel();
        let _ = orders.send(Order::Reload(Some(caller)));
        outcome.recv().unwrap_or_else(|_| Err("the broker is stopping".into()))
    })
}

/// Does nothing outside a unit of `Type=notify`.
fn notify_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
