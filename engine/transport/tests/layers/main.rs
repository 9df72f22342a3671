mod certificates;
mod proxy;
mod support;
mod tls;
mod websocket;

use ringmq_transport::{TlsClient, TlsSettings};
