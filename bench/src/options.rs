//! The command line.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Args, Parser, ValueEnum, builder::RangedU64ValueParser};
use humantime::parse_duration;
use ringmq_codec::{QoS, Version};
use serde::Serialize;

use crate::shapes::{Engine, Parameters, Shape, Topology};

/// A payload starts with its publisher, its number and the time it was due.
pub const PAYLOAD_MIN: usize = 16;
const COUNT_MAX: u64 = 8_000_000;
const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

/// Puts a load on any MQTT broker, checks that nothing is lost, repeated or reordered, and
/// reports rate, latency and the broker's cost.
#[derive(Parser)]
#[command(version)]
pub struct Options {
    /// The load. It sets the defaults of the options under "Load"
    pub shape: Shape,
    /// The broker's process id, to report its CPU time and memory. Those of several are summed
    #[arg(long, value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// Print the report as one line of JSON
    #[arg(long)]
    pub json: bool,
    /// Print no progress
    #[arg(long, short)]
    pub quiet: bool,
    /// How long the load runs before it is measured
    #[arg(long, default_value = "1s", value_parser = duration)]
    pub warm_up: Duration,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    pub device: Device,
}

#[derive(Args)]
#[command(next_help_heading = "Target")]
pub struct Target {
    /// The broker's MQTT listener. Clients take several in turn
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', default_value = "127.0.0.1:1883")]
    pub mqtt: Vec<String>,
    /// Other listeners for every client but the publishers
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    pub subscriber_mqtt: Vec<String>,
    /// What carries MQTT
    #[arg(long, value_enum, default_value_t = Transport::Tcp)]
    pub transport: Transport,
    /// The PEM certificates that the broker's must be signed by, for tls and wss
    #[arg(long, value_name = "FILE", required_if_eq_any = [("transport", "tls"), ("transport", "wss")])]
    pub ca_file: Option<PathBuf>,
    /// Resume TLS sessions, instead of making a full handshake each time
    #[arg(long)]
    pub tls_resumption: bool,
    /// The user name of every client
    #[arg(long, value_parser = short_text)]
    pub username: Option<String>,
    /// The password of every client
    #[arg(long, requires = "username", value_parser = short_text)]
    pub password: Option<String>,
    /// RingMQ's HTTP listener, for the requests shape
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:18083")]
    pub http: String,
    /// An API key, for the requests shape
    #[arg(long, value_name = "KEY:SECRET", required_if_eq("shape", "requests"))]
    pub api_key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Tcp,
    Tls,
    Ws,
    Wss,
}

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct Device {
    /// Where the device listens for requests
    #[arg(long, default_value = "devices/1001/request", value_parser = short_text)]
    pub topic: String,
    /// What the device answers
    #[arg(long, default_value = r#"{"result":"ok"}"#)]
    pub reply: String,
}

