//! What the shards decide about a sync request. The caller is on shard 3, the device on shard 1.

use std::sync::Arc;

use ringmq_codec::{Ack, AckKind, Packet, PropertyId, ReasonCode};
use ringmq_model::{
    ByteSize, Call, CallId, Gauge, Mqtt3Responder, Outcome, Period, Progress, ShardId, Switch,
    SyncRequest, Undeliverable,
};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(10);
const GRACE: Duration = Duration::from_secs(5);

/// Its id is also its payload.
fn request(id: &str, qos: QoS) -> SyncRequest {
    let post = Post::new("ask", id).at(qos).with_text(PropertyId::ResponseTopic, "answer");
    SyncRequest {
        message: post.with_text(PropertyId::CorrelationData, id).to_message(),
        client_id: None,
        wait_for_subscriber: false,
        timeout: TIMEOUT,
        reply_size_max: 100,
        late_reply_grace: GRACE,
        mqtt3_responder: Mqtt3Responder::Receiver,
    }
}

fn ask(cluster: &mut Cluster, request: SyncRequest) -> CallId {
    let call = cluster.call(ShardId(3), Call::Request(Arc::new(request)));
    cluster.settle();
    call
}

fn outcome_of(cluster: &mut Cluster, request: SyncRequest) -> Option<Outcome> {
    let call = ask(cluster, request);
    cluster.outcome(call).cloned()
}

fn answer(id: &str, payload: &str) -> Post {
    Post::new("answer", payload).with_text(PropertyId::CorrelationData, id)
}

fn reply_to(cluster: &mut Cluster, call: CallId) -> Option<String> {
    cluster.settle();
    cluster.outcome(call).map(|outcome| match outcome {
        Outcome::Reply(reply) => String::from_utf8_lossy(reply.view().payload).into(),
        other => panic!("expected a reply, got {other:?}"),
    })
}

fn with_device(make: impl FnOnce(Login) -> Login) -> (Cluster, Login, SocketId) {
    let mut cluster = cluster();
    let login = make(login(&cluster, 1, "device"));
    let device = subscriber(&mut cluster, &login, "ask", QOS_2);
    (cluster, login, device)
}

#[test]
fn wildcards_expressions_and_offline_sessions_neither_receive_nor_conflict() {
    let mut cluster =
        cluster_with(|settings| settings.subscription_message_filter = Switch::Enable);
    let sleeper = login(&cluster, 0, "sleeper").lasting(60);
    let socket = subscriber(&mut cluster, &sleeper, "ask", QOS_1);
    leave(&mut cluster, socket);
    let bystander = client(&mut cluster, 2, "bystander");
    for filter in ["#", "ask?k=1", "$share/g/#"] {
        cluster.subscribe(bystander, filter, QOS_1);
    }
    assert_eq!(outcome_of(&mut cluster, request("1", QOS_1)), Some(Outcome::NoSubscribers));

    let device = client(&mut cluster, 1, "device");
    cluster.subscribe(device, "ask", QOS_1);
    assert_eq!(outcome_of(&mut cluster, request("2", QOS_1)), None);
    assert_eq!(payloads(&mut cluster, device), ["2"]);
    for socket in [bystander, cluster.join(&sleeper)] {
        assert_eq!(payloads(&mut cluster, socket), NOTHING);
    }
}

#[test]
fn a_second_exact_subscriber_or_a_shared_one_is_a_conflict() {
    for (shard, filter) in [(1, "ask"), (2, "ask"), (2, "$share/g/ask")] {
        let (mut cluster, _, device) = with_device(|login| login);
        let rival = client(&mut cluster, shard, "rival");
        cluster.subscribe(rival, filter, QOS_0);
        assert_eq!(outcome_of(&mut cluster, request("1", QOS_0)), Some(Outcome::Conflict));
        assert_eq!([device, rival].map(|socket| cluster.read(socket)), [[], []]);
    }
}

