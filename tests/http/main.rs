//! The HTTP API of the real binary, on four shards unless a test says otherwise.

// The MQTT tests use the rest of it.
#[allow(dead_code, unused_imports)]
#[path = "../broker/support/mod.rs"]
mod support;

mod authentication;
mod calls;
mod http2;
mod management_clients;
mod management_messages;
mod memory;
mod monitoring;
mod protocol;
mod queues;
mod refusals;
mod sync_request;
mod sync_request_mqtt3;
mod sync_request_settings;
