/// Why a connection cannot go on. The text holds nothing that the peer sent.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error("PROXY protocol: {0}")]
    Proxy(&'static str),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error("WebSocket: {0}")]
    WebSocket(&'static str),
}
