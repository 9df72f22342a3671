use std::fmt::Display;
use std::time::Duration;

use ringmq_codec::{PropertyList, QoS};
use ringmq_model::{Clocks, Counter, Counters, Timestamp};

use crate::fence::Fences;
use crate::journal::Journal;
use crate::memory::Memory;
use crate::parcel::{Layouts, Publisher};
use crate::session::{ConnectionKey, SessionId};
use crate::work_budget::WorkBudget;
use crate::{RefusalLog, Refused, Setup, Tuning};

/// The parts of a shard that every session draws on. They are apart from the sessions and the
/// routes so that all three can be borrowed at once while a message fans out.
pub struct Commons {
    pub clocks: Clocks,
    pub tuning: Tuning,
    pub limits: QueueLimits,
    pub counters: Counters,
    pub journal: Journal,
    pub fences: Fences,
    pub memory: Memory,
    pub layouts: Layouts,
    pub scratch_properties: PropertyList,
    /// Of the connection whose input is being handled.
    pub work: WorkBudget,
    pub connection_count: usize,
    /// Sessions to flush at the end of the turn.
    pub dirty: Vec<SessionId>,
    /// Publishers to pause, until when, for a reader that fell behind.
    pub slowdowns: Vec<(Publisher, Timestamp)>,
    /// When the grace of the latest such reader ends.
    pub slowdowns_end: Timestamp,
    /// Readers to disconnect at the end of the turn, because their queue is full.
    pub overflowed: Vec<ConnectionKey>,
    refusals: RefusalLog,
}

pub struct QueueLimits {
    pub client_bytes: usize,
    /// Half of this shard's part of `mqtt.max_total_queue_size`. Past it each client is held to an
    /// equal share of the other half, so those who filled it cannot starve the rest.
    pub crowded_bytes: usize,
    pub write_window_bytes: usize,
    pub stored_len: Option<u64>,
    pub slow_reader_grace: Duration,
}

impl Commons {
    pub fn new(setup: &Setup, journal: Journal, clocks: Clocks) -> Self {
        let Setup { settings, tuning, topology, .. } = setup;
        let client_bytes = settings.max_client_queue_size.bytes();
        Self {
            clocks,
            tuning: *tuning,
            limits: QueueLimits {
                client_bytes,
                crowded_bytes: settings.max_total_queue_size.bytes() / topology.shard_count() / 2,
                write_window_bytes: tuning.write_window_bytes.min(client_bytes / 8).max(1),
                stored_len: settings.max_mqueue_len,
                slow_reader_grace: settings.slow_reader_grace.0,
            },
            counters: Counters::default(),
            journal,
            fences: Fences::new(),
            memory: Memory::default(),
            layouts: Layouts::default(),
            scratch_properties: PropertyList::default(),
            work: WorkBudget::default(),
            connection_count: 0,
            dirty: Vec::new(),
            slowdowns: Vec::new(),
            slowdowns_end: clocks.steady,
            overflowed: Vec::new(),
            refusals: RefusalLog::default(),
        }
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

    #[inline]
    pub fn count_sent(&mut self, qos: QoS, count: usize) {
        self.counters[[Counter::Qos0Sent, Counter::Qos1Sent, Counter::Qos2Sent][qos as usize]] +=
            count as u64;
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.memory.used() > self.limits.crowded_bytes
    }

    /// One page for one reader. When many read at once, each gets less at a time.
    pub fn page_bytes(&self) -> usize {
        self.tuning.page_bytes.min(self.client_bytes_max() / 8).max(1)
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
