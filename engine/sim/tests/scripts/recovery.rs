//! Power cuts at the worst moment.

use ringmq_codec::{PacketId, PropertyId};
use ringmq_model::ShardId;

use super::*;

#[test]
fn a_qos_2_message_that_had_reached_only_some_shards_arrives_once_everywhere() {
    let mut machine = machine();
    let readers = [1, 2].map(|shard| login(&machine, shard, "reader").lasting(60));
    for reader in &readers {
        subscriber(&mut machine, reader, "t", QOS_2);
    }
    let publisher = login(&machine, 3, "publisher").lasting(60);
    let publish =
        Publication { id: Some(PacketId::FIRST), ..Publication::new("t", "once").at(QOS_2) };
    let socket = machine.join(&publisher);
    machine.stall(ShardId(2), true);
    machine.publish(socket, publish.clone());
    assert_eq!(machine.read(socket), []);
    cut_power(&mut machine, millis(100));
    let socket = machine.join(&publisher);
    machine.publish(socket, Publication { dup: true, ..publish });
    machine.drain(socket);
    for reader in &readers {
        let socket = machine.join(reader);
        assert_eq!(payloads(&mut machine, socket), ["once"]);
    }
}

/// The reader's queue holds "first", a message that will be dropped, and "last".
fn assert_drop_is_synced_first(mut machine: Machine, socket: SocketId, reader: &Login) {
    machine.disk.is_held = true;
    assert_eq!(payloads(&mut machine, socket), ["first"]);
    machine.release_all();
    assert_eq!(only_publication(&mut machine, socket).payload, "last");
    cut_power(&mut machine, millis(100));
    let socket = machine.join(reader);
    assert_eq!(payloads(&mut machine, socket), ["last"]);
}

#[test]
fn an_expired_qos_2_message_does_not_come_back_behind_a_later_one() {
    let mut machine = machine();
    let reader = login(&machine, 1, "reader").lasting(60).with(PropertyId::ReceiveMaximum, 1);
    let socket = subscriber(&mut machine, &reader, "t", QOS_2);
    let publisher = client(&mut machine, 2, "publisher");
    let brief = Publication::new("t", "brief").at(QOS_2).with(PropertyId::MessageExpiryInterval, 1);
    for publish in
        [Publication::new("t", "first").at(QOS_1), brief, Publication::new("t", "last").at(QOS_2)]
    {
        machine.publish(publisher, publish);
    }
    machine.advance(millis(1000));
    assert_drop_is_synced_first(machine, socket, &reader);
}

#[test]
fn a_qos_2_message_that_was_too_large_does_not_come_back_behind_a_later_one() {
    let mut machine = machine();
    let reader = login(&machine, 1, "reader").lasting(60);
    let limited = reader.clone().with(PropertyId::MaximumPacketSize, 64);
    let socket = subscriber(&mut machine, &limited.with(PropertyId::ReceiveMaximum, 1), "t", QOS_2);
    let publisher = client(&mut machine, 2, "publisher");
    for (payload, qos) in [("first", QOS_1), (&"x".repeat(64), QOS_2), ("last", QOS_2)] {
        machine.publish(publisher, Publication::new("t", payload).at(qos));
    }
    machine.settle();
    assert_drop_is_synced_first(machine, socket, &reader);
}

#[test]
fn connack_for_a_new_session_waits_until_the_old_one_cannot_come_back() {
    let mut machine = machine();
    let stored = login(&machine, 1, "fickle").lasting(60);
    machine.join(&stored);
    machine.disk.is_held = true;
    let clean = Login::new(&stored.client_id);
    let first = machine.connect(&clean);
    machine.settle();
    let second = machine.connect(&clean);
    machine.send_subscribe(second, "t", QOS_0.into());
    assert_eq!(machine.read(second), []);
    assert_eq!(machine.read(first), [Received::Closed]);
    machine.release_all();
    assert!(matches!(machine.read(second)[..], [Received::ConnAck { .. }, Received::SubAck(..)]));
    cut_power(&mut machine, millis(100));
    assert!(!resumes(&mut machine, &stored));
}

#[test]
fn a_restart_does_not_give_an_ended_sessions_qos_2_message_to_another_member() {
    let mut machine = machine();
    let [first, second] = ["first", "second"].map(|name| login(&machine, 1, name).lasting(60));
    let socket = subscriber(&mut machine, &first, "$share/g/t", QOS_2);
    let publisher = client(&mut machine, 2, "publisher");
    for (payload, qos) in [("bound", QOS_2), ("free", QOS_1)] {
        machine.publish(publisher, Publication::new("t", payload).at(qos));
        assert_eq!(only_publication(&mut machine, socket).payload, payload);
    }
    subscriber(&mut machine, &second, "$share/g/t", QOS_2);
    machine.with_shard(ShardId(1), |shard| shard.kick(&first.client_id));
    machine.disk.sync(usize::MAX);
    cut_power(&mut machine, millis(100));
    let socket = machine.join(&second);
    assert_eq!(payloads(&mut machine, socket), ["free"]);
}

#[test]
fn a_qos_2_message_that_has_moved_on_to_a_stored_member_is_not_routed_again() {
    let mut machine = machine();
    let stored = login(&machine, 2, "stored").lasting(60);
    let socket = subscriber(&mut machine, &stored, "$share/g/t", QOS_2);
    leave(&mut machine, socket);
    let busy = login(&machine, 1, "busy").with(PropertyId::ReceiveMaximum, 1);
    let busy = subscriber(&mut machine, &busy, "$share/g/t", QOS_2);
    let publisher = machine.join(&login(&machine, 3, "publisher").lasting(60));
    // The publisher's shard never hears that the routing is complete.
    machine.hold_link(ShardId(1), ShardId(3), true);
    machine.publish(publisher, Publication::new("t", "fills the window").at(QOS_1));
    machine.publish(publisher, Publication::new("t", "once").at(QOS_2));
    machine.settle();
    leave(&mut machine, busy);
    cut_power(&mut machine, millis(100));
    let socket = machine.join(&stored);
    assert_eq!(payloads(&mut machine, socket), ["fills the window", "once"]);
}