#[derive(Args)]
#[command(next_help_heading = "Load")]
struct Overrides {
    /// How long the load is measured
    #[arg(long, value_parser = duration)]
    duration: Option<Duration>,
    /// How long the broker may make no progress before the run fails
    #[arg(long, value_parser = duration)]
    patience: Option<Duration>,
    /// Publishers, or the callers of a requests shape
    #[arg(long, visible_alias = "callers", value_parser = count(1, COUNT_MAX))]
    publishers: Option<usize>,
    /// Subscribers, or the devices of a requests shape
    #[arg(long, visible_alias = "devices", value_parser = count(1, COUNT_MAX))]
    subscribers: Option<usize>,
    /// Publishers and subscribers alike
    #[arg(long, conflicts_with_all = ["publishers", "subscribers"], value_parser = count(1, COUNT_MAX))]
    pairs: Option<usize>,
    /// Clients of the idle, connect, subscribe, subscriptions, storm and suite-connection shapes
    #[arg(long, value_parser = count(1, COUNT_MAX))]
    clients: Option<usize>,
    /// Messages under way for each publisher; for idle, handshakes; for subscriptions, packets
    #[arg(long, value_parser = count(1, u16::MAX.into()))]
    window: Option<usize>,
    /// Each publisher sends one window, then waits until all the others' are through
    #[arg(long)]
    lockstep: bool,
    /// Messages, requests or connections started each second, in all; 0 is a closed loop
    #[arg(long, value_parser = clap::value_parser!(u64).range(..=1_000_000_000))]
    rate: Option<u64>,
    /// Bytes in each payload
    #[arg(long, value_parser = count(PAYLOAD_MIN as u64, 128 << 20))]
    payload: Option<usize>,
    /// 0, 1 or 2, for publishing and subscribing
    #[arg(long, value_parser = qos)]
    qos: Option<QoS>,
    /// 3.1, 3.1.1 or 5, for every client
    #[arg(long, value_parser = version)]
    mqtt_version: Option<Version>,
    /// 3.1, 3.1.1 or 5, for publishers
    #[arg(long, value_parser = version)]
    publisher_version: Option<Version>,
    /// 3.1, 3.1.1 or 5, for all other clients
    #[arg(long, value_parser = version)]
    subscriber_version: Option<Version>,
    /// Give every client but the publishers a session that outlives its connection
    #[arg(long)]
    persistent: bool,
    /// Set the retain flag on each message
    #[arg(long)]
    retain: bool,
    /// Set the retain flag on one message in this many of each publisher
    #[arg(long, conflicts_with = "retain", value_parser = clap::value_parser!(u64).range(1..))]
    retain_every: Option<u64>,
    /// User Properties on each message
    #[arg(long, value_parser = count(0, 100_000))]
    user_properties: Option<usize>,
    /// Subscribe with wildcards
    #[arg(long)]
    wildcard: bool,
    /// The first subscriber of a fan-out subscribes to `#`
    #[arg(long)]
    catch_all: bool,
    /// Extra subscriptions that match nothing
    #[arg(long, value_parser = count(0, COUNT_MAX))]
    background_subscriptions: Option<usize>,
    /// Predicates of the filters shape
    #[arg(long, value_parser = count(1, COUNT_MAX))]
    predicates: Option<usize>,
    /// Make the predicates numeric ranges instead of equalities
    #[arg(long)]
    ranges: bool,
    /// Put a plain topic in the place of each predicate
    #[arg(long, conflicts_with_all = ["ranges", "retain", "retain_every"])]
    plain_topics: bool,
    /// Name the device's client id in each request of the requests shape
    #[arg(long)]
    name_devices: bool,
    /// Give each request a response topic of its own
    #[arg(long)]
    fresh_response_topics: bool,
    /// Topics of the retained shape, or topic filters of the subscriptions shape
    #[arg(long, value_parser = count(1, COUNT_MAX))]
    topics: Option<usize>,
    /// Topic filters in each SUBSCRIBE of the subscriptions shape
    #[arg(long, value_parser = count(1, 100_000))]
    entries: Option<usize>,
}

fn count(min: u64, max: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(min..=max)
}

fn duration(text: &str) -> Result<Duration> {
    let duration = parse_duration(text)?;
    ensure!(duration <= DURATION_MAX, "expected at most a year");
    Ok(duration)
}

fn short_text(text: &str) -> Result<String> {
    ensure!(text.len() <= u16::MAX.into(), "MQTT allows at most 65,535 bytes");
    Ok(text.into())
}

fn qos(text: &str) -> Result<QoS, &'static str> {
    text.parse().ok().and_then(QoS::from_level).ok_or("expected 0, 1 or 2")
}

fn version(text: &str) -> Result<Version, &'static str> {
    match text {
        "3.1" => Ok(Version::V31),
        "3.1.1" => Ok(Version::V311),
        "5" | "5.0" => Ok(Version::V5),
        _ => Err("expected 3.1, 3.1.1 or 5"),
    }
}