#[test]
fn any_client_may_reply_with_the_correlation_data_and_subscribers_still_get_the_reply() {
    let (mut cluster, _, device) = with_device(|login| login);
    let other = client(&mut cluster, 2, "other");
    cluster.subscribe(other, "answer", QOS_0);
    let call = ask(&mut cluster, request("1", QOS_0));
    cluster.publish(device, Post::new("answer", "bare"));
    cluster.publish(device, answer("2", "foreign"));
    assert_eq!(reply_to(&mut cluster, call), None);
    cluster.publish(other, answer("1", "right"));
    assert_eq!(reply_to(&mut cluster, call).as_deref(), Some("right"));
    assert_eq!(payloads(&mut cluster, other), ["bare", "foreign", "right"]);
}

#[test]
fn a_request_is_sent_only_once_every_shard_watches_for_its_reply() {
    let (mut cluster, _, device) = with_device(|login| login);
    cluster.stall(ShardId(2), true);
    ask(&mut cluster, request("1", QOS_0));
    assert_eq!(payloads(&mut cluster, device), NOTHING);
    cluster.release_all();
    assert_eq!(payloads(&mut cluster, device), ["1"]);
}

#[test]
fn with_equal_ids_a_devices_reply_completes_its_own_oldest_request() {
    let (mut cluster, _, device) = with_device(|login| login);
    let other = login(&cluster, 2, "other");
    subscriber(&mut cluster, &other, "elsewhere", QOS_0);
    let message = Post { topic: "elsewhere".into(), ..answer("1", "") };
    let message = message.with_text(PropertyId::ResponseTopic, "answer").to_message();
    let foreign = ask(&mut cluster, SyncRequest { message, ..request("1", QOS_0) });
    let [older, newer] = [(); 2].map(|()| ask(&mut cluster, request("1", QOS_0)));
    cluster.publish(device, answer("1", "x"));
    let replies = [foreign, older, newer].map(|call| reply_to(&mut cluster, call));
    assert_eq!(replies, [None, Some("x".into()), None]);
}

#[test]
fn only_the_receiver_answers_in_mqtt_3_unless_any_may() {
    for (mqtt3_responder, expected) in
        [(Mqtt3Responder::Receiver, "own"), (Mqtt3Responder::Any, "other")]
    {
        let (mut cluster, _, device) = with_device(mqtt3);
        let other = cluster.join(&mqtt3(login(&cluster, 2, "other")));
        let call = ask(&mut cluster, SyncRequest { mqtt3_responder, ..request("1", QOS_0) });
        cluster.publish(other, Post::new("answer", "other"));
        cluster.settle();
        cluster.publish(device, Post::new("answer", "own"));
        assert_eq!(reply_to(&mut cluster, call).as_deref(), Some(expected));
    }
}

#[test]
fn a_late_mqtt_3_reply_is_discarded_and_the_next_request_waits_for_it_or_for_the_grace() {
    for replies_late in [true, false] {
        let (mut cluster, _, device) = with_device(mqtt3);
        ask(&mut cluster, request("1", QOS_0));
        cluster.advance(TIMEOUT);
        let next = ask(&mut cluster, request("2", QOS_0));
        cluster.advance(GRACE - millis(1));
        assert_eq!(payloads(&mut cluster, device), ["1"]);
        if replies_late {
            cluster.publish(device, Post::new("answer", "late"));
        } else {
            cluster.advance(millis(1));
        }
        assert_eq!(payloads(&mut cluster, device), ["2"]);
        cluster.publish(device, Post::new("answer", "own"));
        assert_eq!(reply_to(&mut cluster, next).as_deref(), Some("own"));
    }
}

#[test]
fn an_mqtt_3_reply_that_is_resent_does_not_answer_the_next_request() {
    let (mut cluster, login, device) = with_device(|login| mqtt3(login.lasting(60)));
    ask(&mut cluster, request("1", QOS_0));
    let reply = Post::new("answer", "first").at(QOS_1);
    cluster.publish(device, reply.clone());
    leave(&mut cluster, device);
    let device = cluster.join(&login);
    let next = ask(&mut cluster, request("2", QOS_0));
    cluster.publish(device, Post { dup: true, ..reply });
    cluster.publish(device, Post::new("answer", "second"));
    assert_eq!(reply_to(&mut cluster, next).as_deref(), Some("second"));
}

