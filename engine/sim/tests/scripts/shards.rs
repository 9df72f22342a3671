//! What must hold when shards are slow, and what more shards may cost.

use ringmq_codec::AckKind;
use ringmq_model::{Counter, ShardId};

use super::*;

#[test]
fn suback_waits_for_every_shard_also_behind_another_subscribers_announcement() {
    let mut cluster = cluster();
    let both = ["first", "second"].map(|name| client(&mut cluster, 1, name));
    cluster.stall(ShardId(3), true);
    for socket in both {
        cluster.send_subscribe(socket, "t", QOS_0.into());
        assert_eq!(cluster.read(socket), []);
    }
    cluster.release_all();
    for socket in both {
        assert!(matches!(cluster.read(socket)[..], [Seen::SubAck(..)]));
    }
}

#[test]
fn puback_waits_for_the_subscribers_shard_and_then_for_the_sync() {
    let mut cluster = cluster();
    let stored = login(&cluster, 1, "stored").lasting(60);
    subscriber(&mut cluster, &stored, "t", QOS_1);
    let publisher = client(&mut cluster, 2, "publisher");
    cluster.stall(ShardId(1), true);
    cluster.publish(publisher, Post::new("t", "x").at(QOS_1));
    assert_eq!(cluster.read(publisher), []);
    cluster.release_all();
    cluster.disk.is_held = true;
    assert_eq!(cluster.read(publisher), []);
    cluster.release_all();
    assert!(matches!(cluster.read(publisher)[..], [Seen::Ack(AckKind::PubAck, ..)]));
}

#[test]
fn puback_waits_for_a_shared_message_that_came_back_and_was_sent_on() {
    let mut cluster = cluster();
    let member = login(&cluster, 1, "member").lasting(60);
    let member = subscriber(&mut cluster, &member, "$share/g/t", QOS_1);
    let publisher = client(&mut cluster, 2, "publisher");
    cluster.hold_link(ShardId(1), ShardId(2), true);
    leave(&mut cluster, member);
    cluster.publish(publisher, Post::new("t", "x").at(QOS_1));
    cluster.settle();
    cluster.release_all();
    cluster.stall(ShardId::RETAINED_SHARD, true);
    assert_eq!(cluster.read(publisher), []);
    cluster.release_all();
    assert!(matches!(cluster.read(publisher)[..], [Seen::Ack(AckKind::PubAck, ..)]));
}

#[test]
fn a_publisher_without_credit_is_no_longer_read_and_loses_nothing() {
    const COUNT: usize = 2000;
    let mut cluster = cluster();
    let (reader, publisher) =
        (client(&mut cluster, 1, "reader"), client(&mut cluster, 2, "publisher"));
    cluster.subscribe(reader, "t", QOS_0);
    cluster.stall(ShardId(1), true);
    (0..COUNT).for_each(|_| cluster.publish(publisher, Post::new("t", "x".repeat(1000))));
    cluster.settle();
    assert!(cluster[publisher].is_paused());
    cluster.release_all();
    assert_eq!(cluster.drain(reader).len(), COUNT);
    assert!(!cluster[publisher].is_paused());
}

#[test]
fn traffic_that_touches_nothing_persistent_commits_nothing() {
    let mut cluster = cluster();
    cluster.disk.is_held = true;
    let (reader, publisher) =
        (client(&mut cluster, 1, "reader"), client(&mut cluster, 2, "publisher"));
    cluster.subscribe(reader, "t", QOS_2);
    cluster.publish(publisher, Post::new("t", "x").at(QOS_2));
    cluster.drain(publisher);
    assert_eq!(payloads(&mut cluster, reader), ["x"]);
    assert_eq!(cluster.disk.unsynced_count(), 0);
}

/// The messages and the batches between shards for 1,000 messages, published one at a time.
fn link_work(shard_count: usize, qos: QoS, subscriber_shard: u8) -> [u64; 2] {
    let mut cluster = Cluster::new(default_setup(shard_count));
    for shard in 0..shard_count as u8 {
        let bystander = client(&mut cluster, shard, "bystander");
        cluster.subscribe(bystander, "other/#", qos);
    }
    let (reader, publisher) =
        (client(&mut cluster, subscriber_shard, "reader"), client(&mut cluster, 1, "publisher"));
    cluster.subscribe(reader, "t", qos);
    let before = cluster.counters();
    for _ in 0..1000 {
        cluster.publish(publisher, Post::new("t", "x").at(qos));
        cluster.drain(publisher);
        assert_eq!(cluster.drain(reader).len(), 1);
    }
    [Counter::LinkMessages, Counter::LinkBatches].map(|it| cluster.counters()[it] - before[it])
}

#[test]
fn shards_without_a_subscriber_add_no_work_between_shards() {
    for qos in [QOS_0, QOS_1, QOS_2] {
        for (subscriber_shard, place, messages) in [(1, "the same", 0), (0, "another", 1000)] {
            let work = [2, 4, 8, 16].map(|count| link_work(count, qos, subscriber_shard));
            println!(
                "{qos:?} to {place} shard: [messages, batches] at 2, 4, 8, 16 shards: {work:?}"
            );
            assert_eq!(work, [work[0]; 4]);
            assert_eq!(work[0][0], messages);
        }
    }
}
