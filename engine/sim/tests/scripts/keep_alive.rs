use std::num::{NonZeroU16, NonZeroU32};

use ringmq_codec::{Packet, ReasonCode};
use ringmq_model::{Counter, ShardId};

use super::*;

const TIMED_OUT: [Received; 2] =
    [Received::Disconnect(ReasonCode::KEEP_ALIVE_TIMEOUT), Received::Closed];

fn join_with_keep_alive(machine: &mut Machine, keep_alive_seconds: u16) -> SocketId {
    machine.join(&Login { keep_alive_seconds, ..login(machine, 1, "quiet") })
}

#[test]
fn silence_ends_a_connection_one_and_a_half_periods_after_its_last_packet() {
    let mut machine = machine();
    let quiet = join_with_keep_alive(&mut machine, 10);
    machine.advance(millis(14_999));
    machine.send(quiet, &Packet::PingReq);
    machine.advance(millis(14_999));
    assert_eq!(machine.read(quiet), [Received::PingResp]);
    machine.advance(millis(1));
    assert_eq!(machine.read(quiet), TIMED_OUT);
}

#[test]
fn keep_alive_0_never_ends_a_connection() {
    let mut machine = machine();
    let quiet = join_with_keep_alive(&mut machine, 0);
    machine.advance(Duration::from_secs(365 * 86_400));
    assert_eq!(machine.read(quiet), []);
}

#[test]
fn the_server_keep_alive_also_caps_0() {
    let mut machine = cluster_with(|settings| settings.server_keepalive = NonZeroU16::new(2));
    let quiet = join_with_keep_alive(&mut machine, 0);
    machine.advance(millis(3000));
    assert_eq!(machine.read(quiet), TIMED_OUT);
}

#[test]
fn a_hold_does_not_count_against_keep_alive() {
    let mut machine = machine();
    let quiet = join_with_keep_alive(&mut machine, 2);
    machine.stall(ShardId(2), true);
    machine.send_subscribe(quiet, "t", QOS_0.into());
    machine.advance(millis(60_000));
    machine.release_all();
    machine.advance(millis(2999));
    assert!(matches!(machine.read(quiet)[..], [Received::SubAck(..)]));
    machine.advance(millis(1));
    assert_eq!(machine.read(quiet), TIMED_OUT);
}

#[test]
fn a_publisher_past_its_rate_is_read_more_slowly_and_loses_nothing() {
    let mut machine = cluster_with(|settings| settings.max_publish_rate = NonZeroU32::new(10));
    let reader = client(&mut machine, 2, "reader");
    machine.subscribe(reader, "t", QOS_0);
    let hasty = join_with_keep_alive(&mut machine, 1);
    (0..61).for_each(|_| machine.publish(hasty, Publication::new("t", "x")));
    assert_eq!(machine.drain(reader).len(), 11);
    for _ in 0..5 {
        machine.advance(millis(1000));
        assert_eq!(machine.drain(reader).len(), 10);
    }
    assert_eq!(machine.read(hasty), []);
    assert!(machine.counters()[Counter::PublishersThrottled] > 0);
}

#[test]
fn a_pause_of_the_broker_is_not_the_clients_silence() {
    let mut machine = machine();
    let quiet = join_with_keep_alive(&mut machine, 2);
    machine.advance(millis(1000));
    machine.pause(millis(60_000));
    machine.advance(millis(1899));
    assert_eq!(machine.read(quiet), []);
    machine.advance(millis(1));
    assert_eq!(machine.read(quiet), TIMED_OUT);
}

#[test]
fn a_broker_that_pauses_again_and_again_still_finds_a_silent_client() {
    let mut machine = machine();
    let quiet = join_with_keep_alive(&mut machine, 2);
    (0..30).for_each(|_| machine.pause(millis(5000)));
    assert_eq!(machine.read(quiet), TIMED_OUT);
}
