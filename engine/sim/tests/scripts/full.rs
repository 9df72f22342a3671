//! The rows of "When something is full" in the manual.

use std::num::NonZeroU16;

use ringmq_codec::{AckKind, PacketId, PropertyId, ReasonCode};
use ringmq_model::{ByteSize, Counter, Gauge, Period};

use super::*;

const LIMIT: u64 = 64 << 10;
/// A kilobyte each, so several times the limit.
const FLOOD_COUNT: usize = 500;

struct Fixture {
    machine: Machine,
    publisher: SocketId,
    slow: SocketId,
    quick: SocketId,
}

/// A flood is published past a reader that has stopped reading.
fn flood(qos: QoS, expiry_seconds: u32) -> Fixture {
    let mut machine = cluster_with(|settings| settings.max_client_queue_size = ByteSize(LIMIT));
    let slow = login(&machine, 1, "slow").lasting(expiry_seconds);
    let slow = subscriber(&mut machine, &slow, "t", qos);
    let (publisher, quick) =
        (client(&mut machine, 1, "publisher"), client(&mut machine, 1, "quick"));
    machine.subscribe(quick, "t", QOS_0);
    machine[slow].has_stopped_reading = true;
    (0..FLOOD_COUNT).for_each(|number| machine.publish(publisher, numbered(number).at(qos)));
    machine.settle();
    Fixture { machine, publisher, slow, quick }
}

fn numbered(number: usize) -> Publication {
    Publication::new("t", format!("{number:<1000}"))
}

#[test]
fn a_reader_that_catches_up_within_its_grace_loses_nothing() {
    let Fixture { mut machine, slow, quick, .. } = flood(QOS_0, 0);
    machine.advance(millis(499));
    assert!(payloads(&mut machine, quick).len() < FLOOD_COUNT / 4);
    machine[slow].has_stopped_reading = false;
    assert_eq!(payloads(&mut machine, slow), numbers(FLOOD_COUNT));
}

/// For how many of 20,000 ms a publisher is paused by readers that stop and go, each at its own pace.
fn paused_time(reader_count: u64) -> u64 {
    let mut machine = cluster_with(|settings| settings.max_client_queue_size = ByteSize(LIMIT));
    let publisher = client(&mut machine, 1, "publisher");
    let readers = Vec::from_iter((0..reader_count).map(|index| {
        let reader = login(&machine, 2, &format!("reader{index}-"));
        subscriber(&mut machine, &reader, "t", QOS_0)
    }));
    let (mut paused, mut sent) = (0, 0);
    for time in (0..20_000).step_by(10) {
        for (index, &reader) in (0..).zip(&readers) {
            machine[reader].has_stopped_reading = (time + 40 * index) % 400 > 0;
        }
        // A publisher that is paused leaves its earlier messages unread.
        if machine.counters()[Counter::Qos0Received] < sent {
            paused += 10;
        } else {
            (0..10).for_each(|number| machine.publish(publisher, numbered(number)));
            sent += 10;
        }
        machine.advance(millis(10));
        readers.iter().for_each(|&reader| drop(machine.take(reader)));
    }
    paused
}

#[test]
fn readers_that_keep_falling_behind_pause_a_publisher_for_a_bounded_share_of_the_time() {
    let [one, many] = [1, 10].map(paused_time);
    assert!((400..=500 + 20_000 / 20).contains(&one), "{one}");
    assert!((one..=1000 + 20_000 / 4).contains(&many), "{many}");
}

#[test]
fn a_pause_of_the_broker_uses_up_no_readers_grace() {
    let (mut machine, reader) = stampede(QOS_1, true);
    machine.pause(millis(5000));
    machine.settle();
    machine[reader].has_stopped_reading = false;
    assert_eq!(payloads(&mut machine, reader), numbers(FLOOD_COUNT));
}

#[test]
fn after_the_grace_qos_0_is_dropped_and_counted_against_that_reader_alone() {
    let Fixture { mut machine, slow, quick, .. } = flood(QOS_0, 0);
    machine.advance(millis(500));
    assert_eq!(payloads(&mut machine, quick), numbers(FLOOD_COUNT));
    assert!(machine.gauges()[Gauge::QueuedBytes] <= LIMIT);
    machine[slow].has_stopped_reading = false;
    let lost = (FLOOD_COUNT - machine.drain(slow).len()) as u64;
    let id = machine.id_on(1, "slow");
    let info = machine[machine.home_of(&id)].client(&id).expect("it is still connected");
    assert!(lost > 0);
    assert_eq!(
        [info.traffic.messages_dropped, machine.counters()[Counter::DroppedQueueFull]],
        [lost; 2]
    );
}

