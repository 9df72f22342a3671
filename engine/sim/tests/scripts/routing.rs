//! What leaves a shard, and what a shard knows of the others.

use ringmq_model::{Counter, Switch};

use super::*;

fn tagged(topic: &str, properties: &[(&str, &str)]) -> Publication {
    let mut publish = Publication::new(topic, "x");
    properties.iter().for_each(|(key, value)| _ = publish.properties.user_property(key, value));
    publish
}

#[test]
fn a_message_goes_only_to_the_shards_where_an_expression_passes() {
    let mut machine = cluster_with(|it| it.subscription_message_filter = Switch::Enable);
    let subscriptions = [
        (1, "t/+?room=A&floor=1"),
        (2, "t/a?room=A&value>25"),
        (3, "t/#?value<0"),
        (3, "t/#?value>99"),
    ];
    let readers = subscriptions.map(|(shard, filter)| {
        let reader = login(&machine, shard, filter);
        subscriber(&mut machine, &reader, filter, QOS_0)
    });
    let publisher = client(&mut machine, 0, "publisher");
    let cases: [(&[_], _); 6] = [
        (&[], [0, 0, 0, 0]),
        (&[("room", "A"), ("floor", "2"), ("value", "25")], [0, 0, 0, 0]),
        (&[("floor", "1"), ("room", "B"), ("room", "A")], [1, 0, 0, 0]),
        (&[("room", "A"), ("value", "26")], [0, 1, 0, 0]),
        (&[("room", "B"), ("value", "-1")], [0, 0, 1, 0]),
        (&[("room", "A"), ("floor", "1"), ("value", "100")], [1, 1, 0, 1]),
    ];
    for (properties, expected) in cases {
        let before = machine.counters();
        assert_eq!(
            code_for(&mut machine, publisher, tagged("t/a", properties)),
            ReasonCode::SUCCESS
        );
        assert_eq!(readers.map(|reader| machine.drain(reader).len()), expected);
        let [sent, held_back] = [Counter::LinkMessages, Counter::DroppedFilter]
            .map(|it| (machine.counters()[it] - before[it]) as usize);
        assert_eq!((sent, held_back), (expected.iter().sum(), 4 - sent), "{properties:?}");
    }
}

#[test]
fn a_message_with_thousands_of_properties_still_finds_its_subscriber_on_another_shard() {
    let mut machine = cluster_with(|it| it.subscription_message_filter = Switch::Enable);
    let reader = login(&machine, 1, "reader");
    let reader = subscriber(&mut machine, &reader, "t?k=1&k=2&k=4999", QOS_0);
    let publisher = client(&mut machine, 0, "publisher");
    let values = numbers(5000);
    machine.publish(publisher, tagged("t", &Vec::from_iter(values.iter().map(|it| ("k", &**it)))));
    assert_eq!(machine.drain(reader).len(), 1);
}

#[test]
fn a_topic_filter_is_routed_until_its_last_subscriber_on_a_shard_has_gone() {
    let mut machine = machine();
    let publisher = client(&mut machine, 0, "publisher");
    for filter in ["a/b/c", "a/+/c", "a/+/+", "+/b/#", "a/b/c/#"] {
        let readers = ["first", "second"].map(|name| {
            let reader = login(&machine, 1, name);
            subscriber(&mut machine, &reader, filter, QOS_0)
        });
        for reader in readers {
            let code = code_for(&mut machine, publisher, Publication::new("a/b/c", "x"));
            assert_eq!((code, machine.drain(reader).is_empty()), (ReasonCode::SUCCESS, false));
            leave(&mut machine, reader);
        }
        let code = code_for(&mut machine, publisher, Publication::new("a/b/c", "x"));
        assert_eq!(code, ReasonCode::NO_MATCHING_SUBSCRIBERS, "{filter}");
    }
}

#[test]
fn thousands_of_topic_filters_are_routed_through_their_coming_a_restart_and_their_going() {
    let mut machine = machine();
    let logins = [0, 1, 2].map(|shard| login(&machine, shard, "reader").lasting(60));
    let readers = logins.each_ref().map(|login| machine.join(login));
    for (number, &reader) in (0..9000).zip(readers.iter().cycle()) {
        machine.send_subscribe(reader, &format!("t/{number}/#"), QOS_0.into());
    }
    machine.settle();
    let count_routed = |machine: &mut Machine| {
        let publisher = client(machine, 1, "publisher");
        let before = machine.counters()[Counter::NoSubscribers];
        (0..9000)
            .for_each(|it| machine.publish(publisher, Publication::new(format!("t/{it}"), "")));
        machine.settle();
        9000 - (machine.counters()[Counter::NoSubscribers] - before)
    };
    assert_eq!(count_routed(&mut machine), 9000);
    restart(&mut machine, Duration::ZERO);
    for (login, left) in logins.iter().zip([9000, 6000, 3000]) {
        assert_eq!(count_routed(&mut machine), left);
        machine.join(&Login::new(&login.client_id));
    }
    assert_eq!(count_routed(&mut machine), 0);
}
