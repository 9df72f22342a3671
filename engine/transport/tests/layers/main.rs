mod certificates;
mod files;
mod proxy;
mod record_size;
mod support;
mod tls;
mod trust;
mod websocket;

use ringmq_transport::{TlsClient, TlsSettings};
