//! The backup of a running broker, and its restore.
//!
//! The broker sends an `archive` over a `socket`, and `ringmq ctl backup` writes the file. So the
//! broker needs no room for it, and no right to write there.

pub mod archive;
mod checksum;
mod content;
pub mod interrupt;
pub mod restore;
pub mod socket;
mod timed_writer;
