//! Socket I/O on io_uring, with one ring for each thread.
//!
//! A turn is [`Ring::wait`], then [`Ring::next_event`] until it gives `None`, then one
//! [`Ring::send`] for each socket that has output. Only `wait` submits to the kernel, so
//! everything else may be called at any point of a turn.
//!
//! ```no_run
//! use std::{net::TcpListener, time::Duration};
//! use ringmq_codec::WireBuffer;
//! use ringmq_ring::{Event, Ring, RingConfig};
//!
//! let mut ring = Ring::new(RingConfig::default())?;
//! ring.adopt(TcpListener::bind("127.0.0.1:7")?.accept()?.0.into());
//! while ring.socket_count() > 0 {
//!     ring.wait(None, Duration::ZERO)?;
//!     while let Some(event) = ring.next_event() {
//!         match event {
//!             Event::Received { socket, chunk } => {
//!                 let echo = WireBuffer::from(ring.received(&chunk).to_vec());
//!                 ring.close(socket, echo);
//!             }
//!             Event::Ended { socket, .. } => ring.close(socket, WireBuffer::default()),
//!             _ => {}
//!         }
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![allow(unsafe_code, reason = "the kernel reads and writes memory that this crate owns")]

mod buffers;
mod doorbell;
mod error;
mod event;
mod gather;
mod operation;
mod prefetch;
mod queues;
mod ring;
mod send;
mod socket;

pub use buffers::Chunk;
pub use doorbell::Doorbell;
pub use error::RingError;
pub use event::Event;
pub use gather::Gather;
pub use prefetch::prefetch;
pub use ring::{Ring, RingConfig};
pub use socket::SocketId;
