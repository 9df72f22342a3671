//! Messages from publishers to subscribers.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use ringmq_codec::Publish;

use super::{
    ledger::{Ledger, Verdict},
    message::{self, Stamp, Template},
    retained, subscriber,
};
use crate::{
    client::{Clients, Handler, Profile, Role, Signal},
    options::PAYLOAD_MIN,
    run::{Load, Run},
    schedule::Schedule,
    shapes::{Parameters, Topology},
    tally::{Tally, Time},
};

/// Predicates compare with numbers from here on, so that all have `VALUE_DIGITS` digits.
const VALUE_BASE: usize = 1_000_000;
const VALUE_DIGITS: usize = 7;
/// A prime, by which successive messages stride through the predicates.
const PREDICATE_STRIDE: u64 = 7919;
/// In a PUBLISH's first byte.
const RETAIN_FLAG: u8 = 1;
const ROUTES_MAX: usize = 100_000_000;

pub fn run(run: &mut Run, topology: Topology) -> Result<()> {
    let mut flow = Flow::connect(run, topology)?;
    run.sustain("deliveries", &mut flow)?;
    flow.clean_up(run)
}

pub struct Flow<'a> {
    parameters: &'a Parameters,
    topology: Topology,
    publishers: Range<usize>,
    subscribers: Range<usize>,
    templates: Vec<Template>,
    schedule: Schedule,
    ledger: Ledger,
    /// How many messages each publisher may have sent. Only lockstep limits that.
    allowance: u64,
}

fn topic(prefix: &str, publisher: usize) -> String {
    format!("{prefix}/{publisher}/data")
}

/// Stands in for the predicate that holds for `value`.
fn plain_topic(prefix: &str, value: usize) -> String {
    format!("{prefix}/data/{value}")
}

fn filters(parameters: &Parameters, topology: Topology, prefix: &str, index: usize) -> Vec<String> {
    let all = format!("{prefix}/+/data");
    match (topology, parameters.wildcard) {
        (Topology::Pairs, false) => vec![topic(prefix, index)],
        (Topology::Pairs, true) => vec![format!("{prefix}/{index}/+")],
        (Topology::FanOut, _) if parameters.catch_all && index == 0 => vec!["#".into()],
        (Topology::FanOut, false) => {
            (0..parameters.publishers).map(|publisher| topic(prefix, publisher)).collect()
        }
        (Topology::FanOut, true) => vec![all],
        (Topology::Shared, _) => vec![format!("$share/bench/{all}")],
        (Topology::Filtered, _) => (VALUE_BASE + index..VALUE_BASE + parameters.predicates)
            .step_by(parameters.subscribers)
            .map(|value| match parameters.ranges {
                _ if parameters.plain_topics => plain_topic(prefix, value),
                true => format!("{all}?value>={value}&value<{}", value + 1),
                false => format!("{all}?value={value}"),
            })
            .collect(),
    }
}

impl<'a> Flow<'a> {
    pub fn connect(run: &mut Run<'a>, topology: Topology) -> Result<Self> {
        let (parameters, prefix) = (run.parameters, run.prefix.clone());
        let (routes, copies) = match topology {
            Topology::Pairs => (parameters.publishers, 1),
            Topology::FanOut => {
                (parameters.publishers * parameters.subscribers, parameters.subscribers)
            }
            _ => (parameters.publishers * parameters.subscribers, 1),
        };
        ensure!(routes <= ROUTES_MAX, "publishers times subscribers may be {ROUTES_MAX} at most");
        let subscribers = run.connect(parameters.subscribers, |index| {
            subscriber(parameters, filters(parameters, topology, &prefix, index))
        })?;
        let version = parameters.publisher_version;
        let publishers =
            run.connect(parameters.publishers, |_| Profile::new(Role::Publisher, version))?;

        let mut properties = message::properties(parameters);
        if topology == Topology::Filtered && !parameters.plain_topics {
            // Being last, its digits end where the payload starts.
            properties.user_property("value", &VALUE_BASE.to_string());
        }
        let payload = vec![b'.'; parameters.payload];
        let template = |publisher| {
            let topic = match parameters.plain_topics {
                true => plain_topic(&prefix, VALUE_BASE),
                false => topic(&prefix, publisher),
            };
            let publish = Publish {
                qos: parameters.qos,
                topic: topic.as_bytes(),
                properties: properties.as_properties(),
                payload: &payload,
                ..Publish::default()
            };
            Template::publish(publish, version)
        };
        Ok(Self {
            parameters,
            topology,
            templates: (0..publishers.len()).map(template).collect(),
            schedule: Schedule::new(publishers.len(), parameters.rate),
            ledger: Ledger::new(publishers.len(), routes, copies as u32),
            allowance: if parameters.lockstep { 0 } else { u64::MAX },
            publishers,
            subscribers,
        })
    }