#[test]
fn qos_1_past_the_limit_closes_a_reader_whose_session_ends_with_its_connection() {
    let Fixture { mut machine, publisher, slow, quick } = flood(QOS_1, 0);
    machine.advance(millis(500));
    assert_eq!(payloads(&mut machine, quick), numbers(FLOOD_COUNT));
    assert_eq!(machine.read(publisher).len(), FLOOD_COUNT);
    machine[slow].has_stopped_reading = false;
    assert!(
        machine
            .read(slow)
            .ends_with(&[Received::Disconnect(ReasonCode::QUOTA_EXCEEDED), Received::Closed])
    );
    assert_eq!(machine.counters()[Counter::SlowReadersClosed], 1);
}

#[test]
fn qos_1_and_2_past_the_limit_wait_on_disk_for_a_persistent_session() {
    for qos in [QOS_1, QOS_2] {
        let Fixture { mut machine, slow, .. } = flood(qos, 3600);
        machine.advance(millis(500));
        assert!(machine.gauges()[Gauge::QueuedBytes] <= LIMIT);
        machine[slow].has_stopped_reading = false;
        assert_eq!(payloads(&mut machine, slow), numbers(FLOOD_COUNT));
    }
}

/// Many publishers on another shard send far more than the limit before any can be paused.
fn stampede(qos: QoS, has_stopped_reading: bool) -> (Machine, SocketId) {
    let mut machine = cluster_with(|settings| settings.max_client_queue_size = ByteSize(LIMIT));
    let reader = client(&mut machine, 1, "reader");
    machine.subscribe(reader, "t", qos);
    let publishers = Vec::from_iter((0..5).map(|n| client(&mut machine, 2, &format!("p{n}-"))));
    machine[reader].has_stopped_reading = has_stopped_reading;
    for number in 0..FLOOD_COUNT {
        machine.publish(publishers[number * 5 / FLOOD_COUNT], numbered(number).at(qos));
    }
    machine.settle();
    (machine, reader)
}

#[test]
fn a_prompt_reader_loses_nothing_that_was_on_its_way_from_another_shard() {
    for qos in [QOS_0, QOS_1] {
        let (mut machine, reader) = stampede(qos, false);
        assert_eq!(payloads(&mut machine, reader), numbers(FLOOD_COUNT));
    }
}

#[test]
fn what_a_stopped_reader_was_given_past_its_limit_goes_when_its_grace_ends() {
    for (qos, counter) in [(QOS_0, Counter::DroppedQueueFull), (QOS_1, Counter::SlowReadersClosed)]
    {
        let (mut machine, _) = stampede(qos, true);
        machine.advance(millis(499));
        assert_eq!(machine.counters()[counter], 0);
        machine.advance(millis(1));
        assert!(machine.counters()[counter] > 0 && machine.gauges()[Gauge::QueuedBytes] <= LIMIT);
    }
}

#[test]
fn expired_messages_hold_no_place_in_a_queue_in_memory() {
    let mut machine = cluster_with(|settings| settings.max_client_queue_size = ByteSize(LIMIT));
    let reader = login(&machine, 1, "reader").with(PropertyId::ReceiveMaximum, 1);
    let reader = subscriber(&mut machine, &reader, "t", QOS_1);
    let publisher = client(&mut machine, 1, "publisher");
    // The first is in flight, and the second keeps the others from the front of the queue.
    (0..2).for_each(|number| machine.publish(publisher, numbered(number).at(QOS_1)));
    for _ in 0..3 {
        let brief = numbered(9).at(QOS_1).with(PropertyId::MessageExpiryInterval, 1);
        (0..40).for_each(|_| machine.publish(publisher, brief.clone()));
        machine.advance(millis(2000));
    }
    assert_eq!(payloads(&mut machine, reader), numbers(2));
    assert_eq!(machine.counters()[Counter::SlowReadersClosed], 0);
}

