//! A drain, and the wills that it holds.

use ringmq_access::Identity;
use ringmq_broker::Shard;
use ringmq_codec::{Connect, Notice, Packet, PropertyId};
use ringmq_model::{Counter, Gauge};

use super::*;

const GRACE: Duration = Duration::from_secs(300);
const DRAINED: [Received; 2] =
    [Received::Disconnect(ReasonCode::USE_ANOTHER_SERVER), Received::Closed];

fn tell_shards(machine: &mut Machine, act: impl Fn(&mut Shard)) {
    machine.shard_ids().for_each(|shard| machine.with_shard(shard, &act));
    machine.settle();
}

fn drain_over(machine: &mut Machine, duration: Duration) {
    tell_shards(machine, |shard| shard.begin_drain(duration, GRACE));
}

/// Drains at once, and takes clients again.
fn drain_and_cancel(machine: &mut Machine) {
    drain_over(machine, Duration::ZERO);
    assert_eq!(machine.gauges()[Gauge::Connections], 0);
    tell_shards(machine, Shard::cancel_drain);
}

/// Its will says its id.
fn device(client_id: &str) -> Login {
    Login { will: Some(Publication::new("will", client_id).at(QOS_2)), ..Login::new(client_id) }
}

fn watcher() -> Login {
    Login::new("watcher").lasting(u32::MAX)
}

/// With a stored session that collects the wills.
fn watched(setup: Setup) -> Machine {
    let mut machine = Machine::new(setup);
    let socket = subscriber(&mut machine, &watcher(), "will", QOS_2);
    leave(&mut machine, socket);
    machine
}

/// Those published since the last call, sorted.
fn wills(machine: &mut Machine) -> Vec<String> {
    let socket = machine.join(&watcher());
    let mut wills = payloads(machine, socket);
    leave(machine, socket);
    wills.sort();
    wills
}

fn join_as(machine: &mut Machine, user: &str, login: &Login) -> SocketId {
    let socket = machine.open(Identity::named(user));
    machine.send(socket, &login.to_packet());
    let answer = machine.read(socket);
    assert!(matches!(answer[..], [Received::ConnAck { code: ReasonCode::SUCCESS, .. }]));
    socket
}

/// One of each version and kind of session.
fn devices(name: &str) -> [Login; 4] {
    let device = |number| device(&format!("{name}{number}"));
    [device(0), device(1).lasting(3600), mqtt3(device(2)), mqtt3(device(3).lasting(3600))]
}

#[test]
fn only_the_wills_of_clients_that_stay_away_come_and_each_once_when_the_grace_ends() {
    let interruptions: [fn(&mut Machine); 3] = [
        |machine| tell_shards(machine, Shard::cancel_drain),
        |machine| restart(machine, Duration::ZERO),
        |machine| cut_power(machine, Duration::ZERO),
    ];
    for (shard_count, interrupt) in [1, 4].into_iter().flat_map(|n| interruptions.map(|it| (n, it)))
    {
        let mut machine = watched(default_setup(shard_count));
        for login in ["away", "back", "clean"].map(devices).as_flattened() {
            machine.join(login);
        }
        drain_over(&mut machine, Duration::ZERO);
        assert_eq!(machine.gauges()[Gauge::HeldWills], 12);
        machine.skip(GRACE - millis(1));
        interrupt(&mut machine);
        for login in devices("back") {
            assert_eq!(
                resumes(&mut machine, &Login { will: None, ..login.clone() }),
                !login.clean_start
            );
        }
        for login in devices("clean") {
            machine.join(&Login::new(login.client_id));
        }
        assert_eq!(wills(&mut machine), NOTHING);
        machine.advance(millis(1));
        assert_eq!(wills(&mut machine), ["away0", "away1", "away2", "away3"]);
        cut_power(&mut machine, Duration::ZERO);
        machine.advance(100 * GRACE);
        assert_eq!(wills(&mut machine), NOTHING);
        assert_eq!(machine.gauges()[Gauge::HeldWills], 0);
    }
}

