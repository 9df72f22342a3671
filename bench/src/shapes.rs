//! The named loads.

use std::time::Duration;

use clap::{ValueEnum, builder::PossibleValue};
use ringmq_codec::{QoS, Version};
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Flow(Topology),
    HttpRequests,
    MqttRequests,
    Crowd { subscribes: bool },
    Storm,
    ConnectChurn,
    SubscribeChurn,
    Subscriptions,
    Retained,
    Device,
}

/// Who receives a publisher's message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    /// The subscriber with the publisher's number.
    Pairs,
    /// Every subscriber.
    FanOut,
    /// Any one member of a shared subscription.
    Shared,
    /// The one subscriber with a predicate that holds for it.
    Filtered,
}

/// The options explain each field.
#[derive(Clone, Debug, Serialize)]
pub struct Parameters {
    #[serde(skip)]
    pub engine: Engine,
    pub publishers: usize,
    pub subscribers: usize,
    pub clients: usize,
    pub window: usize,
    pub lockstep: bool,
    pub rate: u64,
    pub payload: usize,
    #[serde(serialize_with = "qos_level")]
    pub qos: QoS,
    #[serde(serialize_with = "protocol_level")]
    pub publisher_version: Version,
    #[serde(serialize_with = "protocol_level")]
    pub subscriber_version: Version,
    pub persistent: bool,
    pub retain_every: Option<u64>,
    pub user_properties: usize,
    pub wildcard: bool,
    pub catch_all: bool,
    pub background_subscriptions: usize,
    pub predicates: usize,
    pub ranges: bool,
    pub plain_topics: bool,
    pub name_devices: bool,
    pub fresh_response_topics: bool,
    pub topics: usize,
    pub entries: usize,
    #[serde(skip)]
    pub duration: Duration,
    #[serde(skip)]
    pub patience: Duration,
}

fn qos_level<S: Serializer>(qos: &QoS, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u8(*qos as u8)
}

fn protocol_level<S: Serializer>(version: &Version, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u8(*version as u8)
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub name: &'static str,
    about: &'static str,
    pub defaults: Parameters,
}

const fn base(engine: Engine, publishers: usize, subscribers: usize, window: usize) -> Parameters {
    Parameters {
        engine,
        publishers,
        subscribers,
        clients: 0,
        window,
        lockstep: false,
        rate: 0,
        payload: 64,
        qos: QoS::AtMostOnce,
        publisher_version: Version::V5,
        subscriber_version: Version::V5,
        persistent: false,
        retain_every: None,
        user_properties: 0,
        wildcard: false,
        catch_all: false,
        background_subscriptions: 0,
        predicates: 0,
        ranges: false,
        plain_topics: false,
        name_devices: false,
        fresh_response_topics: false,
        topics: 0,
        entries: 0,
        duration: Duration::from_secs(5),
        patience: Duration::from_secs(10),
    }
}

const fn pairs(count: usize, window: usize) -> Parameters {
    base(Engine::Flow(Topology::Pairs), count, count, window)
}

const fn clients(engine: Engine, clients: usize, window: usize) -> Parameters {
    Parameters { clients, ..base(engine, 0, 0, window) }
}

const fn qos1(parameters: Parameters) -> Parameters {
    Parameters { qos: QoS::AtLeastOnce, ..parameters }
}

/// What the cases of the Open MQTT Benchmark Suite have in common.
const fn suite(version: Version, rate: u64, parameters: Parameters) -> Parameters {
    let (publisher_version, subscriber_version) = (version, version);
    Parameters { publisher_version, subscriber_version, rate, payload: 16, ..qos1(parameters) }
}

const fn shape(name: &'static str, about: &'static str, defaults: Parameters) -> Shape {
    Shape { name, about, defaults }
}

const FAN_OUT: Engine = Engine::Flow(Topology::FanOut);
const SHARED: Engine = Engine::Flow(Topology::Shared);

