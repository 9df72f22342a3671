//! Clients that do one thing and undo it, again and again.

use std::ops::Range;

use anyhow::{Result, bail};
use ringmq_codec::{PacketId, Properties, Subscribe, Unsubscribe};

use super::{idle_filter, subscriber};
use crate::{
    client::{Clients, Handler, Signal},
    run::{Load, Run},
    schedule::Schedule,
    shapes::{Engine, Parameters},
    tally::{Tally, Time},
};

pub fn connect(run: &mut Run) -> Result<()> {
    let numbers = run.clients.reserve(run.parameters.clients)?;
    let mut churn = Churn::new(run, numbers);
    run.sustain("handshakes", &mut churn)
}

pub fn subscribe(run: &mut Run) -> Result<()> {
    let parameters = run.parameters;
    let numbers = run.connect(parameters.clients, |_| subscriber(parameters, Vec::new()))?;
    let mut churn = Churn::new(run, numbers);
    run.sustain("subscriptions", &mut churn)
}

struct Churn<'a> {
    parameters: &'a Parameters,
    prefix: String,
    numbers: Range<usize>,
    schedule: Schedule,
    workers: Vec<Worker>,
    outstanding: u64,
}

#[derive(Clone, Default)]
struct Worker {
    rounds: u64,
    /// When the round under way was due.
    due: Option<Time>,
    filter: String,
}

impl<'a> Churn<'a> {
    fn new(run: &Run<'a>, numbers: Range<usize>) -> Self {
        Self {
            parameters: run.parameters,
            prefix: run.prefix.clone(),
            schedule: Schedule::new(numbers.len(), run.parameters.rate),
            workers: vec![Worker::default(); numbers.len()],
            numbers,
            outstanding: 0,
        }
    }
}

impl Load for Churn<'_> {
    fn offer(&mut self, clients: &mut Clients, now: Time) -> Result<Option<Time>> {
        let parameters = self.parameters;
        let next_due = self.schedule.advance(now);
        while let Some(index) = self.schedule.next_awake() {
            let (client, worker) = (self.numbers.start + index, &mut self.workers[index]);
            if worker.due.is_some() {
                continue;
            }
            worker.due = self.schedule.due(index, worker.rounds, now);
            if worker.due.is_none() {
                continue;
            }
            worker.rounds += 1;
            self.outstanding += 1;
            if parameters.engine == Engine::ConnectChurn {
                clients.leave(client);
                clients.join(client, subscriber(parameters, Vec::new()))?;
            } else {
                let number = worker.rounds * self.numbers.len() as u64 + index as u64;
                worker.filter = idle_filter(&self.prefix, number, parameters.wildcard);
                let filters = vec![(worker.filter.as_str(), parameters.qos.into())];
                Subscribe { id: PacketId::FIRST, properties: Properties::default(), filters }
                    .encode(parameters.subscriber_version, clients.output(client));
            }
        }
        Ok(next_due)
    }

    fn outstanding(&self) -> u64 {
        self.outstanding
    }
}

impl Handler for Churn<'_> {
    fn handle(
        &mut self,
        client: usize,
        signal: Signal,
        output: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<()> {
        let index = client.wrapping_sub(self.numbers.start);
        match (signal, self.workers.get_mut(index)) {
            (Signal::Subscribed, Some(worker)) => {
                let filters = vec![worker.filter.as_str()];
                Unsubscribe { id: PacketId::FIRST, properties: Properties::default(), filters }
                    .encode(self.parameters.subscriber_version, output);
            }
            (Signal::Ready | Signal::Unsubscribed, Some(worker)) if let Some(due) = worker.due => {
                worker.due = None;
                tally.complete(due);
                self.outstanding -= 1;
                self.schedule.wake(index);
            }
            _ => bail!("the broker sent a packet that nothing asked for"),
        }
        Ok(())
    }
}
