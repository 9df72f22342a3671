//! The rules for a [`Change`], and the state in memory that they work on.

use std::collections::hash_map;
use std::hash::Hash;

use ahash::AHashMap;
use ringmq_model::storage::{
    Change, Entry, Owner, QueueSize, Recipient, Recovered, RecoveredQueue, Unrouted,
};
use ringmq_model::{Message, MessageId, QueueId, Retained, ShardId, Timestamp};

use crate::deadline::earliest;
use crate::entry_list::{EntryList, EntryRef};
use crate::queue::Queue;

/// Bytes of memory that an entry takes, with the spare room of its queue.
const ENTRY_WEIGHT: u64 = 128;
/// Bytes of memory that a message takes beyond its size.
pub(crate) const MESSAGE_WEIGHT: u64 = 160;

/// Takes the part of a change that the ledger does not keep, or does not keep alone.
pub(crate) trait Archive {
    fn retain(&mut self, retained: &Retained);
    /// The queue is new, or its owner, subscriptions or incoming ids have changed.
    fn update_queue(&mut self, _id: QueueId) {}
    fn delete_queue(&mut self, _id: QueueId, _queue: &Queue) {}
    /// Called for positions within [`Queue::indexed`], as is `dequeue`.
    fn release(&mut self, _queue: QueueId, _position: u64) {}
    fn dequeue(&mut self, _queue: QueueId, _position: u64) {}
}

#[derive(Clone, Debug)]
struct Routing {
    /// Orders routings by their beginning.
    serial: u64,
    message: Retained,
    served: Vec<Recipient>,
}

/// The messages of all entries, each once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bodies {
    /// With the number of entries that hold it.
    held: AHashMap<MessageId, (Message, usize)>,
    /// The memory of the messages and their entries.
    pub weight: u64,
    /// All the weight that was ever added.
    pub intake: u64,
}

impl Bodies {
    fn hold(&mut self, id: MessageId, message: &Message) {
        let mut weight = ENTRY_WEIGHT;
        let (_, holders) = self.held.entry(id).or_insert_with(|| {
            weight += MESSAGE_WEIGHT + message.size() as u64;
            (message.clone(), 0)
        });
        *holders += 1;
        self.weight += weight;
        self.intake += weight;
    }

    /// Returns the size of the message.
    fn drop_ref(&mut self, id: MessageId) -> usize {
        let hash_map::Entry::Occupied(mut held) = self.held.entry(id) else {
            unreachable!("every entry holds its message");
        };
        self.weight -= ENTRY_WEIGHT;
        let size = held.get().0.size();
        held.get_mut().1 -= 1;
        if held.get().1 == 0 {
            held.remove();
            self.weight -= MESSAGE_WEIGHT + size as u64;
        }
        size
    }

