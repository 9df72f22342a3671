//! Drives a load through warm-up, measurement and drain.

use std::{ops::Range, time::Duration};

use anyhow::{Result, bail, ensure};

use crate::{
    client::{Clients, Handler, Profile},
    engines::{Crowd, Rest},
    options::Options,
    process::{self, Usage},
    progress::Progress,
    report::{Measurement, Sample},
    shapes::Parameters,
    tally::{Tally, Time},
};

/// How often a quiet run looks at its clocks.
const SLEEP_MAX: Duration = Duration::from_millis(100);

pub trait Load: Handler {
    /// Starts all the work that there is room for. Returns when more falls due, if it is paced.
    fn offer(&mut self, clients: &mut Clients, now: Time) -> Result<Option<Time>>;

    /// The work that the broker still owes. A finite load includes what it has yet to start.
    fn outstanding(&self) -> u64;
}

/// When a phase ends.
#[derive(Clone, Copy)]
pub enum Until<'a> {
    Elapsed(Duration),
    /// A finite load has nothing outstanding.
    Done,
    /// As `Done`, but no more is offered.
    Drained,
    /// Endless until this says so, and then as `Drained`.
    Told(&'a dyn Fn() -> bool),
}

pub struct Run<'a> {
    pub options: &'a Options,
    pub parameters: &'a Parameters,
    /// Starts every topic, so that runs keep out of each other's way.
    pub prefix: String,
    pub clients: Clients<'a>,
    pub tally: Tally,
    pub measurements: Vec<Measurement>,
    pub shows_progress: bool,
}

impl<'a> Run<'a> {
    pub fn new(options: &'a Options, parameters: &'a Parameters) -> Result<Self> {
        let name: String = std::iter::repeat_with(fastrand::alphanumeric).take(5).collect();
        Usage::of_all(&options.pid)?;
        Ok(Self {
            options,
            parameters,
            prefix: format!("bench/{name}"),
            clients: Clients::new(&options.target, name)?,
            tally: Tally::new(),
            measurements: Vec::new(),
            shows_progress: !options.quiet,
        })
    }

    /// Connects `count` clients, and returns their numbers once all have subscribed.
    pub fn connect(
        &mut self,
        count: usize,
        profile: impl Fn(usize) -> Profile,
    ) -> Result<Range<usize>> {
        let numbers = self.clients.reserve(count)?;
        self.drive("connecting", &mut Crowd::new(numbers.clone(), profile), Until::Done)?;
        Ok(numbers)
    }

    /// Warms an endless load up, measures it, and waits for what is still under way.
    pub fn sustain(&mut self, unit: &'static str, load: &mut impl Load) -> Result<()> {
        self.drive("warming up", load, Until::Elapsed(self.options.warm_up))?;
        let warmed_up = self.tally.completed;
        self.measure(unit, load, Until::Elapsed(self.parameters.duration))?;
        let has_measured = self.tally.completed > warmed_up;
        self.drive("draining", load, Until::Drained)?;
        ensure!(has_measured, "no {unit} were completed while measuring; raise --duration");
        Ok(())
    }

    /// Drives a load and adds a row to the report. `unit` names what the load completes.
    pub fn measure(
        &mut self,
        unit: &'static str,
        load: &mut impl Load,
        until: Until,
    ) -> Result<()> {
        self.tally.take_latencies();
        let before = self.sample()?;
        self.drive(unit, load, until)?;
        let after = self.sample()?;
        self.measurements.push(Measurement::new(unit, before, after, &self.tally.take_latencies()));
        Ok(())
    }

    pub fn sample(&mut self) -> Result<Sample> {
        Ok(Sample {
            time: self.tally.tick(),
            completed: self.tally.completed,
            broker: Usage::of_all(&self.options.pid)?,
            shard_times: self.options.pid.iter().copied().flat_map(process::shard_times).collect(),
            bench: Usage::of(std::process::id())?,
        })
    }

    pub fn drive(&mut self, phase: &str, load: &mut impl Load, mut until: Until) -> Result<()> {
        let start = self.tally.tick();
        let mut progress = Progress::new(phase, &self.tally, self.shows_progress);
        // Repeats and pings are no progress, or a broker could keep a run going for ever.
        let (mut counts_seen, mut advanced_at) = ((0, 0), start);
        loop {
            let now = self.tally.tick();
            let is_settled = load.outstanding() == 0 && self.clients.is_settled();
            let mut sleep = SLEEP_MAX;
            match until {
                Until::Elapsed(length) => {
                    sleep = sleep.min(length.saturating_sub(Duration::from_nanos(now - start)));
                    if sleep.is_zero() {
                        return Ok(());
                    }
                }
                Until::Done | Until::Drained if is_settled => return Ok(()),
                Until::Told(is_over) if is_over() => {
                    until = Until::Drained;
                    continue;
                }
                _ => {}
            }

            let counts = (self.tally.completed, self.clients.acknowledgements());
            if is_settled || counts != counts_seen {
                (counts_seen, advanced_at) = (counts, now);
            } else if Duration::from_nanos(now - advanced_at) > self.parameters.patience {
                return self.give_up(phase, load.outstanding());
            }

            if !matches!(until, Until::Drained)
                && let Some(due) = load.offer(&mut self.clients, now)?
            {
                sleep = sleep.min(Duration::from_nanos(due.saturating_sub(now)));
            }
            self.clients.turn(sleep, load, &mut self.tally)?;
            progress.update(&self.tally);
        }
    }

    fn give_up(&mut self, phase: &str, outstanding: u64) -> Result<()> {
        self.tally.faults.lost += outstanding;
        let patience = humantime::format_duration(self.parameters.patience);
        bail!("{phase}: the broker made no progress for {patience}, with {outstanding} outstanding")
    }

    /// Disconnects every client, and ends the sessions that would outlive the run.
    pub fn disconnect(&mut self) -> Result<()> {
        loop {
            let sessions = self.clients.leave_all();
            self.drive("disconnecting", &mut Rest, Until::Drained)?;
            if sessions.is_empty() {
                return Ok(());
            }
            let mut crowd = Crowd::new(0..sessions.len(), |index| sessions[index].clone());
            self.drive("ending sessions", &mut crowd, Until::Done)?;
        }
    }
}