#[test]
fn expired_messages_hold_no_place_under_a_cap_on_a_stored_queue() {
    for restarts in [false, true] {
        let mut machine = cluster_with(|settings| settings.max_mqueue_len = Some(3));
        let sleeper = login(&machine, 1, "sleeper").lasting(3600);
        let socket = subscriber(&mut machine, &sleeper, "t", QOS_1);
        leave(&mut machine, socket);
        let publisher = client(&mut machine, 2, "publisher");
        let brief = numbered(9).with(PropertyId::MessageExpiryInterval, 2);
        for publish in [numbered(0), brief.clone(), brief] {
            machine.publish(publisher, publish.at(QOS_1));
        }
        machine.advance(millis(1000));
        if restarts {
            restart(&mut machine, Duration::ZERO);
        }
        machine.advance(millis(1000));
        let publisher = client(&mut machine, 2, "publisher");
        (1..5).for_each(|number| machine.publish(publisher, numbered(number).at(QOS_1)));
        machine.settle();
        let socket = machine.join(&sleeper);
        assert_eq!(payloads(&mut machine, socket), numbers(3));
        assert_eq!(machine.counters()[Counter::DroppedQueueFull], 2);
    }
}

#[test]
fn readers_that_stopped_stay_within_the_total_limit_and_starve_no_one() {
    const TOTAL: u64 = 4 << 20;
    let mut machine = cluster_with(|settings| {
        settings.max_total_queue_size = ByteSize(TOTAL);
        settings.slow_reader_grace = Period::seconds(0);
    });
    let (publisher, quick) =
        (client(&mut machine, 2, "publisher"), client(&mut machine, 1, "quick"));
    machine.subscribe(quick, "t", QOS_0);
    for index in 0..8 {
        let slow = client(&mut machine, 1, &format!("slow{index}-"));
        machine.subscribe(slow, &format!("own/{index}"), QOS_0);
        machine[slow].has_stopped_reading = true;
    }
    for number in 0..FLOOD_COUNT {
        for index in 0..8 {
            machine.publish(
                publisher,
                Publication { topic: format!("own/{index}"), ..numbered(number) },
            );
        }
        machine.publish(publisher, numbered(number));
        assert_eq!(payloads(&mut machine, quick), [number.to_string()]);
        assert!(machine.gauges()[Gauge::QueuedBytes] <= TOTAL / 4);
    }
}

#[test]
fn a_cap_on_a_stored_queue_drops_the_newer_messages() {
    let mut machine = cluster_with(|settings| settings.max_mqueue_len = Some(3));
    let sleeper = login(&machine, 1, "sleeper").lasting(3600);
    let socket = subscriber(&mut machine, &sleeper, "t", QOS_1);
    leave(&mut machine, socket);
    let publisher = client(&mut machine, 2, "publisher");
    (0..5).for_each(|number| machine.publish(publisher, numbered(number).at(QOS_1)));
    machine.settle();
    let socket = machine.join(&sleeper);
    assert_eq!(payloads(&mut machine, socket), numbers(3));
    assert_eq!(machine.counters()[Counter::DroppedQueueFull], 2);
}

#[test]
fn a_full_store_refuses_only_what_would_add_to_it_and_recovers() {
    let mut machine = machine();
    let stored = login(&machine, 1, "stored").lasting(3600);
    let stored = subscriber(&mut machine, &stored, "t", QOS_1);
    let (new, old) =
        (client(&mut machine, 2, "new"), machine.join(&mqtt3(login(&machine, 3, "old"))));
    machine.disk.set_full(true);
    machine.settle();
    let mut answer_to = |socket, publish| {
        machine.publish(socket, Publication { id: Some(PacketId::FIRST), ..publish });
        machine.read(socket)
    };
    let ack = |code| [Received::Ack(AckKind::PubAck, PacketId::FIRST, code)];
    let publish = |topic| Publication::new(topic, "refused").at(QOS_1);
    assert_eq!(answer_to(new, publish("t")), ack(ReasonCode::QUOTA_EXCEEDED));
    assert_eq!(answer_to(new, publish("other").retained()), ack(ReasonCode::QUOTA_EXCEEDED));
    assert_eq!(answer_to(new, publish("other")), ack(ReasonCode::NO_MATCHING_SUBSCRIBERS));
    assert_eq!(answer_to(old, publish("t")), [Received::Closed]);
    let refused = machine.connect(&login(&machine, 2, "another").lasting(60));
    assert!(matches!(
        machine.read(refused)[0],
        Received::ConnAck { code: ReasonCode::QUOTA_EXCEEDED, .. }
    ));

    machine.publish(new, Publication::new("t", "unstored"));
    machine.disk.set_full(false);
    machine.settle();
    machine.publish(new, Publication::new("t", "stored").at(QOS_1));
    assert_eq!(payloads(&mut machine, stored), ["unstored", "stored"]);
}