    pub fn entry(&self, entry: &EntryRef) -> Entry {
        entry.with_message(self.held[&entry.id].0.clone())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    /// Boxed, since up to half of a table is empty.
    pub queues: AHashMap<QueueId, Box<Queue>>,
    pub bodies: Bodies,
    pub first_free_id: u64,
    /// No queue is due for a sweep before this.
    pub sweep_at: Option<Timestamp>,
    /// The shard whose commit is being applied.
    pub writer: Option<ShardId>,
    /// The queues whose size may have to be reported.
    resized: Vec<QueueId>,
    routings: AHashMap<MessageId, Routing>,
    routings_begun: u64,
    /// The intake when the queues' spare room was last freed.
    shrunk_intake: u64,
}

impl Ledger {
    pub fn apply(&mut self, change: &Change, archive: &mut impl Archive) {
        match change {
            Change::PutQueue { queue: id, owner } => {
                self.see(id.0);
                let queue = self.queues.entry(*id).and_modify(|queue| queue.set_owner(owner));
                let queue = queue.or_insert_with(|| Box::new(Queue::new(Owner::clone(owner))));
                self.sweep_at = earliest(self.sweep_at, queue.sweep_due());
                queue.list_if_resized(*id, &mut self.resized);
                archive.update_queue(*id);
            }
            Change::DeleteQueue { queue: id } => {
                if let Some(queue) = self.queues.remove(id) {
                    queue.entries.iter_from(0).for_each(|entry| _ = self.bodies.drop_ref(entry.id));
                    archive.delete_queue(*id, &queue);
                }
            }
            Change::PutSubscription { queue, subscription } => {
                self.update(*queue, archive, |queue| {
                    queue.subscriptions.put(Clone::clone(subscription))
                });
            }
            Change::DeleteSubscription { queue, filter } => {
                self.update(*queue, archive, |queue| queue.subscriptions.delete(filter));
            }
            Change::PutIncoming { queue, id } => {
                self.update(*queue, archive, |queue| _ = queue.incoming.insert(*id));
            }
            Change::DeleteIncoming { queue, id } => {
                self.update(*queue, archive, |queue| _ = queue.incoming.remove(id));
            }
            Change::Enqueue { queue, entry } => self.enqueue(*queue, entry),
            Change::Release { queue: id, position } => {
                let Some(queue) = self.queues.get_mut(id) else { return };
                if let Some(entry) = queue.entries.get_mut(*position) {
                    entry.is_released = true;
                } else if queue.indexed.contains(position) {
                    archive.release(*id, *position);
                }
            }
            Change::Dequeue { queue: id, position } => {
                let Some(queue) = self.queues.get_mut(id) else { return };
                if let Some(message) = queue.entries.remove(*position) {
                    queue.size.bytes -= Entry::weight_for(self.bodies.drop_ref(message)) as u64;
                    queue.list_if_resized(*id, &mut self.resized);
                } else if queue.indexed.contains(position) {
                    archive.dequeue(*id, *position);
                }
            }
            Change::Retain { id, retained } => {
                self.see(id.0);
                self.note_served(*id, || Recipient::Retained);
                archive.retain(retained);
            }
            Change::BeginRouting { id, message } => {
                self.begin_routing(*id, Retained::clone(message), Vec::new());
            }
            Change::EndRouting { id } => _ = self.routings.remove(id),
        }
    }

    fn see(&mut self, id: u64) {
        self.first_free_id = self.first_free_id.max(id.saturating_add(1));
    }

    fn update(&mut self, id: QueueId, archive: &mut impl Archive, edit: impl FnOnce(&mut Queue)) {
        if let Some(queue) = self.queues.get_mut(&id) {
            edit(queue);
            archive.update_queue(id);
        }
    }

    fn enqueue(&mut self, queue_id: QueueId, entry: &Entry) {
        let Entry { id, ref message, ref options, .. } = *entry;
        self.see(id.0);
        let Some(queue) = self.queues.get_mut(&queue_id) else { return };
        queue.entries.push(EntryRef::new(entry, self.bodies.intake));
        self.bodies.hold(id, message);
        queue.size.bytes += entry.weight() as u64;
        queue.writer = self.writer;
        queue.list_if_resized(queue_id, &mut self.resized);
        if let Some(expiry) = message.view().expires_at {
            queue.note_expiry(expiry);
            self.sweep_at = earliest(self.sweep_at, queue.sweep_due());
        }
        self.note_served(id, || {
            options.group.clone().map_or(Recipient::Queue(queue_id), Recipient::Group)
        });
    }

    /// Completes a `Dequeue` that went to the archive, whose weight the ledger cannot know.
    pub fn subtract_indexed(&mut self, id: QueueId, weight: u64) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.size.bytes -= weight;
        queue.list_if_resized(id, &mut self.resized);
        if queue.size.bytes == 0 {
            queue.indexed = 0..0;
        }
    }

    /// The sizes that are to be reported, in the order in which they fell due, each with the shard
    /// that last added to its queue.
    pub fn take_queue_sizes(&mut self) -> impl Iterator<Item = (Option<ShardId>, QueueSize)> {
        self.resized.drain(..).filter_map(|id| {
            let queue = self.queues.get_mut(&id)?;
            Some((queue.writer, queue.take_size_report(id)?))
        })
    }

    /// After a start, which gives the shards every size.
    pub fn mark_sizes_reported(&mut self) {
        self.resized = Vec::new();
        for queue in self.queues.values_mut() {
            queue.size.mark_reported();
            (queue.writer, queue.is_listed) = (None, false);
        }
    }

