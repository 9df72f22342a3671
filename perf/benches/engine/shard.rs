use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use ringmq_codec::{Packet, PropertyId, PropertyList, Publish, QoS, Version};
use ringmq_model::{
    Call, CallId, ConnectionId, Gauge, MessageRef, Mqtt3Responder, ShardId, Switch, SyncRequest,
};
use ringmq_sim::{Login, Machine, SocketId, default_setup};

const SHARD: ShardId = ShardId(0);
pub const PAYLOAD: &[u8] = &[b'x'; 64];

/// One shard with a publisher, and a subscriber for each list of filters.
fn start<F: IntoIterator<Item = String>>(
    subscribers: impl Iterator<Item = F>,
) -> (Machine, ConnectionId, Vec<ConnectionId>) {
    let mut setup = default_setup(1);
    setup.settings.subscription_message_filter = Switch::Enable;
    let mut machine = Machine::new(setup);
    let sockets = Vec::from_iter(subscribers.enumerate().map(|(number, filters)| {
        let socket = machine.connect(&Login::new(format!("client{number}")));
        for filter in filters {
            machine.send_subscribe(socket, &filter, QoS::AtMostOnce.into());
        }
        socket
    }));
    let publisher = machine.join(&Login::new("publisher"));
    let connection =
        |socket: SocketId| machine[socket].connection().expect("the client is connected");
    let (publisher, subscribers) =
        (connection(publisher), sockets.into_iter().map(connection).collect());
    (machine, publisher, subscribers)
}

/// At QoS 0, so that a subscriber gets the same bytes.
fn encode_publish(topic: &str, properties: &PropertyList) -> Vec<u8> {
    let (topic, properties) = (topic.as_bytes(), properties.as_properties());
    Packet::Publish(Publish { topic, properties, payload: PAYLOAD, ..Publish::default() })
        .to_vec(Version::V5)
}

/// Counts deliveries.
pub fn fan_out(criterion: &mut Criterion) {
    const MESSAGES: usize = 64;
    let mut group = criterion.benchmark_group("fan-out");
    let stream = encode_publish("news", &PropertyList::default()).repeat(MESSAGES);
    for subscribers in [1, 100, 1000, 10_000] {
        let mut fixture = LazyCell::new(|| start((0..subscribers).map(|_| ["news".to_owned()])));
        group.throughput(Throughput::Elements((MESSAGES * subscribers) as u64));
        group.bench_function(subscribers.to_string(), |bencher| {
            let (machine, publisher, _) = &mut *fixture;
            bencher.iter(|| {
                machine.shard_mut(SHARD).handle_bytes(*publisher, &stream);
                assert_eq!(machine.settle_unchecked(SHARD).bytes, stream.len() * subscribers);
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
                let filters = |first| (first..count).step_by(SUBSCRIBERS).map(filter);
                let mut random = fastrand::Rng::with_seed(1);
                let stream = Vec::from_iter((0..MESSAGES).flat_map(|_| {
                    let value = format!("{:05}", random.usize(..count));
                    encode_publish("t", PropertyList::default().user_property("v", &value))
                }));
                (start((0..SUBSCRIBERS).map(filters)), stream)
            });
            group.bench_function(format!("{kind}/{count}"), |bencher| {
                let ((machine, publisher, _), stream) = &mut *fixture;
                bencher.iter(|| {
                    for bytes in stream.chunks(stream.len() / MESSAGES * MESSAGES_PER_TURN) {
                        machine.shard_mut(SHARD).handle_bytes(*publisher, bytes);
                        assert_eq!(machine.settle_unchecked(SHARD).bytes, bytes.len());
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
        let mut call = |machine: &mut Machine, callers: &[Caller]| {
            for (caller, id) in callers.iter().zip(&mut ids) {
                machine
                    .shard_mut(SHARD)
                    .handle_call(id, Call::Request(Arc::clone(&caller.request)));
            }
            machine.settle_unchecked(SHARD);
        };
        let (mut machine, _, devices) =
            start((0..in_flight / 10).map(|device| [format!("{device}/request")]));
        let callers = Vec::from_iter((0..in_flight).map(|number| Caller::new(number, &devices)));
        call(&mut machine, &callers);

        group.throughput(Throughput::Elements(in_flight as u64));
        group.bench_function(in_flight.to_string(), |bencher| {
            bencher.iter(|| {
                for callers in callers.chunks(CALLERS_PER_TURN) {
                    callers
                        .iter()
                        .for_each(|it| machine.shard_mut(SHARD).handle_bytes(it.device, &it.reply));
                    assert_eq!(machine.settle_unchecked(SHARD).replies, callers.len());
                    call(&mut machine, callers);
                }
            });
        });
        assert_eq!(machine.gauges()[Gauge::PendingResponses], in_flight as u64);
    }
}
