//! How `ringmq ctl reload` asks for a reload and hears the outcome: it connects to a Unix socket.
//!
//! The HTTP API would not do, as it takes the very key and certificates that a reload replaces, and
//! may demand a client certificate.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use ringmq_http_gateway::ReloadHook;

use crate::command_socket;
use crate::data_directory::Addresses;

const COMMAND: &str = "reload";

pub fn listen(broker: &Addresses, reload: ReloadHook) -> io::Result<()> {
    command_socket::listen(broker, COMMAND, move |caller| {
        let outcome = match command_socket::is_trusted(&caller) {
            true => reload(),
            false => Err("only the broker's user and root may reload it".into()),
        };
        let _ = serde_json::to_writer(io::BufWriter::new(caller), &outcome);
    })
}

/// Waits for the outcome of a reload, however long that takes.
pub fn request(data_directory: &Path) -> Result<Result<(), String>> {
    let broker = Addresses::find(data_directory)?;
    let stream = command_socket::connect(&broker, COMMAND, data_directory)?;
    let outcome = serde_json::from_reader(io::BufReader::new(stream)).ok();
    outcome.context("the broker ended before it answered; see its log")
}