#[test]
fn a_reply_that_is_still_held_when_its_device_reconnects_reaches_the_caller() {
    let (mut cluster, login, device) = with_device(|login| login);
    let call = ask(&mut cluster, request("1", QOS_0));
    cluster.stall(ShardId::RETAINED_SHARD, true);
    cluster.publish(device, Post::new("state", "busy").retained());
    cluster.publish(device, answer("1", "held"));
    assert_eq!(reply_to(&mut cluster, call), None);
    cluster.join(&login);
    cluster.release_all();
    assert_eq!(reply_to(&mut cluster, call).as_deref(), Some("held"));
}

#[test]
fn a_timeout_comes_at_the_deadline_and_tells_how_far_the_request_got() {
    let (mut cluster, _, device) = with_device(|login| login.with(PropertyId::ReceiveMaximum, 1));
    let acknowledged = ask(&mut cluster, request("1", QOS_1));
    cluster.drain(device);
    let [sent, unsent] = ["2", "3"].map(|id| ask(&mut cluster, request(id, QOS_1)));
    cluster.advance(TIMEOUT - millis(1));
    assert!([acknowledged, sent, unsent].iter().all(|&call| cluster.is_open(call)));
    cluster.advance(millis(1));
    for (call, progress) in [
        (acknowledged, Progress::Acknowledged),
        (sent, Progress::Sent),
        (unsent, Progress::NotSent),
    ] {
        assert_eq!(cluster.outcome(call), Some(&Outcome::Timeout(progress)));
    }
    assert_eq!(payloads(&mut cluster, device), ["2"]);
    assert_eq!(cluster.gauges()[Gauge::PendingResponses], 0);
}

#[test]
fn a_request_that_reaches_its_shard_after_the_deadline_is_not_sent() {
    let (mut cluster, _, device) = with_device(mqtt3);
    cluster.stall(ShardId(1), true);
    let call = ask(&mut cluster, request("1", QOS_0));
    cluster.advance(TIMEOUT);
    cluster.release_all();
    assert_eq!(payloads(&mut cluster, device), NOTHING);
    assert_eq!(cluster.outcome(call), Some(&Outcome::Timeout(Progress::NotSent)));
}

#[test]
fn on_resume_a_request_is_resent_only_while_its_caller_waits() {
    let (mut cluster, login, device) = with_device(|login| login.lasting(60));
    ask(&mut cluster, SyncRequest { timeout: millis(1), ..request("expired", QOS_1) });
    let abandoned = ask(&mut cluster, request("abandoned", QOS_1));
    ask(&mut cluster, request("awaited", QOS_1));
    cluster.hang_up_call(abandoned);
    cluster.advance(millis(1));
    assert_eq!(cluster.gauges()[Gauge::PendingResponses], 1);
    leave(&mut cluster, device);
    let device = cluster.join(&login);
    assert_eq!(payloads(&mut cluster, device), ["awaited"]);
    assert_eq!(cluster.outcome(abandoned), None);
}

#[test]
fn on_resume_an_unfinished_qos_2_request_is_released() {
    let (mut cluster, login, device) = with_device(|login| login.lasting(60));
    ask(&mut cluster, request("1", QOS_2));
    let id = only_post(&mut cluster, device).id.expect("QoS 2 has an id");
    let device = cluster.join(&login);
    assert_eq!(cluster.read(device), [Seen::Ack(AckKind::PubRel, id, ReasonCode::SUCCESS)]);
}

#[test]
fn after_a_power_cut_an_unfinished_qos_2_request_is_released() {
    let (mut cluster, login, device) = with_device(|login| login.lasting(60));
    ask(&mut cluster, request("1", QOS_2));
    let id = only_post(&mut cluster, device).id.expect("QoS 2 has an id");
    cluster.restart(default_setup(4).topology, 0, millis(100));
    let device = cluster.join(&login);
    assert_eq!(cluster.read(device), [Seen::Ack(AckKind::PubRel, id, ReasonCode::SUCCESS)]);
}

