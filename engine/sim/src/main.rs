use std::process::ExitCode;

use clap::Parser;
use ringmq_sim::{Coverage, run_seed};

/// Runs the broker's shards through the worlds that a range of seeds picks.
#[derive(Parser)]
struct Arguments {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1)]
    count: u64,
    /// Print every step.
    #[arg(long)]
    trace: bool,
    /// Go on after a failure.
    #[arg(long)]
    keep_going: bool,
}

fn main() -> ExitCode {
    let Arguments { seed: first, count, trace, keep_going } = Arguments::parse();
    let (mut coverage, mut hash, mut failures) = (Coverage::default(), 0u64, 0);
    for seed in first..first.saturating_add(count) {
        match run_seed(seed, trace) {
            Ok(report) => {
                coverage += &report.coverage;
                hash = hash.rotate_left(1) ^ report.hash;
            }
            Err(failure) => {
                eprintln!("{failure}");
                failures += 1;
                if !keep_going {
                    return ExitCode::FAILURE;
                }
            }
        }
    }
    println!("{coverage}{} of {count} seeds passed; history {hash:016x}", count - failures);
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
