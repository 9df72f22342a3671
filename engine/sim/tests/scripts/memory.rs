//! `limits.max_state_memory` and `mqtt.max_total_input_size`.

use ringmq_model::{ByteSize, Counter, Gauge};

use super::*;

const LIMIT: u64 = 1 << 20;

fn limited() -> Machine {
    Machine::new(Setup { state_bytes_max: LIMIT, ..default_setup(4) })
}

fn connect_code(machine: &mut Machine, login: &Login) -> ReasonCode {
    let socket = machine.connect(login);
    let Received::ConnAck { code, .. } = machine.read(socket)[0] else { panic!("no CONNACK") };
    leave(machine, socket);
    code
}

#[test]
fn clients_with_a_new_id_each_time_are_bounded_and_leave_room_for_clean_ones() {
    let mut machine = limited();
    let logins = Vec::from_iter(numbers(1000).into_iter().map(|id| Login::new(id).lasting(60)));
    let codes = Vec::from_iter(logins.iter().map(|login| connect_code(&mut machine, login)));
    assert_eq!((codes[0], codes[999]), (ReasonCode::SUCCESS, ReasonCode::QUOTA_EXCEEDED));
    assert!((LIMIT * 3 / 4..LIMIT).contains(&machine.gauges()[Gauge::StateBytes]));

    restart(&mut machine, Duration::ZERO);
    let socket = machine.join(&logins[0]);
    machine.send_subscribe(socket, &"x".repeat(60_000), QOS_0.into());
    machine.send_subscribe(socket, "more", QOS_0.into());
    assert!(matches!(&machine.read(socket)[1], Received::SubAck(_, codes) if codes[0].is_error()));
    leave(&mut machine, socket);
    let shard = (machine.home_of("0").0 + 1) % 3;
    let clean = login(&machine, shard, "clean");
    let clean = subscriber(&mut machine, &clean, "t", QOS_1);
    leave(&mut machine, clean);

    machine.advance(Duration::from_secs(60));
    assert_eq!(machine.gauges()[Gauge::StateBytes], 0);
    assert_eq!(connect_code(&mut machine, &logins[999]), ReasonCode::SUCCESS);
}

#[test]
fn at_the_limit_a_retained_message_may_be_replaced_or_cleared_but_not_added_or_enlarged() {
    let mut machine = limited();
    let publisher = client(&mut machine, 1, "publisher");
    let mut is_taken = |number: usize, len: usize| {
        let publish = Publication::new(format!("t/{number}"), "x".repeat(len)).retained();
        code_for(&mut machine, publisher, publish) != ReasonCode::QUOTA_EXCEEDED
    };
    let count = (0..400).filter(|&number| is_taken(number, 10_000)).count();
    assert!((80..100).contains(&count), "{count}");
    for number in 0..20 {
        assert!(is_taken(number, 10_000) && !is_taken(number, 20_000));
    }
    assert!((0..40).all(|number| is_taken(number, 0)) && is_taken(399, 10_000));
}

#[test]
fn clients_that_hoard_unfinished_packets_are_closed_and_a_modest_one_is_not() {
    let mut machine = cluster_with(|it| it.max_total_input_size = ByteSize(4 * (4 << 20)));
    let packet = |len| Publication::new("t", "x".repeat(len)).to_packet().to_vec(Version::V5);
    let (large, small) = (packet(1_000_000), packet(10_000));
    for index in 0..20 {
        let socket = client(&mut machine, 1, &format!("hoarder{index}-"));
        machine.write(socket, &large[..999_000]);
    }
    let modest = client(&mut machine, 1, "modest");
    for part in small.chunks(3000) {
        machine.write(modest, part);
        machine.settle();
    }
    let counters = machine.counters();
    assert_eq!((counters[Counter::InputOverflows], counters[Counter::Qos0Received]), (16, 1));
}
