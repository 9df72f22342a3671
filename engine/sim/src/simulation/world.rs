//! What a seed picks. Each feature and each fault is off in many worlds, so that those which are on
//! meet often, and none hides another.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use fastrand::Rng;
use ringmq_broker::{Setup, Topology, Tuning};
use ringmq_codec::{QoS, Version};
use ringmq_model::{ByteSize, MqttSettings, Period, SharedStrategy, Switch};

use crate::default_setup;
use crate::history::Filter;

pub const TOPICS: [&str; 4] = ["t/a", "t/b", "t/a/x", "u/c"];
pub const REQUEST_TOPICS: [&str; 6] = ["r/0", "r/1", "r/2", "r/3", "r/4", "r/5"];
pub const FILTERS: [&str; 7] = ["t/a", "t/b", "t/+", "t/#", "t/a/#", "+/c", "#"];
pub const EVENTS: Filter = Filter::plain("$SYS/brokers/+/clients/#");
/// The last needs MQTT 5.
pub const GROUPS: [Filter; 3] = [
    Filter { group: Some("g"), base: "t/#", label_min: None },
    Filter { group: Some("h"), base: "t/a", label_min: None },
    Filter { group: Some("g"), base: "t/#", label_min: Some(1) },
];

/// The seed's random numbers.
pub struct Random(Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.0.u32(..100) < chance
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.u64(..end as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn weighted<T: Copy>(&mut self, choices: &[(T, usize)]) -> T {
        let mut ticket = self.below(choices.iter().map(|(_, weight)| weight).sum());
        let is_hit = |(_, weight): &&(T, usize)| {
            let is_hit = ticket < *weight;
            ticket = ticket.wrapping_sub(*weight);
            is_hit
        };
        choices.iter().find(is_hit).expect("the ticket is below the sum").0
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        self.0.shuffle(items);
    }

    pub fn topology(&mut self) -> Topology {
        Topology::new(self.pick(&[1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8]), self.0.u64(..))
    }
}

/// What clients do. The numbers are chances in percent.
#[derive(Debug)]
pub struct Workload {
    pub topic_count: usize,
    pub qos: [(QoS, usize); 3],
    pub persistent: u32,
    pub short_expiry: u32,
    pub retained: u32,
    pub large: u32,
    pub expiring: u32,
    pub wills: u32,
    pub shared: u32,
    pub expressions: u32,
    pub options: u32,
    pub events: u32,
    pub has_requests: bool,
}

/// How one client behaves.
#[derive(Debug)]
pub struct Profile {
    pub version: Version,
    pub uses_identifiers: bool,
    /// Without identifiers a client could not tell its group's messages from its own.
    pub only_group: Option<Filter>,
    pub uses_aliases: bool,
    pub is_slow_to_acknowledge: bool,
    pub keep_alive_seconds: u16,
    pub receive_maximum: Option<u16>,
    pub packet_size_max: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Turn,
    Transmit,
    Sync,
    RunAhead,
    Wait,
    Pause,
    StepClock,
    Connect,
    Publish,
    Subscribe,
    Unsubscribe,
    Respond,
    Leave,
    TakeOver,
    StopReading,
    Kick,
    PublishByApi,
    Request,
    HangUp,
    Delay,
    Release,
    FillStore,
    HoldDisk,
    Stop,
    CutPower,
    CutPowerAfterAcks,
}

pub fn pick_setup(random: &mut Random) -> Setup {
    let (tuning, settings) = (Tuning::default(), MqttSettings::default());
    let window =
        |random: &mut Random| NonZeroU16::new(random.pick(&[1, 3, 16, 1024, 1024])).expect("not 0");
    Setup {
        topology: random.topology(),
        tuning: Tuning {
            link_credit_bytes: random.pick(&[1, 500, 4000, tuning.link_credit_bytes]),
            unsynced_bytes_max: random.pick(&[1, 2000, tuning.unsynced_bytes_max]),
            write_window_bytes: random.pick(&[1, 100, tuning.write_window_bytes]),
            unread_bytes_max: random.pick(&[0, 100, tuning.unread_bytes_max]),
            page_bytes: random.pick(&[1, 400, tuning.page_bytes]),
            shared_payload_bytes_min: random.pick(&[1, 100, tuning.shared_payload_bytes_min]),
            burst_subscribers_min: random.pick(&[1, 1, 2, tuning.burst_subscribers_min]),
            work_per_read: random.pick(&[1, 100, tuning.work_per_read]),
            broadcast_subscribers_min: random.pick(&[2, tuning.broadcast_subscribers_min]),
            broadcast_sockets_per_turn: random.pick(&[1, tuning.broadcast_sockets_per_turn]),
            stored_deliveries_per_turn: random.pick(&[1, 2, tuning.stored_deliveries_per_turn]),
            snapshot_changes_min: random.pick(&[0, 0, 2, tuning.snapshot_changes_min]),
        },
        settings: MqttSettings {
            subscription_message_filter: Switch::Enable,
            max_packet_size: ByteSize(random.pick(&[600, 1 << 20])),
            max_inflight: window(random),
            receive_maximum: window(random),
            max_client_queue_size: ByteSize(random.pick(&[1500, 6000, 16 << 20, 16 << 20])),
            max_total_queue_size: ByteSize(random.pick(&[8000, 1 << 30, 1 << 30])),
            slow_reader_grace: Period(Duration::from_millis(random.pick(&[0, 20, 500]))),
            max_publish_rate: NonZeroU32::new(random.pick(&[10, 0, 0, 0, 0, 0])),
            shared_subscription_strategy: random
                .pick(&[SharedStrategy::RoundRobin, SharedStrategy::HashClientid]),
            max_mqueue_size: random.pick(&[Some(ByteSize(4096)), None, None, None]),
            shared_backlog_grace: Period::seconds(random.pick(&[0, 1, 60])),
            ..settings
        },
        ..default_setup(1)
    }
}

impl Workload {
    pub fn pick(random: &mut Random) -> Self {
        let [zero, one, two] =
            random.pick(&[[1, 1, 1], [1, 1, 1], [4, 1, 0], [0, 1, 0], [0, 1, 3]]);
        Self {
            topic_count: random.pick(&[1, 2, TOPICS.len()]),
            qos: [(QoS::AtMostOnce, zero), (QoS::AtLeastOnce, one), (QoS::ExactlyOnce, two)],
            persistent: random.pick(&[0, 50, 90, 100]),
            short_expiry: random.pick(&[0, 0, 40]),
            retained: random.pick(&[0, 0, 15, 50]),
            large: random.pick(&[0, 10, 50]),
            expiring: random.pick(&[0, 0, 20]),
            wills: random.pick(&[0, 70]),
            shared: random.pick(&[0, 0, 30, 80]),
            expressions: random.pick(&[0, 40]),
            options: random.pick(&[0, 30]),
            events: random.pick(&[0, 0, 20]),
            has_requests: random.percent(35),
        }
    }
}

impl Profile {
    pub fn pick(random: &mut Random, workload: &Workload) -> Self {
        let version = random.pick(&[Version::V31, Version::V311, Version::V5, Version::V5]);
        let mut in_v5 = |chance| version.is_v5() && random.percent(chance);
        let (uses_identifiers, uses_aliases) = (in_v5(60), in_v5(25));
        let (has_window, has_size_limit) = (in_v5(40), in_v5(10));
        let groups = &GROUPS[..GROUPS.len() - usize::from(!version.is_v5())];
        Self {
            version,
            uses_identifiers,
            only_group: (!uses_identifiers && random.percent(workload.shared))
                .then(|| random.pick(groups)),
            uses_aliases,
            is_slow_to_acknowledge: random.percent(40),
            keep_alive_seconds: random.pick(&[0, 0, 2, 60]),
            receive_maximum: has_window.then(|| random.pick(&[1, 2, 8])),
            packet_size_max: has_size_limit.then_some(150),
        }
    }
}

/// How often each action comes in one busy phase.
pub fn pick_weights(random: &mut Random, workload: &Workload) -> Vec<(Action, usize)> {
    let has_churn = usize::from(random.percent(80));
    let requests = usize::from(workload.has_requests);
    vec![
        (Action::Turn, random.pick(&[200, 500, 1000])),
        (Action::Transmit, random.pick(&[100, 400])),
        (Action::Sync, random.pick(&[15, 60, 200])),
        (Action::RunAhead, random.pick(&[0, 0, 3, 30])),
        (Action::Wait, random.pick(&[5, 30])),
        (Action::Pause, random.pick(&[0, 0, 1])),
        (Action::StepClock, random.pick(&[0, 5])),
        (Action::Connect, 60),
        (Action::Publish, random.pick(&[30, 100])),
        (Action::Subscribe, has_churn * random.pick(&[5, 30])),
        (Action::Unsubscribe, has_churn * random.pick(&[0, 3, 15])),
        (Action::Respond, random.pick(&[20, 100])),
        (Action::Leave, has_churn * random.pick(&[0, 4, 20])),
        (Action::TakeOver, has_churn * random.pick(&[0, 2, 10])),
        (Action::StopReading, random.pick(&[0, 0, 6])),
        (Action::Kick, has_churn * random.pick(&[0, 0, 0, 2])),
        (Action::PublishByApi, random.pick(&[0, 0, 15])),
        (Action::Request, requests * random.pick(&[20, 60])),
        (Action::HangUp, requests * random.pick(&[0, 8])),
        (Action::Delay, random.pick(&[0, 5, 20])),
        (Action::Release, random.pick(&[3, 10])),
        (Action::FillStore, random.pick(&[0, 0, 0, 0, 4])),
        // The history knows nothing of the bystanders, and so not of their events.
        (Action::HoldDisk, usize::from(workload.events == 0) * random.pick(&[0, 2])),
        (Action::Stop, has_churn * random.pick(&[0, 0, 0, 1])),
        (Action::CutPower, has_churn * random.pick(&[0, 0, 1, 4])),
        (Action::CutPowerAfterAcks, has_churn * random.pick(&[0, 0, 0, 4])),
    ]
}
