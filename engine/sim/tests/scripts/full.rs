//! The rows of "When something is full" in the manual.

use std::num::NonZeroU16;

use ringmq_codec::{AckKind, PacketId, PropertyId, ReasonCode};
use ringmq_model::{ByteSize, Counter, Gauge, Period};

use super::*;

const LIMIT: u64 = 64 << 10;
/// A kilobyte each, so several times the limit.
const FLOOD_COUNT: usize = 500;

struct Scene {
    cluster: Cluster,
    publisher: SocketId,
    slow: SocketId,
    quick: SocketId,
}

/// A flood is published past a reader that has stopped reading.
fn flood(qos: QoS, expiry_seconds: u32) -> Scene {
    let mut cluster = cluster_with(|settings| settings.max_client_queue_size = ByteSize(LIMIT));
    let slow = login(&cluster, 1, "slow").lasting(expiry_seconds);
    let slow = subscriber(&mut cluster, &slow, "t", qos);
    let (publisher, quick) =
        (client(&mut cluster, 1, "publisher"), client(&mut cluster, 1, "quick"));
    cluster.subscribe(quick, "t", QOS_0);
    cluster[slow].is_deaf = true;
    (0..FLOOD_COUNT).for_each(|number| cluster.publish(publisher, numbered(number).at(qos)));
    cluster.settle();
    Scene { cluster, publisher, slow, quick }
}

