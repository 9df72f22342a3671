//! Work that grows with a fleet is spread over turns, and a bystander is served in between.

use std::sync::Arc;

use ringmq_broker::{Effect, Tuning};
use ringmq_model::{Counter, Gauge};
use ringmq_sim::Probe;

use super::*;

fn fleet(machine: &mut Machine, count: usize, filter: &str) -> Vec<SocketId> {
    let sockets =
        Vec::from_iter(numbers(count).into_iter().map(|id| machine.connect(&Login::new(id))));
    sockets.iter().for_each(|&it| machine.send_subscribe(it, filter, QOS_0.into()));
    machine.settle();
    sockets.iter().for_each(|&it| drop(machine.take(it)));
    sockets
}

#[test]
fn a_broadcast_is_written_over_several_turns_and_a_bystander_goes_first() {
    let tuning = Tuning {
        broadcast_subscribers_min: 50,
        broadcast_sockets_per_turn: 10,
        ..Tuning::default()
    };
    let mut machine = Machine::new(Setup { tuning, ..default_setup(1) });
    let fleet = fleet(&mut machine, 100, "all");
    let bystander = subscriber(&mut machine, &Login::new("bystander"), "own", QOS_0);
    ["all", "own"].into_iter().for_each(|it| machine.publish(bystander, Publication::new(it, "x")));
    one_turn(&mut machine, 0);
    let has_message = |machine: &mut Machine, socket: SocketId| {
        machine[socket].transmit(usize::MAX);
        !machine.take(socket).is_empty()
    };
    assert!(has_message(&mut machine, bystander));
    assert_eq!(fleet.iter().filter(|&&it| has_message(&mut machine, it)).count(), 10);
    machine.settle();
    assert_eq!(fleet.iter().filter(|&&it| has_message(&mut machine, it)).count(), 90);
}

/// The memory that the sends have of their own.
struct CopiedBytes(usize);

impl Probe for CopiedBytes {
    fn note_effect(&mut self, effect: &Effect) {
        if let Effect::Send(_, buffer) = effect {
            self.0 += buffer.capacity();
        }
    }
}

#[test]
fn a_broadcast_of_small_messages_is_not_copied_for_each_subscriber() {
    for qos in [QOS_0, QOS_1, QOS_2] {
        let tuning = Tuning { broadcast_subscribers_min: 50, ..Tuning::default() };
        let mut machine = Machine::with_probe(Setup { tuning, ..default_setup(1) }, CopiedBytes(0));
        let fleet = Vec::from_iter(numbers(100).iter().map(|id| machine.join(&Login::new(id))));
        fleet.iter().for_each(|&it| machine.subscribe(it, "all", qos));
        let payloads = Vec::from_iter(numbers(10).iter().map(|number| number.repeat(256)));
        payloads
            .iter()
            .for_each(|it| machine.publish(fleet[0], Publication::new("all", it).at(qos)));
        machine.probe.0 = 0;
        machine.settle();
        assert!(machine.probe.0 < 256 * fleet.len(), "{} bytes were copied", machine.probe.0);
        for &socket in &fleet {
            assert_eq!(
                Vec::from_iter(machine.drain(socket).into_iter().map(|it| it.payload)),
                payloads
            );
        }
        let acknowledged = if qos == QOS_0 { 0 } else { 1000 };
        assert_eq!(machine.counters()[Counter::Acknowledged], acknowledged);
        assert_eq!(machine.gauges()[Gauge::QueuedBytes], 0);
    }
}

#[test]
fn a_fleet_that_hangs_up_at_once_is_closed_over_several_turns() {
    let mut machine = Machine::new(default_setup(1));
    fleet(&mut machine, 2000, "all").into_iter().for_each(|it| machine[it].hang_up());
    one_turn(&mut machine, 0);
    assert!((1000..2000).contains(&machine.gauges()[Gauge::Sessions]));
    machine.settle();
    assert_eq!(machine.gauges()[Gauge::Sessions], 0);
}

#[test]
fn a_reload_reviews_a_fleet_over_several_turns() {
    let mut machine = Machine::new(default_setup(1));
    fleet(&mut machine, 3000, "all");
    machine.with_shard(ShardId(0), |shard| shard.handle_policy(Arc::default(), false));
    assert!(machine.is_due(ShardId(0)));
    machine.settle();
    assert_eq!(machine.gauges()[Gauge::Connections], 3000);
}

#[test]
fn a_publisher_is_held_back_by_what_its_messages_cost_on_another_shard() {
    let mut machine = Machine::new(default_setup(2));
    let publisher = client(&mut machine, 0, "publisher");
    for index in 0..1100 {
        let socket = machine.connect(&login(&machine, 1, &format!("reader{index}-")));
        machine.send_subscribe(socket, "all", QOS_0.into());
    }
    machine.settle();
    machine.stall(ShardId(1), true);
    (0..1000).for_each(|_| machine.publish(publisher, Publication::new("all", "x")));
    machine.settle();
    assert!(machine.counters()[Counter::Qos0Received] < 200);
    machine.release_all();
    machine.settle();
    assert_eq!(machine.counters()[Counter::Qos0Sent], 1100 * 1000);
}

#[test]
fn a_message_is_stored_for_a_fleet_over_several_turns_and_acknowledged_after_the_last() {
    let tuning = Tuning { stored_deliveries_per_turn: 10, ..Tuning::default() };
    let mut machine = Machine::new(Setup { tuning, ..default_setup(1) });
    let logins = Vec::from_iter(numbers(100).into_iter().map(|id| Login::new(id).lasting(60)));
    for login in &logins {
        let socket = subscriber(&mut machine, login, "all", QOS_1);
        leave(&mut machine, socket);
    }
    let publisher = machine.join(&Login::new("publisher"));
    let bystander = subscriber(&mut machine, &Login::new("bystander"), "own", QOS_1);
    numbers(2)
        .into_iter()
        .for_each(|it| machine.publish(publisher, Publication::new("all", it).at(QOS_1)));
    machine.publish(bystander, Publication::new("own", "x").at(QOS_1));
    (0..5).for_each(|_| _ = machine.step());
    assert_eq!((machine.take(bystander).len(), machine.take(publisher).len()), (2, 0));
    while machine.take(publisher).is_empty() {
        assert!(machine.step());
    }
    machine.restart(default_setup(1).topology, 0, Duration::ZERO);
    for login in &logins {
        let socket = machine.join(login);
        assert_eq!(payloads(&mut machine, socket)[0], "0");
    }
}
