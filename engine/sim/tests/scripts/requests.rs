//! What the shards decide about a sync request. The caller is on shard 3, the device on shard 1.

use std::sync::Arc;

use ringmq_codec::{Ack, AckKind, Packet, PropertyId, ReasonCode};
use ringmq_model::{
    ByteSize, Call, CallId, Counter, Gauge, Mqtt3Responder, Outcome, Period, Progress, ShardId,
    Switch, SyncRequest, Undeliverable,
};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(10);
const GRACE: Duration = Duration::from_secs(5);

/// Its id is also its payload.
fn request(id: &str, qos: QoS) -> SyncRequest {
    let publish =
        Publication::new("ask", id).at(qos).with_text(PropertyId::ResponseTopic, "answer");
    SyncRequest {
        message: publish.with_text(PropertyId::CorrelationData, id).to_message(),
        client_id: None,
        wait_for_subscriber: false,
        timeout: TIMEOUT,
        reply_size_max: 100,
        late_reply_grace: GRACE,
        mqtt3_responder: Mqtt3Responder::Receiver,
    }
}

fn ask(machine: &mut Machine, request: SyncRequest) -> CallId {
    let call = machine.call(ShardId(3), Call::Request(Arc::new(request)));
    machine.settle();
    call
}

fn outcome_of(machine: &mut Machine, request: SyncRequest) -> Option<Outcome> {
    let call = ask(machine, request);
    machine.outcome(call).cloned()
}

fn answer(id: &str, payload: &str) -> Publication {
    Publication::new("answer", payload).with_text(PropertyId::CorrelationData, id)
}

fn reply_to(machine: &mut Machine, call: CallId) -> Option<String> {
    machine.settle();
    machine.outcome(call).map(|outcome| match outcome {
        Outcome::Reply(reply) => String::from_utf8_lossy(reply.view().payload).into(),
        other => panic!("expected a reply, got {other:?}"),
    })
}

fn with_device(make: impl FnOnce(Login) -> Login) -> (Machine, Login, SocketId) {
    let mut machine = machine();
    let login = make(login(&machine, 1, "device"));
    let device = subscriber(&mut machine, &login, "ask", QOS_2);
    (machine, login, device)
}

#[test]
fn wildcards_expressions_and_offline_sessions_neither_receive_nor_conflict() {
    let mut machine =
        cluster_with(|settings| settings.subscription_message_filter = Switch::Enable);
    let sleeper = login(&machine, 0, "sleeper").lasting(60);
    let socket = subscriber(&mut machine, &sleeper, "ask", QOS_1);
    leave(&mut machine, socket);
    let bystander = client(&mut machine, 2, "bystander");
    for filter in ["#", "ask?k=1", "$share/g/#"] {
        machine.subscribe(bystander, filter, QOS_1);
    }
    assert_eq!(outcome_of(&mut machine, request("1", QOS_1)), Some(Outcome::NoSubscribers));

    let device = client(&mut machine, 1, "device");
    machine.subscribe(device, "ask", QOS_1);
    assert_eq!(outcome_of(&mut machine, request("2", QOS_1)), None);
    assert_eq!(payloads(&mut machine, device), ["2"]);
    for socket in [bystander, machine.join(&sleeper)] {
        assert_eq!(payloads(&mut machine, socket), NOTHING);
    }
}

#[test]
fn a_second_exact_subscriber_or_a_shared_one_is_a_conflict() {
    for (shard, filter) in [(1, "ask"), (2, "ask"), (2, "$share/g/ask")] {
        let (mut machine, _, device) = with_device(|login| login);
        let rival = client(&mut machine, shard, "rival");
        machine.subscribe(rival, filter, QOS_0);
        assert_eq!(outcome_of(&mut machine, request("1", QOS_0)), Some(Outcome::Conflict));
        assert_eq!([device, rival].map(|socket| machine.read(socket)), [[], []]);
    }
}

#[test]
fn any_client_may_reply_with_the_correlation_data_and_subscribers_still_get_the_reply() {
    let (mut machine, _, device) = with_device(|login| login);
    let other = client(&mut machine, 2, "other");
    machine.subscribe(other, "answer", QOS_0);
    let call = ask(&mut machine, request("1", QOS_0));
    machine.publish(device, Publication::new("answer", "bare"));
    machine.publish(device, answer("2", "foreign"));
    assert_eq!(reply_to(&mut machine, call), None);
    machine.publish(other, answer("1", "right"));
    assert_eq!(reply_to(&mut machine, call).as_deref(), Some("right"));
    assert_eq!(payloads(&mut machine, other), ["bare", "foreign", "right"]);
}

