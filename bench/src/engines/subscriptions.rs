//! Connected clients that subscribe to many distinct topic filters, and keep them.

use std::{collections::VecDeque, ops::Range};

use anyhow::{Result, bail};
use ringmq_codec::{PacketId, Properties, Subscribe};

use super::{crowd, subscriber};
use crate::{
    client::{Clients, Handler, Signal},
    run::{Load, Run},
    schedule::Schedule,
    shapes::Parameters,
    tally::{Tally, Time},
};

pub fn run(run: &mut Run) -> Result<()> {
    let parameters = run.parameters;
    let numbers = run.connect(parameters.clients, |_| subscriber(parameters, Vec::new()))?;
    let share = |index| index * parameters.topics / numbers.len();
    let subscriber = |index| Subscriber {
        unsent: share(index)..share(index + 1),
        last_id: PacketId::FIRST,
        unanswered: VecDeque::new(),
    };
    let mut load = Subscriptions {
        parameters,
        prefix: run.prefix.clone(),
        subscribers: (0..numbers.len()).map(subscriber).collect(),
        schedule: Schedule::new(numbers.len(), 0),
        first_client: numbers.start,
        outstanding: parameters.topics as u64,
    };
    crowd::measure_growth(run, "subscriptions", &mut load)
}

struct Subscriptions<'a> {
    parameters: &'a Parameters,
    prefix: String,
    subscribers: Vec<Subscriber>,
    schedule: Schedule,
    first_client: usize,
    outstanding: u64,
}

struct Subscriber {
    /// The numbers of its filters.
    unsent: Range<usize>,
    last_id: PacketId,
    /// When each SUBSCRIBE was sent, and how many entries it has.
    unanswered: VecDeque<(Time, usize)>,
}

impl Load for Subscriptions<'_> {
    fn offer(&mut self, clients: &mut Clients, now: Time) -> Result<Option<Time>> {
        let Parameters { window, entries, wildcard, qos, subscriber_version, .. } =
            *self.parameters;
        let ending = if wildcard { "/#" } else { "" };
        let filter = |number| format!("{}/dev/{number}{ending}", self.prefix);
        while let Some(index) = self.schedule.next_awake() {
            let Subscriber { unsent, last_id, unanswered } = &mut self.subscribers[index];
            while unanswered.len() < window && unsent.start < unsent.end {
                let texts: Vec<_> = unsent.take(entries).map(filter).collect();
                let filters = texts.iter().map(|text| (text.as_str(), qos.into())).collect();
                *last_id = last_id.next();
                Subscribe { id: *last_id, properties: Properties::default(), filters }
                    .encode(subscriber_version, clients.output(self.first_client + index));
                unanswered.push_back((now, texts.len()));
            }
        }
        Ok(None)
    }

    fn outstanding(&self) -> u64 {
        self.outstanding
    }
}

impl Handler for Subscriptions<'_> {
    fn handle(
        &mut self,
        client: usize,
        signal: Signal,
        _: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<()> {
        let index = client.wrapping_sub(self.first_client);
        if let Signal::Subscribed = signal
            && let Some(subscriber) = self.subscribers.get_mut(index)
            && let Some((sent, entries)) = subscriber.unanswered.pop_front()
        {
            (0..entries).for_each(|_| tally.complete(sent));
            self.outstanding -= entries as u64;
            self.schedule.wake(index);
            return Ok(());
        }
        bail!("the broker sent a packet that nothing asked for")
    }
}
