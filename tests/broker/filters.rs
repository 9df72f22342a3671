//! Subscription filters, with subscribers and publishers spread over four shards.

use ringmq_codec::{QoS, ReasonCode, Version};

use crate::protocol::subscription_identifiers;
use crate::shared::{members, shares};
use crate::support::{Broker, Client, Message, assert_contains, park};

fn filtering_broker() -> Broker {
    Broker::launcher().set("mqtt.subscription_message_filter=enable").start()
}

/// A message whose payload is `properties`, which read `key:value,key:value`.
fn tagged(topic: &str, properties: &str) -> Message {
    let pairs = properties.split(',').filter_map(|pair| pair.split_once(':'));
    pairs.fold(Message::new(topic, properties), |message, (key, value)| {
        message.user_property(key, value)
    })
}

/// Publishes each of `messages` to `t`, and gives those that reach `subscriber`.
fn delivered(broker: &Broker, subscriber: &mut Client, messages: &[&str]) -> Vec<String> {
    subscriber.subscribe("end");
    let mut publisher = broker.connect("publisher");
    messages.iter().for_each(|properties| publisher.publish(tagged("t", properties)));
    publisher.publish(Message::new("end", "end"));
    subscriber.receive_until_end()
}

/// Each case is an expression, the messages that it lets through and those that it holds back.
fn assert_judgements(cases: &[(&str, &[&str], &[&str])]) {
    let broker = filtering_broker();
    for (expression, passing, failing) in cases {
        let mut subscriber = broker.connect(expression);
        subscriber.subscribe(&format!("t?{expression}"));
        let got = delivered(&broker, &mut subscriber, &[*failing, *passing].concat());
        assert_eq!(got, *passing, "{expression}");
    }
}

#[test]
fn each_subscription_is_judged_on_its_own() {
    let broker = filtering_broker();
    let mut subscribers: Vec<_> = [
        "",
        "?location=roomA",
        "?location=roomA&unit=celsius",
        "?location=roomB",
        "?location=roomA&unit=fahrenheit",
    ]
    .iter()
    .flat_map(|expression| members(&broker, 1, &format!("sensor/+/temperature{expression}")))
    .collect();
    let mut publisher = broker.connect("publisher");
    publisher.publish(tagged("sensor/1/temperature", "location:roomA,unit:celsius"));
    publisher.publish(tagged("sensor/1/humidity", "location:roomA,unit:celsius"));
    let counts: Vec<_> = shares(&mut publisher, &mut subscribers).iter().map(Vec::len).collect();
    assert_eq!(counts, [1, 1, 1, 0, 0]);
    assert_eq!(broker.metric("delivery.dropped.filter"), 2);
}

#[test]
fn text_is_compared_exactly_and_a_missing_key_fails() {
    assert_judgements(&[
        ("a=x", &["a:x", "b:1,a:x"], &["a:X", "A:x", "a:xx", "b:x", "none"]),
        ("a=x&b=y", &["a:x,b:y"], &["a:x", "b:y"]),
    ]);
}

#[test]
fn the_grammar_cuts_at_first_marks_and_trims_white_space() {
    assert_judgements(&[
        (" a = two words & n >= 1 ", &["a:two words,n:1"], &["a: two words ,n:1"]),
        ("token=YQ==", &["token:YQ=="], &["token:YQ"]),
        ("q=why?", &["q:why?"], &["q:why"]),
        ("a=\"x\"", &["a:\"x\""], &["a:x"]),
        ("path=a/#/+", &["path:a/#/+"], &["path:a/b/c"]),
    ]);
}

#[test]
fn ordering_operators_compare_finite_decimals() {
    assert_judgements(&[
        ("v>25", &["v:25.5", "v:1e3", "v:+26"], &["v:25", "v:9", "v:warm", "v:inf", "v:NaN", "v:"]),
        ("v>=-1.5", &["v:-1.5", "v:.5"], &["v:-2"]),
        ("v<.5", &["v:0.49", "v:-1e3"], &["v:0.5"]),
        ("v<=1e3", &["v:1000.0"], &["v:1000.1"]),
        ("v=25", &["v:25"], &["v:25.0"]),
    ]);
}

#[test]
fn any_value_of_a_repeated_key_satisfies_a_clause() {
    assert_judgements(&[("v>10&v<5", &["v:11,v:4"], &["v:11", "v:7"])]);
}

#[test]
fn a_malformed_expression_is_refused_alone_with_a_reason() {
    let broker = filtering_broker();
    let mut client = broker.connect("client");
    for (expression, fault) in [
        ("", "is empty"),
        ("a=1&", "clause 2 is empty"),
        ("=1", "empty key"),
        ("a=", "empty value"),
        ("a", "no operator"),
        ("a!=1", "!="),
        ("a==1", "=="),
        ("a=>1", "=>"),
        ("a=<1", "=<"),
        ("a<>1", "<>"),
        ("a>warm", "needs a number"),
    ] {
        let (bad, options) = (format!("t?{expression}"), QoS::AtLeastOnce.into());
        let codes = client.try_subscribe(&[(&bad, options), ("t?a=good", options)], None);
        assert_eq!(codes, [ReasonCode::TOPIC_FILTER_INVALID, ReasonCode(1)], "{expression}");
        assert_contains(&client.reason, fault);
    }
    assert_eq!(delivered(&broker, &mut client, &["a:1", "a:good"]), ["a:good"]);
}

