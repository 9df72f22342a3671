//! Certificates that have expired or are not yet valid.

use std::fs;

use crate::certificates::Authority;
use crate::dial::listener;
use crate::support::{Broker, assert_contains};

const EXPIRED: &str = "line 1: the certificate expired at 2021-01-01T00:00:00Z; renew it";

#[test]
fn check_fails_for_the_servers_own_certificate_and_warns_of_others() {
    let authority = Authority::new();
    let launcher =
        Broker::launcher().file("check.toml", listener("tls", &authority.mutual_server()));
    let check = || launcher.run(&["check", "--config", "check.toml"]);
    assert_eq!(check().success(), "The configuration is valid.\n");

    fs::copy(authority.issue_for_years("old", 2020, 2021).0, authority.path("ca.pem")).unwrap();
    assert_contains(&check().success(), &format!("ca.pem: {EXPIRED}"));

    authority.issue_for_years("localhost", 2020, 2021);
    assert_contains(&check().failure(), &format!("localhost.pem: {EXPIRED}"));
    authority.issue_for_years("localhost", 2120, 2121);
    assert_contains(&check().failure(), "is not yet valid: it starts at 2120-01-01T00:00:00Z");
}

#[test]
fn the_log_and_the_metric_follow_the_certificate_through_a_reload() {
    let authority = Authority::new();
    authority.issue_for_years("localhost", 2020, 2021);
    let listeners = ["tcp", "tls", "wss"].map(|protocol| listener(protocol, &authority.server()));
    let broker = Broker::launcher().config(&listeners.concat()).start();
    let assert_expiry = |seconds: u64| {
        let page = broker.http().get("/api/v5/prometheus/stats").body;
        let name = "ringmq_certificate_expiry_timestamp_seconds";
        let sample = |index| format!("{name}{{listener=\"{}\"}} {seconds}", broker.listener(index));
        let samples: Vec<_> = page.lines().filter(|line| line.starts_with(name)).collect();
        assert_eq!(samples, [sample(1), sample(2)]);
    };
    broker.wait_for_log(&format!("localhost.pem: {EXPIRED}"));
    assert_expiry(1_609_459_200);

    authority.issue_for_years("localhost", 2120, 2121);
    broker.ctl(&["reload"]).success();
    broker.wait_for_log("is not yet valid");
    assert_expiry(4_765_132_800);
}
