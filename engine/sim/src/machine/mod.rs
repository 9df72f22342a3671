//! A broker's shards with all that the runtime would put around them.
//!
//! Bytes, batches, commits and calls wait where they are until a script moves them, one
//! [`Machine::turn`] at a time or all at once with [`Machine::settle`].

mod disk;
mod packets;
mod probe;
mod script;
mod socket;
mod turn;
mod unchecked;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

pub use disk::Disk;
pub use packets::{Login, Publication, Received};
pub use probe::Probe;
use ringmq_access::Identity;
use ringmq_broker::{Batch, Setup, Shard, Topology, Tuning};
use ringmq_model::{
    Call, CallId, Clocks, Counters, Gauges, MqttSettings, Outcome, ShardId, Timestamp, WallTime,
};
use slab::Slab;
use socket::Phase;
pub use socket::{Socket, SocketId};
pub use turn::Input;
pub use unchecked::Output;

const START: Timestamp = Timestamp(1_800_000_000_000);
/// More than any backlog of timers or retained pages needs.
const IDLE_TURNS_MAX: usize = 1000;

/// A point in a run. Ticks order what happens within one millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    tick: u64,
    pub time: Timestamp,
}

/// A broker on default settings, open to all.
pub fn default_setup(shard_count: usize) -> Setup {
    Setup {
        topology: Topology::new(shard_count, 0x5EED),
        settings: MqttSettings::default(),
        policy: Arc::default(),
        has_certificate_users: false,
        node_name: "sim".into(),
        state_bytes_max: 8 << 30,
        store_bytes_max: 16 << 30,
        tuning: Tuning::default(),
    }
}

/// A shard, and the input that waits for it.
struct ShardHost {
    shard: Shard,
    connections: Slab<SocketId>,
    /// By the shard that sends.
    links: Vec<Link>,
    /// The senders of the waiting batches that are in the common order, in that order.
    common_order: VecDeque<ShardId>,
    /// `None` is a hang-up.
    calls: VecDeque<(CallId, Option<Call>)>,
    is_stalled: bool,
    /// Turns in a row that were due at once, and neither got nor did anything.
    idle_turns: usize,
}

impl ShardHost {
    /// Whether the next batch from a shard may be handled now.
    fn may_take_batch(&self, from: ShardId) -> bool {
        let link = &self.links[from.index()];
        let is_next = |&(_, is_ordered): &(_, bool)| !is_ordered || self.common_order[0] == from;
        !link.is_held && link.batches.front().is_some_and(is_next)
    }
}

#[derive(Default)]
struct Link {
    /// Each with whether it is in the common order.
    batches: VecDeque<(Batch, bool)>,
    is_held: bool,
}

pub struct Machine<P = ()> {
    pub disk: Disk,
    pub probe: P,
    /// Prints every step.
    pub is_tracing: bool,
    /// A shard spins if it takes this many turns in a row with no input and no effect.
    pub idle_turns_max: usize,
    setup: Setup,
    clocks: Clocks,
    tick: u64,
    hosts: Vec<ShardHost>,
    sockets: Vec<Socket>,
    /// Those that may still move bytes.
    active: Vec<SocketId>,
    call_count: u64,
    open_calls: BTreeMap<CallId, ShardId>,
    outcomes: BTreeMap<CallId, Outcome>,
    /// Of the shards before the last restart.
    earlier_counters: Counters,
    hasher: DefaultHasher,
}

impl Machine {
    pub fn new(setup: Setup) -> Self {
        Self::with_probe(setup, ())
    }
}

impl<P: Probe> Machine<P> {
    pub fn with_probe(setup: Setup, probe: P) -> Self {
        let topology = setup.topology.clone();
        let mut machine = Self {
            disk: Disk::default(),
            probe,
            is_tracing: false,
            idle_turns_max: IDLE_TURNS_MAX,
            setup,
            clocks: Clocks::start(START, WallTime(START.0)),
            tick: 0,
            hosts: Vec::new(),
            sockets: Vec::new(),
            active: Vec::new(),
            call_count: 0,
            open_calls: BTreeMap::new(),
            outcomes: BTreeMap::new(),
            earlier_counters: Counters::default(),
            hasher: DefaultHasher::new(),
        };
        machine.restart(topology, 0, Duration::ZERO);
        machine
    }

