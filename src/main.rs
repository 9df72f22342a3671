//! The `ringmq` command.

mod allocator;
mod backup;
mod check;
mod clock_file;
mod command_socket;
mod config;
mod cores;
mod ctl;
mod data_directory;
#[cfg(test)]
mod manual_tests;
mod passwd;
mod reload;
mod serve;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run the broker
    Serve(config::Source),
    /// Check a configuration and the files that it names, without starting anything
    Check(config::Source),
    /// Inspect and steer the broker that runs on this machine
    Ctl(ctl::Options),
    /// Add, change or delete users in a password file
    Passwd(passwd::Options),
    /// Make a data directory from a file of `ringmq ctl backup`
    Restore(backup::restore::Options),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(source) => allocator::start_releasing_memory()
            .context("cannot start a thread")
            .and_then(|()| serve::run(&source)),
        Command::Check(source) => check::run(&source).and_then(print),
        Command::Ctl(options) => ctl::run(options).and_then(print),
        Command::Passwd(options) => passwd::run(options).and_then(print),
        Command::Restore(options) => backup::restore::run(&options).and_then(print),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "ringmq: {error:#}");
    ExitCode::FAILURE
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(text: String) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
