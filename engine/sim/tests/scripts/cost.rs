//! What one client's subscriptions and packets may cost the others.

use ringmq_codec::{Packet, PacketId, Properties, PropertyId, ReasonCode, Subscribe, Unsubscribe};
use ringmq_model::{Counter, Gauge, ShardId, Switch};

use super::*;

fn send_subscribe(cluster: &mut Cluster, socket: SocketId, filters: &[String]) {
    let filters = filters.iter().map(|filter| (filter.as_str(), QOS_0.into())).collect();
    let subscribe = Subscribe { id: PacketId::FIRST, properties: Properties::default(), filters };
    cluster.send(socket, &Packet::Subscribe(subscribe));
}

fn send_unsubscribe(cluster: &mut Cluster, socket: SocketId, filters: &[String]) {
    let filters = filters.iter().map(String::as_str).collect();
    let packet = Unsubscribe { id: PacketId::FIRST, properties: Properties::default(), filters };
    cluster.send(socket, &Packet::Unsubscribe(packet));
}

/// How many are granted. The others must be refused for a quota.
fn granted_count(cluster: &mut Cluster, socket: SocketId, filters: &[String]) -> usize {
    let mut codes = Vec::new();
    for some in filters.chunks(1 + 500_000 / filters[0].len()) {
        send_subscribe(cluster, socket, some);
        let [Seen::SubAck(_, more)] = &cluster.read(socket)[..] else { panic!("no SUBACK") };
        codes.extend_from_slice(more);
    }
    assert_eq!(codes.len(), filters.len());
    assert!(
        codes.iter().all(|code| [ReasonCode::SUCCESS, ReasonCode::QUOTA_EXCEEDED].contains(code))
    );
    codes.iter().filter(|code| !code.is_error()).count()
}

fn filters(count: usize, filter: impl Fn(usize) -> String) -> Vec<String> {
    (0..count).map(filter).collect()
}

fn one_turn(cluster: &mut Cluster, shard: u8) {
    let inputs = cluster.inputs(ShardId(shard));
    cluster.turn(ShardId(shard), &inputs);
}

#[test]
fn a_long_subscribe_takes_several_turns_and_keeps_its_place_among_the_packets() {
    let mut cluster = cluster();
    let greedy = client(&mut cluster, 1, "greedy");
    cluster.publish(greedy, Post::new("t/0", "retained").retained());
    cluster.settle();
    let many = filters(10_000, |number| format!("t/{number}"));
    send_subscribe(&mut cluster, greedy, &many);
    cluster.send_subscribe(greedy, "t/1", QOS_1.into());
    one_turn(&mut cluster, 1);
    assert!((1..1000).contains(&cluster.gauges()[Gauge::Subscriptions]));
    let seen = cluster.read(greedy);
    assert!(matches!(&seen[0], Seen::SubAck(_, codes) if codes.len() == many.len()));
    assert_eq!((seen.len(), cluster.gauges()[Gauge::Subscriptions]), (3, 10_000));

    send_unsubscribe(&mut cluster, greedy, &many);
    cluster.send(greedy, &Packet::PingReq);
    one_turn(&mut cluster, 1);
    assert!((9000..10_000).contains(&cluster.gauges()[Gauge::Subscriptions]));
    assert_eq!(cluster.read(greedy), [Seen::UnsubAck(PacketId::FIRST), Seen::PingResp]);
    assert_eq!(cluster.gauges()[Gauge::Subscriptions], 0);
}

#[test]
fn unsubscribing_from_a_topic_filter_leaves_those_that_only_start_like_it() {
    let mut cluster = cluster();
    let greedy = client(&mut cluster, 1, "greedy");
    let literal = filters(10_000, |number| format!("a?{number}"));
    assert_eq!(granted_count(&mut cluster, greedy, &literal), 10_000);
    send_unsubscribe(&mut cluster, greedy, &filters(100_000, |_| "a".into()));
    assert_eq!(cluster.read(greedy), [Seen::UnsubAck(PacketId::FIRST)]);
    assert_eq!(cluster.gauges()[Gauge::Subscriptions], 10_000);
}

#[test]
fn a_sessions_subscriptions_have_a_limit_in_bytes_and_get_their_room_back() {
    let mut cluster = cluster();
    let greedy = client(&mut cluster, 1, "greedy");
    let long = filters(200, |number| format!("{number:060000}"));
    assert_eq!(granted_count(&mut cluster, greedy, &long), 139);
    send_unsubscribe(&mut cluster, greedy, &long[..10]);
    cluster.read(greedy);
    assert_eq!(granted_count(&mut cluster, greedy, &long[139..]), 10);
}

#[test]
fn wildcards_are_limited_by_their_shapes_and_not_by_their_number() {
    let mut cluster =
        cluster_with(|settings| settings.subscription_message_filter = Switch::Enable);
    let [greedy, usual] = ["greedy", "usual"].map(|name| client(&mut cluster, 1, name));
    let level =
        |number: usize, depth: usize| if number >> (depth % 16) & 1 == 0 { "+" } else { "a" };
    let mixed = filters(200, |number| filters(128, |depth| level(number, depth).into()).join("/"));
    assert_eq!(granted_count(&mut cluster, greedy, &mixed), 32);
    send_unsubscribe(&mut cluster, greedy, &mixed[..1]);
    cluster.read(greedy);
    assert_eq!(granted_count(&mut cluster, greedy, &mixed[32..]), 1);

    let alike = filters(10_000, |number| format!("site/+/device/{number}/+/#?room=A&value>25"));
    assert_eq!(granted_count(&mut cluster, usual, &alike), 10_000);
}

#[test]
fn small_packets_that_cost_much_are_spread_over_turns() {
    let long_topic = "t".repeat(60_000);
    let aliased = |topic| Post::new(topic, "x").with(PropertyId::TopicAlias, 1);
    for (groups, post) in [(0, aliased("")), (500, Post::new("t", "x"))] {
        let mut cluster = cluster();
        let greedy = client(&mut cluster, 1, "greedy");
        cluster.publish(greedy, aliased(&long_topic));
        if groups > 0 {
            granted_count(&mut cluster, greedy, &filters(groups, |n| format!("$share/{n}/t")));
        }
        cluster.settle();
        (0..100).for_each(|_| cluster.publish(greedy, post.clone()));
        one_turn(&mut cluster, 1);
        assert!(cluster.counters()[Counter::Qos0Received] < 25);
        cluster.settle();
        assert_eq!(cluster.counters()[Counter::Qos0Received], 101);
    }
}

#[test]
fn a_subscribe_whose_answer_would_be_too_large_for_its_client_closes_it_and_changes_nothing() {
    let mut cluster = cluster();
    let small = login(&cluster, 1, "small").with(PropertyId::MaximumPacketSize, 100).lasting(60);
    let small = cluster.join(&small);
    assert_eq!(
        granted_count(&mut cluster, small, &filters(95, |number| format!("a/{number}"))),
        95
    );
    send_subscribe(&mut cluster, small, &filters(96, |number| format!("b/{number}")));
    assert_eq!(cluster.read(small), [Seen::Disconnect(ReasonCode::PACKET_TOO_LARGE), Seen::Closed]);
    assert_eq!(cluster.gauges()[Gauge::Subscriptions], 95);
}
