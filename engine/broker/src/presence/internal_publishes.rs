//! The queue of messages that have no connection to wait in: wills, events and API calls.
//!
//! A connection that ends hands its [`PublishOrder`] to the queue, and a new one starts behind all
//! that the queue holds. So a client id's last message, its will, its events and its next
//! connection's first message reach every subscriber in that order.

use std::collections::VecDeque;
use std::sync::Arc;

use ringmq_model::{Author, CallId, Message, MessageId};

use crate::context::ShardContext;
use crate::ids::{ClientHash, ConnectionKey, Publisher};
use crate::publish_order::{Path, PublishOrder};
use crate::session::{Connection, Sessions, WaitReason};

#[derive(Default)]
pub struct InternalPublishes {
    entries: VecDeque<Entry>,
    order: PublishOrder,
}

enum Entry {
    Publish(Box<InternalPublish>),
    /// Later entries stay behind the messages of a connection that has ended.
    Follow(PublishOrder),
    /// A new connection waits until here.
    Release(ConnectionKey),
}

pub struct InternalPublish {
    pub message: Message,
    pub id: MessageId,
    pub client_hash: ClientHash,
    pub author: Author,
    pub on_routed: OnRouted,
}

pub enum OnRouted {
    Nothing,
    Answer(CallId),
    /// It comes from a client, so it may be the reply to a sync request.
    MatchReply,
    EndRouting,
}

impl InternalPublishes {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn push(&mut self, publish: InternalPublish) {
        self.entries.push_back(Entry::Publish(Box::new(publish)));
    }

    /// For a message that no client has sent.
    pub fn push_own(
        &mut self,
        message: Message,
        sender: Arc<str>,
        on_routed: OnRouted,
        context: &mut ShardContext,
    ) {
        let (id, client_hash) = (context.commit.fresh_message_id(), Publisher::UNKNOWN.client_hash);
        let author = Author { client_id: sender, username: None };
        self.push(InternalPublish { message, id, client_hash, author, on_routed });
    }

    pub fn follow(&mut self, order: PublishOrder) {
        self.entries.push_back(Entry::Follow(order));
    }

    pub fn line_up(&mut self, connection: &mut Connection) {
        connection.order = self.order;
        if !self.is_empty() {
            connection.begin_wait(WaitReason::InternalPublishes);
            self.entries.push_back(Entry::Release(connection.key));
        }
    }

    /// The next message, if it may be routed now. Follow with [`Self::note_sent`] if it leaves the shard.
    #[inline]
    pub fn pop(
        &mut self,
        sessions: &mut Sessions,
        context: &mut ShardContext,
    ) -> Option<Box<InternalPublish>> {
        loop {
            match self.entries.pop_front()? {
                Entry::Follow(order) => self.order.follow(order),
                Entry::Release(key) => {
                    if let Some(client) = sessions.still_connected(key) {
                        client.connection.order.follow(self.order);
                        client.connection.end_wait(WaitReason::InternalPublishes, context);
                    }
                }
                Entry::Publish(publish) => {
                    let path = Path::of(&publish.message.view(), context);
                    if self.order.allows(path, &context.fences) {
                        return Some(publish);
                    }
                    // The turn in which the fence passes tries again.
                    if !self.order.is_closed(&context.fences) {
                        context.fences.want();
                    }
                    self.entries.push_front(Entry::Publish(publish));
                    return None;
                }
            }
        }
    }

    pub fn note_sent(&mut self, path: Path, context: &ShardContext) {
        self.order.note(path, &context.fences);
    }
}
