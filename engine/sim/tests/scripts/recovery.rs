//! Power cuts at the worst moment.

use ringmq_codec::{PacketId, PropertyId};
use ringmq_model::ShardId;

use super::*;

fn cut_power(cluster: &mut Cluster) {
    cluster.restart(default_setup(3).topology, 0, millis(100));
}

#[test]
fn a_qos_2_message_that_had_reached_only_some_shards_arrives_once_everywhere() {
    let mut cluster = cluster();
    let readers = [1, 2].map(|shard| login(&cluster, shard, "reader").lasting(60));
    for reader in &readers {
        subscriber(&mut cluster, reader, "t", QOS_2);
    }
    let publisher = login(&cluster, 3, "publisher").lasting(60);
    let post = Post { id: Some(PacketId::FIRST), ..Post::new("t", "once").at(QOS_2) };
    let socket = cluster.join(&publisher);
    cluster.stall(ShardId(2), true);
    cluster.publish(socket, post.clone());
    assert_eq!(cluster.read(socket), []);
    cut_power(&mut cluster);
    let socket = cluster.join(&publisher);
    cluster.publish(socket, Post { dup: true, ..post });
    cluster.drain(socket);
    for reader in &readers {
        let socket = cluster.join(reader);
        assert_eq!(payloads(&mut cluster, socket), ["once"]);
    }
}

/// The reader's queue holds "first", a message that will be dropped, and "last".
fn assert_drop_is_synced_first(mut cluster: Cluster, socket: SocketId, reader: &Login) {
    cluster.disk.is_held = true;
    assert_eq!(payloads(&mut cluster, socket), ["first"]);
    cluster.release_all();
    assert_eq!(only_post(&mut cluster, socket).payload, "last");
    cut_power(&mut cluster);
    let socket = cluster.join(reader);
    assert_eq!(payloads(&mut cluster, socket), ["last"]);
}

#[test]
fn an_expired_qos_2_message_does_not_come_back_behind_a_later_one() {
    let mut cluster = cluster();
    let reader = login(&cluster, 1, "reader").lasting(60).with(PropertyId::ReceiveMaximum, 1);
    let socket = subscriber(&mut cluster, &reader, "t", QOS_2);
    let publisher = client(&mut cluster, 2, "publisher");
    let brief = Post::new("t", "brief").at(QOS_2).with(PropertyId::MessageExpiryInterval, 1);
    for post in [Post::new("t", "first").at(QOS_1), brief, Post::new("t", "last").at(QOS_2)] {
        cluster.publish(publisher, post);
    }
    cluster.advance(millis(1000));
    assert_drop_is_synced_first(cluster, socket, &reader);
}

#[test]
fn a_qos_2_message_that_was_too_large_does_not_come_back_behind_a_later_one() {
    let mut cluster = cluster();
    let reader = login(&cluster, 1, "reader").lasting(60);
    let limited = reader.clone().with(PropertyId::MaximumPacketSize, 64);
    let socket = subscriber(&mut cluster, &limited.with(PropertyId::ReceiveMaximum, 1), "t", QOS_2);
    let publisher = client(&mut cluster, 2, "publisher");
    for (payload, qos) in [("first", QOS_1), (&"x".repeat(64), QOS_2), ("last", QOS_2)] {
        cluster.publish(publisher, Post::new("t", payload).at(qos));
    }
    cluster.settle();
    assert_drop_is_synced_first(cluster, socket, &reader);
}

#[test]
fn connack_for_a_new_session_waits_until_the_old_one_cannot_come_back() {
    let mut cluster = cluster();
    let stored = login(&cluster, 1, "fickle").lasting(60);
    cluster.join(&stored);
    cluster.disk.is_held = true;
    let clean = Login::new(&stored.client_id);
    let first = cluster.connect(&clean);
    cluster.settle();
    let second = cluster.connect(&clean);
    cluster.send_subscribe(second, "t", QOS_0.into());
    assert_eq!(cluster.read(second), []);
    assert_eq!(cluster.read(first), [Seen::Closed]);
    cluster.release_all();
    assert!(matches!(cluster.read(second)[..], [Seen::ConnAck { .. }, Seen::SubAck(..)]));
    cut_power(&mut cluster);
    assert!(!resumes(&mut cluster, &stored));
}

#[test]
fn a_restart_does_not_give_an_ended_sessions_qos_2_message_to_another_member() {
    let mut cluster = cluster();
    let [first, second] = ["first", "second"].map(|name| login(&cluster, 1, name).lasting(60));
    let socket = subscriber(&mut cluster, &first, "$share/g/t", QOS_2);
    let publisher = client(&mut cluster, 2, "publisher");
    for (payload, qos) in [("bound", QOS_2), ("free", QOS_1)] {
        cluster.publish(publisher, Post::new("t", payload).at(qos));
        assert_eq!(only_post(&mut cluster, socket).payload, payload);
    }
    subscriber(&mut cluster, &second, "$share/g/t", QOS_2);
    cluster.visit(ShardId(1), |shard| shard.kick(&first.client_id));
    cluster.disk.sync(usize::MAX);
    cut_power(&mut cluster);
    let socket = cluster.join(&second);
    assert_eq!(payloads(&mut cluster, socket), ["free"]);
}

#[test]
fn a_qos_2_message_that_has_moved_on_to_a_stored_member_is_not_routed_again() {
    let mut cluster = cluster();
    let stored = login(&cluster, 2, "stored").lasting(60);
    let socket = subscriber(&mut cluster, &stored, "$share/g/t", QOS_2);
    leave(&mut cluster, socket);
    let busy = login(&cluster, 1, "busy").with(PropertyId::ReceiveMaximum, 1);
    let busy = subscriber(&mut cluster, &busy, "$share/g/t", QOS_2);
    let publisher = cluster.join(&login(&cluster, 3, "publisher").lasting(60));
    // The publisher's shard never hears that the routing is complete.
    cluster.hold_link(ShardId(1), ShardId(3), true);
    cluster.publish(publisher, Post::new("t", "fills the window").at(QOS_1));
    cluster.publish(publisher, Post::new("t", "once").at(QOS_2));
    cluster.settle();
    leave(&mut cluster, busy);
    cut_power(&mut cluster);
    let socket = cluster.join(&stored);
    assert_eq!(payloads(&mut cluster, socket), ["fills the window", "once"]);
}
