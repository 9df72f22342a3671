//! Exact interleavings and exact times, which a seed would reach only by luck.

mod bursts;
mod cost;
mod drain;
mod expiry;
mod full;
mod groups;
mod keep_alive;
mod memory;
mod queue_limits;
mod recovery;
mod requests;
mod retained;
mod routing;
mod shards;
mod turns;
mod waits;
mod wills;

use std::time::Duration;

use ringmq_broker::Setup;
use ringmq_codec::{QoS, ReasonCode, Version};
use ringmq_model::{MqttSettings, ShardId};
use ringmq_sim::{Login, Machine, Publication, Received, SocketId, default_setup};

const QOS_0: QoS = QoS::AtMostOnce;
const QOS_1: QoS = QoS::AtLeastOnce;
const QOS_2: QoS = QoS::ExactlyOnce;
const NOTHING: [&str; 0] = [];

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn machine() -> Machine {
    Machine::new(default_setup(4))
}

fn cluster_with(edit: impl FnOnce(&mut MqttSettings)) -> Machine {
    let mut settings = MqttSettings::default();
    edit(&mut settings);
    Machine::new(Setup { settings, ..default_setup(4) })
}

fn login(machine: &Machine, shard: u8, name: &str) -> Login {
    Login::new(machine.id_on(shard, name))
}

fn mqtt3(login: Login) -> Login {
    Login { version: Version::V311, ..login }
}

fn client(machine: &mut Machine, shard: u8, name: &str) -> SocketId {
    machine.join(&login(machine, shard, name))
}

fn subscriber(machine: &mut Machine, login: &Login, filter: &str, qos: QoS) -> SocketId {
    let socket = machine.join(login);
    machine.subscribe(socket, filter, qos);
    socket
}

/// Has the broker stop reading a client that is not on shard 3, until that shard is released.
fn hold_publisher(machine: &mut Machine, socket: SocketId) {
    subscriber(machine, &login(machine, 3, "stalled"), "$bulk", QOS_0);
    machine.stall(ShardId(3), true);
    (0..2).for_each(|_| machine.publish(socket, Publication::new("$bulk", "x".repeat(600_000))));
}

fn leave(machine: &mut Machine, socket: SocketId) {
    machine[socket].hang_up();
    machine.settle();
}

/// Stops, and starts again on three shards.
fn restart(machine: &mut Machine, downtime: Duration) {
    machine.stop();
    cut_power(machine, downtime);
}

/// Loses all that is not synced, and starts again on three shards.
fn cut_power(machine: &mut Machine, downtime: Duration) {
    machine.restart(default_setup(3).topology, 0, downtime);
}

fn payloads(machine: &mut Machine, socket: SocketId) -> Vec<String> {
    machine.drain(socket).iter().map(|publish| publish.payload.trim_end().into()).collect()
}

/// Reads one message, and does not acknowledge it.
fn only_publication(machine: &mut Machine, socket: SocketId) -> Publication {
    match &machine.read(socket)[..] {
        [Received::Publish(publish)] => publish.clone(),
        other => panic!("expected one message, got {other:?}"),
    }
}

/// Connects, and returns CONNACK's Session Present.
fn resumes(machine: &mut Machine, login: &Login) -> bool {
    let socket = machine.connect(login);
    matches!(machine.read(socket)[0], Received::ConnAck { session_present: true, .. })
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// Publishes at QoS 1, and returns the code of the PUBACK.
fn code_for(machine: &mut Machine, socket: SocketId, publish: Publication) -> ReasonCode {
    machine.publish(socket, publish.at(QOS_1));
    match machine.read(socket)[..] {
        [Received::Ack(_, _, code)] => code,
        ref other => panic!("expected a PUBACK, got {other:?}"),
    }
}

/// One turn with all that waits for the shard.
fn one_turn(machine: &mut Machine, shard: u8) {
    let inputs = machine.inputs(ShardId(shard));
    machine.turn(ShardId(shard), &inputs);
}