#[test]
fn a_request_waits_only_for_the_shards_that_have_asked_to_be_told_of_it() {
    let (mut machine, _, device) = with_device(|login| login);
    let other = client(&mut machine, 2, "other");
    machine.stall(ShardId(2), true);
    let call = ask(&mut machine, request("1", QOS_0));
    assert_eq!(payloads(&mut machine, device), ["1"]);
    machine.release_all();
    machine.publish(other, answer("1", "before it was told"));
    assert_eq!(reply_to(&mut machine, call).as_deref(), Some("before it was told"));

    machine.stall(ShardId(2), true);
    let call = ask(&mut machine, request("2", QOS_0));
    assert_eq!(payloads(&mut machine, device), NOTHING);
    machine.release_all();
    assert_eq!(payloads(&mut machine, device), ["2"]);
    machine.publish(other, answer("2", "after"));
    assert_eq!(reply_to(&mut machine, call).as_deref(), Some("after"));

    machine.advance(Duration::from_secs(30));
    machine.stall(ShardId(2), true);
    ask(&mut machine, request("3", QOS_0));
    assert_eq!(payloads(&mut machine, device), ["3"]);
}

#[test]
fn a_request_that_its_device_answers_takes_two_batches_with_or_without_a_client_id() {
    for is_named in [false, true] {
        let (mut machine, login, device) = with_device(|login| login);
        let before = machine.counters()[Counter::LinkBatches];
        let client_id = is_named.then(|| login.client_id.into());
        let call = ask(&mut machine, SyncRequest { client_id, ..request("1", QOS_0) });
        machine.publish(device, answer("1", "here"));
        assert_eq!(reply_to(&mut machine, call).as_deref(), Some("here"));
        assert_eq!(machine.counters()[Counter::LinkBatches] - before, 2);
    }
}

#[test]
fn with_equal_ids_a_devices_reply_completes_its_own_oldest_request() {
    let (mut machine, _, device) = with_device(|login| login);
    let other = login(&machine, 2, "other");
    subscriber(&mut machine, &other, "elsewhere", QOS_0);
    let message = Publication { topic: "elsewhere".into(), ..answer("1", "") };
    let message = message.with_text(PropertyId::ResponseTopic, "answer").to_message();
    let foreign = ask(&mut machine, SyncRequest { message, ..request("1", QOS_0) });
    let [older, newer] = [(); 2].map(|()| ask(&mut machine, request("1", QOS_0)));
    machine.publish(device, answer("1", "x"));
    let replies = [foreign, older, newer].map(|call| reply_to(&mut machine, call));
    assert_eq!(replies, [None, Some("x".into()), None]);
}

#[test]
fn only_the_receiver_answers_in_mqtt_3_unless_any_may() {
    for (mqtt3_responder, expected) in
        [(Mqtt3Responder::Receiver, "own"), (Mqtt3Responder::Any, "other")]
    {
        let (mut machine, _, device) = with_device(mqtt3);
        let other = machine.join(&mqtt3(login(&machine, 2, "other")));
        let call = ask(&mut machine, SyncRequest { mqtt3_responder, ..request("1", QOS_0) });
        machine.publish(other, Publication::new("answer", "other"));
        machine.settle();
        machine.publish(device, Publication::new("answer", "own"));
        assert_eq!(reply_to(&mut machine, call).as_deref(), Some(expected));
    }
}

#[test]
fn a_late_mqtt_3_reply_is_discarded_and_the_next_request_waits_for_it_or_for_the_grace() {
    for replies_late in [true, false] {
        let (mut machine, _, device) = with_device(mqtt3);
        ask(&mut machine, request("1", QOS_0));
        machine.advance(TIMEOUT);
        let next = ask(&mut machine, request("2", QOS_0));
        machine.advance(GRACE - millis(1));
        assert_eq!(payloads(&mut machine, device), ["1"]);
        if replies_late {
            machine.publish(device, Publication::new("answer", "late"));
        } else {
            machine.advance(millis(1));
        }
        assert_eq!(payloads(&mut machine, device), ["2"]);
        machine.publish(device, Publication::new("answer", "own"));
        assert_eq!(reply_to(&mut machine, next).as_deref(), Some("own"));
    }
}