fn numbered(number: usize) -> Post {
    Post::new("t", format!("{number:<1000}"))
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

#[test]
fn a_reader_that_catches_up_within_its_grace_loses_nothing() {
    let Scene { mut cluster, slow, quick, .. } = flood(QOS_0, 0);
    cluster.advance(millis(499));
    assert!(payloads(&mut cluster, quick).len() < FLOOD_COUNT / 4);
    cluster[slow].is_deaf = false;
    assert_eq!(payloads(&mut cluster, slow), numbers(FLOOD_COUNT));
}

#[test]
fn a_pause_of_the_broker_uses_up_no_readers_grace() {
    let (mut cluster, reader) = stampede(QOS_1, true);
    cluster.pause(millis(5000));
    cluster.settle();
    cluster[reader].is_deaf = false;
    assert_eq!(payloads(&mut cluster, reader), numbers(FLOOD_COUNT));
}

#[test]
fn after_the_grace_qos_0_is_dropped_and_counted_against_that_reader_alone() {
    let Scene { mut cluster, slow, quick, .. } = flood(QOS_0, 0);
    cluster.advance(millis(500));
    assert_eq!(payloads(&mut cluster, quick), numbers(FLOOD_COUNT));
    assert!(cluster.gauges()[Gauge::QueuedBytes] <= LIMIT);
    cluster[slow].is_deaf = false;
    let lost = (FLOOD_COUNT - cluster.drain(slow).len()) as u64;
    let id = cluster.id_on(1, "slow");
    let info = cluster[cluster.home_of(&id)].client(&id).expect("it is still connected");
    assert!(lost > 0);
    assert_eq!(
        [info.traffic.messages_dropped, cluster.counters()[Counter::DroppedQueueFull]],
        [lost; 2]
    );
}

#[test]
fn qos_1_past_the_limit_closes_a_reader_whose_session_ends_with_its_connection() {
    let Scene { mut cluster, publisher, slow, quick } = flood(QOS_1, 0);
    cluster.advance(millis(500));
    assert_eq!(payloads(&mut cluster, quick), numbers(FLOOD_COUNT));
    assert_eq!(cluster.read(publisher).len(), FLOOD_COUNT);
    cluster[slow].is_deaf = false;
    assert!(
        cluster.read(slow).ends_with(&[Seen::Disconnect(ReasonCode::QUOTA_EXCEEDED), Seen::Closed])
    );
    assert_eq!(cluster.counters()[Counter::SlowReadersClosed], 1);
}

#[test]
fn qos_1_and_2_past_the_limit_wait_on_disk_for_a_persistent_session() {
    for qos in [QOS_1, QOS_2] {
        let Scene { mut cluster, slow, .. } = flood(qos, 3600);
        cluster.advance(millis(500));
        assert!(cluster.gauges()[Gauge::QueuedBytes] <= LIMIT);
        cluster[slow].is_deaf = false;
        assert_eq!(payloads(&mut cluster, slow), numbers(FLOOD_COUNT));
    }
}

/// Many publishers on another shard send far more than the limit before any can be paused.
fn stampede(qos: QoS, is_deaf: bool) -> (Cluster, SocketId) {
    let mut cluster = cluster_with(|settings| settings.max_client_queue_size = ByteSize(LIMIT));
    let reader = client(&mut cluster, 1, "reader");
    cluster.subscribe(reader, "t", qos);
    let publishers = Vec::from_iter((0..5).map(|n| client(&mut cluster, 2, &format!("p{n}-"))));
    cluster[reader].is_deaf = is_deaf;
    for number in 0..FLOOD_COUNT {
        cluster.publish(publishers[number * 5 / FLOOD_COUNT], numbered(number).at(qos));
    }
    cluster.settle();
    (cluster, reader)
}

#[test]
fn a_prompt_reader_loses_nothing_that_was_on_its_way_from_another_shard() {
    for qos in [QOS_0, QOS_1] {
        let (mut cluster, reader) = stampede(qos, false);
        assert_eq!(payloads(&mut cluster, reader), numbers(FLOOD_COUNT));
    }
}

#[test]
fn what_a_stopped_reader_was_given_past_its_limit_goes_when_its_grace_ends() {
    for (qos, counter) in [(QOS_0, Counter::DroppedQueueFull), (QOS_1, Counter::SlowReadersClosed)]
    {
        let (mut cluster, _) = stampede(qos, true);
        cluster.advance(millis(499));
        assert_eq!(cluster.counters()[counter], 0);
        cluster.advance(millis(1));
        assert!(cluster.counters()[counter] > 0 && cluster.gauges()[Gauge::QueuedBytes] <= LIMIT);
    }
}

#[test]
fn expired_messages_hold_no_place_in_a_queue_in_memory() {
    let mut cluster = cluster_with(|settings| settings.max_client_queue_size = ByteSize(LIMIT));
    let reader = login(&cluster, 1, "reader").with(PropertyId::ReceiveMaximum, 1);
    let reader = subscriber(&mut cluster, &reader, "t", QOS_1);
    let publisher = client(&mut cluster, 1, "publisher");
    // The first is in flight, and the second keeps the others from the front of the queue.
    (0..2).for_each(|number| cluster.publish(publisher, numbered(number).at(QOS_1)));
    for _ in 0..3 {
        let brief = numbered(9).at(QOS_1).with(PropertyId::MessageExpiryInterval, 1);
        (0..40).for_each(|_| cluster.publish(publisher, brief.clone()));
        cluster.advance(millis(2000));
    }
    assert_eq!(payloads(&mut cluster, reader), numbers(2));
    assert_eq!(cluster.counters()[Counter::SlowReadersClosed], 0);
}

#[test]
fn expired_messages_hold_no_place_under_a_cap_on_a_stored_queue() {
    for restarts in [false, true] {
        let mut cluster = cluster_with(|settings| settings.max_mqueue_len = Some(3));
        let sleeper = login(&cluster, 1, "sleeper").lasting(3600);
        let socket = subscriber(&mut cluster, &sleeper, "t", QOS_1);
        leave(&mut cluster, socket);
        let publisher = client(&mut cluster, 2, "publisher");
        let brief = numbered(9).with(PropertyId::MessageExpiryInterval, 2);
        for post in [numbered(0), brief.clone(), brief] {
            cluster.publish(publisher, post.at(QOS_1));
        }
        cluster.advance(millis(1000));
        if restarts {
            restart(&mut cluster, Duration::ZERO);
        }
        cluster.advance(millis(1000));
        let publisher = client(&mut cluster, 2, "publisher");
        (1..5).for_each(|number| cluster.publish(publisher, numbered(number).at(QOS_1)));
        cluster.settle();
        let socket = cluster.join(&sleeper);
        assert_eq!(payloads(&mut cluster, socket), numbers(3));
        assert_eq!(cluster.counters()[Counter::DroppedQueueFull], 2);
    }
}

#[test]
fn readers_that_stopped_stay_within_the_total_limit_and_starve_no_one() {
    const TOTAL: u64 = 4 << 20;
    let mut cluster = cluster_with(|settings| {
        settings.max_total_queue_size = ByteSize(TOTAL);
        settings.slow_reader_grace = Period::seconds(0);
    });
    let (publisher, quick) =
        (client(&mut cluster, 2, "publisher"), client(&mut cluster, 1, "quick"));
    cluster.subscribe(quick, "t", QOS_0);
    for index in 0..8 {
        let slow = client(&mut cluster, 1, &format!("slow{index}-"));
        cluster.subscribe(slow, &format!("own/{index}"), QOS_0);
        cluster[slow].is_deaf = true;
    }
    for number in 0..FLOOD_COUNT {
        for index in 0..8 {
            cluster.publish(publisher, Post { topic: format!("own/{index}"), ..numbered(number) });
        }
        cluster.publish(publisher, numbered(number));
        assert_eq!(payloads(&mut cluster, quick), [number.to_string()]);
        assert!(cluster.gauges()[Gauge::QueuedBytes] <= TOTAL / 4);
    }
}

#[test]
fn a_cap_on_a_stored_queue_drops_the_newer_messages() {
    let mut cluster = cluster_with(|settings| settings.max_mqueue_len = Some(3));
    let sleeper = login(&cluster, 1, "sleeper").lasting(3600);
    let socket = subscriber(&mut cluster, &sleeper, "t", QOS_1);
    leave(&mut cluster, socket);
    let publisher = client(&mut cluster, 2, "publisher");
    (0..5).for_each(|number| cluster.publish(publisher, numbered(number).at(QOS_1)));
    cluster.settle();
    let socket = cluster.join(&sleeper);
    assert_eq!(payloads(&mut cluster, socket), numbers(3));
    assert_eq!(cluster.counters()[Counter::DroppedQueueFull], 2);
}

#[test]
fn a_full_store_refuses_only_what_would_add_to_it_and_recovers() {
    let mut cluster = cluster();
    let stored = login(&cluster, 1, "stored").lasting(3600);
    let stored = subscriber(&mut cluster, &stored, "t", QOS_1);
    let (new, old) =
        (client(&mut cluster, 2, "new"), cluster.join(&mqtt3(login(&cluster, 3, "old"))));
    cluster.disk.set_full(true);
    cluster.settle();
    let mut answer_to = |socket, post| {
        cluster.publish(socket, Post { id: Some(PacketId::FIRST), ..post });
        cluster.read(socket)
    };
    let ack = |code| [Seen::Ack(AckKind::PubAck, PacketId::FIRST, code)];
    let post = |topic| Post::new(topic, "refused").at(QOS_1);
    assert_eq!(answer_to(new, post("t")), ack(ReasonCode::QUOTA_EXCEEDED));
    assert_eq!(answer_to(new, post("other").retained()), ack(ReasonCode::QUOTA_EXCEEDED));
    assert_eq!(answer_to(new, post("other")), ack(ReasonCode::NO_MATCHING_SUBSCRIBERS));
    assert_eq!(answer_to(old, post("t")), [Seen::Closed]);
    let refused = cluster.connect(&login(&cluster, 2, "another").lasting(60));
    assert!(matches!(
        cluster.read(refused)[0],
        Seen::ConnAck { code: ReasonCode::QUOTA_EXCEEDED, .. }
    ));

    cluster.publish(new, Post::new("t", "unstored"));
    cluster.disk.set_full(false);
    cluster.settle();
    cluster.publish(new, Post::new("t", "stored").at(QOS_1));
    assert_eq!(payloads(&mut cluster, stored), ["unstored", "stored"]);
}

#[test]
fn past_the_receive_maximum_mqtt_5_is_closed_and_mqtt_3_is_slowed() {
    let mut cluster = cluster_with(|settings| settings.receive_maximum = NonZeroU16::MIN);
    let stored = login(&cluster, 1, "stored").lasting(3600);
    subscriber(&mut cluster, &stored, "t", QOS_1);
    let (new, old) =
        (client(&mut cluster, 2, "new"), cluster.join(&mqtt3(login(&cluster, 3, "old"))));
    for number in 0..10 {
        for socket in [new, old] {
            cluster.publish(socket, numbered(number).at(QOS_1));
        }
    }
    assert_eq!(
        cluster.read(new),
        [Seen::Disconnect(ReasonCode::RECEIVE_MAXIMUM_EXCEEDED), Seen::Closed]
    );
    assert_eq!(cluster.read(old).len(), 10);
}

#[test]
fn a_message_above_the_readers_maximum_packet_size_is_dropped_for_it_and_counted() {
    let mut cluster = cluster();
    let small = login(&cluster, 1, "small").with(PropertyId::MaximumPacketSize, 100);
    let small = subscriber(&mut cluster, &small, "t", QOS_0);
    // Six bytes go to the headers.
    for len in [95, 94] {
        cluster.publish(small, Post::new("t", format!("{len:<len$}")));
    }
    assert_eq!(payloads(&mut cluster, small), ["94"]);
    assert_eq!(cluster.counters()[Counter::DroppedTooLarge], 1);
}

#[test]
fn packet_ids_wrap_around_and_wait_for_one_that_is_still_in_use() {
    const IDS: usize = 1 << 15;
    for expiry_seconds in [0, 3600] {
        let mut cluster = cluster();
        let reader = login(&cluster, 1, "reader").lasting(expiry_seconds);
        let reader = subscriber(&mut cluster, &reader, "t", QOS_1);
        let publisher = cluster.join(&mqtt3(login(&cluster, 1, "publisher")));
        cluster.publish(publisher, Post::new("t", "oldest").at(QOS_1));
        let oldest = only_post(&mut cluster, reader).id.expect("QoS 1 has an id");
        for number in 0..IDS + 10 {
            cluster.publish(publisher, Post::new("t", number.to_string()).at(QOS_1));
        }
        let mut posts = cluster.drain(reader);
        assert_eq!(posts.len(), IDS - 1);
        assert!(posts.iter().all(|post| post.id != Some(oldest)));
        cluster.acknowledge(reader, AckKind::PubAck, oldest);
        posts.extend(cluster.drain(reader));
        assert!(posts.into_iter().map(|post| post.payload).eq(numbers(IDS + 10)));
    }
}

#[test]
fn a_flood_of_subscribes_does_not_queue_a_page_of_retained_messages_each() {
    for shard in [0, 1] {
        let mut cluster = cluster_with(|settings| settings.max_client_queue_size = ByteSize(LIMIT));
        let (publisher, reader) =
            (client(&mut cluster, 0, "publisher"), client(&mut cluster, shard, "reader"));
        for number in 0..4 {
            cluster.publish(
                publisher,
                Post { topic: format!("t/{number}"), ..numbered(number) }.retained(),
            );
        }
        cluster.settle();
        cluster[reader].is_deaf = true;
        for _ in 0..100 {
            (0..10).for_each(|_| cluster.send_subscribe(reader, "t/#", QOS_0.into()));
            cluster.settle();
        }
        assert!(cluster.gauges()[Gauge::QueuedBytes] < 3 * LIMIT, "on shard {shard}");
        cluster[reader].is_deaf = false;
        assert!(payloads(&mut cluster, reader).ends_with(&numbers(4)), "the last one is served");
    }
}
