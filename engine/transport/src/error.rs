/// Why a connection cannot go on. The text holds nothing that the peer sent.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error("PROXY protocol: {0}")]
    Proxy(&'static str),
    #[error("TLS: {}", crate::tls::explain(.0))]
    Tls(rustls::Error),
    #[error("WebSocket: {0}")]
    WebSocket(&'static str),
}

/// The library's error is not kept as a source, because a printed chain would show its debug text.
impl From<rustls::Error> for TransportError {
    fn from(error: rustls::Error) -> Self {
        Self::Tls(error)
    }
}