#[test]
fn an_mqtt_3_reply_that_is_resent_does_not_answer_the_next_request() {
    let (mut machine, login, device) = with_device(|login| mqtt3(login.lasting(60)));
    ask(&mut machine, request("1", QOS_0));
    let reply = Publication::new("answer", "first").at(QOS_1);
    machine.publish(device, reply.clone());
    leave(&mut machine, device);
    let device = machine.join(&login);
    let next = ask(&mut machine, request("2", QOS_0));
    machine.publish(device, Publication { dup: true, ..reply });
    machine.publish(device, Publication::new("answer", "second"));
    assert_eq!(reply_to(&mut machine, next).as_deref(), Some("second"));
}

#[test]
fn a_reply_that_is_still_held_when_its_device_reconnects_reaches_the_caller() {
    let (mut machine, login, device) = with_device(|login| login);
    let call = ask(&mut machine, request("1", QOS_0));
    hold_publisher(&mut machine, device);
    machine.publish(device, answer("1", "held"));
    assert_eq!(reply_to(&mut machine, call), None);
    machine.join(&login);
    machine.release_all();
    assert_eq!(reply_to(&mut machine, call).as_deref(), Some("held"));
}

#[test]
fn a_timeout_comes_at_the_deadline_and_tells_how_far_the_request_got() {
    let (mut machine, _, device) = with_device(|login| login.with(PropertyId::ReceiveMaximum, 1));
    let acknowledged = ask(&mut machine, request("1", QOS_1));
    machine.drain(device);
    let [sent, unsent] = ["2", "3"].map(|id| ask(&mut machine, request(id, QOS_1)));
    machine.advance(TIMEOUT - millis(1));
    assert!([acknowledged, sent, unsent].iter().all(|&call| machine.is_open(call)));
    machine.advance(millis(1));
    for (call, progress) in [
        (acknowledged, Progress::Acknowledged),
        (sent, Progress::Sent),
        (unsent, Progress::NotSent),
    ] {
        assert_eq!(machine.outcome(call), Some(&Outcome::Timeout(progress)));
    }
    assert_eq!(payloads(&mut machine, device), ["2"]);
    assert_eq!(machine.gauges()[Gauge::PendingResponses], 0);
}

#[test]
fn a_request_that_reaches_its_shard_after_the_deadline_is_not_sent() {
    let (mut machine, _, device) = with_device(mqtt3);
    machine.stall(ShardId(1), true);
    let call = ask(&mut machine, request("1", QOS_0));
    machine.advance(TIMEOUT);
    machine.release_all();
    assert_eq!(payloads(&mut machine, device), NOTHING);
    assert_eq!(machine.outcome(call), Some(&Outcome::Timeout(Progress::NotSent)));
}

#[test]
fn on_resume_a_request_is_resent_only_while_its_caller_waits() {
    let (mut machine, login, device) = with_device(|login| login.lasting(60));
    ask(&mut machine, SyncRequest { timeout: millis(1), ..request("expired", QOS_1) });
    let abandoned = ask(&mut machine, request("abandoned", QOS_1));
    ask(&mut machine, request("awaited", QOS_1));
    machine.hang_up_call(abandoned);
    machine.advance(millis(1));
    assert_eq!(machine.gauges()[Gauge::PendingResponses], 1);
    leave(&mut machine, device);
    let device = machine.join(&login);
    assert_eq!(payloads(&mut machine, device), ["awaited"]);
    assert_eq!(machine.outcome(abandoned), None);
}

#[test]
fn on_resume_an_unfinished_qos_2_request_is_released() {
    let (mut machine, login, device) = with_device(|login| login.lasting(60));
    ask(&mut machine, request("1", QOS_2));
    let id = only_publication(&mut machine, device).id.expect("QoS 2 has an id");
    let device = machine.join(&login);
    assert_eq!(machine.read(device), [Received::Ack(AckKind::PubRel, id, ReasonCode::SUCCESS)]);
}

#[test]
fn after_a_power_cut_an_unfinished_qos_2_request_is_released() {
    let (mut machine, login, device) = with_device(|login| login.lasting(60));
    ask(&mut machine, request("1", QOS_2));
    let id = only_publication(&mut machine, device).id.expect("QoS 2 has an id");
    machine.restart(default_setup(4).topology, 0, millis(100));
    let device = machine.join(&login);
    assert_eq!(machine.read(device), [Received::Ack(AckKind::PubRel, id, ReasonCode::SUCCESS)]);
}

