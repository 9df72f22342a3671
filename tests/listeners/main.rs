//! The ways into the broker: transports, mutual TLS, limits and storms.

#[path = "../../engine/transport/tests/layers/certificates.rs"]
mod certificates;
mod dates;
mod dial;
mod mutual_tls;
mod storms;
#[allow(dead_code, unused_imports, reason = "the tests in broker/ use the rest")]
#[path = "../broker/support/mod.rs"]
mod support;
mod transports;

use ringmq_runtime::transport::{TlsClient, TlsSettings};
