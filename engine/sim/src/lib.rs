//! Runs the shards of a broker in one thread, with a fake clock, network and disk.
//!
//! A [`Machine`] does nothing by itself, so a test can script any interleaving. [`run_seed`] lets a
//! seed write the script, and checks the history that its clients see. A broken rule is a panic.
//! The shard's fuzzer and its microbenchmarks run on a [`Machine`] too.

mod history;
mod machine;
mod simulation;

pub use history::Coverage;
pub use machine::{
    Disk, Input, Login, Machine, Moment, Output, Probe, Publication, Received, Socket, SocketId,
    default_setup,
};
pub use simulation::{Failure, Report, run_seed};
