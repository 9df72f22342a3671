//! Runs the shards of a broker in one thread, with a fake clock, network and disk.
//!
//! A [`Cluster`] does nothing by itself, so a test can script any interleaving. [`run_seed`] lets a
//! seed write the script, and checks the history that its clients see. A broken rule is a panic.

mod cluster;
mod history;
mod simulation;

pub use cluster::{
    Cluster, Disk, Input, Login, Moment, Post, Seen, Socket, SocketId, default_setup,
};
pub use history::Coverage;
pub use simulation::{Failure, Report, run_seed};