#[test]
fn the_pace_is_that_of_the_whole_broker_wherever_its_clients_are() {
    for counts in [&[100][..], &[25, 25, 25, 25], &[97, 0, 2, 1]] {
        let mut machine = Machine::new(default_setup(counts.len()));
        for (shard, &count) in (0..).zip(counts) {
            (0..count).for_each(|number| _ = client(&mut machine, shard, &format!("c{number}-")));
        }
        drain_over(&mut machine, millis(10_000));
        for second in 1..=10 {
            machine.advance(millis(1000));
            let gone = machine.counters()[Counter::Drained];
            assert!(gone.abs_diff(10 * second) <= counts.len() as u64, "{gone} after {second} s");
        }
        assert_eq!(machine.gauges()[Gauge::Connections], 0);
    }
}

#[test]
fn a_turn_disconnects_only_some_and_a_stall_is_not_made_up_for() {
    let mut machine = Machine::new(default_setup(1));
    (0..2000).for_each(|number| _ = machine.connect(&device(&number.to_string())));
    machine.settle();
    drain_over(&mut machine, millis(20_000));
    machine.pause(millis(10_000));
    machine.settle();
    assert!(machine.counters()[Counter::Drained] < 20);
    machine.with_shard(ShardId(0), |shard| shard.begin_drain(Duration::ZERO, GRACE));
    assert!(machine.gauges()[Gauge::Connections] > 1000);
    machine.settle();
    assert_eq!(machine.gauges()[Gauge::HeldWills], 2000);
}

#[test]
fn a_cancel_leaves_the_rest_connected_and_a_refused_login_changes_nothing() {
    let mut machine = watched(default_setup(1));
    let [first, second] = ["first", "second"].map(|id| machine.join(&device(id)));
    drain_over(&mut machine, millis(2000));
    assert_eq!(machine.read(first), DRAINED);
    for client_id in ["first", "second"] {
        let socket = machine.connect(&device(client_id));
        let code = ReasonCode::USE_ANOTHER_SERVER;
        let refusal = Received::ConnAck { session_present: false, code };
        assert_eq!(machine.read(socket), [refusal, Received::Closed]);
    }
    tell_shards(&mut machine, Shard::cancel_drain);
    machine.advance(GRACE);
    assert_eq!(machine.read(second), []);
    assert_eq!(wills(&mut machine), ["first"]);
}

#[test]
fn a_stop_during_a_drain_holds_the_rest_but_a_client_that_leaves_by_itself_is_not_held() {
    let mut machine = watched(default_setup(1));
    let [_, _, dying, leaving] =
        ["drained", "stopped", "dying", "leaving"].map(|id| machine.join(&device(id)));
    drain_over(&mut machine, millis(4000));
    machine.send(leaving, &Packet::Disconnect(Notice::default()));
    leave(&mut machine, dying);
    restart(&mut machine, Duration::ZERO);
    assert_eq!(wills(&mut machine), ["dying"]);
    machine.advance(GRACE);
    assert_eq!(wills(&mut machine), ["drained", "stopped"]);
}

#[test]
fn a_longer_will_delay_counts_as_far_as_its_session_lasts() {
    for (delay, expiry, due) in [(5, 900, 300), (600, 900, 600), (900, 600, 600), (900, 0, 300)] {
        let mut machine = watched(default_setup(4));
        let will = device("d").will.map(|it| it.with(PropertyId::WillDelayInterval, delay));
        machine.join(&Login { will, ..device("d").lasting(expiry) });
        drain_over(&mut machine, Duration::ZERO);
        restart(&mut machine, millis(due * 1000 - 1));
        assert_eq!(wills(&mut machine), NOTHING);
        machine.advance(millis(1));
        assert_eq!(wills(&mut machine), ["d"]);
    }
}

