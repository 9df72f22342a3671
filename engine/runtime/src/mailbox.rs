//! The one way into a shard from another thread. Mail from one sender keeps its order.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crossbeam::queue::SegQueue;
use futures_channel::oneshot;
use ringmq_broker::{Batch, Shard};
use ringmq_model::{Call, Outcome, ShardId, storage::StoreEvent};
use ringmq_ring::Doorbell;

use crate::{
    acceptor::Accepted,
    pump::{Checked, Handover},
};

pub(crate) enum Mail {
    Batch(ShardId, Batch),
    Store(StoreEvent),
    Accepted(Accepted),
    Checked(Box<Checked>),
    Handover(Box<Handover>),
    Visit(Box<dyn FnOnce(&mut Shard) + Send>),
    Call(Box<Call>, oneshot::Sender<Outcome>),
    /// Poll the task with this index.
    Wake(usize),
    /// Close every MQTT connection, and go on turning.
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

    /// The caller rings the doorbell after its last push.
    pub fn push(&self, mail: Mail) {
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
