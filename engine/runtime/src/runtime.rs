//! Starting and stopping.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, atomic::Ordering, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use futures_lite::future::block_on;
use ringmq_broker::{Introductions, Setup, Topology, Tuning};
use ringmq_model::{MqttSettings, ShardId, ShardSet, storage::Recovered};
use ringmq_ring::{Doorbell, RingError};
use ringmq_store::Store;

use crate::{
    Access, Control, HttpService, LimitSettings, StartError,
    acceptor::{self, Acceptor},
    clock::Clock,
    control::Shared,
    mailbox::{Mail, Mailbox},
    pool::Pool,
    random::random_bytes,
    shard_thread::ShardThread,
    stats::Meters,
};

/// How long a stop waits for the shards to hand their sessions to the store.
const SETTLING_TIME_MAX: Duration = Duration::from_secs(20);

pub struct Plan {
    /// One shard for each entry, pinned to that CPU. A CPU may be named more than once.
    pub cores: Vec<usize>,
    pub access: Access,
    pub mqtt: MqttSettings,
    pub limits: LimitSettings,
    pub node_name: Arc<str>,
    pub clock: Clock,
    pub store: Store,
    pub recovered: Recovered,
    pub http: Arc<dyn HttpService>,
}

/// Where the listeners are bound. A port given as 0 appears as the kernel chose it.
#[derive(Clone, Debug)]
pub struct Addresses {
    pub listeners: Vec<SocketAddr>,
    pub http: SocketAddr,
}

/// A running broker. Dropping it stops it.
pub struct Runtime {
    control: Control,
    addresses: Addresses,
    shards: Vec<JoinHandle<()>>,
    acceptor: Option<Acceptor>,
}

impl Runtime {
    /// Returns once every shard has taken up its sessions and connections are being accepted.
    pub fn start(plan: Plan) -> Result<Self, StartError> {
        let Plan { cores, access, mqtt, limits, node_name, clock, store, recovered, http } = plan;
        if !(1..=ShardId::COUNT_MAX).contains(&cores.len()) {
            return Err(StartError::CoreCount(cores.len()));
        }
        let bound = access.listeners.iter().map(|listener| acceptor::bind(listener.bind));
        let (listeners, mut addresses): (Vec<_>, Vec<_>) = bound.collect::<Result<_, _>>()?;
        let shared = share(cores.len(), &addresses, access, mqtt, limits, clock, store)?;
        let setup = Setup {
            topology: shared.topology.clone(),
            settings: shared.settings.clone(),
            policy: shared.access().policy.clone(),
            has_certificate_users: shared.access().has_certificate_users(),
            node_name,
            state_bytes_max: shared.state_memory_max.0,
            store_bytes_max: shared.store.stats().quota,
            tuning: Tuning::default(),
        };
        let http_address = addresses.pop().expect("the last listener is for HTTP");
        let mut runtime = Self {
            control: Control(Arc::new(shared)),
            addresses: Addresses { listeners: addresses, http: http_address },
            shards: Vec::new(),
            acceptor: None,
        };
        runtime.start_shards(&cores, &setup, Arc::new(recovered), &http)?;
        let acceptor = Acceptor::start(listeners, runtime.control.0.clone());
        runtime.acceptor = Some(acceptor.map_err(StartError::Thread)?);
        Ok(runtime)
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    /// Stops accepting, disconnects the clients, answers waiting calls and flushes the store.
    pub fn stop(self) {
        drop(self);
    }

    fn start_shards(
        &mut self,
        cores: &[usize],
        setup: &Setup,
        recovered: Arc<Recovered>,
        http: &Arc<dyn HttpService>,
    ) -> Result<(), StartError> {
        let ((started, outcomes), mut listeners) = (mpsc::channel(), Vec::new());
        for (id, &core) in ShardSet::first(cores.len()).iter().zip(cores) {
            let (listener, introductions) = mpsc::channel();
            listeners.push(listener);
            let thread = ShardThread {
                id,
                core,
                control: self.control.clone(),
                setup: setup.clone(),
                recovered: recovered.clone(),
                http: http.clone(),
                introductions,
            };
            self.shards.push(thread.spawn(started.clone()).map_err(StartError::Thread)?);
        }
        drop((started, recovered));
        let all =
            Arc::new(outcomes.iter().take(cores.len()).collect::<Result<Introductions, _>>()?);
        listeners.into_iter().for_each(|listener| _ = listener.send(all.clone()));
        // Nothing more comes, and the channel closes once every shard runs.
        let _ = outcomes.recv();
        Ok(())
    }

    fn tell_shards(&self, mail: fn() -> Mail) {
        self.control.0.mailboxes.iter().for_each(|mailbox| mailbox.send(mail()));
    }

    fn settle(&self) {
        let deadline = Instant::now() + SETTLING_TIME_MAX;
        let is_settled =
            |id| block_on(self.control.visit(id, |shard| shard.is_settled())) != Ok(false);
        let are_settled = || ShardSet::first(self.shards.len()).iter().all(is_settled);
        // A shard that was asked early in one round may have had mail from one asked later.
        while !(0..2).all(|_| are_settled()) {
            if Instant::now() >= deadline {
                return tracing::warn!("stopping although some shards still have work under way");
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.control.0.is_stopping.store(true, Ordering::Relaxed);
        if let Some(acceptor) = self.acceptor.take() {
            acceptor.stop();
            self.tell_shards(|| Mail::Stop);
            self.settle();
        }
        self.tell_shards(|| Mail::Exit);
        for shard in self.shards.drain(..) {
            shard.join().expect("a shard's panic ends the process");
        }
        self.control.0.store.stop();
    }
}

fn share(
    shard_count: usize,
    addresses: &[SocketAddr],
    access: Access,
    settings: MqttSettings,
    limits: LimitSettings,
    clock: Clock,
    store: Store,
) -> Result<Shared, StartError> {
    let mailbox = |_| Ok(Arc::new(Mailbox::new(Doorbell::new()?)));
    let mailboxes = (0..shard_count).map(mailbox).collect::<Result<Vec<_>, RingError>>()?;
    let for_store = mailboxes.clone();
    let notify = move |shard: ShardId, event| for_store[shard.index()].send(Mail::Store(event));
    Ok(Shared {
        topology: Topology::new(shard_count, u64::from_ne_bytes(random_bytes())),
        settings,
        state_memory_max: limits.state_memory(),
        limits,
        ports: addresses.iter().map(SocketAddr::port).collect(),
        clock,
        mailboxes,
        common_order: Mutex::new(()),
        // Two at least, so that a slow file does not hold up logins.
        pool: Pool::start(shard_count.max(2)).map_err(StartError::Thread)?,
        store: store.start(shard_count, move || clock.now(), notify),
        meters: Meters::new(shard_count),
        access: Mutex::new(Arc::new(access)),
        reload_count: 0.into(),
        is_stopping: false.into(),
    })
}
