use std::num::{NonZeroU16, NonZeroU32};

use ringmq_codec::{Packet, ReasonCode};
use ringmq_model::{Counter, ShardId};

use super::*;

const TIMED_OUT: [Seen; 2] = [Seen::Disconnect(ReasonCode::KEEP_ALIVE_TIMEOUT), Seen::Closed];

fn join_with_keep_alive(cluster: &mut Cluster, keep_alive_seconds: u16) -> SocketId {
    cluster.join(&Login { keep_alive_seconds, ..login(cluster, 1, "quiet") })
}

#[test]
fn silence_ends_a_connection_one_and_a_half_periods_after_its_last_packet() {
    let mut cluster = cluster();
    let quiet = join_with_keep_alive(&mut cluster, 10);
    cluster.advance(millis(14_999));
    cluster.send(quiet, &Packet::PingReq);
    cluster.advance(millis(14_999));
    assert_eq!(cluster.read(quiet), [Seen::PingResp]);
    cluster.advance(millis(1));
    assert_eq!(cluster.read(quiet), TIMED_OUT);
}

#[test]
fn keep_alive_0_never_ends_a_connection() {
    let mut cluster = cluster();
    let quiet = join_with_keep_alive(&mut cluster, 0);
    cluster.advance(Duration::from_secs(365 * 86_400));
    assert_eq!(cluster.read(quiet), []);
}

#[test]
fn the_server_keep_alive_also_caps_0() {
    let mut cluster = cluster_with(|settings| settings.server_keepalive = NonZeroU16::new(2));
    let quiet = join_with_keep_alive(&mut cluster, 0);
    cluster.advance(millis(3000));
    assert_eq!(cluster.read(quiet), TIMED_OUT);
}

#[test]
fn a_hold_does_not_count_against_keep_alive() {
    let mut cluster = cluster();
    let quiet = join_with_keep_alive(&mut cluster, 2);
    cluster.stall(ShardId(2), true);
    cluster.send_subscribe(quiet, "t", QOS_0.into());
    cluster.advance(millis(60_000));
    cluster.release_all();
    cluster.advance(millis(2999));
    assert!(matches!(cluster.read(quiet)[..], [Seen::SubAck(..)]));
    cluster.advance(millis(1));
    assert_eq!(cluster.read(quiet), TIMED_OUT);
}

#[test]
fn a_publisher_past_its_rate_is_read_more_slowly_and_loses_nothing() {
    let mut cluster = cluster_with(|settings| settings.max_publish_rate = NonZeroU32::new(10));
    let reader = client(&mut cluster, 2, "reader");
    cluster.subscribe(reader, "t", QOS_0);
    let hasty = join_with_keep_alive(&mut cluster, 1);
    (0..61).for_each(|_| cluster.publish(hasty, Post::new("t", "x")));
    assert_eq!(cluster.drain(reader).len(), 11);
    for _ in 0..5 {
        cluster.advance(millis(1000));
        assert_eq!(cluster.drain(reader).len(), 10);
    }
    assert_eq!(cluster.read(hasty), []);
    assert!(cluster.counters()[Counter::PublishersThrottled] > 0);
}

#[test]
fn a_pause_of_the_broker_is_not_the_clients_silence() {
    let mut cluster = cluster();
    let quiet = join_with_keep_alive(&mut cluster, 2);
    cluster.advance(millis(1000));
    cluster.pause(millis(60_000));
    cluster.advance(millis(1899));
    assert_eq!(cluster.read(quiet), []);
    cluster.advance(millis(1));
    assert_eq!(cluster.read(quiet), TIMED_OUT);
}

#[test]
fn a_broker_that_pauses_again_and_again_still_finds_a_silent_client() {
    let mut cluster = cluster();
    let quiet = join_with_keep_alive(&mut cluster, 2);
    (0..30).for_each(|_| cluster.pause(millis(5000)));
    assert_eq!(cluster.read(quiet), TIMED_OUT);
}