#[test]
fn expressions_on_one_base_are_separate_subscriptions() {
    const ALL: [&str; 3] = ["a:1", "a:2", "a:3"];
    let broker = filtering_broker();
    let mut client = broker.connect("client");
    ["t?a=1", "t?a=2", "t?a=3"].iter().for_each(|filter| client.subscribe(filter));
    assert_eq!(delivered(&broker, &mut client, &ALL), ALL);
    assert_eq!(client.unsubscribe("t?a=2"), ReasonCode::SUCCESS);
    assert_eq!(delivered(&broker, &mut client, &ALL), ["a:1", "a:3"]);

    client.subscribe("t");
    assert_eq!(client.unsubscribe("t"), ReasonCode::SUCCESS);
    assert_eq!(delivered(&broker, &mut client, &ALL), ["a:1", "a:3"]);
    assert_eq!(client.unsubscribe("t"), ReasonCode::SUCCESS);
    assert!(delivered(&broker, &mut client, &ALL).is_empty());
}

#[test]
fn overlapping_expressions_give_one_copy_with_the_matching_identifiers() {
    let broker = filtering_broker();
    let mut client = broker.connect("client");
    client.try_subscribe(&[("t?a=1", QoS::AtMostOnce.into())], Some(1));
    client.try_subscribe(&[("+?b>0", QoS::AtLeastOnce.into())], Some(2));
    client.try_subscribe(&[("t?a=2", QoS::ExactlyOnce.into())], Some(3));
    broker.connect("publisher").publish(tagged("t", "a:1,b:1").qos(2));
    let message = client.receive();
    assert_eq!((message.qos, subscription_identifiers(&message)), (QoS::AtLeastOnce, vec![1, 2]));
    assert!(delivered(&broker, &mut client, &[]).is_empty());
}

#[test]
fn a_shared_groups_expression_is_judged_before_a_member_is_picked() {
    let broker = filtering_broker();
    let mut everyone = members(&broker, 3, "$share/g/t?x=1");
    everyone.extend(members(&broker, 3, "$share/g/t?x=2"));
    let mut publisher = broker.connect("publisher");
    (0..60).for_each(|n| publisher.publish(tagged("t", &format!("x:{}", n % 3))));
    let shares = shares(&mut publisher, &mut everyone);
    assert_eq!(shares[..3].concat(), ["x:1"; 20]);
    assert_eq!(shares[3..].concat(), ["x:2"; 20]);
}

#[test]
fn a_stored_expression_is_judged_before_queueing_also_after_a_restart() {
    let broker = filtering_broker();
    park(&broker.client("device").persistent(), "t?a=1");
    let broker = broker.crash().shards(3).start();
    let mut publisher = broker.connect("publisher");
    ["a:2", "a:1"].iter().for_each(|properties| publisher.publish(tagged("t", properties)));
    assert_eq!(broker.http().get("/api/v5/clients/device").json()["mqueue_len"], 1);
    assert_eq!(broker.client("device").persistent().connect().receive().text(), "a:1");
}

#[test]
fn retained_messages_at_subscribe_time_ignore_the_expression() {
    let broker = filtering_broker();
    broker.connect("retainer").publish(tagged("t", "a:2").retained());
    let mut client = broker.connect("client");
    client.subscribe("t?a=1");
    assert_eq!(client.receive().text(), "a:2");
    assert_eq!(delivered(&broker, &mut client, &["a:2", "a:1"]), ["a:1"]);
}

fn assert_literal(broker: &Broker, mut client: Client) {
    client.subscribe("t?a=1");
    broker.connect("literal publisher").publish(Message::new("t?a=1", "literal"));
    assert_eq!(delivered(broker, &mut client, &["a:1"]), ["literal"]);
}

#[test]
fn the_string_is_a_literal_filter_for_mqtt_3() {
    let broker = filtering_broker();
    assert_literal(&broker, broker.client("old").version(Version::V311).connect());
}

#[test]
fn with_the_feature_off_the_string_is_literal_and_one_hint_is_logged() {
    let broker = Broker::start();
    (0..12).for_each(|n| assert_literal(&broker, broker.connect(&format!("client{n}"))));
    assert_eq!(broker.log().matches("mqtt.subscription_message_filter").count(), 1);
}

#[test]
fn the_defaults_allow_32_clauses_and_10_000_subscriptions() {
    let broker = filtering_broker();
    let mut client = broker.connect("client");
    let clauses = |count| (0..count).map(|n| format!("k{n}=v")).collect::<Vec<_>>().join("&");
    assert!(client.subscription_code(&format!("t?{}", clauses(33))).is_error());
    assert_contains(&client.reason, "32 clauses");
    client.subscribe(&format!("t?{}", clauses(32)));

    let filters: Vec<_> = (1..10_000).map(|n| format!("t?id={n}")).collect();
    let filters: Vec<_> =
        filters.iter().map(|filter| (&**filter, QoS::AtMostOnce.into())).collect();
    assert_eq!(client.try_subscribe(&filters, None), [ReasonCode::SUCCESS; 9999]);
    assert_eq!(client.subscription_code("t?id=0"), ReasonCode::QUOTA_EXCEEDED);
    broker.connect("publisher").publish(tagged("t", "id:9999"));
    assert_eq!(client.receive().text(), "id:9999");
}
