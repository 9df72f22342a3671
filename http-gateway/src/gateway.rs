use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use ringmq_broker::RefusalLog;
use ringmq_model::{MqttSettings, ShardId, Timestamp};
use ringmq_runtime::{HttpService, Local, Stream};

use crate::auth::Authenticator;
use crate::management::drain::CurrentDrain;
use crate::memory::ShardMemory;
use crate::monitoring::{self, Peaks};
use crate::refusals::RefusalCounts;
use crate::sync_request::{LiveSettings, Statistics};
use crate::{ApiKeys, GatewayError, HttpSettings, MemoryLimits, SyncRequestSettings, http};

/// The shard that publishes the statistics under `$SYS`.
const STATISTICS_SHARD: ShardId = ShardId(0);

/// Reloads the broker's files, or says why it did not. It runs off the shards.
pub type ReloadHook = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

pub struct GatewayOptions {
    pub http: HttpSettings,
    pub sync_request: SyncRequestSettings,
    /// As at the start.
    pub mqtt: MqttSettings,
    /// It must exist. The generated credentials and the live settings are kept there.
    pub data_directory: PathBuf,
    pub api_keys_file: Option<PathBuf>,
    pub node_name: Arc<str>,
    pub shard_count: usize,
    pub reload: ReloadHook,
}

/// What the shards' HTTP tasks share. A sync request takes no lock in it.
pub struct Gateway {
    pub(crate) options: GatewayOptions,
    pub(crate) reloaded_mqtt: ArcSwap<MqttSettings>,
    pub(crate) memory_limits: MemoryLimits,
    pub(crate) authenticator: Authenticator,
    pub(crate) live_settings: LiveSettings,
    pub(crate) statistics: Statistics,
    pub(crate) peaks: Peaks,
    pub(crate) drain: CurrentDrain,
    pub(crate) refusal_counts: RefusalCounts,
    started_at: OnceLock<Timestamp>,
}

impl Gateway {
    /// The first start in a data directory writes its two generated credentials.
    pub fn new(options: GatewayOptions) -> Result<Arc<Self>, GatewayError> {
        options.http.check()?;
        let memory_limits = options.http.memory_limits(options.shard_count)?;
        let live_settings = LiveSettings::load(&options.data_directory, &options.sync_request)?;
        let keys = ApiKeys::load(&options.data_directory, options.api_keys_file.as_deref())?;
        Ok(Arc::new(Self {
            authenticator: Authenticator::new(keys, options.http.token_lifetime.0),
            reloaded_mqtt: ArcSwap::from_pointee(options.mqtt.clone()),
            memory_limits,
            live_settings,
            statistics: Statistics::default(),
            peaks: Peaks::default(),
            drain: CurrentDrain::default(),
            refusal_counts: RefusalCounts::default(),
            started_at: OnceLock::new(),
            options,
        }))
    }

    /// Reads the credentials again, without putting them in force.
    pub fn prepare_reload(&self) -> Result<ApiKeys, GatewayError> {
        ApiKeys::load(&self.options.data_directory, self.options.api_keys_file.as_deref())
    }

    /// From now on the API shows these limits.
    pub fn reload_mqtt(&self, settings: &MqttSettings) {
        self.reloaded_mqtt.store(settings.clone().into());
    }

    /// The next request of every connection is judged by `keys`.
    pub fn apply_reload(&self, keys: ApiKeys) {
        self.authenticator.replace_keys(keys);
    }
}

/// The gateway on one shard.
pub(crate) struct Worker {
    pub gateway: Arc<Gateway>,
    pub local: Local,
    pub memory: Rc<ShardMemory>,
    /// Held during a long visit, so that a shard's turn has at most one from each shard.
    pub long_visit: async_lock::Mutex<()>,
    /// Messages published through this shard, which numbers their ids.
    pub published_count: Cell<u64>,
    pub refusal_log: RefCell<RefusalLog>,
    /// When the first shard started.
    pub started_at: Timestamp,
}

impl HttpService for Gateway {
    fn start(self: Arc<Self>, local: Local) -> Box<dyn Fn(Stream)> {
        let worker = Rc::new(Worker {
            started_at: *self.started_at.get_or_init(|| local.clocks().steady),
            memory: ShardMemory::for_this_shard(self.memory_limits),
            long_visit: async_lock::Mutex::new(()),
            gateway: self,
            local,
            published_count: Cell::new(0),
            refusal_log: RefCell::default(),
        });
        if worker.local.shard() == STATISTICS_SHARD {
            worker.local.spawn(monitoring::publish_periodically(worker.clone()));
        }
        Box::new(move |stream| worker.local.spawn(http::serve(worker.clone(), stream)))
    }
}
