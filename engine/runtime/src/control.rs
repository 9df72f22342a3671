//! What all threads share, and the handle to it.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use futures_channel::oneshot;
use futures_lite::future::block_on;
use ringmq_broker::{Shard, Topology};
use ringmq_model::{ByteSize, Call, MqttSettings, Outcome, ShardId, ShardSet};
use ringmq_store::{Snapshot, StoreError, StoreHandle};

use crate::{
    access::{Access, Listener},
    clock::Clock,
    error::{Busy, ListenerError, Stopped},
    mailbox::{Mail, Mailbox},
    pool::Pool,
    settings::LimitSettings,
    stats::{Meters, RuntimeStats},
};

/// Above what all shards' logins can have in the pool together, so that other work still gets in.
const POOL_WAITING_MAX: usize = 2048;

pub(crate) struct Shared {
    pub topology: Topology,
    /// As at the start. Only the shards have what a reload changed.
    pub settings: MqttSettings,
    pub limits: LimitSettings,
    pub state_memory_max: ByteSize,
    /// Each listener's port as bound.
    pub ports: Vec<u16>,
    pub clock: Clock,
    pub mailboxes: Vec<Arc<Mailbox>>,
    /// Held while a shard posts `Effect::OrderedBatches`.
    pub common_order: Mutex<()>,
    pub store: StoreHandle,
    pub pool: Pool,
    pub meters: Meters,
    pub access: Mutex<Arc<Access>>,
    /// Lets a shard see that `access` is unchanged without the lock.
    pub reload_count: AtomicU64,
    pub is_stopping: AtomicBool,
}

impl Shared {
    pub fn mailbox(&self, shard: ShardId) -> &Mailbox {
        &self.mailboxes[shard.index()]
    }

    pub fn access(&self) -> Arc<Access> {
        self.access.lock().expect("no holder panics").clone()
    }
}

/// Reaches any shard from any thread. Work starts when a method is called, and the futures need
/// no particular executor.
#[derive(Clone)]
pub struct Control(pub(crate) Arc<Shared>);

impl Control {
    pub fn topology(&self) -> &Topology {
        &self.0.topology
    }

    /// Runs `look` on the shard's thread, which does nothing else meanwhile.
    pub fn visit<T, F>(
        &self,
        shard: ShardId,
        look: F,
    ) -> impl Future<Output = Result<T, Stopped>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Shard) -> T + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        let visit = move |shard: &mut Shard| drop(sender.send(look(shard)));
        self.0.mailbox(shard).send(Mail::Visit(Box::new(visit)));
        async { receiver.await.map_err(|_| Stopped) }
    }

    /// Dropping the future hangs up.
    pub fn call_at(&self, shard: ShardId, call: Call) -> impl Future<Output = Outcome> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.0.mailbox(shard).send(Mail::Call(Box::new(call), sender));
        async { receiver.await.unwrap_or(Outcome::Stopping) }
    }

    /// Runs slow work, such as hashing or writing a file, away from the shards.
    pub fn offload<T, F>(&self, work: F) -> impl Future<Output = Result<T, Busy>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        if self.0.pool.waiting() < POOL_WAITING_MAX {
            self.0.pool.submit(move || drop(sender.send(work())));
        }
        async { receiver.await.map_err(|_| Busy) }
    }

    /// Every login after this call meets `access`, and connections that it does not admit end soon
    /// after. On an error the old one stays in force.
    pub fn reload(&self, access: Access) -> Result<(), ListenerError> {
        let mut current = self.0.access.lock().expect("no holder panics");
        if !access.has_same_ports_as(&current) {
            return Err(ListenerError::Changed);
        }
        *current = Arc::new(access);
        drop(current);
        self.0.reload_count.fetch_add(1, Ordering::Release);
        self.0.mailboxes.iter().for_each(|mailbox| mailbox.doorbell.ring());
        Ok(())
    }

    /// Blocks until every shard has `settings`, so no shard's thread may call it.
    pub fn reload_mqtt(&self, settings: &MqttSettings) -> Result<(), Stopped> {
        let visits = ShardSet::first(self.topology().shard_count()).iter().map(|id| {
            let settings = settings.clone();
            self.visit(id, move |shard| shard.handle_settings(settings))
        });
        Vec::from_iter(visits).into_iter().try_for_each(block_on)
    }

    /// `limits.max_state_memory`, or what stands for it if it is unset.
    pub fn state_memory_max(&self) -> ByteSize {
        self.0.state_memory_max
    }

    /// The listeners and the policy in force.
    pub fn access(&self) -> Arc<Access> {
        self.0.access()
    }

    /// Where each TLS listener is bound, and when its certificate ends, in seconds since 1970.
    pub fn certificate_expiries(&self) -> Vec<(SocketAddr, u64)> {
        let expiry = |(listener, &port): (&Listener, _)| {
            let address = SocketAddr::new(listener.bind.ip(), port);
            Some((address, listener.layers.tls.as_ref()?.expires_at().as_secs()))
        };
        self.access().listeners.iter().zip(&self.0.ports).filter_map(expiry).collect()
    }

    pub fn runtime_stats(&self) -> RuntimeStats {
        self.0.meters.read(self.0.store.stats())
    }

    /// Waits for the disk, so no shard's thread may call it.
    pub fn store_snapshot(&self) -> Result<Snapshot, StoreError> {
        self.0.store.snapshot()
    }

    pub fn is_stopping(&self) -> bool {
        self.0.is_stopping.load(Ordering::Relaxed)
    }
}
