//! The one way into a shard from another thread. Mail is read in the order in which it was posted.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use crossbeam::queue::SegQueue;
use futures_channel::oneshot;
use ringmq_broker::{Batch, Shard};
use ringmq_model::{Call, Outcome, ShardId, ShardSet, storage::StoreEvent};
use ringmq_ring::{Doorbell, SocketId};

use crate::{
    auth::AuthResult,
    new_connection::{Accepted, Handover},
};

pub(crate) enum Mail {
    Batch(ShardId, Batch),
    Store(StoreEvent),
    Accepted(Accepted),
    /// From the pool, for the pending connection with this socket and serial.
    AuthResult {
        socket: SocketId,
        serial: u64,
        result: Box<AuthResult>,
    },
    Handover(Box<Handover>),
    Visit(Box<dyn FnOnce(&mut Shard) + Send>),
    Call(Box<Call>, oneshot::Sender<Outcome>),
    /// The task with this index was woken on another thread.
    Wake(usize),
    /// Close every MQTT connection, and keep the event loop running.
    Stop,
    /// Write the last bytes, and end the thread.
    Exit,
}

pub(crate) struct Mailbox {
    queue: SegQueue<Mail>,
    pub doorbell: Doorbell,
    is_closed: AtomicBool,
}

impl Mailbox {
    pub fn new(doorbell: Doorbell) -> Self {
        Self { queue: SegQueue::new(), doorbell, is_closed: AtomicBool::new(false) }
    }

    pub fn send(&self, mail: Mail) {
        self.push(mail);
        self.doorbell.ring();
    }

    fn push(&self, mail: Mail) {
        self.queue.push(mail);
        if self.is_closed.load(SeqCst) {
            self.close();
        }
    }

    pub fn pop(&self) -> Option<Mail> {
        self.queue.pop()
    }

    /// Drops all mail from now on, which tells those who wait for an answer that none will come.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        while self.queue.pop().is_some() {}
    }
}

/// Sends mail to many shards, and wakes each only once.
pub(crate) struct Mailer {
    mailboxes: Vec<Arc<Mailbox>>,
    to_wake: ShardSet,
}

impl Mailer {
    pub fn new(mailboxes: Vec<Arc<Mailbox>>) -> Self {
        Self { mailboxes, to_wake: ShardSet::EMPTY }
    }

    pub fn post(&mut self, to: ShardId, mail: Mail) {
        self.mailboxes[to.index()].push(mail);
        self.wake(to);
    }

    /// Has `shard` read its mail after the next flush.
    pub fn wake(&mut self, shard: ShardId) {
        self.to_wake |= shard.into();
    }

    pub fn flush(&mut self) {
        for shard in mem::take(&mut self.to_wake).iter() {
            self.mailboxes[shard.index()].doorbell.ring();
        }
    }
}
