//! The settings. `docs/configuration.md` describes each one.

mod assignment;
mod document;
mod source;
mod staged;
mod wording;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringmq_access::{AccessSettings, Policy};
use ringmq_http_gateway::{HttpSettings, SyncRequestSettings};
use ringmq_model::{ByteSize, MqttSettings, Period, ShardId};
use ringmq_runtime::{Access, HttpListener, LimitSettings, ListenerSettings, TlsSettings};
use ringmq_store::StoreSettings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::source::Source;

pub const DEFAULT_DATA_DIRECTORY: &str = "ringmq-data";
const TIMEOUT_MIN: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub node: Node,
    pub log: Log,
    pub listeners: Vec<ListenerSettings>,
    pub auth: AccessSettings,
    pub mqtt: MqttSettings,
    pub limits: LimitSettings,
    pub store: StoreSettings,
    pub http: Http,
    pub api_key: ApiKey,
    pub sync_request: SyncRequestSettings,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            node: Node::default(),
            log: Log::default(),
            listeners: vec![ListenerSettings::tcp((Ipv4Addr::LOCALHOST, 1883).into())],
            auth: AccessSettings::default(),
            mqtt: MqttSettings::default(),
            limits: LimitSettings::default(),
            store: StoreSettings::default(),
            http: Http::default(),
            api_key: ApiKey::default(),
            sync_request: SyncRequestSettings::default(),
        }
    }
}

impl Config {
    /// Finds values that have the right type and still cannot work.
    fn check(&self) -> Result<()> {
        self.node.check()?;
        let mqtt = &self.mqtt;
        ensure!(
            (ByteSize(64)..=ByteSize::mebibytes(256)).contains(&mqtt.max_packet_size),
            "mqtt.max_packet_size must be from 64B to 256MB"
        );
        for (key, is_zero) in [
            ("max_filter_clauses", mqtt.max_filter_clauses == 0),
            ("max_clientid_len", mqtt.max_clientid_len == 0),
            ("max_topic_levels", mqtt.max_topic_levels == 0),
            ("max_subscriptions", mqtt.max_subscriptions == 0),
            ("max_subscription_memory", mqtt.max_subscription_memory.0 == 0),
            ("max_wildcard_levels", mqtt.max_wildcard_levels == 0),
            ("max_client_queue_size", mqtt.max_client_queue_size.0 == 0),
            ("max_total_queue_size", mqtt.max_total_queue_size.0 == 0),
            ("max_total_input_size", mqtt.max_total_input_size.0 == 0),
            ("max_mqueue_len", mqtt.max_mqueue_len == Some(0)),
        ] {
            // In other brokers 0 often means no limit. Here it would refuse everything.
            ensure!(!is_zero, "mqtt.{key} must be above 0; leave it out for its default");
        }
        for (key, period) in [
            ("mqtt.idle_timeout", mqtt.idle_timeout),
            ("http.read_timeout", self.http.read_timeout),
            ("http.idle_timeout", self.http.idle_timeout),
        ] {
            ensure!(
                period.0 >= TIMEOUT_MIN,
                "{key} is {period}, too short for any client; a number without a unit is milliseconds"
            );
        }
        self.check_queues()?;
        ensure!(
            self.limits.max_state_memory.is_none_or(|size| size >= ByteSize::kibibytes(64)),
            "limits.max_state_memory must be at least 64KB; a number without a unit is bytes"
        );
        self.store.check()?;
        self.http.for_gateway().check()?;
        Ok(self.sync_request.check()?)
    }

    fn check_queues(&self) -> Result<()> {
        let (mqtt, second) = (&self.mqtt, Period::seconds(1));
        ensure!(
            mqtt.max_mqueue_size.is_none_or(|size| size >= ByteSize::kibibytes(4)),
            "mqtt.max_mqueue_size must be at least 4KB; leave it out for half of the store's quota"
        );
        ensure!(
            mqtt.max_session_expiry_interval.is_none_or(|cap| cap >= second),
            "mqtt.max_session_expiry_interval must be at least 1s, or left out for no cap; a number \
             without a unit is milliseconds"
        );
        ensure!(
            mqtt.shared_backlog_grace.0.is_zero() || mqtt.shared_backlog_grace >= second,
            "mqtt.shared_backlog_grace must be 0 or at least 1s; a number without a unit is \
             milliseconds"
        );
        // An entry that can match nothing would let the queue that it was meant for lose messages.
        for entry in &mqtt.never_drop {
            let is_valid = match entry.strip_prefix("$share/") {
                Some(group) => !group.is_empty() && !group.contains(['/', '+', '#']),
                None => !entry.is_empty(),
            };
            ensure!(
                is_valid,
                "mqtt.never_drop has {entry:?}; write a client id, or a group as $share/<name> \
                 without its topic filter"
            );
        }
        Ok(())
    }

