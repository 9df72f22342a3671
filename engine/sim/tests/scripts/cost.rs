//! What one client's subscriptions and packets may cost the others.

use ringmq_codec::{Packet, PacketId, Properties, PropertyId, ReasonCode, Subscribe, Unsubscribe};
use ringmq_model::{Counter, Gauge, Switch};

use super::*;

fn send_subscribe(machine: &mut Machine, socket: SocketId, filters: &[String]) {
    let filters = filters.iter().map(|filter| (filter.as_str(), QOS_0.into())).collect();
    let subscribe = Subscribe { id: PacketId::FIRST, properties: Properties::default(), filters };
    machine.send(socket, &Packet::Subscribe(subscribe));
}

fn send_unsubscribe(machine: &mut Machine, socket: SocketId, filters: &[String]) {
    let filters = filters.iter().map(String::as_str).collect();
    let packet = Unsubscribe { id: PacketId::FIRST, properties: Properties::default(), filters };
    machine.send(socket, &Packet::Unsubscribe(packet));
}

/// How many are granted. The others must be refused for a quota.
fn granted_count(machine: &mut Machine, socket: SocketId, filters: &[String]) -> usize {
    let mut codes = Vec::new();
    for some in filters.chunks(1 + 500_000 / filters[0].len()) {
        send_subscribe(machine, socket, some);
        let [Received::SubAck(_, more)] = &machine.read(socket)[..] else { panic!("no SUBACK") };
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

#[test]
fn a_long_subscribe_takes_several_turns_and_keeps_its_place_among_the_packets() {
    let mut machine = machine();
    let greedy = client(&mut machine, 1, "greedy");
    machine.publish(greedy, Publication::new("t/0", "retained").retained());
    machine.settle();
    let many = filters(10_000, |number| format!("t/{number}"));
    send_subscribe(&mut machine, greedy, &many);
    machine.send_subscribe(greedy, "t/1", QOS_1.into());
    one_turn(&mut machine, 1);
    assert!((1..1000).contains(&machine.gauges()[Gauge::Subscriptions]));
    let seen = machine.read(greedy);
    assert!(matches!(&seen[0], Received::SubAck(_, codes) if codes.len() == many.len()));
    assert_eq!((seen.len(), machine.gauges()[Gauge::Subscriptions]), (3, 10_000));

    send_unsubscribe(&mut machine, greedy, &many);
    machine.send(greedy, &Packet::PingReq);
    one_turn(&mut machine, 1);
    assert!((9000..10_000).contains(&machine.gauges()[Gauge::Subscriptions]));
    assert_eq!(machine.read(greedy), [Received::UnsubAck(PacketId::FIRST), Received::PingResp]);
    assert_eq!(machine.gauges()[Gauge::Subscriptions], 0);
}

#[test]
fn unsubscribing_from_many_expressions_at_once_takes_several_turns() {
    let mut machine = cluster_with(|it| it.subscription_message_filter = Switch::Enable);
    let greedy = client(&mut machine, 1, "greedy");
    let many = filters(5000, |number| format!("t?k={number}"));
    assert_eq!(granted_count(&mut machine, greedy, &many), 5000);
    send_unsubscribe(&mut machine, greedy, &["t".into()]);
    one_turn(&mut machine, 1);
    assert!((4000..5000).contains(&machine.gauges()[Gauge::Subscriptions]));
    assert_eq!(machine.read(greedy), [Received::UnsubAck(PacketId::FIRST)]);
    assert_eq!(machine.gauges()[Gauge::Subscriptions], 0);
}

#[test]
fn an_ended_sessions_many_subscriptions_go_over_several_turns_and_reach_no_successor() {
    let mut machine = machine();
    let login = login(&machine, 1, "greedy");
    let greedy = machine.join(&login.clone().lasting(60));
    assert_eq!(granted_count(&mut machine, greedy, &numbers(10_000)), 10_000);
    let successor = machine.connect(&Login { clean_start: true, ..login });
    one_turn(&mut machine, 1);
    machine.publish(successor, Publication::new("9999", "x"));
    one_turn(&mut machine, 1);
    assert!((5000..10_000).contains(&machine.gauges()[Gauge::Subscriptions]));
    let mut listed = 0;
    machine[ShardId(1)].scan_clients(0, usize::MAX, |_| listed += 1);
    assert_eq!((listed, machine.gauges()[Gauge::Sessions]), (1, 1));

    assert!(matches!(machine.read(successor)[..], [Received::ConnAck { .. }]));
    leave(&mut machine, successor);
    assert!(machine.shard_ids().all(|shard| machine[shard].is_vacant()));
}

#[test]
fn unsubscribing_from_a_topic_filter_leaves_those_that_only_start_like_it() {
    let mut machine = machine();
    let greedy = client(&mut machine, 1, "greedy");
    let literal = filters(10_000, |number| format!("a?{number}"));
    assert_eq!(granted_count(&mut machine, greedy, &literal), 10_000);
    send_unsubscribe(&mut machine, greedy, &filters(100_000, |_| "a".into()));
    assert_eq!(machine.read(greedy), [Received::UnsubAck(PacketId::FIRST)]);
    assert_eq!(machine.gauges()[Gauge::Subscriptions], 10_000);
}

#[test]
fn a_sessions_subscriptions_have_a_limit_in_bytes_and_get_their_room_back() {
    let mut machine = machine();
    let greedy = client(&mut machine, 1, "greedy");
    let long = filters(200, |number| format!("{number:060000}"));
    assert_eq!(granted_count(&mut machine, greedy, &long), 139);
    send_unsubscribe(&mut machine, greedy, &long[..10]);
    machine.read(greedy);
    assert_eq!(granted_count(&mut machine, greedy, &long[139..]), 10);
}

#[test]
fn wildcards_are_limited_by_their_shapes_and_not_by_their_number() {
    let mut machine =
        cluster_with(|settings| settings.subscription_message_filter = Switch::Enable);
    let [greedy, usual] = ["greedy", "usual"].map(|name| client(&mut machine, 1, name));
    let level =
        |number: usize, depth: usize| if number >> (depth % 16) & 1 == 0 { "+" } else { "a" };
    let mixed = filters(200, |number| filters(128, |depth| level(number, depth).into()).join("/"));
    assert_eq!(granted_count(&mut machine, greedy, &mixed), 32);
    send_unsubscribe(&mut machine, greedy, &mixed[..1]);
    machine.read(greedy);
    assert_eq!(granted_count(&mut machine, greedy, &mixed[32..]), 1);

    let alike = filters(10_000, |number| format!("site/+/device/{number}/+/#?room=A&value>25"));
    assert_eq!(granted_count(&mut machine, usual, &alike), 10_000);
}

#[test]
fn small_packets_that_cost_much_are_spread_over_turns() {
    let long_topic = "t".repeat(60_000);
    let aliased = |topic| Publication::new(topic, "x").with(PropertyId::TopicAlias, 1);
    for (groups, publish) in [(0, aliased("")), (500, Publication::new("t", "x"))] {
        let mut machine = machine();
        let greedy = client(&mut machine, 1, "greedy");
        machine.publish(greedy, aliased(&long_topic));
        if groups > 0 {
            granted_count(&mut machine, greedy, &filters(groups, |n| format!("$share/{n}/t")));
        }
        machine.settle();
        (0..100).for_each(|_| machine.publish(greedy, publish.clone()));
        one_turn(&mut machine, 1);
        assert!(machine.counters()[Counter::Qos0Received] < 50);
        machine.settle();
        assert_eq!(machine.counters()[Counter::Qos0Received], 101);
    }
}

#[test]
fn a_subscribe_whose_answer_would_be_too_large_for_its_client_closes_it_and_changes_nothing() {
    let mut machine = machine();
    let small = login(&machine, 1, "small").with(PropertyId::MaximumPacketSize, 100).lasting(60);
    let small = machine.join(&small);
    assert_eq!(
        granted_count(&mut machine, small, &filters(95, |number| format!("a/{number}"))),
        95
    );
    send_subscribe(&mut machine, small, &filters(96, |number| format!("b/{number}")));
    assert_eq!(
        machine.read(small),
        [Received::Disconnect(ReasonCode::PACKET_TOO_LARGE), Received::Closed]
    );
    assert_eq!(machine.gauges()[Gauge::Subscriptions], 95);
}