#[test]
fn a_held_will_keeps_no_session_alive() {
    for expiry_seconds in [0, 10] {
        let mut machine = watched(default_setup(4));
        subscriber(&mut machine, &device("d").lasting(expiry_seconds), "t", QOS_1);
        drain_over(&mut machine, Duration::ZERO);
        restart(&mut machine, millis(10_000));
        let publisher = client(&mut machine, 0, "publisher");
        let code = code_for(&mut machine, publisher, Publication::new("t", "unheard"));
        assert_eq!(code, ReasonCode::NO_MATCHING_SUBSCRIBERS);
        assert!(!resumes(&mut machine, &device("d").lasting(60)));
        machine.advance(GRACE);
        assert_eq!(wills(&mut machine), NOTHING);
    }
}

#[test]
fn another_user_may_take_the_client_id_but_ends_only_its_own_will() {
    let mut machine = watched(default_setup(4));
    for user in ["ada", "bob"] {
        join_as(&mut machine, user, &Login { client_id: "shared".into(), ..device(user) });
        drain_and_cancel(&mut machine);
    }
    cut_power(&mut machine, Duration::ZERO);
    machine.join(&Login::new("shared"));
    assert_eq!(machine.gauges()[Gauge::HeldWills], 2);
    join_as(&mut machine, "bob", &Login::new("shared"));
    assert_eq!(wills(&mut machine), NOTHING);
    machine.advance(GRACE);
    assert_eq!(wills(&mut machine), ["ada"]);
}

#[test]
fn a_verified_user_ends_an_anonymous_will_only_if_that_was_left_in_its_name() {
    let mut machine = watched(default_setup(4));
    for (client_id, username) in
        [("nameless", None), ("eve's", Some("eve")), ("ada's", Some("ada"))]
    {
        let (login, socket) = (device(client_id), machine.open(Identity::anonymous()));
        let Packet::Connect(connect) = login.to_packet() else { unreachable!() };
        machine.send(socket, &Packet::Connect(Connect { username, ..connect }));
        machine.settle();
    }
    drain_over(&mut machine, Duration::ZERO);
    cut_power(&mut machine, Duration::ZERO);
    for client_id in ["nameless", "eve's", "ada's"] {
        join_as(&mut machine, "ada", &Login::new(client_id));
    }
    machine.advance(GRACE);
    assert_eq!(wills(&mut machine), ["eve's", "nameless"]);
}

#[test]
fn a_drain_waits_for_a_slow_disk() {
    let mut setup = default_setup(1);
    setup.tuning.unsynced_bytes_max = 1_000_000;
    let mut machine = Machine::new(setup);
    let will = Some(Publication::new("will", "x".repeat(50_000)));
    for number in 0..50 {
        machine.join(&Login { will: will.clone(), ..Login::new(number.to_string()) });
    }
    machine.disk.is_held = true;
    drain_over(&mut machine, Duration::ZERO);
    machine.advance(millis(1000));
    assert_eq!(machine.gauges()[Gauge::HeldWills], 20);
    assert_eq!(machine[ShardId(0)].undrainable_count(), 0);
    machine.release_all();
    machine.settle();
    assert_eq!(machine.gauges()[Gauge::HeldWills], 50);
}

#[test]
fn what_was_acknowledged_for_a_drained_session_comes_after_the_restart() {
    let mut machine = Machine::new(default_setup(4));
    let login = device("d").lasting(3600);
    subscriber(&mut machine, &login, "t", QOS_1);
    let publisher = client(&mut machine, 0, "publisher");
    let code = code_for(&mut machine, publisher, Publication::new("t", "in flight"));
    assert_eq!(code, ReasonCode::SUCCESS);
    drain_over(&mut machine, Duration::ZERO);
    cut_power(&mut machine, Duration::ZERO);
    let socket = machine.join(&login);
    assert_eq!(payloads(&mut machine, socket), ["in flight"]);
}

#[test]
fn a_client_that_is_back_too_late_does_not_end_a_will_whose_timer_has_yet_to_fire() {
    let mut machine = watched(default_setup(4));
    machine.join(&device("late"));
    drain_over(&mut machine, Duration::ZERO);
    restart(&mut machine, GRACE);
    machine.join(&device("late"));
    assert_eq!(wills(&mut machine), ["late"]);
}

