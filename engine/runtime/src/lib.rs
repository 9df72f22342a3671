//! The threads around the shards.
//!
//! - `acceptor` takes sockets off the listeners and gives them to the shards in rotation.
//! - Each shard has a pinned thread that runs an `event_loop`: it waits in its io_uring, feeds the
//!   [`Shard`](ringmq_broker::Shard), and runs that thread's HTTP tasks (`local`).
//! - `pool` does what is too slow for a shard, such as hashing passwords.
//! - Whatever reaches a shard from another thread goes through its `mailbox`.

mod acceptor;
mod access;
mod auth;
mod clock;
mod control;
mod error;
mod event_loop;
mod layers;
mod local;
mod mailbox;
mod new_connection;
mod pool;
mod random;
mod runtime;
mod settings;
mod shard_thread;
mod stats;

pub use access::Access;
pub use clock::{Clock, ClockReading};
pub use control::Control;
pub use error::{Busy, ListenerError, StartError, Stopped};
pub use local::{BufferMeter, HttpService, Local, Sleep, Stream};
pub use ringmq_transport::{self as transport, CertificateField, TlsSettings};
pub use runtime::{Addresses, Plan, Runtime};
pub use settings::{HttpListener, LimitSettings, ListenerSettings, Protocol};
pub use stats::{RejectReason, Rejections, RuntimeStats, ShardLoad};