    /// Cuts the power, keeping `kept_count` of the unsynced commits, and starts again after `downtime`.
    pub fn restart(&mut self, topology: Topology, kept_count: usize, downtime: Duration) {
        let (shard_count, unsynced_count) = (topology.shard_count(), self.disk.unsynced_count());
        let kept_count = kept_count.min(unsynced_count);
        self.trace(format_args!(
            "restart on {shard_count} shards with {kept_count} of {unsynced_count} unsynced commits"
        ));
        let moment = self.moment();
        for socket in self.sockets.iter_mut().filter(|socket| socket.closed.is_none()) {
            (socket.phase, socket.closed, socket.sending) = (Phase::Closed, Some(moment), None);
        }
        self.earlier_counters = self.counters();
        self.open_calls.clear();
        self.disk.restart(kept_count, shard_count);
        self.setup.topology = topology;
        self.skip(downtime);
        let recovered = self.disk.recover(self.setup.settings.max_mqueue_len.is_some());
        self.probe.note_start(&recovered);
        let start = |id| Shard::new(id, self.setup.clone(), &recovered, self.clocks);
        let started = self.shard_ids().map(|id| self.probe.measure(|| start(id)));
        let (mut shards, introductions): (Vec<_>, Vec<_>) = started.unzip();
        let introductions = self.probe.measure(|| introductions.into_iter().collect());
        shards
            .iter_mut()
            .for_each(|it| self.probe.measure(|| it.handle_introductions(&introductions)));
        let host = |shard| ShardHost {
            shard,
            connections: Slab::new(),
            links: (0..shard_count).map(|_| Link::default()).collect(),
            common_order: VecDeque::new(),
            calls: VecDeque::new(),
            is_stalled: false,
            idle_turns: 0,
        };
        self.hosts = shards.into_iter().map(host).collect();
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<P> {
        (0..self.setup.topology.shard_count() as u8).map(ShardId)
    }

    pub fn home_of(&self, client_id: &str) -> ShardId {
        self.setup.topology.home_of(client_id)
    }

    pub fn now(&self) -> Timestamp {
        self.clocks.steady
    }

    pub fn wall_time(&self) -> WallTime {
        self.clocks.wall
    }

    /// Later than every earlier one.
    pub fn moment(&mut self) -> Moment {
        self.tick += 1;
        Moment { tick: self.tick, time: self.now() }
    }

    /// Moves the clocks, and nothing else.
    pub fn skip(&mut self, duration: Duration) {
        self.clocks.advance(self.now() + duration, self.clocks.wall + duration, duration);
    }

    /// Time passes in which no shard runs, as in a suspend or under SIGSTOP.
    pub fn pause(&mut self, duration: Duration) {
        self.trace(format_args!("pause of {duration:?}"));
        self.clocks.advance(self.now() + duration, self.clocks.wall + duration, Duration::ZERO);
    }

    /// Someone sets the system's time.
    pub fn step_wall_clock(&mut self, milliseconds: i64) {
        self.trace(format_args!("the wall clock steps by {milliseconds} ms"));
        self.clocks.wall.0 = self.clocks.wall.0.saturating_add_signed(milliseconds);
    }

    /// A stalled shard gets no turn from [`Self::settle`].
    pub fn stall(&mut self, shard: ShardId, is_stalled: bool) {
        self.hosts[shard.index()].is_stalled = is_stalled;
    }

    pub fn is_stalled(&self, shard: ShardId) -> bool {
        self.hosts[shard.index()].is_stalled
    }

    /// A held link keeps its batches.
    pub fn hold_link(&mut self, from: ShardId, to: ShardId, is_held: bool) {
        self.hosts[to.index()].links[from.index()].is_held = is_held;
    }

    /// Ends every stall and every hold.
    pub fn release_all(&mut self) {
        self.disk.is_held = false;
        for host in &mut self.hosts {
            host.is_stalled = false;
            host.links.iter_mut().for_each(|link| link.is_held = false);
        }
    }

    /// A new connection, whose CONNECT will be authenticated as `identity`.
    pub fn open(&mut self, identity: Identity) -> SocketId {
        let id = SocketId(self.sockets.len());
        self.sockets.push(Socket::new(identity));
        self.active.push(id);
        id
    }

    /// Sends bytes as the client.
    pub fn write(&mut self, id: SocketId, bytes: &[u8]) {
        let socket = &mut self.sockets[id.0];
        if socket.has_hung_up || socket.is_closed() {
            return;
        }
        socket.inbound.extend_from_slice(bytes);
        if matches!(socket.phase, Phase::AwaitingConnect)
            && let Some(request) = socket.read_connect(id, &self.setup.settings)
        {
            socket.phase =
                Phase::Connecting(self.setup.topology.home_of(&request.client_id), request);
        }
    }

    /// The packets that have reached the client. They must be valid, and within its limits.
    pub fn take(&mut self, id: SocketId) -> Vec<Received> {
        let received = self[id].decode();
        for packet in &received {
            self.trace(format_args!("{}#{} reads {packet:?}", self[id].client_id, id.0));
        }
        received
    }

    pub fn call(&mut self, shard: ShardId, call: Call) -> CallId {
        self.call_count += 1;
        let id = CallId(self.call_count);
        self.trace(format_args!("{id:?} at shard {shard}: {call:?}"));
        self.open_calls.insert(id, shard);
        self.hosts[shard.index()].calls.push_back((id, Some(call)));
        id
    }

    pub fn hang_up_call(&mut self, id: CallId) {
        if let Some(shard) = self.open_calls.get(&id) {
            self.trace(format_args!("{id:?} hangs up"));
            self.hosts[shard.index()].calls.push_back((id, None));
        }
    }

    /// The calls whose callers still wait, oldest first, and their shards.
    pub fn open_calls(&self) -> &BTreeMap<CallId, ShardId> {
        &self.open_calls
    }

    /// Whether its caller still waits.
    pub fn is_open(&self, id: CallId) -> bool {
        self.open_calls.contains_key(&id)
    }

    pub fn outcome(&self, id: CallId) -> Option<&Outcome> {
        self.outcomes.get(&id)
    }

    /// Summed over shards and restarts.
    pub fn counters(&self) -> Counters {
        let mut sum = self.earlier_counters.clone();
        self.hosts.iter().for_each(|host| sum += &host.shard.counters());
        sum
    }

    /// Summed over shards.
    pub fn gauges(&self) -> Gauges {
        let mut sum = Gauges::default();
        self.hosts.iter().for_each(|host| sum += &host.shard.gauges());
        sum
    }

    pub fn is_settled(&self) -> bool {
        self.hosts.iter().all(|host| host.shard.is_settled())
    }

    /// Of all that the shards have sent and answered, and when.
    pub fn history_hash(&self) -> u64 {
        self.hasher.finish()
    }

    pub fn trace(&self, step: fmt::Arguments<'_>) {
        if self.is_tracing {
            println!("{:>6} {:>7} ms  {step}", self.tick, self.now().0 - START.0);
        }
    }
}

impl<P> Index<ShardId> for Machine<P> {
    type Output = Shard;

    fn index(&self, id: ShardId) -> &Shard {
        &self.hosts[id.index()].shard
    }
}

impl<P> Index<SocketId> for Machine<P> {
    type Output = Socket;

    fn index(&self, id: SocketId) -> &Socket {
        &self.sockets[id.0]
    }
}

impl<P> IndexMut<SocketId> for Machine<P> {
    fn index_mut(&mut self, id: SocketId) -> &mut Socket {
        &mut self.sockets[id.0]
    }
}
