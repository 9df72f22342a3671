//! Storing retained messages, and replaying them to new subscribers.

use std::{collections::VecDeque, ops::Range};

use anyhow::{Result, bail};
use ringmq_codec::{PropertyList, Publish, QoS};

use super::{
    message::{self, Stamp},
    subscriber,
};
use crate::{
    client::{Clients, Handler, Profile, Role, Signal},
    options::PAYLOAD_MIN,
    run::{Load, Run, Until},
    schedule::Schedule,
    shapes::Parameters,
    tally::{Tally, Time},
};

pub fn run(run: &mut Run) -> Result<()> {
    let (parameters, prefix) = (run.parameters, run.prefix.clone());
    let topic = |index: usize| format!("{prefix}/retained/{}/{index}", index / 1000);
    let version = parameters.publisher_version;
    let publishers =
        run.connect(parameters.publishers, |_| Profile::new(Role::Publisher, version))?;
    let mut store = Store {
        payload: vec![b'.'; parameters.payload],
        properties: message::properties(parameters),
        ..Store::new(parameters, publishers.clone(), parameters.topics, topic)
    };
    run.measure("stored", &mut store, Until::Done)?;

    let subscribers = run.clients.reserve(parameters.subscribers)?;
    let mut replay = Replay {
        parameters,
        profile: subscriber(parameters, vec![format!("{prefix}/retained/#")]),
        subscribers: subscribers.clone(),
        start: None,
        seen: vec![vec![false; parameters.topics]; subscribers.len()],
        outstanding: (parameters.topics * subscribers.len()) as u64,
    };
    let replayed = run.measure("replayed", &mut replay, Until::Done);
    subscribers.for_each(|client| run.clients.leave(client));
    // Also after a broker that cuts the replay short.
    let cleared = clear(run, publishers, parameters.topics, topic);
    replayed.and(cleared)
}

/// Removes the retained messages of `count` topics.
pub fn clear(
    run: &mut Run,
    publishers: Range<usize>,
    count: usize,
    topic: impl Fn(usize) -> String,
) -> Result<()> {
    run.drive("clearing", &mut Store::new(run.parameters, publishers, count, topic), Until::Done)
}

/// Publishes one retained message to each topic.
struct Store<'a, F> {
    parameters: &'a Parameters,
    publishers: Range<usize>,
    topics: Range<usize>,
    topic: F,
    /// Empty, to remove the messages.
    payload: Vec<u8>,
    properties: PropertyList,
    schedule: Schedule,
    /// For each publisher, when its unacknowledged messages were sent.
    sent: Vec<VecDeque<Time>>,
    outstanding: u64,
}

impl<'a, F> Store<'a, F> {
    fn new(parameters: &'a Parameters, publishers: Range<usize>, count: usize, topic: F) -> Self {
        Self {
            parameters,
            topics: 0..count,
            topic,
            payload: Vec::new(),
            properties: PropertyList::default(),
            schedule: Schedule::new(publishers.len(), 0),
            sent: vec![VecDeque::new(); publishers.len()],
            outstanding: count as u64,
            publishers,
        }
    }
}

impl<F: Fn(usize) -> String> Load for Store<'_, F> {
    fn offer(&mut self, clients: &mut Clients, now: Time) -> Result<Option<Time>> {
        // Only an acknowledgement tells that a message is stored.
        let qos = self.parameters.qos.max(QoS::AtLeastOnce);
        while let Some(publisher) = self.schedule.next_awake() {
            let client = self.publishers.start + publisher;
            while !self.topics.is_empty()
                && let Some(id) = clients.claim_packet_id(client, qos, self.parameters.window)
                && let Some(index) = self.topics.next()
            {
                if let Some(head) = self.payload.first_chunk_mut::<PAYLOAD_MIN>() {
                    *head = Stamp { publisher, sequence: index as u64, due: now }.to_bytes();
                }
                Publish {
                    dup: false,
                    qos,
                    retain: true,
                    topic: (self.topic)(index).as_bytes(),
                    id,
                    properties: self.properties.as_properties(),
                    payload: &self.payload,
                }
                .encode(self.parameters.publisher_version, clients.output(client));
                self.sent[publisher].push_back(now);
            }
        }
        Ok(None)
    }

    fn outstanding(&self) -> u64 {
        self.outstanding
    }
}

impl<F> Handler for Store<'_, F> {
    fn handle(
        &mut self,
        client: usize,
        signal: Signal,
        _: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<()> {
        if let Signal::Acknowledged = signal
            && let Some(sent) = self.sent[client - self.publishers.start].pop_front()
        {
            tally.complete(sent);
            self.outstanding -= 1;
            self.schedule.wake(client - self.publishers.start);
        }
        Ok(())
    }
}

/// Subscribers that connect together, and must each get every topic once.
struct Replay<'a> {
    parameters: &'a Parameters,
    profile: Profile,
    subscribers: Range<usize>,
    start: Option<Time>,
    seen: Vec<Vec<bool>>,
    outstanding: u64,
}

impl Load for Replay<'_> {
    fn offer(&mut self, clients: &mut Clients, now: Time) -> Result<Option<Time>> {
        if self.start.is_none() {
            self.start = Some(now);
            for client in self.subscribers.clone() {
                clients.join(client, self.profile.clone())?;
            }
        }
        Ok(None)
    }

    fn outstanding(&self) -> u64 {
        self.outstanding
    }
}

impl Handler for Replay<'_> {
    fn handle(
        &mut self,
        client: usize,
        signal: Signal,
        _: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<()> {
        let Signal::Message(message) = signal else { return Ok(()) };
        if message.payload.len() == self.parameters.payload
            && let Some(stamp) = Stamp::read(message.payload)
            && let Some(topics) = self.seen.get_mut(client.wrapping_sub(self.subscribers.start))
            && let Some(seen) = topics.get_mut(stamp.sequence as usize)
        {
            if std::mem::replace(seen, true) {
                tally.faults.repeated += 1;
            } else {
                tally.complete(self.start.unwrap_or_default());
                self.outstanding -= 1;
            }
            return Ok(());
        }
        bail!("the retained message on {:?} is damaged", String::from_utf8_lossy(message.topic))
    }
}
