//! A client waits only for what its own message needs.

use ringmq_codec::{AckKind, Packet, RetainHandling, SubscriptionOptions};
use ringmq_model::{Call, Outcome};

use super::*;

/// A persistent subscriber on shard 1 gets a message from shard 2 that cannot be synced.
fn with_held_disk() -> Machine {
    let mut machine = machine();
    let stored = login(&machine, 1, "stored").lasting(60);
    subscriber(&mut machine, &stored, "stored", QOS_1);
    let ending = login(&machine, 2, "ending").lasting(60);
    machine.join(&ending);
    let busy = client(&mut machine, 2, "busy");
    machine.disk.is_held = true;
    (0..3).for_each(|_| {
        machine.publish(busy, Publication::new("stored", "x".repeat(600_000)).at(QOS_1))
    });
    machine.with_shard(ShardId(2), |shard| shard.kick(&ending.client_id));
    assert_eq!(machine.read(busy), []);
    machine
}

#[test]
fn what_stores_nothing_passes_a_held_disk_on_the_same_shards_and_link() {
    let mut machine = with_held_disk();
    let reader = login(&machine, 1, "reader");
    let reader = subscriber(&mut machine, &reader, "t", QOS_1);
    let publisher = client(&mut machine, 2, "publisher");
    // Several times the link's credit.
    (0..5000).for_each(|_| machine.publish(publisher, Publication::new("t", "x".repeat(1000))));
    assert_eq!(machine.drain(reader).len(), 5000);
    assert_eq!(code_for(&mut machine, publisher, Publication::new("t", "x")), ReasonCode::SUCCESS);
    machine.send(publisher, &Packet::Disconnect(Default::default()));
    assert_eq!(machine.read(publisher), [Received::Closed]);

    let message = Publication::new("t", "x").at(QOS_1).to_message();
    let call = machine.call(ShardId(2), Call::Publish { message, client_id: "api" });
    machine.settle();
    assert_eq!(machine.outcome(call), Some(&Outcome::Done));
}

#[test]
fn a_suback_waits_for_every_shard_also_when_no_retained_message_is_due() {
    let mut machine = machine();
    let reader = client(&mut machine, 1, "reader");
    machine.hold_link(ShardId(1), ShardId(2), true);
    let options = SubscriptionOptions { retain_handling: RetainHandling::Never, ..QOS_0.into() };
    machine.send_subscribe(reader, "t", options);
    assert_eq!(machine.read(reader), []);
    machine.release_all();
    assert!(matches!(machine.read(reader)[..], [Received::SubAck(..)]));
}

#[test]
fn a_stalled_shard_holds_up_only_the_messages_that_go_to_it() {
    let mut machine = machine();
    for (shard, topic) in [(1, "quick"), (3, "stalled")] {
        let reader = login(&machine, shard, "reader");
        subscriber(&mut machine, &reader, topic, QOS_1);
    }
    let [first, second] = ["first", "second"].map(|name| client(&mut machine, 2, name));
    machine.stall(ShardId(3), true);
    machine.publish(first, Publication::new("stalled", "x").at(QOS_1));
    assert_eq!(code_for(&mut machine, second, Publication::new("quick", "x")), ReasonCode::SUCCESS);
    assert_eq!(machine.read(first), []);
    machine.release_all();
    assert!(matches!(machine.read(first)[..], [Received::Ack(AckKind::PubAck, ..)]));
}

#[test]
fn a_new_client_does_not_wait_behind_other_clients_wills_and_events() {
    let mut machine = machine();
    let watcher = client(&mut machine, 3, "watcher");
    for filter in ["wills/#", "$SYS/brokers/+/clients/+/disconnected"] {
        machine.subscribe(watcher, filter, QOS_0);
    }
    let devices = Vec::from_iter((0..100).map(|index| {
        let will = Some(Publication::new(format!("wills/{index}"), "gone").retained());
        machine.join(&Login { will, ..login(&machine, 1, &format!("device{index}-")) })
    }));
    let reader = login(&machine, 1, "reader");
    let reader = subscriber(&mut machine, &reader, "t", QOS_0);
    machine.stall(ShardId(3), true);
    machine.disk.is_held = true;
    devices.into_iter().for_each(|device| machine[device].hang_up());
    machine.settle();
    let newcomer = client(&mut machine, 1, "newcomer");
    machine.publish(newcomer, Publication::new("t", "through"));
    assert_eq!(payloads(&mut machine, reader), ["through"]);
    machine.release_all();
    assert_eq!(machine.drain(watcher).len(), 200);
}