#[test]
fn a_device_that_cannot_take_a_request_makes_it_undeliverable() {
    let undeliverable = |why| Some(Outcome::Undeliverable(why));
    let (mut machine, _, device) = with_device(|login| {
        login.with(PropertyId::MaximumPacketSize, 100).with(PropertyId::ReceiveMaximum, 1)
    });
    let large = request(&"x".repeat(100), QOS_0);
    assert_eq!(outcome_of(&mut machine, large), undeliverable(Undeliverable::PacketTooLarge));

    let rejected = ask(&mut machine, request("1", QOS_1));
    let id = only_publication(&mut machine, device).id.expect("QoS 1 has an id");
    machine
        .send(device, &Packet::Ack(Ack::new(AckKind::PubAck, id, ReasonCode::UNSPECIFIED_ERROR)));
    let [_, unsent] = ["2", "3"].map(|id| ask(&mut machine, request(id, QOS_1)));
    leave(&mut machine, device);
    assert_eq!(machine.outcome(rejected).cloned(), undeliverable(Undeliverable::Rejected));
    assert_eq!(machine.outcome(unsent).cloned(), undeliverable(Undeliverable::Left));
}

#[test]
fn a_full_queue_makes_a_request_undeliverable() {
    let mut machine = cluster_with(|settings| {
        settings.max_client_queue_size = ByteSize(4000);
        settings.slow_reader_grace = Period::seconds(0);
    });
    let device = client(&mut machine, 1, "device");
    machine.subscribe(device, "ask", QOS_0);
    machine[device].has_stopped_reading = true;
    (0..100).for_each(|_| machine.publish(device, Publication::new("ask", "x".repeat(100))));
    machine.settle();
    let outcome = outcome_of(&mut machine, request(&"x".repeat(100), QOS_0));
    assert_eq!(outcome, Some(Outcome::Undeliverable(Undeliverable::QueueFull)));
}

#[test]
fn an_oversize_reply_and_a_stop_end_a_request() {
    let (mut machine, _, device) = with_device(|login| login);
    let [oversize, waiting] = ["1", "2"].map(|id| ask(&mut machine, request(id, QOS_0)));
    machine.publish(device, answer("1", &"x".repeat(101)));
    machine.settle();
    machine.stop();
    assert_eq!(machine.outcome(oversize), Some(&Outcome::ReplyTooLarge));
    assert_eq!(machine.outcome(waiting), Some(&Outcome::Stopping));
    assert_eq!(outcome_of(&mut machine, request("3", QOS_0)), Some(Outcome::Stopping));
}

#[test]
fn a_named_client_is_reached_through_a_wildcard_and_alone_may_reply() {
    let (mut machine, _, rival) = with_device(|login| login);
    let named = login(&machine, 2, "named");
    let device = subscriber(&mut machine, &named, "+", QOS_0);
    let client_id = Some(named.client_id.into());
    let call = ask(&mut machine, SyncRequest { client_id, ..request("1", QOS_0) });
    assert_eq!(payloads(&mut machine, device), ["1"]);
    assert_eq!(payloads(&mut machine, rival), NOTHING);
    machine.publish(rival, answer("1", "rival"));
    assert_eq!(reply_to(&mut machine, call), None);
    machine.publish(device, answer("1", "own"));
    assert_eq!(reply_to(&mut machine, call).as_deref(), Some("own"));
}

#[test]
fn a_request_can_wait_for_its_device_to_subscribe_or_to_resume() {
    let mut machine = machine();
    let patient = |id| SyncRequest { wait_for_subscriber: true, ..request(id, QOS_0) };
    let too_early = ask(&mut machine, patient("1"));
    machine.advance(TIMEOUT);
    assert_eq!(machine.outcome(too_early), Some(&Outcome::Timeout(Progress::NotSent)));

    ask(&mut machine, patient("2"));
    let sleeper = login(&machine, 1, "device").lasting(60);
    let device = subscriber(&mut machine, &sleeper, "ask", QOS_0);
    assert_eq!(payloads(&mut machine, device), ["2"]);
    leave(&mut machine, device);
    ask(&mut machine, patient("3"));
    let device = machine.join(&sleeper);
    assert_eq!(payloads(&mut machine, device), ["3"]);
}