    /// Leaves no retained message behind.
    pub fn clean_up(self, run: &mut Run) -> Result<()> {
        if self.parameters.retain_every.is_none() {
            return Ok(());
        }
        self.subscribers.for_each(|client| run.clients.leave(client));
        let prefix = run.prefix.clone();
        retained::clear(run, self.publishers.clone(), self.publishers.len(), |index| {
            topic(&prefix, index)
        })
    }

    /// The one predicate that holds for a message.
    fn predicate(&self, stamp: Stamp) -> usize {
        let turn = stamp.sequence * PREDICATE_STRIDE + stamp.publisher as u64;
        (turn % self.parameters.predicates as u64) as usize
    }

    /// `None` if the message was not meant for this subscriber.
    #[inline]
    fn route(&self, subscriber: usize, stamp: Stamp) -> Option<usize> {
        let (publishers, subscribers) = (self.publishers.len(), self.subscribers.len());
        match self.topology {
            _ if stamp.publisher >= publishers || subscriber >= subscribers => None,
            Topology::Pairs => (stamp.publisher == subscriber).then_some(subscriber),
            Topology::Filtered if self.predicate(stamp) % subscribers != subscriber => None,
            _ => Some(subscriber * publishers + stamp.publisher),
        }
    }

    #[inline]
    fn receive(&mut self, client: usize, message: &Publish, tally: &mut Tally) -> Result<()> {
        let subscriber = client.wrapping_sub(self.subscribers.start);
        let verdict = if message.payload.len() == self.parameters.payload
            && let Some(stamp) = Stamp::read(message.payload)
            && let Some(route) = self.route(subscriber, stamp)
        {
            self.schedule.wake(stamp.publisher);
            (self.ledger.deliver(stamp.publisher, route, stamp.sequence), stamp.due)
        } else {
            (Verdict::NeverPublished, 0)
        };
        match verdict {
            (Verdict::InOrder, due) => tally.complete(due),
            (Verdict::Reordered, due) => {
                tally.faults.reordered += 1;
                tally.complete(due);
            }
            (Verdict::Repeated, _) => tally.faults.repeated += 1,
            (Verdict::NeverPublished, _) => {
                let topic = String::from_utf8_lossy(message.topic);
                bail!("a message on {topic:?} is damaged, or was not meant for this client");
            }
        }
        Ok(())
    }
}

impl Load for Flow<'_> {
    fn offer(&mut self, clients: &mut Clients, now: Time) -> Result<Option<Time>> {
        let Parameters { window, qos, payload, retain_every, plain_topics, .. } = *self.parameters;
        if self.ledger.have_all_delivered(self.allowance) {
            self.allowance += window as u64;
            (0..self.publishers.len()).for_each(|publisher| self.schedule.wake(publisher));
        }
        let next_due = self.schedule.advance(now);
        while let Some(publisher) = self.schedule.next_awake() {
            let client = self.publishers.start + publisher;
            while let Some(sequence) = self.ledger.next_sequence(publisher, window)
                && sequence < self.allowance
                && let Some(due) = self.schedule.due(publisher, sequence, now)
                && let Some(id) = clients.claim_packet_id(client, qos, window)
            {
                let stamp = Stamp { publisher, sequence, due };
                let template = &self.templates[publisher];
                let packet = template.write(id, clients.output(client));
                if retain_every.is_some_and(|period| sequence.is_multiple_of(period)) {
                    packet[0] |= RETAIN_FLAG;
                }
                let (head, payload) = packet.split_at_mut(packet.len() - payload);
                payload[..PAYLOAD_MIN].copy_from_slice(&stamp.to_bytes());
                if self.topology == Topology::Filtered {
                    let mut digits = itoa::Buffer::new();
                    let value = digits.format(VALUE_BASE + self.predicate(stamp));
                    let end = if plain_topics { template.id_offset } else { head.len() };
                    head[end - VALUE_DIGITS..end].copy_from_slice(value.as_bytes());
                }
                self.ledger.publish(publisher);
            }
        }
        Ok(next_due)
    }

    fn outstanding(&self) -> u64 {
        self.ledger.outstanding()
    }
}

impl Handler for Flow<'_> {
    #[inline(always)]
    fn handle(
        &mut self,
        client: usize,
        signal: Signal,
        _: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<()> {
        match signal {
            Signal::Message(message) => self.receive(client, &message, tally)?,
            Signal::Acknowledged => self.schedule.wake(client - self.publishers.start),
            _ => {}
        }
        Ok(())
    }
}