    /// Reads the password, ACL, key and certificate files. What `former` has verified is kept.
    pub fn load_access(&self, former: &Policy) -> Result<Access> {
        let policy = Arc::new(former.reload(&self.auth)?);
        Ok(Access::load(&self.listeners, &self.http_listener(), policy)?)
    }

    pub fn http_listener(&self) -> HttpListener {
        HttpListener { bind: self.http.bind, tls: self.http.tls.clone() }
    }

    pub fn warning(&self) -> Option<String> {
        let Http { bind, tls, .. } = &self.http;
        (tls.is_none() && !bind.ip().is_loopback()).then(|| {
            format!(
                "the HTTP API on {bind} can be reached from other machines and has no TLS, so keys \
                 and passwords cross the network in the clear; set http.tls"
            )
        })
    }

    pub fn by_key(&self) -> BTreeMap<String, Value> {
        leaves(serde_json::to_value(self).expect("paths come from UTF-8 text"))
    }
}

/// The values of a tree under their dotted keys. A list of plain values is one value.
pub fn leaves(tree: Value) -> BTreeMap<String, Value> {
    let children: Vec<_> = match tree {
        Value::Object(table) => table.into_iter().collect(),
        Value::Array(list) if list.iter().any(Value::is_object) => {
            (0..).map(|index: usize| index.to_string()).zip(list).collect()
        }
        leaf => return [(String::new(), leaf)].into(),
    };
    let below = |(name, child): (String, Value)| {
        leaves(child).into_iter().map(move |(rest, leaf)| {
            (if rest.is_empty() { name.clone() } else { format!("{name}.{rest}") }, leaf)
        })
    };
    children.into_iter().flat_map(below).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    pub name: Arc<str>,
    pub data_dir: PathBuf,
    pub cores: Option<Vec<usize>>,
}

impl Default for Node {
    fn default() -> Self {
        Self { name: "ringmq".into(), data_dir: DEFAULT_DATA_DIRECTORY.into(), cores: None }
    }
}

impl Node {
    fn check(&self) -> Result<()> {
        // The name is one level of the `$SYS` topics.
        let is_unfit = |character: char| character.is_control() || "/+#".contains(character);
        ensure!(
            (1..=255).contains(&self.name.len()) && !self.name.contains(is_unfit),
            "node.name must have 1 to 255 bytes, and no /, +, # or control character"
        );
        ensure!(!self.data_dir.as_os_str().is_empty(), "node.data_dir is empty");
        ensure!(
            self.cores.as_ref().is_none_or(|cores| (1..=ShardId::COUNT_MAX).contains(&cores.len())),
            "node.cores (--cores) must have from 1 to {} entries",
            ShardId::COUNT_MAX
        );
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub level: Level,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Error,
    #[serde(alias = "warn")]
    Warning,
    #[default]
    Info,
    Debug,
}

impl From<Level> for tracing::Level {
    fn from(level: Level) -> Self {
        match level {
            Level::Error => Self::ERROR,
            Level::Warning => Self::WARN,
            Level::Info => Self::INFO,
            Level::Debug => Self::DEBUG,
        }
    }
}

/// The listener's keys beside the gateway's. Under `#[serde(flatten)]` errors would lose their key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub bind: SocketAddr,
    pub tls: Option<TlsSettings>,
    max_header_size: ByteSize,
    max_body_size: ByteSize,
    max_connection_memory: Option<ByteSize>,
    max_memory: Option<ByteSize>,
    read_timeout: Period,
    idle_timeout: Period,
    max_concurrent_streams: NonZeroU32,
    token_lifetime: Period,
}

impl Default for Http {
    fn default() -> Self {
        let gateway = HttpSettings::default();
        Self {
            bind: (Ipv4Addr::LOCALHOST, 18083).into(),
            tls: None,
            max_header_size: gateway.max_header_size,
            max_body_size: gateway.max_body_size,
            max_connection_memory: gateway.max_connection_memory,
            max_memory: gateway.max_memory,
            read_timeout: gateway.read_timeout,
            idle_timeout: gateway.idle_timeout,
            max_concurrent_streams: gateway.max_concurrent_streams,
            token_lifetime: gateway.token_lifetime,
        }
    }
}

impl Http {
    pub fn for_gateway(&self) -> HttpSettings {
        HttpSettings {
            max_header_size: self.max_header_size,
            max_body_size: self.max_body_size,
            max_connection_memory: self.max_connection_memory,
            max_memory: self.max_memory,
            read_timeout: self.read_timeout,
            idle_timeout: self.idle_timeout,
            max_concurrent_streams: self.max_concurrent_streams,
            token_lifetime: self.token_lifetime,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApiKey {
    pub bootstrap_file: Option<PathBuf>,
}
