//! One seed's run: a few busy phases of traffic and faults, each followed by a quiet phase in which
//! all that was promised must arrive, and then an end at which nothing may be left.

mod actions;
mod client;
mod compose;
mod world;

use std::fmt;
use std::time::Duration;

use ringmq_model::{Call, Counter, Gauge, Metric, Outcome};

use self::client::Client;
use self::world::{Profile, Random, Workload, pick_setup, pick_weights};
use crate::Machine;
use crate::history::{Coverage, History};

/// Longer than a busy and a quiet phase, so that no MQTT 3 reply is too late to be recognised.
const LATE_REPLY_GRACE: Duration = Duration::from_secs(100);
const BUSY_TIME_MAX: Duration = Duration::from_secs(30);
const QUIET_STEP: Duration = Duration::from_millis(100);
const QUIET_STEPS_MAX: usize = 600;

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
struct Context {
    machine: Machine,
    history: History,
    random: Random,
    workload: Workload,
}

struct Simulation {
    context: Context,
    clients: Vec<Client>,
}

pub fn run_seed(seed: u64, is_tracing: bool) -> Result<Report, Failure> {
    let mut simulation = Simulation::new(seed, is_tracing);
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulation.run()));
    let Context { machine, history, .. } = simulation.context;
    let hash = machine.history_hash();
    result.map(|()| Report { hash, coverage: history.coverage }).map_err(|_| Failure { seed, hash })
}

impl Simulation {
    fn new(seed: u64, is_tracing: bool) -> Self {
        let mut random = Random::new(seed);
        let (mut machine, workload) =
            (Machine::new(pick_setup(&mut random)), Workload::pick(&mut random));
        machine.is_tracing = is_tracing;
        let (setup, shard_count) = (machine.setup(), machine.shard_ids().count());
        machine
            .trace(format_args!("{shard_count} shards, {:?}, {:?}", setup.tuning, setup.settings));
        machine.trace(format_args!("{workload:?}"));
        let client = |index| {
            let profile = Profile::pick(&mut random, &workload);
            machine.trace(format_args!("c{index} is {profile:?}"));
            Client::new(index, profile)
        };
        let clients = (0..2 + (seed % 7) as usize).map(client).collect();
        let mut history = History::default();
        // A full queue refuses as a full store does.
        history.was_store_full = machine.setup().settings.max_mqueue_size.is_some();
        Self { context: Context { machine, history, random, workload }, clients }
    }

    fn run(&mut self) {
        if self.context.random.percent(70) {
            self.quiet_phase();
            self.clients.iter_mut().for_each(|client| client.subscribe(&mut self.context));
            self.quiet_phase();
        }
        for _ in 0..=self.context.random.below(3) {
            let Context { machine, random, workload, .. } = &mut self.context;
            let (weights, end) = (pick_weights(random, workload), machine.now() + BUSY_TIME_MAX);
            machine.trace(format_args!("busy phase: {weights:?}"));
            for _ in 0..random.pick(&[300, 1000, 2000]) {
                if self.context.machine.now() < end {
                    let action = self.context.random.weighted(&weights);
                    self.act(action);
                }
            }
            self.quiet_phase();
        }
        self.finish();
    }

    /// Ends every fault, brings every client back, and waits until none has anything more to do.
    fn quiet_phase(&mut self) {
        let Self { context, clients } = self;
        context.machine.trace(format_args!("quiet phase"));
        context.machine.release_all();
        context.machine.disk.set_full(false);
        let mut waits = 0;
        loop {
            clients.iter_mut().for_each(|client| client.probe(context));
            loop {
                context.machine.settle();
                context.history.observe(&mut context.machine);
                if clients.iter_mut().map(|client| client.catch_up(context)).sum::<usize>() == 0 {
                    break;
                }
            }
            let Some(busy) = clients.iter().find(|client| !client.is_at_rest()) else { break };
            waits += 1;
            assert!(waits < QUIET_STEPS_MAX, "{} never comes to rest", busy.id);
            // Only a pause for a slow reader or for the publish rate needs the clock.
            if clients.iter().any(Client::is_held) {
                context.machine.advance(QUIET_STEP);
            }
        }
        context.history.judge_quiet_phase(&mut context.machine);
        self.check_drained();
    }

    fn check_drained(&mut self) {
        let machine = &mut self.context.machine;
        for client in &self.clients {
            let info = machine[machine.home_of(&client.id)].client(&client.id);
            let is_drained = info.as_ref().is_some_and(|info| {
                info.is_connected && (info.queue_len, info.inflight_count) == (0, 0)
            });
            assert!(is_drained, "a queue has not drained: {info:?}");
        }
        assert_eq!(machine.gauges()[Gauge::Connections], self.clients.len() as u64);
        let mut has_backlog = false;
        for shard in machine.shard_ids() {
            machine[shard].scan_groups(0, usize::MAX, |group| {
                let is_drained = (group.queue_len, group.inflight_count) == (0, 0);
                assert!(is_drained || group.ends_in.is_some(), "{group:?} has not drained");
                has_backlog |= !is_drained;
            });
        }
        let queued_bytes = machine.gauges()[Gauge::QueuedBytes];
        assert!(queued_bytes == 0 || has_backlog, "bytes are still counted as queued");
        self.context.history.coverage.add("shared: outlived its members", has_backlog.into());
        // Credit for QoS 0 traffic returns only when it is asked for.
        let calls: Vec<_> =
            machine.shard_ids().map(|shard| machine.call(shard, Call::Sync)).collect();
        machine.settle();
        assert!(calls.iter().all(|&call| machine.outcome(call) == Some(&Outcome::Done)));
        assert!(machine.is_settled(), "a credit has not returned");
    }

    fn finish(&mut self) {
        let Context { machine, history, .. } = &mut self.context;
        machine.trace(format_args!("end"));
        for client in &self.clients {
            machine.with_shard(machine.home_of(&client.id), |shard| shard.kick(&client.id));
        }
        machine.advance(2 * LATE_REPLY_GRACE);
        history.judge_requests(machine);
        history.count_outcomes(machine);
        let kept = [Gauge::Retained, Gauge::StateBytes];
        for (gauge, value) in machine.gauges().iter().filter(|(gauge, _)| !kept.contains(gauge)) {
            assert_eq!(value, 0, "{gauge:?} is left");
        }
        for shard in machine.shard_ids() {
            assert!(machine[shard].is_vacant(), "shard {shard} has something left");
        }
        let left = machine.disk.recover(false);
        assert!(left.queues.is_empty() && left.unrouted.is_empty(), "the store has {left:?}");
        assert_eq!(left.retained.len() as u64, machine.gauges()[Gauge::Retained]);

        let counters = machine.counters();
        for counter in [
            Counter::DroppedExpired,
            Counter::DroppedQueueFull,
            Counter::DroppedTooLarge,
            Counter::KeepAliveTimeouts,
            Counter::PublishersSlowed,
            Counter::RefusedQueueFull,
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