    /// A routing that has begun already keeps its place and its recipients.
    pub fn begin_routing(&mut self, id: MessageId, message: Retained, served: Vec<Recipient>) {
        self.see(id.0);
        self.routings_begun += 1;
        self.routings.entry(id).or_insert(Routing { serial: self.routings_begun, message, served });
    }

    fn note_served(&mut self, id: MessageId, recipient: impl FnOnce() -> Recipient) {
        if let Some(routing) = self.routings.get_mut(&id) {
            routing.served.push(recipient());
        }
    }

    /// The entries in memory from a position on.
    pub fn entries(&self, queue: QueueId, from: u64) -> impl Iterator<Item = Entry> {
        self.queues.get(&queue).into_iter().flat_map(move |queue| {
            queue.entries.iter_from(from).map(|entry| self.bodies.entry(entry))
        })
    }

    /// The entries that [`take_old_entries`](Self::take_old_entries) would leave.
    pub fn young_entries(&self, intake_end: u64) -> impl Iterator<Item = (QueueId, Entry)> {
        self.queues.iter().flat_map(move |(&id, queue)| {
            let young = queue.entries.iter_from(0).filter(move |entry| entry.intake >= intake_end);
            young.map(move |entry| (id, self.bodies.entry(entry)))
        })
    }

    /// Takes out the entries that came before the intake reached `intake_end`, in order.
    pub fn take_old_entries(&mut self, intake_end: u64) -> Vec<(QueueId, Entry)> {
        let mut queues: Vec<_> =
            self.queues.iter_mut().filter(|(_, queue)| queue.entries.holds_memory()).collect();
        queues.sort_unstable_by_key(|(id, _)| **id);
        let mut entries = Vec::new();
        for (&id, queue) in queues {
            while let Some(entry) = queue.entries.first().filter(|entry| entry.intake < intake_end)
            {
                let entry = self.bodies.entry(entry);
                queue.entries.remove(entry.position);
                self.bodies.drop_ref(entry.id);
                queue.note_indexed(entry.position);
                entries.push((id, entry));
            }
            queue.entries.shrink_to_fit();
        }
        entries
    }

    /// Frees the room that a burst has left in its tables.
    pub fn shrink(&mut self) {
        shrink_if_sparse(&mut self.queues);
        shrink_if_sparse(&mut self.bodies.held);
        shrink_if_sparse(&mut self.routings);
        self.resized.shrink_to_fit();
        // A pass over all queues is worth it only after as many entries.
        if self.bodies.intake - self.shrunk_intake >= self.queues.len() as u64 * ENTRY_WEIGHT {
            self.shrunk_intake = self.bodies.intake;
            let lists = self.queues.values_mut().map(|queue| &mut queue.entries);
            lists.filter(|list| list.first().is_none()).for_each(EntryList::shrink_to_fit);
        }
    }

    pub fn reschedule_sweep(&mut self) {
        self.sweep_at = self.queues.values().filter_map(|queue| queue.sweep_due()).min();
    }

    pub fn unrouted(&self) -> Vec<Unrouted> {
        let mut routings: Vec<_> = self.routings.iter().collect();
        routings.sort_unstable_by_key(|(_, routing)| routing.serial);
        let report = |(&id, routing): (_, &Routing)| Unrouted {
            id,
            message: routing.message.clone(),
            served: routing.served.clone(),
        };
        routings.into_iter().map(report).collect()
    }

    pub fn recover(&self, retained: Vec<Retained>) -> Recovered {
        let report = |id, queue: &Queue| RecoveredQueue {
            id,
            owner: queue.owner.clone(),
            subscriptions: queue.subscriptions.to_sorted(),
            incoming: queue.incoming.iter().copied().collect(),
            positions: queue.positions(),
            bytes: queue.size.bytes,
            lifetimes: Vec::new(),
        };
        let mut queues: Vec<_> = self.queues.iter().map(|(&id, queue)| report(id, queue)).collect();
        queues.sort_unstable_by_key(|queue| queue.id);
        let (first_free_id, unrouted) = (self.first_free_id, self.unrouted());
        Recovered { first_free_id, queues, retained, unrouted, is_full: false }
    }
}

fn shrink_if_sparse<K: Eq + Hash, V>(map: &mut AHashMap<K, V>) {
    let capacity = 2 * map.len();
    map.shrink_to(capacity);
}
