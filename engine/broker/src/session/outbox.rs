//! What a session has yet to send, and what it has sent and not had acknowledged.
//!
//! Each QoS 1 or 2 message takes the next *position*, and its packet id follows from that. So the
//! store never needs to hear of a send, and a resend after a crash has the same id.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use ringmq_codec::{AckKind, PacketId, QoS};
use ringmq_model::Timestamp;
use ringmq_model::storage::{DeliveryOptions, RecoveredQueue};

use super::live_entries::LiveEntries;
use super::slow_reader::Congestion;
use crate::budget::{Memory, SharedBody};
use crate::ids::CommitId;

/// Positions take the packet ids up to this one. Sync requests, which are never stored, take the rest.
pub const POSITION_IDS: u64 = 1 << 15;

#[inline]
pub fn packet_id_of(position: u64) -> Option<PacketId> {
    PacketId::new((position % POSITION_IDS) as u16 + 1)
}

pub fn may_be_with_client(qos: QoS, position: u64, unsent_from: u64) -> bool {
    qos == QoS::ExactlyOnce && position < unsent_from
}

/// The time to leave between two passes over a queue, so that they take a small share of it.
pub fn rest_after_pass(len: usize) -> Duration {
    Duration::from_millis(1 + len as u64 / 200)
}

#[derive(Default)]
pub struct Outbox {
    waiting: VecDeque<Waiting>,
    waiting_count: u64,
    /// Kept only under `mqtt.max_mqueue_len`.
    live: Option<Box<LiveEntries>>,
    /// Of the waiting messages that count against the client's limit.
    pub limited_bytes: usize,
    pub paced_bytes: usize,
    /// By position.
    pub inflight: VecDeque<Inflight>,
    pub next_position: u64,
    /// Earlier positions may have reached the client.
    pub unsent_from: u64,
    /// Nothing is sent until this is synced, because the store is dropping a QoS 2 message.
    pub dropped_by: CommitId,
    pub is_fetching: bool,
    /// Its stored queue may hold messages that came through a shared group.
    pub may_store_shared: bool,
    pub congestion: Option<Box<Congestion>>,
}

pub enum Waiting {
    Message(Queued),
    /// Positions that only the store holds.
    Stored(Range<u64>),
}

pub struct Queued {
    pub body: Rc<SharedBody>,
    pub options: DeliveryOptions,
    /// At QoS 0, that of the next message with a higher QoS.
    pub position: u64,
    /// A stored QoS 2 message leaves only once it is synced. Otherwise a crash could give its
    /// packet id to another message, which the client would take for a repeat.
    pub synced_by: CommitId,
    pub is_released: bool,
    /// It comes at the reader's own pace, so it is outside the reader's limit.
    pub is_paced: bool,
}

impl Queued {
    /// Its place in the queue, with room for the queue to grow and for its share of a [`SharedBody`].
    pub const OVERHEAD_BYTES: usize = 2 * size_of::<Waiting>();

    /// An exchange that has begun does not expire [MQTT-4.3.3-7].
    pub fn has_expired(&self, now: Timestamp, unsent_from: u64) -> bool {
        self.body.message.view().has_expired(now)
            && !self.is_released
            && !may_be_with_client(self.options.qos, self.position, unsent_from)
    }

    pub fn bytes(&self) -> usize {
        self.body.message.size() + self.own_bytes()
    }

    /// What it shares with no other queue.
    fn own_bytes(&self) -> usize {
        Self::OVERHEAD_BYTES + size_of_val(&*self.options.subscription_ids)
    }
}

/// The message itself is not kept: a session that can resume resends from the store.
pub struct Inflight {
    pub position: u64,
    pub awaits: AckKind,
}

impl Outbox {
    #[inline]
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Expired messages in the store count until they are reached.
    pub fn waiting_count(&self) -> u64 {
        self.waiting_count
    }

    /// Like [`Self::waiting_count`], without those that are known to have expired.
    pub fn live_waiting_count(&self) -> u64 {
        self.live.as_ref().map_or(u64::MAX, |live| live.count()).min(self.waiting_count)
    }

