use std::net::IpAddr;
use std::sync::Arc;

use ringmq_model::ClientInfo;
use schemars::JsonSchema;
use serde::Serialize;

use crate::management::Time;

/// A session. The fields of its connection are null if it has had none since the broker started.
#[derive(Serialize, JsonSchema)]
pub struct Client<'a> {
    clientid: Arc<str>,
    username: Option<Arc<str>>,
    connected: bool,
    node: &'a str,
    ip_address: Option<IpAddr>,
    port: Option<u16>,
    proto_name: Option<&'static str>,
    proto_ver: Option<u8>,
    keepalive: u16,
    clean_start: bool,
    expiry_interval: u32,
    /// Whether the session is in the store.
    durable: bool,
    created_at: Time,
    connected_at: Option<Time>,
    /// Only while it is not connected.
    #[serde(skip_serializing_if = "Option::is_none")]
    disconnected_at: Option<Time>,
    last_disconnect: Option<Disconnect>,
    subscriptions_cnt: usize,
    inflight_cnt: usize,
    inflight_max: usize,
    /// Messages that wait, in memory or in the store.
    mqueue_len: u64,
    /// 0 if there is no such limit.
    mqueue_max: u64,
    /// Bytes that wait in memory.
    mqueue_bytes: usize,
    mqueue_dropped: u64,
    recv_msg: u64,
    send_msg: u64,
    recv_oct: u64,
    send_oct: u64,
}

/// The end of the latest connection that has ended.
#[derive(Serialize, JsonSchema)]
struct Disconnect {
    at: Time,
    /// One word, such as `normal`, `keepalive_timeout` or `takenover`.
    reason: &'static str,
    detail: &'static str,
}

impl<'a> Client<'a> {
    pub fn new(info: ClientInfo, gateway: &'a crate::Gateway) -> Self {
        let departure = info.last_disconnect;
        Self {
            clientid: info.client_id,
            username: info.username,
            connected: info.is_connected,
            node: &gateway.options.node_name,
            ip_address: info.endpoint.map(|endpoint| endpoint.address.ip().to_canonical()),
            port: info.endpoint.map(|endpoint| endpoint.address.port()),
            proto_name: info.version.map(|version| version.protocol_name()),
            proto_ver: info.version.map(|version| version as u8),
            keepalive: info.keep_alive_seconds,
            clean_start: info.clean_start,
            expiry_interval: info.expiry_seconds,
            durable: info.is_stored,
            created_at: Time(info.created_at),
            connected_at: info.connected_at.map(Time),
            disconnected_at: departure.filter(|_| !info.is_connected).map(|end| Time(end.at)),
            last_disconnect: departure.map(|end| Disconnect {
                at: Time(end.at),
                reason: end.reason,
                detail: end.detail,
            }),
            subscriptions_cnt: info.subscription_count,
            inflight_cnt: info.inflight_count,
            inflight_max: info.inflight_max,
            mqueue_len: info.queue_len,
            mqueue_max: gateway.reloaded_mqtt.load().max_mqueue_len.unwrap_or(0),
            mqueue_bytes: info.queue_bytes,
            mqueue_dropped: info.traffic.messages_dropped,
            recv_msg: info.traffic.messages_received,
            send_msg: info.traffic.messages_sent,
            recv_oct: info.traffic.bytes_received,
            send_oct: info.traffic.bytes_sent,
        }
    }
}