#[test]
fn a_device_that_cannot_take_a_request_makes_it_undeliverable() {
    let undeliverable = |why| Some(Outcome::Undeliverable(why));
    let (mut cluster, _, device) = with_device(|login| {
        login.with(PropertyId::MaximumPacketSize, 100).with(PropertyId::ReceiveMaximum, 1)
    });
    let large = request(&"x".repeat(100), QOS_0);
    assert_eq!(outcome_of(&mut cluster, large), undeliverable(Undeliverable::PacketTooLarge));

    let rejected = ask(&mut cluster, request("1", QOS_1));
    let id = only_post(&mut cluster, device).id.expect("QoS 1 has an id");
    cluster
        .send(device, &Packet::Ack(Ack::new(AckKind::PubAck, id, ReasonCode::UNSPECIFIED_ERROR)));
    let [_, unsent] = ["2", "3"].map(|id| ask(&mut cluster, request(id, QOS_1)));
    leave(&mut cluster, device);
    assert_eq!(cluster.outcome(rejected).cloned(), undeliverable(Undeliverable::Rejected));
    assert_eq!(cluster.outcome(unsent).cloned(), undeliverable(Undeliverable::Left));
}

#[test]
fn a_full_queue_makes_a_request_undeliverable() {
    let mut cluster = cluster_with(|settings| {
        settings.max_client_queue_size = ByteSize(4000);
        settings.slow_reader_grace = Period::seconds(0);
    });
    let device = client(&mut cluster, 1, "device");
    cluster.subscribe(device, "ask", QOS_0);
    cluster[device].is_deaf = true;
    (0..100).for_each(|_| cluster.publish(device, Post::new("ask", "x".repeat(100))));
    cluster.settle();
    let outcome = outcome_of(&mut cluster, request(&"x".repeat(100), QOS_0));
    assert_eq!(outcome, Some(Outcome::Undeliverable(Undeliverable::QueueFull)));
}

#[test]
fn an_oversize_reply_and_a_stop_end_a_request() {
    let (mut cluster, _, device) = with_device(|login| login);
    let [oversize, waiting] = ["1", "2"].map(|id| ask(&mut cluster, request(id, QOS_0)));
    cluster.publish(device, answer("1", &"x".repeat(101)));
    cluster.settle();
    cluster.stop();
    assert_eq!(cluster.outcome(oversize), Some(&Outcome::ReplyTooLarge));
    assert_eq!(cluster.outcome(waiting), Some(&Outcome::Stopping));
    assert_eq!(outcome_of(&mut cluster, request("3", QOS_0)), Some(Outcome::Stopping));
}

#[test]
fn a_named_client_is_reached_through_a_wildcard_and_alone_may_reply() {
    let (mut cluster, _, rival) = with_device(|login| login);
    let named = login(&cluster, 2, "named");
    let device = subscriber(&mut cluster, &named, "+", QOS_0);
    let client_id = Some(named.client_id.into());
    let call = ask(&mut cluster, SyncRequest { client_id, ..request("1", QOS_0) });
    assert_eq!(payloads(&mut cluster, device), ["1"]);
    assert_eq!(payloads(&mut cluster, rival), NOTHING);
    cluster.publish(rival, answer("1", "rival"));
    assert_eq!(reply_to(&mut cluster, call), None);
    cluster.publish(device, answer("1", "own"));
    assert_eq!(reply_to(&mut cluster, call).as_deref(), Some("own"));
}

#[test]
fn a_request_can_wait_for_its_device_to_subscribe_or_to_resume() {
    let mut cluster = cluster();
    let patient = |id| SyncRequest { wait_for_subscriber: true, ..request(id, QOS_0) };
    let too_early = ask(&mut cluster, patient("1"));
    cluster.advance(TIMEOUT);
    assert_eq!(cluster.outcome(too_early), Some(&Outcome::Timeout(Progress::NotSent)));

    ask(&mut cluster, patient("2"));
    let sleeper = login(&cluster, 1, "device").lasting(60);
    let device = subscriber(&mut cluster, &sleeper, "ask", QOS_0);
    assert_eq!(payloads(&mut cluster, device), ["2"]);
    leave(&mut cluster, device);
    ask(&mut cluster, patient("3"));
    let device = cluster.join(&sleeper);
    assert_eq!(payloads(&mut cluster, device), ["3"]);
}
