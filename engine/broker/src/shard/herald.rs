//! Publishes the messages that have no connection to wait in: wills, events and API calls.
//!
//! They form one queue with one lane. A connection hands its lane to the herald when it ends, and
//! a new one starts behind whatever the herald holds. So a client id's last message, its will, its
//! events and its next connection's first message reach every subscriber in that order.

use std::collections::VecDeque;
use std::sync::Arc;

use ringmq_model::{Author, CallId, Counter, Message, MessageId, MessageRef, Outcome};

use super::Shard;
use crate::fence::{Lane, Stage, Waiter};
use crate::parcel::{Parcel, Publisher};
use crate::session::{ConnectionKey, SessionId};
use crate::setup::ClientHash;

#[derive(Default)]
pub(super) struct Herald {
    queue: VecDeque<Duty>,
    lane: Lane,
}

enum Duty {
    Publish(Box<Announcement>),
    Follow(Lane),
    Release(ConnectionKey),
}

struct Announcement {
    message: Message,
    id: MessageId,
    client: ClientHash,
    author: Author,
    sequel: Sequel,
}

enum Sequel {
    None,
    Answer(CallId),
    /// It comes from a client, so it may be the reply to a sync request.
    MatchReply,
    EndRouting,
}

impl Herald {
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn follow(&mut self, lane: Lane) {
        self.queue.push_back(Duty::Follow(lane));
    }

    pub fn announce_last_words(
        &mut self,
        message: Message,
        id: MessageId,
        client: ClientHash,
        author: Author,
        will_be_resent: bool,
    ) {
        let sequel = if will_be_resent { Sequel::None } else { Sequel::MatchReply };
        self.push(Announcement { message, id, client, author, sequel });
    }

    fn push(&mut self, announcement: Announcement) {
        self.queue.push_back(Duty::Publish(Box::new(announcement)));
    }
}

impl Shard {
    pub(super) fn publish_for_call(&mut self, call: CallId, message: Message, client_id: &str) {
        let author = Author { client_id: client_id.into(), username: None };
        let (id, client) = (self.commons.journal.fresh_message_id(), Publisher::UNKNOWN.client);
        self.herald.push(Announcement {
            message,
            id,
            client,
            author,
            sequel: Sequel::Answer(call),
        });
    }

    pub(super) fn publish_will(&mut self, id: SessionId) {
        let session = &mut self.sessions[id];
        let Some(will) = session.will.take() else { return };
        let (client, author, is_stored) =
            (session.client, session.author(), session.queue.is_some());
        let expires_at =
            will.expiry_seconds.map(|seconds| self.commons.now().plus_seconds(seconds));
        let message = MessageRef { expires_at, ..will.message.view() }.to_message();
        let id = self.commons.journal.fresh_message_id();
        // It leaves the session's record now, and may be routed only in a later commit.
        let sequel = if is_stored {
            self.record_routing(
                &mut Parcel::of_owned(&message, id, Publisher::UNKNOWN),
                author.clone(),
            );
            Sequel::EndRouting
        } else {
            Sequel::None
        };
        self.herald.push(Announcement { message, id, client, author, sequel });
    }

    pub(super) fn publish_event(&mut self, message: &MessageRef<'_>) {
        let author = Author { client_id: Arc::clone(&self.setup.node_name), username: None };
        let id = self.commons.journal.fresh_message_id();
        let (message, client) = (message.to_message(), Publisher::UNKNOWN.client);
        self.herald.push(Announcement { message, id, client, author, sequel: Sequel::None });
    }

    pub(super) fn line_up_behind_herald(&mut self, key: ConnectionKey) {
        self.advance_herald();
        let connection = self.sessions[key.session].connected();
        connection.lane = self.herald.lane;
        if !self.herald.is_idle() {
            (connection.hold.is_behind_herald, connection.hold.is_active) = (true, true);
            self.herald.queue.push_back(Duty::Release(key));
        }
    }

    #[inline]
    pub(super) fn advance_herald(&mut self) {
        while let Some(duty) = self.herald.queue.pop_front() {
            match duty {
                Duty::Follow(lane) => self.herald.lane.follow(lane),
                Duty::Release(key) => {
                    if let Some(session) = self.sessions.still_connected(key) {
                        let connection = session.connected();
                        connection.lane.follow(self.herald.lane);
                        connection.hold.is_behind_herald = false;
                        self.woken.push_back(key);
                    }
                }
                Duty::Publish(announcement) => {
                    if !self.may_announce(&announcement.message.view()) {
                        return self.herald.queue.push_front(Duty::Publish(announcement));
                    }
                    self.announce(*announcement);
                }
            }
        }
    }

    fn may_announce(&mut self, message: &MessageRef<'_>) -> bool {
        let path = self.path_of(message);
        let fences = &mut self.commons.fences;
        self.herald.lane.allows(path, fences) || {
            // The turn in which it passes tries again.
            if !self.herald.lane.is_closed(fences) {
                fences.want();
            }
            false
        }
    }

    fn announce(&mut self, Announcement { message, id, client, author, sequel }: Announcement) {
        let mut parcel = Parcel::of_owned(&message, id, Publisher { client, session: None });
        if let Sequel::Answer(call) = sequel
            && self.has_no_room_for(&parcel.message)
        {
            self.commons.count(Counter::RefusedStoreFull);
            return self.answer(call, Outcome::StoreFull);
        }
        let path = self.path_of(&parcel.message);
        let routed = self.publish(&mut parcel, path, |_| author);
        if !routed.shards.is_empty() {
            self.herald.lane.note(path, &self.commons.fences);
        }
        match sequel {
            Sequel::None => {}
            Sequel::MatchReply => self.observe_reply(&mut parcel, routed.watchers),
            Sequel::EndRouting => self.end_routing(id),
            Sequel::Answer(call) => {
                self.observe_reply(&mut parcel, routed.watchers);
                self.commons.fences.wait(
                    Stage::Synced,
                    Waiter::Call { id: call, had_audience: routed.had_audience },
                );
            }
        }
    }
}
