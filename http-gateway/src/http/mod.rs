//! HTTP/1.1 and HTTP/2, up to the point where a route's handler takes over.

mod body;
mod connection;
mod dispatch;
mod exchange;
pub mod json;
mod json_list;
pub mod openapi;
mod reply;
mod route;
mod shortcut;
mod socket;
mod watch;

pub use connection::serve;
pub use exchange::Exchange;
pub use json_list::JsonList;
pub use reply::{Answer, ApiError, Headers, Reply, header};
pub use route::Route;

/// About the microseconds that it takes to read or write one JSON value of `size` bytes.
pub fn json_work(size: usize) -> usize {
    1 + size / 256
}
