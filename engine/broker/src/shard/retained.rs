//! Retained messages (3.3.1.3).
//!
//! One shard, the keeper, holds them all. It retains and routes a message in one step, and its
//! pages travel on the same links as live messages, so a new subscriber misses no update and never
//! ends on a stale value. A subscriber's shard asks for a page whenever the reader is ready.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use ringmq_matching::TopicMap;
use ringmq_model::storage::Change;
use ringmq_model::{Author, Counter, MessageRef, Retained, ShardId, Timestamp};

use super::Shard;
use crate::link::{Item, RetainedPage, ScanKey};
use crate::parcel::{Parcel, Publisher};
use crate::session::{Connection, Offer, SessionId};

/// The topics that one page may look at, and that one turn may expire.
const STEPS_MAX: usize = 4096;
/// The pages that one client may have under way, get in one turn, or leave unread. Without this
/// bound a flood of SUBSCRIBE packets would cost a page of work and of memory each.
const PAGES_AT_ONCE: u8 = 8;

#[derive(Default)]
pub(super) struct RetainedSet {
    messages: TopicMap<Retained>,
    expiries: BTreeSet<(Timestamp, Box<[u8]>)>,
}

impl RetainedSet {
    /// An empty payload deletes [MQTT-3.3.1-6].
    pub fn set(&mut self, retained: &Retained) {
        let MessageRef { topic, payload, expires_at, .. } = retained.message.view();
        let old = if payload.is_empty() {
            self.messages.remove(topic)
        } else {
            self.messages.insert(topic, retained.clone())
        };
        if let Some(expiry) = old.as_ref().and_then(|old| old.message.view().expires_at) {
            self.expiries.remove(&(expiry, topic.into()));
        }
        if let Some(expiry) = expires_at.filter(|_| !payload.is_empty()) {
            self.expiries.insert((expiry, topic.into()));
        }
    }

    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.expiries.first().map(|(at, _)| *at)
    }
}

impl Shard {
    /// All retained messages, on [`ShardId::KEEPER`]. Some may have just expired.
    pub fn retained(&self) -> &TopicMap<Retained> {
        &self.retained.messages
    }

    /// On [`ShardId::KEEPER`]. Subscribers are not told. Returns whether there was one.
    pub fn delete_retained(&mut self, topic: &[u8]) -> bool {
        let Some(author) =
            self.retained.messages.get(topic).map(|retained| retained.author.clone())
        else {
            return false;
        };
        let message = MessageRef { topic, retain: true, ..MessageRef::default() };
        let id = self.commons.journal.fresh_message_id();
        self.retain(&mut Parcel::new(message, id, Publisher::UNKNOWN), author);
        true
    }

    pub(super) fn retain(&mut self, parcel: &mut Parcel<'_>, author: Author) {
        let retained = Retained {
            message: parcel.owned().clone(),
            author,
            published_at: self.commons.clocks.wall,
        };
        self.retained.set(&retained);
        // Also when there was nothing to clear: an earlier clearing may not be synced yet.
        self.commons.journal.record(Change::Retain { id: parcel.id, retained: Box::new(retained) });
        self.commons.count(Counter::Retained);
    }

    pub(super) fn expire_retained(&mut self) {
        for _ in 0..STEPS_MAX {
            match self.retained.expiries.first() {
                Some((at, topic)) if *at <= self.commons.now() => {
                    self.delete_retained(&topic.clone())
                }
                _ => return,
            };
        }
    }

    pub(super) fn read_retained_page(
        &self,
        filter: &[u8],
        after: Option<&[u8]>,
        bytes_max: usize,
    ) -> RetainedPage {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        if after.is_none() {
            let author = || Arc::from("");
            messages.extend(self.description_for(filter).map(|message| (message, author())));
        }
        let next = self.retained.messages.scan(
            filter,
            after,
            STEPS_MAX,
            |_, Retained { message, author, .. }| {
                if !message.view().has_expired(self.commons.now()) {
                    bytes += message.size() + size_of::<Retained>();
                    messages.push((message.clone(), Arc::clone(&author.client_id)));
                }
                if bytes < bytes_max { Continue(()) } else { Break(()) }
            },
        );
        RetainedPage { messages, next }
    }

    pub(super) fn ask_for_retained(&mut self, id: SessionId) {
        let session = &mut self.sessions[id];
        let (bytes_max, mut pages) = (self.commons.page_bytes(), Vec::new());
        let has_room = session.outbox.paced_bytes < usize::from(PAGES_AT_ONCE) * bytes_max;
        // Retained messages follow their SUBACK.
        let is_ready = |it: &&mut Connection| has_room && it.unfinished_filters.is_none();
        let Some(connection) = session.connection.as_mut().filter(is_ready) else { return };
        let due =
            session.scans.iter_mut().take(PAGES_AT_ONCE.into()).filter(|(_, scan)| !scan.is_asked);
        for (&serial, scan) in due.take((PAGES_AT_ONCE - connection.pages_asked).into()) {
            connection.pages_asked += 1;
            scan.is_asked = true;
            let (head, _) = scan.subscription.split();
            pages.push((
                ScanKey { session: id, serial },
                Box::<[u8]>::from(head.as_bytes()),
                scan.after.clone(),
            ));
        }
        for (scan, filter, after) in pages {
            if self.id == ShardId::KEEPER {
                let page = self.read_retained_page(&filter, after.as_deref(), bytes_max);
                self.deliver_retained_page(scan, &page);
            } else {
                self.links.send(ShardId::KEEPER, Item::Scan { scan, filter, after, bytes_max });
            }
        }
    }

    pub(super) fn deliver_retained_page(&mut self, key: ScanKey, page: &RetainedPage) {
        let Some(session) = self.sessions.get_mut(key.session) else { return };
        if let Some(connection) = &mut session.connection {
            connection.pages_served = connection.pages_served.saturating_add(1);
            self.yielded.push(connection.key);
        }
        let Some(scan) = session.scans.get_mut(key.serial) else { return };
        scan.is_asked = false;
        // The page is asked for again when the client is back.
        if session.connection.is_none() {
            return;
        }
        let record = scan.subscription.clone();
        match &page.next {
            Some(next) => scan.after = Some(next.clone()),
            None => session.scans.end(&record.filter),
        }
        // They ignore the subscription's expression, and always have the flag set [MQTT-3.3.1-9].
        for (message, author) in &page.messages {
            if record.options.no_local && *author == session.client_id {
                continue;
            }
            let offer = Offer {
                qos: message.view().qos.min(record.options.qos),
                retain: true,
                subscription_ids: record.identifier.as_slice(),
                group: None,
                is_paced: true,
            };
            let id = self.commons.journal.fresh_message_id();
            session.deliver(
                &mut Parcel::of_owned(message, id, Publisher::UNKNOWN),
                offer,
                &mut self.commons,
            );
        }
    }
}
