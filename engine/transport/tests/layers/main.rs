mod certificates;
mod proxy;
mod support;
mod tls;
mod websocket;
