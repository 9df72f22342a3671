use ringmq_codec::{Notice, Packet, PropertyId};

use super::*;

/// A watcher, and a client that has just dropped its connection.
fn dropped(delay_seconds: u32, expiry_seconds: u32) -> (Machine, Login, Login) {
    let mut machine = machine();
    let watcher = login(&machine, 1, "watcher").lasting(3600);
    let watching = subscriber(&mut machine, &watcher, "will", QOS_1);
    leave(&mut machine, watching);
    let will = Publication::new("will", "gone")
        .at(QOS_1)
        .with(PropertyId::WillDelayInterval, delay_seconds);
    let will_owner = login(&machine, 2, "mortal").lasting(expiry_seconds);
    let socket = machine.join(&Login { will: Some(will), ..will_owner.clone() });
    leave(&mut machine, socket);
    (machine, watcher, will_owner)
}

fn received_by(machine: &mut Machine, watcher: &Login) -> Vec<String> {
    let socket = machine.join(watcher);
    payloads(machine, socket)
}

#[test]
fn a_will_comes_once_when_its_delay_or_its_session_ends() {
    for (delay_seconds, expiry_seconds) in [(5, 60), (60, 5)] {
        let (mut machine, watcher, _) = dropped(delay_seconds, expiry_seconds);
        machine.advance(millis(4999));
        assert_eq!(received_by(&mut machine, &watcher), NOTHING);
        machine.advance(millis(1));
        assert_eq!(received_by(&mut machine, &watcher), ["gone"]);
        restart(&mut machine, millis(100_000));
        assert_eq!(received_by(&mut machine, &watcher), NOTHING);
    }
}

#[test]
fn resuming_within_the_delay_drops_the_will() {
    let (mut machine, watcher, will_owner) = dropped(5, 60);
    machine.advance(millis(4999));
    machine.join(&will_owner);
    machine.advance(millis(100_000));
    assert_eq!(received_by(&mut machine, &watcher), NOTHING);
}

#[test]
fn a_clean_start_within_the_delay_publishes_the_will() {
    let (mut machine, watcher, will_owner) = dropped(5, 60);
    machine.join(&Login { clean_start: true, ..will_owner });
    assert_eq!(received_by(&mut machine, &watcher), ["gone"]);
}

#[test]
fn the_delay_of_a_will_counts_across_downtime() {
    let (mut machine, watcher, _) = dropped(5, 60);
    restart(&mut machine, millis(4999));
    assert_eq!(received_by(&mut machine, &watcher), NOTHING);
    machine.advance(millis(1));
    assert_eq!(received_by(&mut machine, &watcher), ["gone"]);
}

#[test]
fn a_disconnect_that_is_still_held_at_a_takeover_drops_the_will() {
    let mut machine = machine();
    let watcher = client(&mut machine, 1, "watcher");
    machine.subscribe(watcher, "#", QOS_0);
    let will_owner =
        Login { will: Some(Publication::new("will", "gone")), ..login(&machine, 2, "mortal") };
    let first = machine.join(&will_owner);
    hold_publisher(&mut machine, first);
    machine.publish(first, Publication::new("t", "retained").retained());
    machine.publish(first, Publication::new("t", "plain"));
    machine.send(first, &Packet::Disconnect(Notice::default()));
    machine.settle();
    let second = machine.connect(&will_owner);
    machine.publish(second, Publication::new("t", "back"));
    machine.settle();
    machine.release_all();
    assert_eq!(payloads(&mut machine, watcher), ["retained", "plain", "back"]);
}