#[rustfmt::skip]
static SHAPES: &[Shape] = &[
    shape("pipelined", "16 pairs, window 256", pairs(16, 256)),
    shape("pipelined-qos1", "50 pairs, window 16", qos1(pairs(50, 16))),
    shape("durable", "pipelined-qos1 to persistent sessions",
        Parameters { persistent: true, ..qos1(pairs(50, 16)) }),
    shape("fan-out", "1 publisher to 1,000 subscribers, window 64", base(FAN_OUT, 1, 1000, 64)),
    shape("fan-out-qos1", "5 publishers to 1,000 subscribers, window 8",
        qos1(base(FAN_OUT, 5, 1000, 8))),
    shape("fan-in", "5,000 publishers to 5 shared subscribers, window 1", base(SHARED, 5000, 5, 1)),
    shape("fan-in-qos1", "fan-in at QoS 1", qos1(base(SHARED, 5000, 5, 1))),
    shape("fleet", "4,000 pairs, window 1", pairs(4000, 1)),
    shape("fleet-paced", "fleet at 30,000 messages/s", Parameters { rate: 30_000, ..pairs(4000, 1) }),
    shape("large", "16 pairs, 16 KiB, window 4", Parameters { payload: 16 << 10, ..pairs(16, 4) }),
    shape("ping-pong", "1 pair, window 1", pairs(1, 1)),
    shape("filters", "10,000 predicates on one topic filter; each message matches one",
        Parameters { predicates: 10_000, ..base(Engine::Flow(Topology::Filtered), 16, 10, 256) }),
    shape("requests", "10,000 HTTP callers of RingMQ's sync request, 1,000 devices",
        base(Engine::HttpRequests, 10_000, 1000, 1)),
    shape("requests-mqtt", "The same as a bare MQTT 5 request and reply",
        base(Engine::MqttRequests, 10_000, 1000, 1)),
    shape("idle", "Resident memory for each of 15,000 idle subscribers", Parameters {
        duration: Duration::from_secs(2),
        ..clients(Engine::Crowd { subscribes: true }, 15_000, 64)
    }),
    shape("connect", "64 clients that connect and disconnect", clients(Engine::ConnectChurn, 64, 1)),
    shape("subscribe", "64 clients that subscribe and unsubscribe",
        clients(Engine::SubscribeChurn, 64, 1)),
    shape("subscriptions", "CPU and memory for each of 200,000 distinct topic filters", Parameters {
        topics: 200_000, entries: 100, duration: Duration::from_secs(2),
        ..clients(Engine::Subscriptions, 200, 1)
    }),
    // A full accept queue makes the kernel retry a connection after ever longer waits.
    shape("storm", "15,000 clients connect at once, beside a pair at 1,000 messages/s", Parameters {
        clients: 15_000, rate: 1000, patience: Duration::from_secs(40),
        ..base(Engine::Storm, 1, 1, u16::MAX as usize)
    }),
    shape("retained", "Publish 100,000 retained messages, then replay them to 4 subscribers",
        Parameters { topics: 100_000, ..base(Engine::Retained, 16, 4, 64) }),
    shape("suite-connection", "Open MQTT Benchmark Suite: 15,000 connections at 5,000/s",
        suite(Version::V311, 5000, clients(Engine::Crowd { subscribes: false }, 15_000, 1000))),
    shape("suite-fan-out", "Open MQTT Benchmark Suite: 5 to 1,000, 250,000 deliveries/s",
        suite(Version::V311, 250, base(FAN_OUT, 5, 1000, 64))),
    shape("suite-point-to-point", "Open MQTT Benchmark Suite: 9,000 pairs, 1 message/s each",
        suite(Version::V311, 9000, pairs(9000, 64))),
    shape("suite-fan-in", "Open MQTT Benchmark Suite: 18,000 to 180 shared, 1 message/s each",
        suite(Version::V5, 18_000, base(SHARED, 18_000, 180, 64))),
    shape("device", "One device that answers sync requests, for an hour",
        Parameters { duration: Duration::from_secs(3600), ..base(Engine::Device, 0, 1, 1) }),
];

impl ValueEnum for Shape {
    fn value_variants<'a>() -> &'a [Self] {
        SHAPES
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.about))
    }
}
