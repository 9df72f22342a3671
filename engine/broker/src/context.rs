use std::collections::VecDeque;
use std::fmt::Display;

use ringmq_codec::{PropertyList, QoS};
use ringmq_model::storage::{Change, Recovered};
use ringmq_model::{
    Author, CallId, Clocks, Counter, Counters, Message, MessageId, Outcome, Retained, ShardId,
    Timestamp,
};

use crate::budget::{Memory, StateMemory, WorkBudget};
use crate::commit::CommitBuffer;
use crate::effect::Effect;
use crate::fence::{Fences, Needs, Waiter};
use crate::ids::{ConnectionKey, Publisher, SessionId, Ticket};
use crate::link::{Links, Settlement};
use crate::message::Layouts;
use crate::refusal_log::{RefusalLog, Refused};
use crate::setup::Setup;
use crate::timers::Timers;

/// By QoS.
const SENT: [Counter; 3] = [Counter::Qos0Sent, Counter::Qos1Sent, Counter::Qos2Sent];

/// What every feature works with: the settings and the time, the ways to the other shards and to
/// the store, the budgets, and this turn's lists of what is left to do. It holds no client's state.
pub struct ShardContext {
    pub shard: ShardId,
    pub setup: Setup,
    pub limits: QueueLimits,
    pub clocks: Clocks,
    pub started_at: Timestamp,
    pub is_stopping: bool,
    pub has_hinted_at_filters: bool,
    pub counters: Counters,
    pub connection_count: usize,
    refusals: RefusalLog,
    serial: u64,

    pub commit: CommitBuffer,
    pub links: Links,
    pub fences: Fences,
    pub timers: Timers,
    pub effects: VecDeque<Effect>,

    pub memory: Memory,
    pub state: StateMemory,
    /// What connections hold of packets that are not yet handled, and of topic aliases.
    pub input_bytes: usize,
    pub work: WorkBudget,
    pub layouts: Layouts,
    pub scratch_properties: PropertyList,

    /// Sessions to flush at the end of the turn.
    pub dirty: Vec<SessionId>,
    /// Sessions that got a broadcast. Some are flushed in each turn, after all others.
    pub dirty_from_broadcast: VecDeque<SessionId>,
    /// Connections whose socket has ended. They are closed as the turns have time.
    pub ended: VecDeque<ConnectionKey>,
    /// Connections that have spent their work budget, and whose work is done. They get another in turn.
    pub overspent: VecDeque<ConnectionKey>,
    /// Connections for which a wait may be over.
    pub woken: VecDeque<ConnectionKey>,
    /// Connections with more to do, which goes on next turn so that others are served meanwhile.
    pub yielded: Vec<ConnectionKey>,
    /// Publishers to pause, until when, for a reader that fell behind.
    pub slowdowns: Vec<(Publisher, Timestamp)>,
    /// When the grace of the latest such reader ends.
    pub slowdowns_end: Timestamp,
    /// Readers to disconnect at the end of the turn, because their queue is full.
    pub overflowed: Vec<ConnectionKey>,
    /// What members have done with their groups' messages.
    pub settled: VecDeque<(Ticket, Settlement)>,
}

pub struct QueueLimits {
    pub client_bytes: usize,
    /// Half of this shard's part of `mqtt.max_total_queue_size`. Once that much is queued the shard
    /// is *crowded*, and each client may use only an equal share of the other half.
    pub crowded_bytes: usize,
    pub write_window_bytes: usize,
    /// For one queue in the store.
    pub stored_bytes: u64,
    /// This shard's part of `mqtt.max_total_input_size`.
    pub input_bytes: usize,
}

impl QueueLimits {
    pub fn new(Setup { settings, tuning, topology, store_bytes_max, .. }: &Setup) -> Self {
        let (client_bytes, shard_count) =
            (settings.max_client_queue_size.bytes(), topology.shard_count());
        // A packet, the aliases and what waits behind them.
        let one_client = 2 * settings.max_packet_size.bytes() + 2 * tuning.unread_bytes_max;
        Self {
            client_bytes,
            crowded_bytes: settings.max_total_queue_size.bytes() / shard_count / 2,
            write_window_bytes: tuning.write_window_bytes.min(client_bytes / 8).max(1),
            stored_bytes: settings.max_mqueue_size.map_or(store_bytes_max / 2, |size| size.0),
            input_bytes: (settings.max_total_input_size.bytes() / shard_count).max(one_client),
        }
    }
}

