use ringmq_codec::PropertyId::{MessageExpiryInterval, ReceiveMaximum};
use ringmq_model::{Counter, Gauge, Period};

use super::*;

/// Publishes one message that lasts 5 s and one that lasts 60 s.
fn publish_both(cluster: &mut Cluster, post: &Post) {
    let publisher = client(cluster, 1, "publisher");
    for (name, seconds) in [("brief", 5), ("long", 60)] {
        let post = Post { topic: format!("t/{name}"), payload: name.into(), ..post.clone() };
        cluster.publish(publisher, post.with(MessageExpiryInterval, seconds));
    }
    cluster.drain(publisher);
}

/// After 5 s.
fn assert_only_the_long_one_is_left(posts: &[Post]) {
    let seconds = |post: &Post| post.properties.as_properties().integer(MessageExpiryInterval);
    let left: Vec<_> =
        posts.iter().filter_map(|post| Some((&*post.payload, seconds(post)?))).collect();
    assert_eq!(left, [("long", 55)]);
}

/// With the broker running, stopped and suspended, and with the system's time set either way.
const WAYS_TO_WAIT: [fn(&mut Cluster, Duration); 5] = [
    Cluster::advance,
    restart,
    |cluster, duration| {
        cluster.pause(duration);
        cluster.settle();
    },
    |cluster, duration| step_and_advance(cluster, DAY_MILLISECONDS, duration),
    |cluster, duration| step_and_advance(cluster, -DAY_MILLISECONDS, duration),
];
const DAY_MILLISECONDS: i64 = 86_400_000;

fn step_and_advance(cluster: &mut Cluster, step: i64, duration: Duration) {
    cluster.step_wall_clock(step);
    cluster.advance(duration);
}

#[test]
fn a_session_expires_on_time_also_across_downtime() {
    for wait in WAYS_TO_WAIT {
        for (away, is_kept) in [(9999, true), (10_000, false)] {
            let mut cluster = cluster();
            let sleeper = login(&cluster, 1, "sleeper").lasting(10);
            let socket = cluster.join(&sleeper);
            cluster.advance(millis(60_000));
            leave(&mut cluster, socket);
            wait(&mut cluster, millis(away));
            assert_eq!(resumes(&mut cluster, &sleeper), is_kept);
        }
    }
}

#[test]
fn a_session_that_was_connected_at_a_power_cut_expires_from_the_restart() {
    let mut cluster = cluster();
    cluster.join(&login(&cluster, 1, "sleeper").lasting(10));
    cluster.restart(default_setup(2).topology, 0, millis(60_000));
    cluster.advance(millis(9999));
    assert_eq!(cluster.gauges()[Gauge::Sessions], 1);
    cluster.advance(millis(1));
    assert_eq!(cluster.gauges()[Gauge::Sessions], 0);
    assert_eq!(cluster.disk.recover(false).queues, []);
}

#[test]
fn an_mqtt_3_session_lasts_for_ever_unless_the_setting_ends_it() {
    for (interval, is_kept) in [(None, true), (Some(Period::seconds(10)), false)] {
        let mut cluster = cluster_with(|settings| settings.session_expiry_interval = interval);
        let sleeper = mqtt3(login(&cluster, 1, "sleeper").lasting(0));
        let socket = cluster.join(&sleeper);
        leave(&mut cluster, socket);
        cluster.advance(Duration::from_secs(200 * 365 * 86_400));
        assert_eq!(resumes(&mut cluster, &sleeper), is_kept);
    }
}

#[test]
fn a_message_expires_in_an_offline_queue_and_in_a_groups_backlog() {
    for filter in ["t/#", "$share/g/t/#"] {
        for wait in WAYS_TO_WAIT {
            let mut cluster = cluster();
            let sleeper = login(&cluster, 2, "sleeper").lasting(3600);
            let socket = subscriber(&mut cluster, &sleeper, filter, QOS_2);
            leave(&mut cluster, socket);
            publish_both(&mut cluster, &Post::default().at(QOS_2));
            wait(&mut cluster, millis(5000));
            let socket = cluster.join(&sleeper);
            assert_only_the_long_one_is_left(&cluster.drain(socket));
            assert_eq!(cluster.counters()[Counter::DroppedExpired], 1);
        }
    }
}

#[test]
fn a_message_expires_behind_a_full_window() {
    for expiry_seconds in [0, 3600] {
        let mut cluster = cluster();
        let slow = login(&cluster, 2, "slow").lasting(expiry_seconds).with(ReceiveMaximum, 1);
        let slow = subscriber(&mut cluster, &slow, "t/#", QOS_1);
        cluster.publish(slow, Post::new("t", "first").at(QOS_1));
        publish_both(&mut cluster, &Post::default().at(QOS_1));
        cluster.advance(millis(5000));
        assert_only_the_long_one_is_left(&cluster.drain(slow));
    }
}

#[test]
fn a_message_expires_while_it_moves_on_to_another_member() {
    for expiry_seconds in [0, 1] {
        let mut cluster = cluster();
        let first = login(&cluster, 2, "first").lasting(expiry_seconds);
        let first = subscriber(&mut cluster, &first, "$share/g/t/#", QOS_1);
        publish_both(&mut cluster, &Post::default().at(QOS_1));
        let second = client(&mut cluster, 3, "second");
        cluster.subscribe(second, "$share/g/t/#", QOS_1);
        cluster.advance(millis(5000 - u64::from(expiry_seconds) * 1000));
        leave(&mut cluster, first);
        cluster.advance(Duration::from_secs(expiry_seconds.into()));
        assert_only_the_long_one_is_left(&cluster.drain(second));
    }
}

#[test]
fn a_retained_message_expires_and_leaves_the_store() {
    for wait in WAYS_TO_WAIT {
        let mut cluster = cluster();
        publish_both(&mut cluster, &Post::default().retained());
        wait(&mut cluster, millis(5000));
        let late = client(&mut cluster, 2, "late");
        cluster.subscribe(late, "t/#", QOS_0);
        assert_only_the_long_one_is_left(&cluster.drain(late));
        assert_eq!(cluster.disk.recover(false).retained.len(), 1);
    }
}

#[test]
fn a_qos_2_message_that_was_sent_is_resent_after_it_has_expired() {
    let mut cluster = cluster();
    let sleeper = login(&cluster, 2, "sleeper").lasting(3600);
    let socket = subscriber(&mut cluster, &sleeper, "t/brief", QOS_2);
    publish_both(&mut cluster, &Post::default().at(QOS_2));
    let sent = only_post(&mut cluster, socket);
    restart(&mut cluster, millis(10_000));
    let socket = cluster.join(&sleeper);
    let resent = only_post(&mut cluster, socket);
    assert_eq!((resent.id, resent.dup), (sent.id, true));
}
