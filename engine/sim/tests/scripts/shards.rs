//! What must hold when shards are slow, and what more shards may cost.

use ringmq_codec::AckKind;
use ringmq_model::{Counter, ShardId};

use super::*;

#[test]
fn suback_waits_for_every_shard_also_behind_another_subscribers_announcement() {
    let mut machine = machine();
    let both = ["first", "second"].map(|name| client(&mut machine, 1, name));
    machine.stall(ShardId(3), true);
    for socket in both {
        machine.send_subscribe(socket, "t", QOS_0.into());
        assert_eq!(machine.read(socket), []);
    }
    machine.release_all();
    for socket in both {
        assert!(matches!(machine.read(socket)[..], [Received::SubAck(..)]));
    }
}

#[test]
fn puback_waits_for_the_subscribers_shard_and_then_for_the_sync() {
    let mut machine = machine();
    let stored = login(&machine, 1, "stored").lasting(60);
    subscriber(&mut machine, &stored, "t", QOS_1);
    let publisher = client(&mut machine, 2, "publisher");
    machine.stall(ShardId(1), true);
    machine.publish(publisher, Publication::new("t", "x").at(QOS_1));
    assert_eq!(machine.read(publisher), []);
    machine.release_all();
    machine.disk.is_held = true;
    assert_eq!(machine.read(publisher), []);
    machine.release_all();
    assert!(matches!(machine.read(publisher)[..], [Received::Ack(AckKind::PubAck, ..)]));
}

#[test]
fn puback_waits_for_the_home_of_a_group_and_then_for_the_sync() {
    let mut machine = machine();
    let home = machine.setup().topology.home_of_group("$share/g/t");
    let member = login(&machine, (home.0 + 1) % 4, "member").lasting(60);
    subscriber(&mut machine, &member, "$share/g/t", QOS_1);
    let publisher = client(&mut machine, (home.0 + 2) % 4, "publisher");
    machine.stall(home, true);
    machine.publish(publisher, Publication::new("t", "x").at(QOS_1));
    assert_eq!(machine.read(publisher), []);
    machine.release_all();
    machine.disk.is_held = true;
    assert_eq!(machine.read(publisher), []);
    machine.release_all();
    assert!(matches!(machine.read(publisher)[..], [Received::Ack(AckKind::PubAck, ..)]));
}

#[test]
fn a_publisher_without_credit_is_no_longer_read_and_loses_nothing() {
    const COUNT: usize = 2000;
    let mut machine = machine();
    let (reader, publisher) =
        (client(&mut machine, 1, "reader"), client(&mut machine, 2, "publisher"));
    machine.subscribe(reader, "t", QOS_0);
    machine.stall(ShardId(1), true);
    (0..COUNT).for_each(|_| machine.publish(publisher, Publication::new("t", "x".repeat(1000))));
    machine.settle();
    assert!(machine[publisher].is_paused());
    machine.release_all();
    assert_eq!(machine.drain(reader).len(), COUNT);
    assert!(!machine[publisher].is_paused());
}

#[test]
fn traffic_that_touches_nothing_persistent_commits_nothing() {
    let mut machine = machine();
    machine.disk.is_held = true;
    let (reader, publisher) =
        (client(&mut machine, 1, "reader"), client(&mut machine, 2, "publisher"));
    machine.subscribe(reader, "t", QOS_2);
    machine.publish(publisher, Publication::new("t", "x").at(QOS_2));
    machine.drain(publisher);
    assert_eq!(payloads(&mut machine, reader), ["x"]);
    assert_eq!(machine.disk.unsynced_count(), 0);
}

/// The messages and the batches between shards for 1,000 messages, published one at a time.
fn link_work(shard_count: usize, qos: QoS, subscriber_shard: u8) -> [u64; 2] {
    let mut machine = Machine::new(default_setup(shard_count));
    for shard in 0..shard_count as u8 {
        let bystander = client(&mut machine, shard, "bystander");
        machine.subscribe(bystander, "other/#", qos);
    }
    let (reader, publisher) =
        (client(&mut machine, subscriber_shard, "reader"), client(&mut machine, 1, "publisher"));
    machine.subscribe(reader, "t", qos);
    let before = machine.counters();
    for _ in 0..1000 {
        machine.publish(publisher, Publication::new("t", "x").at(qos));
        machine.drain(publisher);
        assert_eq!(machine.drain(reader).len(), 1);
    }
    [Counter::LinkMessages, Counter::LinkBatches].map(|it| machine.counters()[it] - before[it])
}

#[test]
fn shards_without_a_subscriber_add_no_work_between_shards() {
    for qos in [QOS_0, QOS_1, QOS_2] {
        for (subscriber_shard, position, messages) in [(1, "the same", 0), (0, "another", 1000)] {
            let work = [2, 4, 8, 16].map(|count| link_work(count, qos, subscriber_shard));
            println!(
                "{qos:?} to {position} shard: [messages, batches] at 2, 4, 8, 16 shards: {work:?}"
            );
            assert_eq!(work, [work[0]; 4]);
            assert_eq!(work[0][0], messages);
        }
    }
}
