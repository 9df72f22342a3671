//! What clients made the broker hold goes back to the system, with no traffic to bring that about.

use crate::retained::retain_many;
use crate::support::{Broker, park, wait_until};

const MB: u64 = 1 << 20;

/// Without the program's own file.
fn resident_bytes(broker: &Broker) -> u64 {
    let status = broker.process_file("status");
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().strip_suffix(" kB").unwrap().parse::<u64>().unwrap() << 10
}

/// `fill` makes the broker hold 100MB, and `empty` ends that.
fn assert_memory_returns(fill: impl Fn(&Broker), empty: impl Fn(&Broker)) {
    let broker = Broker::start();
    let before = resident_bytes(&broker);
    fill(&broker);
    assert!(resident_bytes(&broker) > before + 90 * MB);
    empty(&broker);
    wait_until("resident memory to fall", || resident_bytes(&broker) < before + 25 * MB);
}

#[test]
fn the_memory_of_deleted_retained_messages_is_given_back() {
    assert_memory_returns(
        |broker| retain_many(&mut broker.connect("publisher"), 10_000, &"x".repeat(10_000)),
        |broker| retain_many(&mut broker.connect("publisher"), 10_000, ""),
    );
}

#[test]
fn the_memory_of_ended_sessions_is_given_back() {
    let client_ids = || (0..2000).map(|number| format!("device{number}"));
    assert_memory_returns(
        |broker| {
            for id in client_ids() {
                park(&broker.client(&id).persistent(), &format!("{id}/{}", "x".repeat(50_000)));
            }
        },
        |broker| client_ids().for_each(|id| broker.connect(&id).disconnect()),
    );
}