#[test]
fn past_the_receive_maximum_mqtt_5_is_closed_and_mqtt_3_is_slowed() {
    let mut machine = cluster_with(|settings| settings.receive_maximum = NonZeroU16::MIN);
    let stored = login(&machine, 1, "stored").lasting(3600);
    subscriber(&mut machine, &stored, "t", QOS_1);
    let (new, old) =
        (client(&mut machine, 2, "new"), machine.join(&mqtt3(login(&machine, 3, "old"))));
    for number in 0..10 {
        for socket in [new, old] {
            machine.publish(socket, numbered(number).at(QOS_1));
        }
    }
    assert_eq!(
        machine.read(new),
        [Received::Disconnect(ReasonCode::RECEIVE_MAXIMUM_EXCEEDED), Received::Closed]
    );
    assert_eq!(machine.read(old).len(), 10);
}

#[test]
fn a_message_above_the_readers_maximum_packet_size_is_dropped_for_it_and_counted() {
    let mut machine = machine();
    let small = login(&machine, 1, "small").with(PropertyId::MaximumPacketSize, 100);
    let small = subscriber(&mut machine, &small, "t", QOS_0);
    // Six bytes go to the headers.
    for len in [95, 94] {
        machine.publish(small, Publication::new("t", format!("{len:<len$}")));
    }
    assert_eq!(payloads(&mut machine, small), ["94"]);
    assert_eq!(machine.counters()[Counter::DroppedTooLarge], 1);
}

#[test]
fn packet_ids_wrap_around_and_wait_for_one_that_is_still_in_use() {
    const IDS: usize = 1 << 15;
    for expiry_seconds in [0, 3600] {
        let mut machine = machine();
        let reader = login(&machine, 1, "reader").lasting(expiry_seconds);
        let reader = subscriber(&mut machine, &reader, "t", QOS_1);
        let publisher = machine.join(&mqtt3(login(&machine, 1, "publisher")));
        machine.publish(publisher, Publication::new("t", "oldest").at(QOS_1));
        let oldest = only_publication(&mut machine, reader).id.expect("QoS 1 has an id");
        for number in 0..IDS + 10 {
            machine.publish(publisher, Publication::new("t", number.to_string()).at(QOS_1));
        }
        let mut publications = machine.drain(reader);
        assert_eq!(publications.len(), IDS - 1);
        assert!(publications.iter().all(|publish| publish.id != Some(oldest)));
        machine.acknowledge(reader, AckKind::PubAck, oldest);
        publications.extend(machine.drain(reader));
        assert!(publications.into_iter().map(|publish| publish.payload).eq(numbers(IDS + 10)));
    }
}

#[test]
fn a_flood_of_subscribes_does_not_queue_a_page_of_retained_messages_each() {
    for shard in [0, 1] {
        let mut machine = cluster_with(|settings| settings.max_client_queue_size = ByteSize(LIMIT));
        let (publisher, reader) =
            (client(&mut machine, 0, "publisher"), client(&mut machine, shard, "reader"));
        for number in 0..4 {
            machine.publish(
                publisher,
                Publication { topic: format!("t/{number}"), ..numbered(number) }.retained(),
            );
        }
        machine.settle();
        machine[reader].has_stopped_reading = true;
        for _ in 0..100 {
            (0..10).for_each(|_| machine.send_subscribe(reader, "t/#", QOS_0.into()));
            machine.settle();
        }
        assert!(machine.gauges()[Gauge::QueuedBytes] < 3 * LIMIT, "on shard {shard}");
        machine[reader].has_stopped_reading = false;
        let mut last = Vec::from_iter(payloads(&mut machine, reader).into_iter().rev().take(4));
        last.sort();
        assert_eq!(last, numbers(4), "the last one is served");
    }
}
