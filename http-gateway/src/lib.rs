//! The HTTP side of the broker: sync request, the management API, metrics and the dashboard.
//!
//! Each connection is a task on the shard that accepted it. `routes` is the table of what is served
//! and to whom; `http::dispatch` takes a request through it, and `http::shortcut` serves the
//! plainest sync requests without hyper.

mod auth;
mod dashboard;
mod error;
mod files;
mod gateway;
mod http;
mod management;
mod memory;
mod message;
mod monitoring;
mod refusals;
mod routes;
mod settings;
mod sync_request;

pub use auth::{ADMIN_PASSWORD_FILE, API_KEY_FILE, ApiKeys};
pub use error::GatewayError;
pub use gateway::{Gateway, GatewayOptions, ReloadHook};
pub use http::ApiError;
pub use settings::{HttpSettings, MemoryLimits, SyncRequestSettings};
pub use sync_request::live_settings::SYNC_REQUEST_FILE;
pub use sync_request::parse_sync_request;

const VERSION: &str = env!("CARGO_PKG_VERSION");
