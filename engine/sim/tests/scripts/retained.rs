//! Retained messages on many shards.

use ringmq_model::{Counter, Gauge};

use super::*;

fn retained(topic: &str, payload: impl Into<String>) -> Publication {
    Publication::new(topic, payload).retained()
}

/// A topic under `t/` whose home is `shard`.
fn topic_on(machine: &Machine, shard: u8) -> String {
    let topology = &machine.setup().topology;
    let mut topics = (0..).map(|number| format!("t/{number}"));
    topics.find(|it| topology.home_of_topic(it.as_bytes()) == ShardId(shard)).unwrap()
}

#[test]
fn one_publishers_topics_are_spread_over_the_shards_and_all_replayed() {
    let mut machine = Machine::new(default_setup(16));
    let publisher = client(&mut machine, 0, "publisher");
    for number in numbers(4000) {
        machine
            .publish(publisher, retained(&format!("t/{number}/state"), format!("{number:<500}")));
    }
    machine.settle();
    assert!(machine.shard_ids().all(|shard| machine[shard].gauges()[Gauge::Retained] < 2 * 250));
    for filter in ["t/#", "t/+/state"] {
        let reader = login(&machine, 5, filter);
        let reader = subscriber(&mut machine, &reader, filter, QOS_0);
        let mut got = payloads(&mut machine, reader);
        got.sort_by_key(|it| it.parse::<usize>().unwrap());
        assert_eq!(got, numbers(4000));
    }
}

#[test]
fn a_publisher_that_alternates_retained_and_plain_messages_never_waits() {
    let mut machine = machine();
    let publisher = client(&mut machine, 1, "publisher");
    let readers = [1, 2].map(|shard| {
        let reader = login(&machine, shard, "reader");
        subscriber(&mut machine, &reader, "t/#", QOS_0)
    });
    for (index, number) in numbers(100).into_iter().enumerate() {
        let publish = Publication::new(format!("t/{number}"), number);
        machine.publish(publisher, Publication { retain: index % 2 == 0, ..publish });
    }
    one_turn(&mut machine, 1);
    assert_eq!(machine.counters()[Counter::Qos0Received], 100);
    readers.into_iter().for_each(|it| assert_eq!(payloads(&mut machine, it), numbers(100)));
}

#[test]
fn all_subscribers_end_on_the_value_that_is_kept_when_two_publishers_race() {
    let mut machine = machine();
    let topic = topic_on(&machine, 0);
    let readers = [0, 1, 2, 3].map(|shard| {
        let reader = login(&machine, shard, "reader");
        subscriber(&mut machine, &reader, &topic, QOS_0)
    });
    let publishers = [1, 2].map(|shard| (shard, client(&mut machine, shard, "publisher")));
    machine.hold_link(ShardId(1), ShardId(3), true);
    for (shard, publisher) in publishers {
        machine.publish(publisher, retained(&topic, format!("from {shard}")));
        machine.begin_turn(ShardId(shard));
        machine.feed_regardless(publisher);
        machine.finish_turn(ShardId(shard));
    }
    machine.settle();
    machine.release_all();
    readers.into_iter().for_each(|it| assert_eq!(payloads(&mut machine, it), ["from 1", "from 2"]));
    let kept = machine[ShardId(0)].retained().get(topic.as_bytes()).unwrap();
    assert_eq!(kept.message.view().payload, b"from 2");
}

#[test]
fn a_page_that_was_read_before_an_update_does_not_undo_it() {
    for (update, expected) in [("new", &["new", "new"][..]), ("", &[""])] {
        let mut machine = machine();
        let topic = topic_on(&machine, 0);
        let publisher = client(&mut machine, 1, "publisher");
        machine.publish(publisher, retained(&topic, "old"));
        let (first, reader) = (login(&machine, 2, "first"), client(&mut machine, 2, "reader"));
        subscriber(&mut machine, &first, &topic, QOS_0);
        machine.send_subscribe(reader, &topic, QOS_0.into());
        one_turn(&mut machine, 2);

        let request = machine.inputs(ShardId(0));
        machine.begin_turn(ShardId(0));
        request.into_iter().for_each(|input| machine.feed(ShardId(0), input));
        machine.publish(publisher, retained(&topic, update));
        one_turn(&mut machine, 1);
        machine.finish_turn(ShardId(0));
        assert_eq!(payloads(&mut machine, reader), expected);
    }
}

#[test]
fn an_update_from_before_a_shard_knew_of_the_subscription_is_in_its_replay() {
    let mut machine = machine();
    let topic = topic_on(&machine, 0);
    let (publisher, reader) =
        (client(&mut machine, 1, "publisher"), client(&mut machine, 2, "reader"));
    machine.publish(publisher, retained(&topic, "old"));
    machine.hold_link(ShardId(2), ShardId(1), true);
    machine.send_subscribe(reader, &topic, QOS_0.into());
    machine.settle();
    machine.publish(publisher, retained(&topic, "new"));
    machine.settle();
    machine.release_all();
    assert_eq!(payloads(&mut machine, reader), ["new"]);
}