impl ShardContext {
    pub fn new(shard: ShardId, setup: Setup, recovered: &Recovered, clocks: Clocks) -> Self {
        let (tuning, shard_count) = (&setup.tuning, setup.topology.shard_count());
        Self {
            shard,
            limits: QueueLimits::new(&setup),
            clocks,
            started_at: clocks.steady,
            is_stopping: false,
            has_hinted_at_filters: false,
            counters: Counters::default(),
            connection_count: 0,
            refusals: RefusalLog::default(),
            serial: 0,
            commit: CommitBuffer::new(shard, recovered.first_free_id, recovered.is_full),
            links: Links::new(shard, shard_count, *tuning),
            fences: Fences::new(shard_count),
            timers: Timers::default(),
            effects: VecDeque::new(),
            memory: Memory::default(),
            state: StateMemory::new((setup.state_bytes_max / shard_count as u64) as usize),
            input_bytes: 0,
            work: WorkBudget::new(tuning.work_per_read),
            layouts: Layouts::default(),
            scratch_properties: PropertyList::default(),
            dirty: Vec::new(),
            dirty_from_broadcast: VecDeque::new(),
            ended: VecDeque::new(),
            overspent: VecDeque::new(),
            woken: VecDeque::new(),
            yielded: Vec::new(),
            slowdowns: Vec::new(),
            slowdowns_end: clocks.steady,
            overflowed: Vec::new(),
            settled: VecDeque::new(),
            setup,
        }
    }

    #[inline]
    pub fn is_alone(&self) -> bool {
        self.links.peers.is_empty()
    }

    /// Tells apart connections, and replays of retained messages.
    pub fn fresh_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn answer(&mut self, call: CallId, outcome: Outcome) {
        self.effects.push_back(Effect::Answer(call, outcome));
    }

    /// All that the shard has sent and changed, for those who cannot say more closely what they need.
    pub fn everything(&self) -> Needs {
        let shards = self.links.peers | self.shard.into();
        Needs { handled: shards, synced: shards, commit: true }
    }

    /// Has the store keep a message until it is told that the routing has ended. If a crash comes
    /// first, the next start routes the message to those who did not get it.
    pub fn begin_routing(&mut self, id: MessageId, message: Message, author: Author) {
        let message = Box::new(Retained { message, author, published_at: self.clocks.wall });
        self.commit.record(Change::BeginRouting { id, message });
    }

    /// `needs` are those of the message.
    pub fn end_routing(&mut self, id: MessageId, needs: Needs) {
        self.fences.wait(needs, Waiter::EndRouting(id));
    }

    #[inline]
    pub fn now(&self) -> Timestamp {
        self.clocks.steady
    }

    #[inline]
    pub fn count(&mut self, counter: Counter) {
        self.counters[counter] += 1;
    }

    /// Counts and logs a refusal, or a loss that a client did not ask for.
    #[cold]
    pub fn note_refusal(&mut self, counter: Counter, refused: Refused<'_>, cause: &dyn Display) {
        self.count(counter);
        self.refusals.write(self.now(), counter, refused, cause);
    }

    /// See [`RefusalLog::skip`].
    #[inline]
    pub fn skip_refusal(&mut self) -> bool {
        self.refusals.skip()
    }

    pub fn sent_count(&self) -> u64 {
        SENT.iter().map(|&counter| self.counters[counter]).sum()
    }

    #[inline]
    pub fn count_sent(&mut self, qos: QoS, count: usize) {
        self.counters[SENT[qos as usize]] += count as u64;
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.memory.used() > self.limits.crowded_bytes
    }

    /// One page for one reader. When many read at once, each gets less at a time.
    pub fn page_bytes(&self) -> usize {
        self.setup.tuning.page_bytes.min(self.client_bytes_max() / 8).max(1)
    }

    /// The bytes that may wait for one client just now.
    pub fn client_bytes_max(&self) -> usize {
        /// Leaves a reader that keeps up room for a burst, however many clients there are.
        const SHARE_BYTES_MIN: usize = 16 << 10;
        let QueueLimits { client_bytes, crowded_bytes, .. } = self.limits;
        if self.is_crowded() {
            client_bytes.min(SHARE_BYTES_MIN.max(crowded_bytes / self.connection_count.max(1)))
        } else {
            client_bytes
        }
    }
}