    /// Whether fewer than `len_max` messages wait that have not expired. If so, the message that
    /// takes the next position is counted among them.
    pub fn claim_place(
        &mut self,
        len_max: u64,
        expires_at: Option<Timestamp>,
        now: Timestamp,
    ) -> bool {
        let first_waiting = match self.waiting.front() {
            Some(Waiting::Message(queued)) => queued.position,
            Some(Waiting::Stored(run)) => run.start,
            None => self.next_position,
        };
        // Those in flight stay known, as they will wait again if the connection ends.
        let oldest = self.inflight.front().map_or(first_waiting, |flight| flight.position);
        let live =
            self.live.get_or_insert_with(|| LiveEntries::of(oldest..self.next_position).into());
        live.forget_before(oldest);
        live.forget_expired(now);
        let has_place = live.count().saturating_sub(first_waiting.saturating_sub(oldest)) < len_max;
        if has_place {
            live.push(self.next_position, expires_at);
        }
        has_place
    }

    pub fn stop_counting_live(&mut self) {
        self.live = None;
    }

    /// The places in the queue that take memory.
    pub fn memory_len(&self) -> usize {
        self.waiting.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.limited_bytes + self.paced_bytes
    }

    /// Whether the packet id of `position` is free.
    #[inline]
    pub fn has_id_for(&self, position: u64) -> bool {
        self.inflight.front().is_none_or(|oldest| position - oldest.position < POSITION_IDS)
    }

    #[inline]
    pub fn find_inflight(&self, id: PacketId) -> Option<usize> {
        let oldest = self.inflight.front()?.position;
        match u64::from(id.get() - 1).wrapping_sub(oldest) % POSITION_IDS {
            0 => Some(0),
            ahead => {
                self.inflight.binary_search_by_key(&(oldest + ahead), |flight| flight.position).ok()
            }
        }
    }

    pub fn front(&self) -> Option<&Waiting> {
        self.waiting.front()
    }

    /// The last message that waits, if it is in memory.
    pub fn newest(&self) -> Option<&Queued> {
        match self.waiting.back()? {
            Waiting::Message(queued) => Some(queued),
            Waiting::Stored(_) => None,
        }
    }

    pub fn ends_in_store(&self) -> bool {
        matches!(self.waiting.back(), Some(Waiting::Stored(_)))
    }

    fn bytes_of_kind(&mut self, queued: &Queued) -> &mut usize {
        if queued.is_paced { &mut self.paced_bytes } else { &mut self.limited_bytes }
    }

    fn charge(&mut self, queued: Queued, memory: &mut Memory) -> Waiting {
        *self.bytes_of_kind(&queued) += queued.bytes();
        memory.charge(queued.own_bytes());
        self.waiting_count += 1;
        Waiting::Message(queued)
    }

    pub fn push(&mut self, queued: Queued, memory: &mut Memory) {
        let waiting = self.charge(queued, memory);
        self.waiting.push_back(waiting);
    }

    pub fn push_stored(&mut self, positions: Range<u64>) {
        self.waiting_count += positions.end - positions.start;
        match self.waiting.back_mut() {
            Some(Waiting::Stored(run)) => run.end = positions.end,
            _ if positions.is_empty() => {}
            _ => {
                // Most offline sessions never need a second place.
                if self.waiting.capacity() == 0 {
                    self.waiting.reserve_exact(1);
                }
                self.waiting.push_back(Waiting::Stored(positions));
            }
        }
    }

    pub fn pop(&mut self, memory: &mut Memory) -> Option<Waiting> {
        const IDLE_CAPACITY_MAX: usize = 16;
        let waiting = self.waiting.pop_front()?;
        match &waiting {
            Waiting::Message(queued) => self.refund(queued, memory),
            Waiting::Stored(run) => self.waiting_count -= run.end - run.start,
        }
        if self.waiting.is_empty() && self.waiting.capacity() > IDLE_CAPACITY_MAX {
            self.waiting = VecDeque::new();
        }
        Some(waiting)
    }

