//! The seeded simulation. `cargo run -p ringmq-sim` runs any other range.

use std::ops::Range;

use ringmq_sim::{Coverage, Report, run_seed};

fn run(seed: u64) -> Report {
    run_seed(seed, false).unwrap_or_else(|failure| panic!("{failure}"))
}

fn run_all(seeds: Range<u64>) {
    let mut coverage = Coverage::default();
    seeds.for_each(|seed| coverage += &run(seed).coverage);
    for case in [
        "bystanders passed a held disk",
        "owed: QoS 0",
        "owed: QoS 1",
        "owed: QoS 2",
        "owed: across a power cut",
        "owed: events",
        "owed: to a group",
        "owed: wills",
        "requests: replied",
        "requests: timed out unsent",
        "retained: last values",
        "shared: hashed order",
        "shared: moved on",
        "wills dropped",
    ] {
        assert!(coverage.count(case) > 0, "no seed reached {case:?}:\n{coverage}");
    }
}

#[test]
fn seeds_0_to_199_break_no_rule() {
    run_all(0..200);
}

#[test]
fn seeds_200_to_399_break_no_rule() {
    run_all(200..400);
}

#[test]
fn a_seed_replays_the_same_history() {
    for seed in 0..20 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed).hash, run(seed + 1).hash);
    }
}
