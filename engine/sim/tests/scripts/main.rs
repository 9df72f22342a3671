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
use ringmq_sim::{Cluster, Login, Post, Seen, SocketId, default_setup};

const QOS_0: QoS = QoS::AtMostOnce;
const QOS_1: QoS = QoS::AtLeastOnce;
const QOS_2: QoS = QoS::ExactlyOnce;
const NOTHING: [&str; 0] = [];

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn cluster() -> Cluster {
    Cluster::new(default_setup(4))
}

fn cluster_with(edit: impl FnOnce(&mut MqttSettings)) -> Cluster {
    let mut settings = MqttSettings::default();
    edit(&mut settings);
    Cluster::new(Setup { settings, ..default_setup(4) })
}

fn login(cluster: &Cluster, shard: u8, name: &str) -> Login {
    Login::new(cluster.id_on(shard, name))
}

fn mqtt3(login: Login) -> Login {
    Login { version: Version::V311, ..login }
}

fn client(cluster: &mut Cluster, shard: u8, name: &str) -> SocketId {
    cluster.join(&login(cluster, shard, name))
}

fn subscriber(cluster: &mut Cluster, login: &Login, filter: &str, qos: QoS) -> SocketId {
    let socket = cluster.join(login);
    cluster.subscribe(socket, filter, qos);
    socket
}

fn leave(cluster: &mut Cluster, socket: SocketId) {
    cluster[socket].hang_up();
    cluster.settle();
}

/// Stops, and starts again on three shards.
fn restart(cluster: &mut Cluster, downtime: Duration) {
    cluster.stop();
    cluster.restart(default_setup(3).topology, 0, downtime);
}

fn payloads(cluster: &mut Cluster, socket: SocketId) -> Vec<String> {
    cluster.drain(socket).iter().map(|post| post.payload.trim_end().into()).collect()
}

/// Reads one message, and does not acknowledge it.
fn only_post(cluster: &mut Cluster, socket: SocketId) -> Post {
    match &cluster.read(socket)[..] {
        [Seen::Publish(post)] => post.clone(),
        other => panic!("expected one message, got {other:?}"),
    }
}

/// Connects, and returns CONNACK's Session Present.
fn resumes(cluster: &mut Cluster, login: &Login) -> bool {
    let socket = cluster.connect(login);
    matches!(cluster.read(socket)[0], Seen::ConnAck { session_present: true, .. })
}
