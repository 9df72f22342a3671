//! A load generator for any MQTT broker.
//!
//! A [shape](shapes) is a row of parameters for one of a few [engines]. An engine connects its
//! [clients](client) and hands a load to a [run](run), which drives and measures it.

mod client;
mod engines;
mod options;
mod process;
mod progress;
mod report;
mod run;
mod schedule;
mod shapes;
mod tally;

use std::{io::Write, process::ExitCode};

use anyhow::{Context, Result};
use clap::Parser;

use crate::{options::Options, report::Report, run::Run};

fn main() -> ExitCode {
    match bench(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Runs the shape and prints its report. Returns whether the run counts.
fn bench(options: &Options) -> Result<bool> {
    let parameters = options.parameters()?;
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let mut run = Run::new(options, &parameters)?;
    let outcome = engines::start(&mut run).and_then(|()| run.disconnect());
    let report = Report::new(run, outcome);
    let text = if options.json { serde_json::to_string(&report)? } else { report.to_string() };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(report.ok)
}
