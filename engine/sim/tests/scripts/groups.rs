//! A shared group is one queue.

use ringmq_codec::{Packet, PacketId, PropertyId, Unsubscribe};
use ringmq_model::{ByteSize, Counter, Gauge, GroupInfo, SharedStrategy};

use super::*;

const GROUP: &str = "$share/g/t";
const STRATEGIES: [SharedStrategy; 2] = [SharedStrategy::RoundRobin, SharedStrategy::HashClientid];

fn group(machine: &Machine) -> Option<GroupInfo> {
    let mut found = None;
    for shard in machine.shard_ids() {
        machine[shard].scan_groups(0, usize::MAX, |group| found = Some(group));
    }
    found
}

fn worker(machine: &Machine, shard: u8) -> Login {
    login(machine, shard, "worker").lasting(3600).with(PropertyId::ReceiveMaximum, 10)
}

/// From 20 publishers in turn.
fn publish_all(machine: &mut Machine, count: usize) {
    let publishers = Vec::from_iter((0..20).map(|it| client(machine, it % 3, &format!("p{it}-"))));
    for (number, &publisher) in (0..count).zip(publishers.iter().cycle()) {
        machine.publish(publisher, Publication::new("t", format!("{number:<1000}")).at(QOS_1));
    }
    machine.settle();
}

fn sorted(mut payloads: Vec<String>) -> Vec<String> {
    payloads.sort_by_key(|it| it.parse::<usize>().unwrap());
    payloads
}

/// With all its members away, and 1,000 messages waiting.
fn with_backlog() -> (Machine, Login) {
    let mut machine = machine();
    let worker = worker(&machine, 1);
    let socket = subscriber(&mut machine, &worker, GROUP, QOS_1);
    leave(&mut machine, socket);
    publish_all(&mut machine, 1000);
    (machine, worker)
}

#[test]
fn a_member_that_hangs_holds_only_its_window_and_that_moves_on_when_it_dies() {
    for strategy in STRATEGIES {
        let mut machine = cluster_with(|it| it.shared_subscription_strategy = strategy);
        let logins = [1, 2].map(|shard| worker(&machine, shard));
        let [hung, idle] = logins.each_ref().map(|it| subscriber(&mut machine, it, GROUP, QOS_1));
        publish_all(&mut machine, 1000);
        let mut got = payloads(&mut machine, idle);
        let info = group(&machine).unwrap();
        assert_eq!((machine.read(hung).len(), info.inflight_count), (10, 10));
        assert_eq!(info.queue_len as usize, 990 - got.len());
        // Under `hash_clientid` its own publishers' messages wait for it, and no others.
        assert!(if strategy == SharedStrategy::RoundRobin {
            got.len() == 990
        } else {
            got.len() >= 200
        });

        leave(&mut machine, hung);
        got.extend(payloads(&mut machine, idle));
        assert_eq!(sorted(got), numbers(1000));
        let client_id = &logins[0].client_id;
        assert_eq!(machine[ShardId(1)].client(client_id).unwrap().queue_len, 0);
        let back = machine.join(&logins[0]);
        assert_eq!(payloads(&mut machine, back), NOTHING);
    }
}

#[test]
fn depth_and_age_show_and_outlast_a_restart_without_the_backlog_in_memory() {
    let (mut machine, _) = with_backlog();
    machine.advance(millis(5000));
    for downtime in [0, 2000] {
        if downtime > 0 {
            restart(&mut machine, millis(downtime));
            machine.settle();
        }
        machine.shard_ids().for_each(|shard| one_turn(&mut machine, shard.0));
        let info = group(&machine).unwrap();
        assert_eq!((&*info.subscription, info.queue_len), (GROUP, 1000));
        assert_eq!(
            (info.age, info.member_count, info.online_count),
            (millis(5000 + downtime), 1, 0)
        );
        assert!((1_000_000..1_100_000).contains(&info.stored_bytes));
        assert!(machine.gauges()[Gauge::QueuedBytes] < 2000);
    }
}

#[test]
fn the_only_worker_finds_the_backlog_after_a_clean_start() {
    let (mut machine, worker) = with_backlog();
    let socket = machine.join(&Login { clean_start: true, ..worker });
    assert_eq!(group(&machine).unwrap().ends_in, Some(Duration::from_secs(600)));
    let publisher = client(&mut machine, 0, "meanwhile");
    assert_eq!(
        code_for(&mut machine, publisher, Publication::new("t", "1000")),
        ReasonCode::SUCCESS
    );
    machine.subscribe(socket, GROUP, QOS_1);
    assert_eq!(sorted(payloads(&mut machine, socket)), numbers(1001));
}

#[test]
fn a_backlog_ends_with_its_grace_or_when_its_last_member_is_kicked_or_unsubscribes() {
    let ends: [fn(&mut Machine, Login); 3] = [
        |machine, worker| {
            machine.join(&Login::new(worker.client_id));
            machine.advance(Duration::from_secs(600));
        },
        |machine, worker| _ = machine.with_shard(ShardId(1), |it| it.kick(&worker.client_id)),
        |machine, worker| {
            let socket = machine.join(&worker);
            let (id, properties) = (PacketId::FIRST, Default::default());
            let packet = Unsubscribe { id, properties, filters: vec![GROUP] };
            machine.send(socket, &Packet::Unsubscribe(packet));
            machine.settle();
            leave(machine, socket);
        },
    ];
    for end in ends {
        let (mut machine, worker) = with_backlog();
        end(&mut machine, worker);
        machine.settle();
        assert_eq!(group(&machine), None);
        assert_eq!(machine.counters()[Counter::DroppedSessionEnded], 1000);
        assert!(machine.disk.recover(false).queues.iter().all(|it| it.positions.is_empty()));
    }
}

#[test]
fn a_backlog_drains_while_the_disk_is_busy_with_a_sync() {
    let (mut machine, worker) = with_backlog();
    let socket = machine.join(&worker);
    machine.disk.is_held = true;
    assert_eq!(sorted(payloads(&mut machine, socket)), numbers(1000));
}

#[test]
fn a_group_of_clean_sessions_stores_only_what_its_memory_cannot_hold_and_keeps_each_order() {
    let mut machine = cluster_with(|settings| {
        settings.max_client_queue_size = ByteSize(64 << 10);
        settings.shared_subscription_strategy = SharedStrategy::HashClientid;
    });
    let workers = [1, 2].map(|shard| {
        let worker = login(&machine, shard, "worker").with(PropertyId::ReceiveMaximum, 10);
        subscriber(&mut machine, &worker, GROUP, QOS_1)
    });
    publish_all(&mut machine, 20);
    assert!(machine.disk.recover(false).queues.is_empty());
    workers.into_iter().for_each(|it| drop(machine.drain(it)));

    publish_all(&mut machine, 1000);
    assert!(machine.gauges()[Gauge::QueuedBytes] < 128 << 10);
    let mut got = [Vec::new(), Vec::new()];
    while group(&machine).is_some_and(|it| it.queue_len + it.inflight_count as u64 > 0) {
        (0..2).for_each(|it| got[it].extend(payloads(&mut machine, workers[it])));
    }
    assert_eq!(sorted(got.concat()), numbers(1000));
    for publisher in 0..20 {
        let is_own = |it: &String| it.parse::<usize>().unwrap() % 20 == publisher;
        let own =
            got.each_ref().map(|it| Vec::from_iter(it.iter().filter(|it| is_own(it)).cloned()));
        assert!(own.iter().any(|it| it.len() == 50 && *it == sorted(it.clone())));
    }
}
