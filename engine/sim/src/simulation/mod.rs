//! One seed's run: a few storms of traffic and faults, each followed by a calm in which all that
//! was promised must arrive, and then an end at which nothing may be left.

mod client;
mod compose;
mod storm;
mod world;

use std::fmt;
use std::time::Duration;

use ringmq_model::{Call, Counter, Gauge, Metric, Outcome};

use self::client::Client;
use self::world::{Dice, Habits, Profile, pick_setup, pick_weights};
use crate::Cluster;
use crate::history::{Coverage, History};

/// Longer than a storm and its calm, so that no MQTT 3 reply is too late to be recognised.
const LATE_REPLY_GRACE: Duration = Duration::from_secs(100);
const STORM_TIME_MAX: Duration = Duration::from_secs(30);
const CALM_STEP: Duration = Duration::from_millis(100);
const CALM_STEPS_MAX: usize = 600;

/// A run that broke no rule.
#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    /// The same seed gives the same hash.
    pub hash: u64,
    pub coverage: Coverage,
}

/// The panic's message, which names the rule, has been printed.
#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    /// Of the history up to the failure.
    pub hash: u64,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, hash } = self;
        write!(f, "seed {seed} failed with history {hash:016x}; replay it with: ")?;
        write!(f, "cargo run -p ringmq-sim -- --seed {seed} --trace")
    }
}

/// All that a client's action draws on.
struct Stage {
    cluster: Cluster,
    history: History,
    dice: Dice,
    habits: Habits,
}

struct Simulation {
    stage: Stage,
    clients: Vec<Client>,
}

pub fn run_seed(seed: u64, is_tracing: bool) -> Result<Report, Failure> {
    let mut simulation = Simulation::new(seed, is_tracing);
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulation.run()));
    let Stage { cluster, history, .. } = simulation.stage;
    let hash = cluster.history_hash();
    result.map(|()| Report { hash, coverage: history.coverage }).map_err(|_| Failure { seed, hash })
}

impl Simulation {
    fn new(seed: u64, is_tracing: bool) -> Self {
        let mut dice = Dice::new(seed);
        let (mut cluster, habits) = (Cluster::new(pick_setup(&mut dice)), Habits::pick(&mut dice));
        cluster.is_tracing = is_tracing;
        let (setup, shard_count) = (cluster.setup(), cluster.shard_ids().count());
        cluster
            .trace(format_args!("{shard_count} shards, {:?}, {:?}", setup.tuning, setup.settings));
        cluster.trace(format_args!("{habits:?}"));
        let client = |index| {
            let profile = Profile::pick(&mut dice, &habits);
            cluster.trace(format_args!("c{index} is {profile:?}"));
            Client::new(index, profile)
        };
        let clients = (0..2 + (seed % 7) as usize).map(client).collect();
        Self { stage: Stage { cluster, history: History::default(), dice, habits }, clients }
    }

    fn run(&mut self) {
        if self.stage.dice.percent(70) {
            self.calm();
            self.clients.iter_mut().for_each(|client| client.subscribe(&mut self.stage));
            self.calm();
        }
        for _ in 0..=self.stage.dice.below(3) {
            let Stage { cluster, dice, habits, .. } = &mut self.stage;
            let (weights, end) = (pick_weights(dice, habits), cluster.now() + STORM_TIME_MAX);
            cluster.trace(format_args!("storm: {weights:?}"));
            for _ in 0..dice.pick(&[300, 1000, 2000]) {
                if self.stage.cluster.now() < end {
                    let action = self.stage.dice.weighted(&weights);
                    self.act(action);
                }
            }
            self.calm();
        }
        self.wind_up();
    }

    /// Ends every fault, brings every client back, and waits until none has anything more to do.
    fn calm(&mut self) {
        let Self { stage, clients } = self;
        stage.cluster.trace(format_args!("calm"));
        stage.cluster.release_all();
        stage.cluster.disk.set_full(false);
        let mut waits = 0;
        loop {
            clients.iter_mut().for_each(|client| client.probe(stage));
            loop {
                stage.cluster.settle();
                stage.history.observe(&mut stage.cluster);
                if clients.iter_mut().map(|client| client.catch_up(stage)).sum::<usize>() == 0 {
                    break;
                }
            }
            let Some(busy) = clients.iter().find(|client| !client.is_at_rest()) else { break };
            waits += 1;
            assert!(waits < CALM_STEPS_MAX, "{} never comes to rest", busy.id);
            // Only a pause for a slow reader or for the publish rate needs the clock.
            if clients.iter().any(Client::is_held) {
                stage.cluster.advance(CALM_STEP);
            }
        }
        stage.history.judge_calm(&mut stage.cluster);
        self.check_drained();
    }

    fn check_drained(&mut self) {
        let cluster = &mut self.stage.cluster;
        for client in &self.clients {
            let info = cluster[cluster.home_of(&client.id)].client(&client.id);
            let is_drained = info.as_ref().is_some_and(|info| {
                info.is_connected && (info.queue_len, info.inflight_count) == (0, 0)
            });
            assert!(is_drained, "a queue has not drained: {info:?}");
        }
        assert_eq!(cluster.gauges()[Gauge::Connections], self.clients.len() as u64);
        assert_eq!(cluster.gauges()[Gauge::QueuedBytes], 0, "bytes are still counted as queued");
        // Credit for QoS 0 traffic returns only when it is asked for.
        let calls: Vec<_> =
            cluster.shard_ids().map(|shard| cluster.call(shard, Call::Sync)).collect();
        cluster.settle();
        assert!(calls.iter().all(|&call| cluster.outcome(call) == Some(&Outcome::Done)));
        assert!(cluster.is_settled(), "a credit has not returned");
    }

    fn wind_up(&mut self) {
        let Stage { cluster, history, .. } = &mut self.stage;
        cluster.trace(format_args!("end"));
        for client in &self.clients {
            cluster.visit(cluster.home_of(&client.id), |shard| shard.kick(&client.id));
        }
        cluster.advance(2 * LATE_REPLY_GRACE);
        history.judge_requests(cluster);
        history.count_outcomes(cluster);
        for (gauge, value) in cluster.gauges().iter().filter(|(gauge, _)| *gauge != Gauge::Retained)
        {
            assert_eq!(value, 0, "{gauge:?} is left");
        }
        for shard in cluster.shard_ids() {
            assert!(cluster[shard].is_vacant(), "shard {shard} has something left");
        }
        let left = cluster.disk.recover(false);
        assert!(left.queues.is_empty() && left.unrouted.is_empty(), "the store has {left:?}");
        assert_eq!(left.retained.len() as u64, cluster.gauges()[Gauge::Retained]);

        let counters = cluster.counters();
        for counter in [
            Counter::DroppedExpired,
            Counter::DroppedQueueFull,
            Counter::DroppedTooLarge,
            Counter::KeepAliveTimeouts,
            Counter::PublishersSlowed,
            Counter::RefusedStoreFull,
            Counter::SessionsExpired,
            Counter::SessionsResumed,
            Counter::SessionsTakenOver,
            Counter::SlowReadersClosed,
        ] {
            history.coverage.add(counter.name(), counters[counter]);
        }
        history.coverage.add("power cuts", history.power_cuts.len() as u64);
    }
}