    /// Takes out the messages in memory that `is_removed`, which sees them in order.
    pub fn remove_if(
        &mut self,
        mut is_removed: impl FnMut(&Queued) -> bool,
        memory: &mut Memory,
    ) -> Vec<Queued> {
        let mut removed = Vec::new();
        for _ in 0..self.waiting.len() {
            match self.waiting.pop_front() {
                Some(Waiting::Message(queued)) if is_removed(&queued) => {
                    self.refund(&queued, memory);
                    removed.push(queued);
                }
                kept => self.waiting.extend(kept),
            }
        }
        removed
    }

    fn refund(&mut self, queued: &Queued, memory: &mut Memory) {
        *self.bytes_of_kind(queued) -= queued.bytes();
        memory.refund(queued.own_bytes());
        self.waiting_count -= 1;
    }

    /// Takes out the message at the last of `positions`, and returns whether it was waiting. The
    /// store holds nothing at the others.
    pub fn remove_stored(&mut self, positions: Range<u64>, memory: &mut Memory) -> bool {
        let position = positions.end - 1;
        let index = self.waiting.partition_point(|waiting| match waiting {
            Waiting::Message(it) => (it.position, it.options.qos) < (position, QoS::AtLeastOnce),
            Waiting::Stored(run) => run.end <= position,
        });
        match self.waiting.get(index) {
            Some(Waiting::Message(queued)) if queued.position == position => {}
            Some(Waiting::Stored(run)) if run.contains(&position) => {}
            _ => return false,
        }
        match self.waiting.remove(index) {
            Some(Waiting::Message(queued)) => self.refund(&queued, memory),
            Some(Waiting::Stored(run)) => {
                let start = run.start.max(positions.start);
                self.waiting_count -= positions.end - start;
                for rest in [positions.end..run.end, run.start..start] {
                    if !rest.is_empty() {
                        self.waiting.insert(index, Waiting::Stored(rest));
                    }
                }
            }
            None => {}
        }
        true
    }

    /// Replaces the stored positions at the front, up to `next`, with the messages read from there.
    pub fn load(
        &mut self,
        page: impl DoubleEndedIterator<Item = Queued>,
        next: u64,
        memory: &mut Memory,
    ) {
        self.is_fetching = false;
        let Some(Waiting::Stored(run)) = self.waiting.front_mut() else {
            unreachable!("nothing passes the run that is being fetched");
        };
        self.waiting_count -= next - run.start;
        run.start = next;
        if run.is_empty() {
            self.waiting.pop_front();
        }
        for queued in page.rev() {
            let waiting = self.charge(queued, memory);
            self.waiting.push_front(waiting);
        }
    }

    /// The positions from the oldest that is unacknowledged on, leaving out those that are `gone`.
    pub fn open_positions(&self, is_gone: impl Fn(u64) -> bool) -> Range<u64> {
        let waiting = self.waiting.iter().filter_map(|waiting| match waiting {
            Waiting::Message(queued) => {
                queued.options.qos.is_acknowledged().then_some(queued.position)
            }
            Waiting::Stored(run) => Some(run.start),
        });
        let mut open = self.inflight.iter().map(|flight| flight.position).chain(waiting);
        open.find(|&position| !is_gone(position)).unwrap_or(self.next_position)..self.next_position
    }

    /// Takes up a stored queue. `unsent_from` is unknown if the client was connected at a crash.
    pub fn restore(&mut self, queue: &RecoveredQueue, unsent_from: Option<u64>) {
        let positions = queue.positions.clone();
        for &(position, expires_at) in &queue.lifetimes {
            self.live.get_or_insert_default().push(position, expires_at);
        }
        self.next_position = positions.end;
        self.unsent_from = unsent_from.unwrap_or(positions.start + POSITION_IDS).min(positions.end);
        self.may_store_shared = !positions.is_empty();
        self.push_stored(positions);
    }
}