#[test]
fn connack_waits_until_the_held_will_cannot_come_back() {
    let mut machine = watched(default_setup(4));
    machine.join(&device("d"));
    drain_and_cancel(&mut machine);
    machine.disk.is_held = true;
    for _ in 0..2 {
        let socket = machine.connect(&Login::new("d"));
        assert_eq!(machine.read(socket), []);
    }
    machine.release_all();
    machine.join(&Login::new("d"));
    cut_power(&mut machine, Duration::ZERO);
    machine.advance(GRACE);
    assert_eq!(wills(&mut machine), NOTHING);
}

#[test]
fn a_power_cut_while_a_held_will_is_published_neither_loses_nor_repeats_it() {
    for kept_count in 0..4 {
        let mut machine = watched(default_setup(4));
        let client_id = machine.id_on((machine.home_of("watcher").0 + 1) % 4, "d");
        machine.join(&device(&client_id));
        drain_and_cancel(&mut machine);
        machine.disk.is_held = true;
        machine.advance(GRACE);
        machine.restart(default_setup(3).topology, kept_count, Duration::ZERO);
        assert_eq!(wills(&mut machine), [client_id]);
    }
}

#[test]
fn a_kick_publishes_a_held_will_at_once() {
    let mut machine = watched(default_setup(1));
    machine.join(&device("d"));
    drain_and_cancel(&mut machine);
    assert!(machine.with_shard(ShardId(0), |shard| shard.kick("d")));
    assert_eq!(wills(&mut machine), ["d"]);
    machine.advance(GRACE);
    assert_eq!(wills(&mut machine), NOTHING);
}

#[test]
fn a_client_whose_will_a_full_store_cannot_take_stays_until_there_is_room_or_no_grace() {
    for has_room in [true, false] {
        let mut machine = watched(default_setup(1));
        let [clean, stored, without_will] =
            [device("clean"), device("stored").lasting(60), Login::new("plain")]
                .map(|login| machine.join(&login));
        machine.disk.set_full(true);
        machine.settle();
        drain_over(&mut machine, Duration::ZERO);
        assert_eq!([machine.read(stored), machine.read(without_will)], [DRAINED; 2]);
        assert_eq!((machine.read(clean), machine[ShardId(0)].undrainable_count()), (vec![], 1));
        match has_room {
            true => machine.disk.set_full(false),
            false => tell_shards(&mut machine, |it| it.begin_drain(Duration::ZERO, Duration::ZERO)),
        }
        assert_eq!(machine.read(clean), DRAINED);
        cut_power(&mut machine, Duration::ZERO);
        let mut published = wills(&mut machine);
        assert_eq!(published.is_empty(), has_room);
        machine.advance(GRACE);
        published.extend(wills(&mut machine));
        assert_eq!(published, ["clean", "stored"]);
    }
}

#[test]
fn held_wills_count_as_state_and_do_not_keep_their_own_clients_out() {
    let mut machine = Machine::new(Setup { state_bytes_max: 64 << 10, ..default_setup(1) });
    let will = Some(Publication::new("will", "x".repeat(40_000)));
    let logins = ["a", "b"].map(|id| Login { will: will.clone(), ..Login::new(id) });
    logins.iter().for_each(|login| _ = machine.join(login));
    drain_and_cancel(&mut machine);
    assert!(machine.gauges()[Gauge::StateBytes] > 80_000);
    let stranger = machine.connect(&Login::new("stranger"));
    let code = ReasonCode::QUOTA_EXCEEDED;
    assert_eq!(machine.read(stranger)[0], Received::ConnAck { session_present: false, code });
    let back = machine.join(&logins[0]);
    leave(&mut machine, back);
    machine.advance(GRACE);
    assert!(machine[ShardId(0)].is_vacant());
    assert_eq!(machine.disk.recover(false).queues, []);
}
