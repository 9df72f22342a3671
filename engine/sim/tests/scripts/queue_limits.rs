//! `mqtt.max_mqueue_size` and `mqtt.max_session_expiry_interval`.

use ringmq_codec::PropertyId;
use ringmq_model::{ByteSize, Counter, FullQueue, LargeQueue, Period, QueueOwner};

use super::*;

const LIMIT: u64 = 256 << 10;
const FILTERS: [&str; 2] = ["t/#", "$share/g/t/#"];

/// A persistent subscriber that has left, and a publisher on another shard.
fn forgotten(filter: &str, edit: impl FnOnce(&mut MqttSettings)) -> (Machine, Login, SocketId) {
    let mut machine = cluster_with(|settings| {
        settings.max_mqueue_size = Some(ByteSize(LIMIT));
        edit(settings);
    });
    let login = Login::new("forgotten").lasting(u32::MAX).with(PropertyId::ReceiveMaximum, 5);
    let socket = subscriber(&mut machine, &login, filter, QOS_2);
    leave(&mut machine, socket);
    let shard = (machine.home_of("forgotten").0 + 1) % 4;
    let publisher = client(&mut machine, shard, "publisher");
    (machine, login, publisher)
}

/// Publishes up to 1,000 messages of a kilobyte, and returns how many were taken before a refusal.
fn fill(machine: &mut Machine, publisher: SocketId) -> usize {
    let is_taken = |number: &usize| {
        let publish = Publication::new("t/a", format!("{number:<1000}"));
        code_for(machine, publisher, publish) == ReasonCode::SUCCESS
    };
    (0..1000).take_while(is_taken).count()
}

fn large_queues(machine: &Machine) -> Vec<LargeQueue> {
    machine.shard_ids().flat_map(|shard| machine[shard].large_queues()).collect()
}

fn reload(machine: &mut Machine, edit: impl FnOnce(&mut MqttSettings)) {
    let mut settings = machine.setup().settings.clone();
    edit(&mut settings);
    for shard in machine.shard_ids() {
        machine.with_shard(shard, |it| it.handle_settings(settings.clone()));
    }
    machine.settle();
}

#[test]
fn a_full_queue_is_named_and_refuses_only_what_it_subscribes_to() {
    for filter in FILTERS {
        let (mut machine, login, publisher) = forgotten(filter, |_| {});
        let count = fill(&mut machine, publisher);
        assert!((240..260).contains(&count), "{count}");
        restart(&mut machine, Duration::ZERO);
        let [LargeQueue { owner, is_refusing: true, .. }] = &large_queues(&machine)[..] else {
            panic!()
        };
        assert!(
            [QueueOwner::Session("forgotten".into()), QueueOwner::Group(filter.into())]
                .contains(owner)
        );

        let other = Login::new("other").lasting(60);
        let other = subscriber(&mut machine, &other, "u", QOS_1);
        let publisher = client(&mut machine, 0, "publisher");
        assert_eq!(fill(&mut machine, publisher), 0);
        let code = code_for(&mut machine, publisher, Publication::new("u", "x").retained());
        assert_eq!((code, machine.drain(other).len()), (ReasonCode::SUCCESS, 1));

        let socket = machine.join(&login);
        assert_eq!(payloads(&mut machine, socket), numbers(count));
        assert_eq!(large_queues(&machine), []);
        assert!(fill(&mut machine, publisher) > 0);
    }
}

#[test]
fn with_drop_oldest_a_queue_keeps_its_newest_messages_and_counts_the_others() {
    for (filter, is_connected) in FILTERS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (mut machine, login, publisher) =
            forgotten(filter, |it| it.full_queue = FullQueue::DropOldest);
        let early = is_connected.then(|| machine.join(&login));
        assert_eq!(fill(&mut machine, publisher), 1000);
        let socket = early.unwrap_or_else(|| machine.join(&login));
        let got = payloads(&mut machine, socket);
        // Those in flight are not dropped.
        let (in_flight, newest) = got.split_at(if is_connected { 5 } else { 0 });
        assert!((215..260).contains(&got.len()), "{filter}: {}", got.len());
        assert!(numbers(1000).starts_with(in_flight) && numbers(1000).ends_with(newest));
        assert_eq!(machine.counters()[Counter::DroppedQueueFull] as usize, 1000 - got.len());
    }
}

#[test]
fn a_listed_queue_refuses_although_others_drop() {
    for (filter, name) in FILTERS.into_iter().zip(["forgotten", "$share/g"]) {
        let (mut machine, _, publisher) = forgotten(filter, |settings| {
            (settings.full_queue, settings.never_drop) = (FullQueue::DropOldest, vec![name.into()]);
        });
        assert!(fill(&mut machine, publisher) < 260);
        assert_eq!(machine.counters()[Counter::DroppedQueueFull], 0);
    }
}

#[test]
fn a_reload_raises_and_lowers_the_limit_of_a_queue_that_is_full() {
    for filter in FILTERS {
        let (mut machine, _, publisher) = forgotten(filter, |_| {});
        fill(&mut machine, publisher);
        reload(&mut machine, |it| it.max_mqueue_size = Some(ByteSize(2 * LIMIT)));
        assert!((230..270).contains(&fill(&mut machine, publisher)));
        reload(&mut machine, |it| it.full_queue = FullQueue::DropOldest);
        let [LargeQueue { bytes, is_refusing: false, .. }] = large_queues(&machine)[..] else {
            panic!()
        };
        assert!((LIMIT * 7 / 8..=LIMIT).contains(&bytes));
    }
}

#[test]
fn the_cap_on_expiry_ends_sessions_of_every_version_also_those_from_before_it() {
    let cap = |it: &mut MqttSettings| it.max_session_expiry_interval = Some(Period::seconds(60));
    for is_reloaded in [false, true] {
        let mut machine = if is_reloaded { machine() } else { cluster_with(cap) };
        let old = Login { clean_start: false, ..mqtt3(Login::new("old")) };
        let logins = [old, Login::new("new").lasting(u32::MAX)];
        for login in &logins {
            let socket = machine.join(login);
            leave(&mut machine, socket);
        }
        machine.advance(Duration::from_secs(59));
        reload(&mut machine, cap);
        assert_eq!(machine.counters()[Counter::SessionsExpired], 0);
        machine.advance(Duration::from_secs(1));
        assert!(logins.iter().all(|login| !resumes(&mut machine, login)));
    }
}
