//! The plain values that pass between shards, the store and the HTTP gateway.

mod call;
mod call_map;
mod ids;
mod inspection;
mod message;
mod metrics;
mod settings;
pub mod storage;
mod time;
mod units;

pub use call::{Call, Mqtt3Responder, Outcome, Progress, SyncRequest, Undeliverable};
pub use call_map::CallMap;
pub use ids::{CallId, ConnectionId, MessageId, QueueId, ShardId, ShardSet};
pub use inspection::{
    ClientInfo, Disconnection, Endpoint, GroupInfo, LargeQueue, QueueOwner, SubscriptionInfo,
    Traffic,
};
pub use message::{Author, Message, MessageRef, Retained};
pub use metrics::{Counter, Counters, Gauge, Gauges, Metric, Tally};
pub use settings::{FullQueue, MqttSettings, SharedStrategy, Switch};
pub use time::{Clocks, ListeningTime, Timestamp, WallTime};
pub use units::{ByteSize, Period, UnitError};
