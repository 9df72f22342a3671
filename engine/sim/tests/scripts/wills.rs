use ringmq_codec::{Notice, Packet, PropertyId};

use super::*;

/// A watcher, and a client that has just dropped its connection.
fn dropped(delay_seconds: u32, expiry_seconds: u32) -> (Cluster, Login, Login) {
    let mut cluster = cluster();
    let watcher = login(&cluster, 1, "watcher").lasting(3600);
    let watching = subscriber(&mut cluster, &watcher, "will", QOS_1);
    leave(&mut cluster, watching);
    let will =
        Post::new("will", "gone").at(QOS_1).with(PropertyId::WillDelayInterval, delay_seconds);
    let mortal = login(&cluster, 2, "mortal").lasting(expiry_seconds);
    let socket = cluster.join(&Login { will: Some(will), ..mortal.clone() });
    leave(&mut cluster, socket);
    (cluster, watcher, mortal)
}

fn heard(cluster: &mut Cluster, watcher: &Login) -> Vec<String> {
    let socket = cluster.join(watcher);
    payloads(cluster, socket)
}

#[test]
fn a_will_comes_once_when_its_delay_or_its_session_ends() {
    for (delay_seconds, expiry_seconds) in [(5, 60), (60, 5)] {
        let (mut cluster, watcher, _) = dropped(delay_seconds, expiry_seconds);
        cluster.advance(millis(4999));
        assert_eq!(heard(&mut cluster, &watcher), NOTHING);
        cluster.advance(millis(1));
        assert_eq!(heard(&mut cluster, &watcher), ["gone"]);
        restart(&mut cluster, millis(100_000));
        assert_eq!(heard(&mut cluster, &watcher), NOTHING);
    }
}

#[test]
fn resuming_within_the_delay_drops_the_will() {
    let (mut cluster, watcher, mortal) = dropped(5, 60);
    cluster.advance(millis(4999));
    cluster.join(&mortal);
    cluster.advance(millis(100_000));
    assert_eq!(heard(&mut cluster, &watcher), NOTHING);
}

#[test]
fn a_clean_start_within_the_delay_publishes_the_will() {
    let (mut cluster, watcher, mortal) = dropped(5, 60);
    cluster.join(&Login { clean_start: true, ..mortal });
    assert_eq!(heard(&mut cluster, &watcher), ["gone"]);
}

#[test]
fn the_delay_of_a_will_counts_across_downtime() {
    let (mut cluster, watcher, _) = dropped(5, 60);
    restart(&mut cluster, millis(4999));
    assert_eq!(heard(&mut cluster, &watcher), NOTHING);
    cluster.advance(millis(1));
    assert_eq!(heard(&mut cluster, &watcher), ["gone"]);
}

#[test]
fn a_disconnect_that_is_still_held_at_a_takeover_drops_the_will() {
    let mut cluster = cluster();
    let watcher = client(&mut cluster, 1, "watcher");
    cluster.subscribe(watcher, "#", QOS_0);
    let mortal = Login { will: Some(Post::new("will", "gone")), ..login(&cluster, 2, "mortal") };
    let first = cluster.join(&mortal);
    cluster.stall(ringmq_model::ShardId::RETAINED_SHARD, true);
    cluster.publish(first, Post::new("t", "retained").retained());
    cluster.publish(first, Post::new("t", "plain"));
    cluster.send(first, &Packet::Disconnect(Notice::default()));
    cluster.settle();
    let second = cluster.connect(&mortal);
    cluster.publish(second, Post::new("t", "back"));
    cluster.settle();
    cluster.release_all();
    assert_eq!(payloads(&mut cluster, watcher), ["retained", "plain", "back"]);
}
