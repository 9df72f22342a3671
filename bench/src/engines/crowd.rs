//! Many clients that connect and stay.

use std::{collections::VecDeque, ops::Range, sync::mpsc, thread};

use anyhow::{Context, Result};

use super::{flow::Flow, idle_filter, subscriber};
use crate::{
    client::{Clients, Handler, Profile, Signal},
    run::{Load, Run, Until},
    schedule::Schedule,
    shapes::Topology,
    tally::{Faults, SECOND, Tally, Time},
};

/// Fits the shortest accept queue among common brokers, which is Mosquitto's 100.
pub const HANDSHAKES_MAX: usize = 64;
/// Opening a socket takes a while, and those already open should not wait for thousands more.
const OPENS_PER_TURN_MAX: usize = 256;
const RETRY_DELAY: Time = SECOND / 2;

/// Connects clients until all are ready.
pub struct Crowd<F> {
    numbers: Range<usize>,
    profile: F,
    window: usize,
    schedule: Schedule,
    /// When each client that has started was due to.
    due: Vec<Time>,
    ready: usize,
    /// Clients to try again, and when. `None` if being turned away fails the run.
    turned_away: Option<VecDeque<(Time, usize)>>,
    retries: u64,
}

impl<F: Fn(usize) -> Profile> Crowd<F> {
    pub fn new(numbers: Range<usize>, profile: F) -> Self {
        Self {
            numbers,
            profile,
            window: HANDSHAKES_MAX,
            schedule: Schedule::new(1, 0),
            due: Vec::new(),
            ready: 0,
            turned_away: None,
            retries: 0,
        }
    }
}

impl<F> Handler for Crowd<F> {
    fn handle(
        &mut self,
        client: usize,
        signal: Signal,
        _: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<()> {
        if let Signal::Ready = signal {
            self.ready += 1;
            tally.complete(self.due[client - self.numbers.start]);
        }
        Ok(())
    }

    fn retry(&mut self, client: usize, now: Time) -> bool {
        let Some(waiting) = &mut self.turned_away else { return false };
        waiting.push_back((now + RETRY_DELAY, client));
        true
    }
}

impl<F: Fn(usize) -> Profile> Load for Crowd<F> {
    fn offer(&mut self, clients: &mut Clients, now: Time) -> Result<Option<Time>> {
        while let Some(waiting) = &mut self.turned_away
            && let Some((_, client)) = waiting.pop_front_if(|(time, _)| *time <= now)
        {
            self.retries += 1;
            clients.join(client, (self.profile)(client - self.numbers.start))?;
        }
        let next_due = self.schedule.advance(now);
        for _ in 0..OPENS_PER_TURN_MAX {
            let index = self.due.len();
            if index == self.numbers.len() || index - self.ready == self.window {
                return Ok(None);
            }
            let Some(due) = self.schedule.due(0, index as u64, now) else { return Ok(next_due) };
            self.due.push(due);
            clients.join(self.numbers.start + index, (self.profile)(index))?;
        }
        Ok(Some(now))
    }

    fn outstanding(&self) -> u64 {
        (self.numbers.len() - self.ready) as u64
    }
}

/// No load: the clients only stay connected.
pub struct Rest;

impl Handler for Rest {
    fn handle(&mut self, _: usize, _: Signal, _: &mut Vec<u8>, _: &mut Tally) -> Result<()> {
        Ok(())
    }
}

impl Load for Rest {
    fn offer(&mut self, _: &mut Clients, _: Time) -> Result<Option<Time>> {
        Ok(None)
    }

    fn outstanding(&self) -> u64 {
        0
    }
}

/// The clients of the shape, each with a subscription of its own or with none.
fn crowd<'a>(
    run: &mut Run<'a>,
    subscribes: bool,
) -> Result<Crowd<impl Fn(usize) -> Profile + use<'a>>> {
    let (parameters, prefix) = (run.parameters, run.prefix.clone());
    Ok(Crowd::new(run.clients.reserve(parameters.clients)?, move |index| {
        let filter = subscribes.then(|| idle_filter(&prefix, index as u64, parameters.wildcard));
        subscriber(parameters, filter.into_iter().collect())
    }))
}

pub fn idle(run: &mut Run, subscribes: bool) -> Result<()> {
    let parameters = run.parameters;
    let schedule = Schedule::new(1, parameters.rate);
    let mut crowd = Crowd { window: parameters.window, schedule, ..crowd(run, subscribes)? };
    measure_growth(run, "connections", &mut crowd)
}

/// Measures a finite load, lets the broker settle, and sees how much its memory grew.
pub fn measure_growth(run: &mut Run, unit: &'static str, load: &mut impl Load) -> Result<()> {
    let (before, count) = (run.sample()?.broker, load.outstanding());
    run.measure(unit, load, Until::Done)?;
    run.drive("holding", &mut Rest, Until::Elapsed(run.parameters.duration))?;
    if let Some((before, after)) = before.zip(run.sample()?.broker)
        && let Some(cost) = &mut run.measurements[0].broker
    {
        let growth = after.resident_bytes.saturating_sub(before.resident_bytes);
        cost.resident_bytes = after.resident_bytes;
        cost.resident_bytes_each = Some(growth / count);
    }
    Ok(())
}

/// Connects all clients at once. The bystanders have a thread of their own, so that their latency
/// does not include this side of the handshakes.
pub fn storm(run: &mut Run) -> Result<()> {
    let (options, parameters) = (run.options, run.parameters);
    let turned_away = Some(VecDeque::new());
    let mut crowd = Crowd { window: usize::MAX, turned_away, ..crowd(run, true)? };
    // A side that fails drops its sender, so the other never waits for it.
    let (warming_up, warmed_up) = mpsc::channel::<()>();
    let (storming, stormed) = mpsc::channel::<()>();
    let mut bystander_faults = Faults::default();
    let (outcome, bystanders) = thread::scope(|scope| {
        let faults = &mut bystander_faults;
        let bystanders = scope.spawn(move || {
            let mut run = Run { shows_progress: false, ..Run::new(options, parameters)? };
            let outcome = stand_by(&mut run, warming_up, stormed);
            *faults = run.tally.faults;
            outcome.map(|()| run.measurements)
        });
        let outcome = match warmed_up.recv() {
            Ok(()) => run.measure("connections", &mut crowd, Until::Done),
            Err(_) => Ok(()),
        };
        drop(storming);
        (outcome, bystanders.join().expect("the bystanders do not panic"))
    });
    outcome?;
    run.tally.faults = bystander_faults;
    let measurements = bystanders.context("the pair beside the storm")?;
    run.measurements[0].retries = Some(crowd.retries);
    for mut measurement in measurements {
        // The broker's time went to the storm.
        measurement.broker = None;
        run.measurements.push(measurement);
    }
    Ok(())
}

/// Runs the bystanders: says when they are warm, and measures them until the storm is over.
fn stand_by(
    run: &mut Run,
    warming_up: mpsc::Sender<()>,
    stormed: mpsc::Receiver<()>,
) -> Result<()> {
    let mut flow = Flow::connect(run, Topology::Pairs)?;
    run.drive("warming up", &mut flow, Until::Elapsed(run.options.warm_up))?;
    warming_up.send(())?;
    let is_over = || stormed.try_recv() != Err(mpsc::TryRecvError::Empty);
    run.measure("deliveries", &mut flow, Until::Told(&is_over))?;
    flow.clean_up(run)?;
    run.disconnect()
}
