//! The threads around the shards.
//!
//! - `acceptor` takes sockets off the listeners and deals them to the shards in turn.
//! - Each shard has a pinned thread that runs a `pump`: it waits in its io_uring, feeds the
//!   [`Shard`](ringmq_broker::Shard), and polls that thread's HTTP tasks (`local`).
//! - `pool` does what is too slow for a shard, such as hashing passwords.
//! - Whatever reaches a shard from another thread goes through its `mailbox`.

mod acceptor;
mod access;
mod clock;
mod control;
mod error;
mod local;
mod mailbox;
mod pool;
mod pump;
mod runtime;
mod settings;
mod shard_thread;
mod stats;

pub use access::Access;
pub use clock::{Clock, ClockReading};
pub use control::Control;
pub use error::{Busy, ListenerError, StartError, Stopped};
pub use local::{HttpService, Local, Sleep, Stream};
pub use ringmq_transport::{self as transport, CertificateField, TlsSettings};
pub use runtime::{Addresses, Plan, Runtime};
pub use settings::{HttpListener, LimitSettings, ListenerSettings, Protocol};
pub use stats::{RuntimeStats, Setback, Setbacks, ShardLoad};
