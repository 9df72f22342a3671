//! What the clients of a simulation did and saw, and the rules that it must obey.
//!
//! A client cannot know when the broker acted, only that it was between a packet and its answer. So
//! each rule speaks of what was *sure* to hold for a whole span, or *possible* at some point in it.
//! What must never arrive is judged on receipt. What must arrive is judged in a quiet phase.

mod coverage;
mod delivery;
mod receipt;
mod requests;
mod retained;
mod shared;
mod wills;

use std::collections::BTreeMap;

pub use coverage::Coverage;
pub use requests::Request;
use ringmq_codec::{QoS, SubscriptionOptions};
use ringmq_matching::filter_matches;
use ringmq_model::{CallId, Outcome, ShardId};

use crate::{Machine, Moment, SocketId};

/// The User Property that expressions look at.
pub const LABEL_KEY: &str = "k";

#[derive(Default)]
pub struct History {
    pub sessions: Vec<SessionRecord>,
    /// By socket.
    pub connections: Vec<ConnectionRecord>,
    pub messages: Vec<Message>,
    /// A payload is its copy's index.
    pub copies: Vec<MessageCopy>,
    pub receipts: Vec<Receipt>,
    pub requests: Vec<Request>,
    /// Calls that publish a message, until they end.
    pub publish_calls: Vec<(CallId, usize)>,
    pub restarts: Vec<Moment>,
    /// The restarts that were no graceful stop.
    pub power_cuts: Vec<Moment>,
    pub was_store_full: bool,
    pub coverage: Coverage,
    last_quiet_phase: Moment,
    /// Connections before this one are over, and known to be.
    first_open_connection: usize,
}

/// A session, as its client knows it.
#[derive(Default)]
pub struct SessionRecord {
    pub client: usize,
    pub client_id: String,
    /// 0 if it ends with its connection.
    pub expiry_seconds: u32,
    pub packet_size_max: Option<usize>,
    pub is_v5: bool,
    pub began: Moment,
    /// Its latest connection that saw its CONNACK.
    pub connection: Option<usize>,
    /// Its client has given it up, or found it gone.
    pub is_over: bool,
    /// When a later session was confirmed.
    pub gone_by: Option<Moment>,
    pub subscriptions: Vec<Subscription>,
    receipts: Vec<usize>,
    /// The furthest that it has got in each source's messages.
    furthest: BTreeMap<Source, Position>,
}

/// A connection, as its client knows it.
#[derive(Default)]
pub struct ConnectionRecord {
    pub client: usize,
    pub is_clean: bool,
    pub expiry_seconds: u32,
    pub opened: Option<Moment>,
    /// When the client saw that it was accepted.
    pub accepted: Option<Moment>,
    pub closed: Option<Moment>,
    pub disconnect_reason: Option<&'static str>,
    /// It sent a DISCONNECT that drops the will.
    pub has_dropped_will: bool,
    /// An operator or its own DISCONNECT may have ended the session early.
    pub is_cut_short: bool,
    pub will_delay_seconds: u32,
    /// This and the events are indices into [`History::copies`].
    pub will: Option<usize>,
    pub events: [Option<usize>; 2],
}

/// One subscription. Subscribing again makes another.
#[derive(Debug)]
pub struct Subscription {
    pub filter: Filter,
    pub options: SubscriptionOptions,
    pub identifier: Option<u32>,
    pub sent: Moment,
    pub confirmed: Option<Moment>,
    /// When the client first asked to remove or replace it.
    pub removal_requested: Option<Moment>,
    pub removal_confirmed: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    pub group: Option<&'static str>,
    pub base: &'static str,
    /// The expression `k>=` this.
    pub label_min: Option<u8>,
}

/// Whose messages keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Client(usize),
    /// The HTTP API on one shard, after so many restarts.
    Api(ShardId, usize),
}

/// A position among a source's messages: the connection, and the order within it.
pub type Position = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Publish,
    /// A retained message without a payload, so its receipts cannot be told apart.
    Clearing,
    Will,
    Event,
}

#[derive(Debug)]
pub struct Message {
    pub source: Source,
    pub kind: Kind,
    pub topic: String,
    pub qos: QoS,
    pub retain: bool,
    pub label: Option<u8>,
    pub expiry_seconds: Option<u32>,
    pub payload_len: usize,
    /// The request that it replies to.
    pub answers: Option<usize>,
    /// For a will or an event, when its cause happened.
    pub sent: Option<Moment>,
    pub acknowledged: Option<Moment>,
    pub is_refused: bool,
    pub copies: Vec<usize>,
    /// The quiet phase at which it was judged. It cannot be routed later.
    judged: Option<Moment>,
    receipts: Vec<usize>,
}

/// One sending of a message. A resend is another copy, so a receipt shows which one it was.
#[derive(Clone, Copy, Debug)]
pub struct MessageCopy {
    pub message: usize,
    pub position: Position,
}

#[derive(Debug)]
pub struct Receipt {
    session: usize,
    connection: usize,
    topic: String,
    /// `None` for a clearing.
    copy: Option<usize>,
    route: Route,
    qos: QoS,
    at: Moment,
    /// It is marked as a duplicate, and the session has had it before.
    is_resend: bool,
    pub is_acknowledged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Live,
    Replay,
    /// Retain As Published makes the two look the same.
    LiveOrReplay,
    Shared(Filter),
}

impl Filter {
    pub const fn plain(base: &'static str) -> Self {
        Self { group: None, base, label_min: None }
    }

    pub fn text(&self) -> String {
        let share = self.group.map(|name| format!("$share/{name}/")).unwrap_or_default();
        let expression = self.label_min.map(|min| format!("?{LABEL_KEY}>={min}"));
        format!("{share}{}{}", self.base, expression.unwrap_or_default())
    }

