//! Exact interleavings and exact times, which a seed would reach only by luck.

mod bursts;
mod cost;
mod expiry;
mod full;
mod keep_alive;
mod recovery;
mod requests;
mod shards;
mod wills;

use std::time::Duration;

use ringmq_broker::Setup;
use ringmq_codec::{QoS, Version};
use ringmq_model::MqttSettings;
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

fn leave(machine: &mut Machine, socket: SocketId) {
    machine[socket].hang_up();
    machine.settle();
}

/// Stops, and starts again on three shards.
fn restart(machine: &mut Machine, downtime: Duration) {
    machine.stop();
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
