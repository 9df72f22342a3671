use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use ringmq_codec::{PropertyId, PropertyList};
use ringmq_model::{Call, CallId, ConnectionId, Gauge, MessageRef, Mqtt3Responder, SyncRequest};

use crate::rig::{PAYLOAD, Rig, encode_publish};

/// Counts deliveries.
pub fn fan_out(criterion: &mut Criterion) {
    const MESSAGES: usize = 64;
    let mut group = criterion.benchmark_group("fan-out");
    let stream = encode_publish("news", &PropertyList::default()).repeat(MESSAGES);
    for subscribers in [1, 100, 1000, 10_000] {
        let mut fixture = LazyCell::new(|| {
            let mut rig = Rig::new();
            (0..subscribers).for_each(|_| _ = rig.connect(["news".to_owned()]));
            (rig.connect([]), rig)
        });
        group.throughput(Throughput::Elements((MESSAGES * subscribers) as u64));
        group.bench_function(subscribers.to_string(), |bencher| {
            let (publisher, rig) = &mut *fixture;
            bencher.iter(|| {
                rig.shard.handle_bytes(*publisher, &stream);
                assert_eq!(rig.settle().bytes, stream.len() * subscribers);
            });
        });
    }
}

/// Ten subscribers share the predicates of one topic filter, and each message matches one.
pub fn predicates(criterion: &mut Criterion) {
    const SUBSCRIBERS: usize = 10;
    const MESSAGES: usize = 10_000;
    const MESSAGES_PER_TURN: usize = 250;
    let equality: fn(usize) -> String = |number| format!("t?v={number:05}");
    let range = |number| format!("t?v>={number}&v<{}", number + 1);

    let mut group = criterion.benchmark_group("predicates");
    group.throughput(Throughput::Elements(MESSAGES as u64));
    for (kind, filter) in [("equality", equality), ("range", range)] {
        for count in [10, 10_000] {
            let mut fixture = LazyCell::new(|| {
                let mut rig = Rig::new();
                for first in 0..SUBSCRIBERS {
                    rig.connect((first..count).step_by(SUBSCRIBERS).map(filter));
                }
                let mut random = fastrand::Rng::with_seed(1);
                let stream = Vec::from_iter((0..MESSAGES).flat_map(|_| {
                    let value = format!("{:05}", random.usize(..count));
                    encode_publish("t", PropertyList::default().user_property("v", &value))
                }));
                (rig.connect([]), rig, stream)
            });
            group.bench_function(format!("{kind}/{count}"), |bencher| {
                let (publisher, rig, stream) = &mut *fixture;
                bencher.iter(|| {
                    for bytes in stream.chunks(stream.len() / MESSAGES * MESSAGES_PER_TURN) {
                        rig.shard.handle_bytes(*publisher, bytes);
                        assert_eq!(rig.settle().bytes, bytes.len());
                    }
                });
            });
        }
    }
}

struct Caller {
    request: Arc<SyncRequest>,
    device: ConnectionId,
    reply: Vec<u8>,
}

impl Caller {
    fn new(number: usize, devices: &[ConnectionId]) -> Self {
        let device = number % devices.len();
        let (topic, response_topic) = (format!("{device}/request"), format!("{device}/response"));
        let mut list = PropertyList::default();
        let reply = encode_publish(
            &response_topic,
            list.bytes(PropertyId::CorrelationData, number.to_string()),
        );
        let properties = list.bytes(PropertyId::ResponseTopic, response_topic).as_properties();
        let message = MessageRef {
            topic: topic.as_bytes(),
            properties,
            payload: PAYLOAD,
            ..Default::default()
        };
        let request = SyncRequest {
            message: message.to_message(),
            client_id: None,
            wait_for_subscriber: false,
            timeout: Duration::from_secs(10),
            reply_size_max: 1 << 16,
            late_reply_grace: Duration::ZERO,
            mqtt3_responder: Mqtt3Responder::Receiver,
        };
        Self { request: Arc::new(request), device: devices[device], reply }
    }
}

/// A request from its call to its answer. Each answered caller calls again, so the table stays full.
pub fn requests(criterion: &mut Criterion) {
    const CALLERS_PER_TURN: usize = 100;
    let mut group = criterion.benchmark_group("requests");
    for in_flight in [100, 10_000] {
        let mut ids = (0..).map(CallId);
        let mut call = |rig: &mut Rig, callers: &[Caller]| {
            for (caller, id) in callers.iter().zip(&mut ids) {
                rig.shard.handle_call(id, Call::Request(Arc::clone(&caller.request)));
            }
            rig.settle();
        };
        let mut rig = Rig::new();
        let devices = (0..in_flight / 10).map(|device| rig.connect([format!("{device}/request")]));
        let devices = Vec::from_iter(devices);
        let callers = Vec::from_iter((0..in_flight).map(|number| Caller::new(number, &devices)));
        call(&mut rig, &callers);

        group.throughput(Throughput::Elements(in_flight as u64));
        group.bench_function(in_flight.to_string(), |bencher| {
            bencher.iter(|| {
                for callers in callers.chunks(CALLERS_PER_TURN) {
                    callers.iter().for_each(|it| rig.shard.handle_bytes(it.device, &it.reply));
                    assert_eq!(rig.settle().replies, callers.len());
                    call(&mut rig, callers);
                }
            });
        });
        assert_eq!(rig.shard.gauges()[Gauge::PendingResponses], in_flight as u64);
    }
}