    fn covers(&self, topic: &str) -> bool {
        filter_matches(self.base.as_bytes(), topic.as_bytes())
    }

    fn wants(&self, message: &Message) -> bool {
        self.covers(&message.topic) && message.label >= self.label_min
    }
}

impl Subscription {
    fn is_sure(&self, from: Moment, until: Moment) -> bool {
        self.confirmed.is_some_and(|at| at < from)
            && self.removal_requested.is_none_or(|at| at > until)
    }

    fn is_possible(&self, from: Moment, until: Moment) -> bool {
        self.sent < until && self.removal_confirmed.is_none_or(|at| at > from)
    }
}

impl SessionRecord {
    pub fn new(client: usize, client_id: &str, began: Moment) -> Self {
        Self { client, client_id: client_id.into(), began, ..Self::default() }
    }

    /// Its subscriptions that are not shared, and do not leave the message out as its own.
    fn own_subscriptions(&self, message: &Message) -> impl Iterator<Item = &Subscription> {
        let is_local = message.source == Source::Client(self.client) && message.kind != Kind::Event;
        (self.subscriptions.iter()).filter(move |subscription| {
            subscription.filter.group.is_none() && !(subscription.options.no_local && is_local)
        })
    }

    fn may_refuse(&self, message: &Message) -> bool {
        const HEAD_BYTES_MAX: usize = 100;
        self.packet_size_max.is_some_and(|max| message.payload_len + HEAD_BYTES_MAX > max)
    }
}

impl Message {
    pub fn new(source: Source, kind: Kind, topic: impl Into<String>, qos: QoS) -> Self {
        Self {
            source,
            kind,
            topic: topic.into(),
            qos,
            retain: false,
            label: None,
            expiry_seconds: None,
            payload_len: 0,
            answers: None,
            sent: None,
            acknowledged: None,
            is_refused: false,
            copies: Vec::new(),
            judged: None,
            receipts: Vec::new(),
        }
    }

    fn may_have_expired(&self, now: Moment) -> bool {
        let expiry = self.sent.zip(self.expiry_seconds);
        expiry.is_some_and(|(sent, seconds)| sent.time.plus_seconds(seconds) <= now.time)
    }
}

/// The index of the copy that has this payload.
fn copy_with(payload: &[u8]) -> usize {
    String::from_utf8_lossy(payload).trim_end().parse().expect("a payload that was sent")
}

impl History {
    pub fn add_message(&mut self, message: Message) -> usize {
        self.messages.push(message);
        self.messages.len() - 1
    }

    pub fn add_copy(&mut self, message: usize, position: Position) -> usize {
        self.messages[message].copies.push(self.copies.len());
        self.copies.push(MessageCopy { message, position });
        self.copies.len() - 1
    }

    /// For a socket that no client of the history has opened.
    pub fn add_stranger(&mut self) {
        self.connections.push(ConnectionRecord { client: usize::MAX, ..Default::default() });
    }

    pub fn message_of(&self, copy: usize) -> &Message {
        &self.messages[self.copies[copy].message]
    }

    /// Notes the connections that the broker has taken and closed, and the calls that it has answered.
    pub fn observe(&mut self, machine: &mut Machine) {
        for (index, connection) in
            self.connections.iter_mut().enumerate().skip(self.first_open_connection)
        {
            let socket = &machine[SocketId(index)];
            (connection.opened, connection.closed) =
                (socket.opened, socket.opened.and(socket.closed));
            connection.disconnect_reason = socket.disconnect_reason;
            let is_blamed =
                matches!(connection.disconnect_reason, Some("protocol_error" | "frame_error"));
            assert!(!is_blamed, "connection #{index} was closed for a fault that it did not make");
            let [connected, disconnected] = connection.events;
            for (copy, cause) in [
                (connected, connection.opened),
                (disconnected, connection.closed),
                (connection.will, connection.closed),
            ] {
                copy.into_iter()
                    .for_each(|copy| self.messages[self.copies[copy].message].sent = cause);
            }
            self.first_open_connection +=
                usize::from(index == self.first_open_connection && socket.closed.is_some());
        }
        let now = machine.moment();
        for (call, message) in
            self.publish_calls.extract_if(.., |(call, _)| !machine.is_open(*call))
        {
            match machine.outcome(call) {
                Some(Outcome::Done | Outcome::NoSubscribers) => {
                    self.messages[message].acknowledged = Some(now);
                }
                outcome => self.messages[message].is_refused = outcome.is_some(),
            }
        }
    }

    /// Every client is connected, and has nothing more to read or to send.
    pub fn judge_quiet_phase(&mut self, machine: &mut Machine) {
        self.observe(machine);
        let now = machine.moment();
        for index in 0..self.messages.len() {
            let message = &self.messages[index];
            if let (Some(sent), None) = (message.sent, message.judged) {
                if self.was_routed(message, sent) {
                    self.judge_delivery(index, sent, now, machine);
                    self.judge_sharing(index, sent, now, machine);
                }
                self.messages[index].judged = Some(now);
            }
        }
        self.judge_wills();
        self.judge_retained(now, machine);
        self.judge_requests(machine);
        self.last_quiet_phase = now;
    }

    /// When the session's client last saw a CONNACK for it.
    fn last_accepted(&self, session: &SessionRecord) -> Option<Moment> {
        self.connections[session.connection?].accepted
    }

    pub fn has_restarted_since(&self, moment: Moment) -> bool {
        self.restarts.last().is_some_and(|&at| at > moment)
    }

    fn has_lost_power_since(&self, moment: Moment) -> bool {
        // A power cut is noted just after it has closed the connections.
        self.power_cuts.last().is_some_and(|&at| at > moment)
    }
}
