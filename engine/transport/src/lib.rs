//! The layers between a socket and the protocol that it carries: PROXY protocol, TLS and
//! WebSocket, outermost first. Bytes go in and bytes come out; nothing here touches a socket.
//!
//! A plain connection has no [`Transport`] at all, and an idle one owns no buffer.

mod error;
mod proxy;
mod scratch;
mod tls;
mod transport;
mod websocket;

pub use error::TransportError;
pub use tls::{CertificateField, DateProblem, TlsClient, TlsFileError, TlsServer, TlsSettings};
pub use transport::{ClientLayers, Flow, ServerLayers, Transport};
