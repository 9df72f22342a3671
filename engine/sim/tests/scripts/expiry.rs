use ringmq_codec::PropertyId::{MessageExpiryInterval, ReceiveMaximum};
use ringmq_model::{Counter, Gauge, Period};

use super::*;

/// Publishes one message that lasts 5 s and one that lasts 60 s.
fn publish_both(machine: &mut Machine, publish: &Publication) {
    let publisher = client(machine, 1, "publisher");
    for (name, seconds) in [("brief", 5), ("long", 60)] {
        let publish =
            Publication { topic: format!("t/{name}"), payload: name.into(), ..publish.clone() };
        machine.publish(publisher, publish.with(MessageExpiryInterval, seconds));
    }
    machine.drain(publisher);
}

/// After 5 s.
fn assert_only_the_long_one_is_left(publications: &[Publication]) {
    let seconds =
        |publish: &Publication| publish.properties.as_properties().integer(MessageExpiryInterval);
    let left: Vec<_> = publications
        .iter()
        .filter_map(|publish| Some((&*publish.payload, seconds(publish)?)))
        .collect();
    assert_eq!(left, [("long", 55)]);
}

/// With the broker running, stopped and suspended, and with the system's time set either way.
const WAYS_TO_WAIT: [fn(&mut Machine, Duration); 5] = [
    Machine::advance,
    restart,
    |machine, duration| {
        machine.pause(duration);
        machine.settle();
    },
    |machine, duration| step_and_advance(machine, DAY_MILLISECONDS, duration),
    |machine, duration| step_and_advance(machine, -DAY_MILLISECONDS, duration),
];
const DAY_MILLISECONDS: i64 = 86_400_000;

fn step_and_advance(machine: &mut Machine, step: i64, duration: Duration) {
    machine.step_wall_clock(step);
    machine.advance(duration);
}

#[test]
fn a_session_expires_on_time_also_across_downtime() {
    for wait in WAYS_TO_WAIT {
        for (away, is_kept) in [(9999, true), (10_000, false)] {
            let mut machine = machine();
            let sleeper = login(&machine, 1, "sleeper").lasting(10);
            let socket = machine.join(&sleeper);
            machine.advance(millis(60_000));
            leave(&mut machine, socket);
            wait(&mut machine, millis(away));
            assert_eq!(resumes(&mut machine, &sleeper), is_kept);
        }
    }
}

#[test]
fn a_session_that_was_connected_at_a_power_cut_expires_from_the_restart() {
    let mut machine = machine();
    machine.join(&login(&machine, 1, "sleeper").lasting(10));
    machine.restart(default_setup(2).topology, 0, millis(60_000));
    machine.advance(millis(9999));
    assert_eq!(machine.gauges()[Gauge::Sessions], 1);
    machine.advance(millis(1));
    assert_eq!(machine.gauges()[Gauge::Sessions], 0);
    assert_eq!(machine.disk.recover(false).queues, []);
}

#[test]
fn an_mqtt_3_session_lasts_for_ever_unless_the_setting_ends_it() {
    for (interval, is_kept) in [(None, true), (Some(Period::seconds(10)), false)] {
        let mut machine = cluster_with(|settings| settings.session_expiry_interval = interval);
        let sleeper = mqtt3(login(&machine, 1, "sleeper").lasting(0));
        let socket = machine.join(&sleeper);
        leave(&mut machine, socket);
        machine.advance(Duration::from_secs(200 * 365 * 86_400));
        assert_eq!(resumes(&mut machine, &sleeper), is_kept);
    }
}

#[test]
fn a_message_expires_in_an_offline_queue_and_in_a_groups_backlog() {
    for filter in ["t/#", "$share/g/t/#"] {
        for wait in WAYS_TO_WAIT {
            let mut machine = machine();
            let sleeper = login(&machine, 2, "sleeper").lasting(3600);
            let socket = subscriber(&mut machine, &sleeper, filter, QOS_2);
            leave(&mut machine, socket);
            publish_both(&mut machine, &Publication::default().at(QOS_2));
            wait(&mut machine, millis(5000));
            let socket = machine.join(&sleeper);
            assert_only_the_long_one_is_left(&machine.drain(socket));
            assert_eq!(machine.counters()[Counter::DroppedExpired], 1);
        }
    }
}

#[test]
fn a_message_expires_behind_a_full_window() {
    for expiry_seconds in [0, 3600] {
        let mut machine = machine();
        let slow = login(&machine, 2, "slow").lasting(expiry_seconds).with(ReceiveMaximum, 1);
        let slow = subscriber(&mut machine, &slow, "t/#", QOS_1);
        machine.publish(slow, Publication::new("t", "first").at(QOS_1));
        publish_both(&mut machine, &Publication::default().at(QOS_1));
        machine.advance(millis(5000));
        assert_only_the_long_one_is_left(&machine.drain(slow));
    }
}

#[test]
fn a_message_expires_while_it_moves_on_to_another_member() {
    for expiry_seconds in [0, 1] {
        let mut machine = machine();
        let first = login(&machine, 2, "first").lasting(expiry_seconds);
        let first = subscriber(&mut machine, &first, "$share/g/t/#", QOS_1);
        publish_both(&mut machine, &Publication::default().at(QOS_1));
        let second = client(&mut machine, 3, "second");
        machine.subscribe(second, "$share/g/t/#", QOS_1);
        machine.advance(millis(5000));
        leave(&mut machine, first);
        assert_only_the_long_one_is_left(&machine.drain(second));
    }
}

#[test]
fn a_retained_message_expires_and_leaves_the_store() {
    for wait in WAYS_TO_WAIT {
        let mut machine = machine();
        publish_both(&mut machine, &Publication::default().retained());
        wait(&mut machine, millis(5000));
        let late = client(&mut machine, 2, "late");
        machine.subscribe(late, "t/#", QOS_0);
        assert_only_the_long_one_is_left(&machine.drain(late));
        assert_eq!(machine.disk.recover(false).retained.len(), 1);
    }
}

#[test]
fn a_qos_2_message_that_was_sent_is_resent_after_it_has_expired() {
    let mut machine = machine();
    let sleeper = login(&machine, 2, "sleeper").lasting(3600);
    let socket = subscriber(&mut machine, &sleeper, "t/brief", QOS_2);
    publish_both(&mut machine, &Publication::default().at(QOS_2));
    let sent = only_publication(&mut machine, socket);
    restart(&mut machine, millis(10_000));
    let socket = machine.join(&sleeper);
    let resent = only_publication(&mut machine, socket);
    assert_eq!((resent.id, resent.dup), (sent.id, true));
}
