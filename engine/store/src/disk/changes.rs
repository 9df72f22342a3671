//! How a journal record spells its changes: each is a tag and its fields.

use ahash::{AHashMap, AHashSet};
use ringmq_model::storage::{Change, Entry};
use ringmq_model::{Message, MessageId, QueueId};

use super::encoding::{put, take};

const PUT_QUEUE: u8 = 1;
const DELETE_QUEUE: u8 = 2;
const PUT_SUBSCRIPTION: u8 = 3;
const DELETE_SUBSCRIPTION: u8 = 4;
const PUT_INCOMING: u8 = 5;
const DELETE_INCOMING: u8 = 6;
const ENQUEUE: u8 = 7;
/// An `Enqueue` whose message came earlier in the record.
const ENQUEUE_AGAIN: u8 = 8;
const RELEASE: u8 = 9;
const DEQUEUE: u8 = 10;
const RETAIN: u8 = 11;
const BEGIN_ROUTING: u8 = 12;
const END_ROUTING: u8 = 13;

/// Spells the changes of one record after another.
#[derive(Default)]
pub struct ChangeWriter {
    spelled: AHashSet<MessageId>,
}

impl ChangeWriter {
    pub fn put(&mut self, change: &Change, out: &mut Vec<u8>) {
        match change {
            Change::PutQueue { queue, owner } => put!(out, &PUT_QUEUE, queue, owner),
            Change::DeleteQueue { queue } => put!(out, &DELETE_QUEUE, queue),
            Change::PutSubscription { queue, subscription } => {
                put!(out, &PUT_SUBSCRIPTION, queue, subscription);
            }
            Change::DeleteSubscription { queue, filter } => {
                put!(out, &DELETE_SUBSCRIPTION, queue, filter);
            }
            Change::PutIncoming { queue, id } => put!(out, &PUT_INCOMING, queue, id),
            Change::DeleteIncoming { queue, id } => put!(out, &DELETE_INCOMING, queue, id),
            Change::Enqueue { queue, entry } => self.put_enqueue(queue, entry, out),
            Change::Release { queue, position } => put!(out, &RELEASE, queue, position),
            Change::Dequeue { queue, position } => put!(out, &DEQUEUE, queue, position),
            Change::Retain { id, retained } => put!(out, &RETAIN, id, retained),
            Change::BeginRouting { id, message } => put!(out, &BEGIN_ROUTING, id, message),
            Change::EndRouting { id } => put!(out, &END_ROUTING, id),
        }
    }

    fn put_enqueue(&mut self, queue: &QueueId, entry: &Entry, out: &mut Vec<u8>) {
        let Entry { position, id, message, options, is_released } = entry;
        if self.spelled.insert(*id) {
            put!(out, &ENQUEUE, id, message);
        } else {
            put!(out, &ENQUEUE_AGAIN, id);
        }
        put!(out, queue, position, options, is_released);
    }

    pub fn end_record(&mut self) {
        // Clearing takes as long as the set is wide, so a burst must not leave it wide.
        let used = self.spelled.len();
        self.spelled.clear();
        self.spelled.shrink_to(4 * used.max(256));
    }
}

/// Visits the changes of one record. `None` if one is malformed.
pub fn read_changes(mut record: &[u8], mut visit: impl FnMut(&Change)) -> Option<()> {
    let mut messages = AHashMap::new();
    while !record.is_empty() {
        visit(&take_change(&mut record, &mut messages)?);
    }
    Some(())
}

fn take_change(input: &mut &[u8], messages: &mut AHashMap<MessageId, Message>) -> Option<Change> {
    Some(match take(input)? {
        PUT_QUEUE => Change::PutQueue { queue: take(input)?, owner: take(input)? },
        DELETE_QUEUE => Change::DeleteQueue { queue: take(input)? },
        PUT_SUBSCRIPTION => {
            Change::PutSubscription { queue: take(input)?, subscription: take(input)? }
        }
        DELETE_SUBSCRIPTION => {
            Change::DeleteSubscription { queue: take(input)?, filter: take(input)? }
        }
        PUT_INCOMING => Change::PutIncoming { queue: take(input)?, id: take(input)? },
        DELETE_INCOMING => Change::DeleteIncoming { queue: take(input)?, id: take(input)? },
        tag @ (ENQUEUE | ENQUEUE_AGAIN) => {
            let id = take(input)?;
            if tag == ENQUEUE {
                messages.insert(id, take(input)?);
            }
            let (message, queue) = (messages.get(&id)?.clone(), take(input)?);
            let (position, options, is_released) = (take(input)?, take(input)?, take(input)?);
            Change::Enqueue { queue, entry: Entry { position, id, message, options, is_released } }
        }
        RELEASE => Change::Release { queue: take(input)?, position: take(input)? },
        DEQUEUE => Change::Dequeue { queue: take(input)?, position: take(input)? },
        RETAIN => Change::Retain { id: take(input)?, retained: take(input)? },
        BEGIN_ROUTING => Change::BeginRouting { id: take(input)?, message: take(input)? },
        END_ROUTING => Change::EndRouting { id: take(input)? },
        _ => return None,
    })
}