impl Options {
    /// The shape's defaults, with the options that were given in their place.
    pub fn parameters(&self) -> Result<Parameters> {
        let (given, shape) = (&self.overrides, &self.shape.defaults);
        let has_pairs = matches!(shape.engine, Engine::Flow(Topology::Pairs) | Engine::Storm);
        let pairs = given.pairs.or(given.publishers.or(given.subscribers).filter(|_| has_pairs));
        let publisher_version = given.publisher_version.or(given.mqtt_version);
        let subscriber_version = given.subscriber_version.or(given.mqtt_version);
        let parameters = Parameters {
            engine: shape.engine,
            publishers: given.publishers.or(pairs).unwrap_or(shape.publishers),
            subscribers: given.subscribers.or(pairs).unwrap_or(shape.subscribers),
            clients: given.clients.unwrap_or(shape.clients),
            window: given.window.unwrap_or(shape.window),
            lockstep: given.lockstep,
            rate: given.rate.unwrap_or(shape.rate),
            payload: given.payload.unwrap_or(shape.payload),
            qos: given.qos.unwrap_or(shape.qos),
            publisher_version: publisher_version.unwrap_or(shape.publisher_version),
            subscriber_version: subscriber_version.unwrap_or(shape.subscriber_version),
            persistent: given.persistent || shape.persistent,
            retain_every: given.retain_every.or(given.retain.then_some(1)),
            user_properties: given.user_properties.unwrap_or(0),
            wildcard: given.wildcard,
            catch_all: given.catch_all,
            background_subscriptions: given.background_subscriptions.unwrap_or(0),
            predicates: given.predicates.unwrap_or(shape.predicates),
            ranges: given.ranges,
            plain_topics: given.plain_topics,
            name_devices: given.name_devices,
            fresh_response_topics: given.fresh_response_topics,
            topics: given.topics.unwrap_or(shape.topics),
            entries: given.entries.unwrap_or(shape.entries),
            duration: given.duration.unwrap_or(shape.duration),
            patience: given.patience.unwrap_or(shape.patience),
        };
        ensure!(
            !has_pairs || parameters.publishers == parameters.subscribers,
            "this shape has as many publishers as subscribers; use --pairs"
        );
        check_combination(&parameters)?;
        Ok(parameters)
    }
}

/// Refuses options that contradict each other or the shape.
fn check_combination(parameters: &Parameters) -> Result<()> {
    let publishes_v5 = parameters.publisher_version.is_v5();
    let subscribes_v5 = parameters.subscriber_version.is_v5();
    ensure!(
        publishes_v5 || parameters.user_properties == 0,
        "--user-properties needs MQTT 5 publishers"
    );
    ensure!(
        !parameters.lockstep || matches!(parameters.engine, Engine::Flow(_)),
        "--lockstep needs a shape that counts deliveries"
    );
    for (is_given, engine, fault) in [
        (parameters.catch_all, Engine::Flow(Topology::FanOut), "--catch-all needs a fan-out shape"),
        (
            parameters.plain_topics,
            Engine::Flow(Topology::Filtered),
            "--plain-topics needs the filters shape",
        ),
        (parameters.name_devices, Engine::HttpRequests, "--name-devices needs the requests shape"),
    ] {
        ensure!(!is_given || parameters.engine == engine, fault);
    }
    match parameters.engine {
        Engine::Flow(Topology::Filtered) | Engine::MqttRequests => {
            ensure!(publishes_v5 && subscribes_v5, "this shape needs MQTT 5 on both sides");
        }
        Engine::HttpRequests => {
            ensure!(parameters.window == 1, "an HTTP/1.1 caller has one request under way");
            ensure!(
                subscribes_v5 || !parameters.fresh_response_topics,
                "an MQTT 3 device cannot learn a fresh response topic"
            );
        }
        Engine::Retained | Engine::Subscriptions => {
            ensure!(parameters.rate == 0, "this shape is not paced")
        }
        _ => {}
    }
    Ok(())
}
