//! Sends new subscriptions their retained messages, as fast as their client reads.
//!
//! A session's replays go in *rounds*. A round asks each home that may have more for one page.

use ringmq_model::ShardId;

use super::RetainedSet;
use crate::context::ShardContext;
use crate::ids::{Publisher, SessionId};
use crate::link::{LinkMessage, PageRequest, RetainedMessage, RetainedPage, RoundKey};
use crate::message::RoutedMessage;
use crate::routing::Deferred;
use crate::session::{Connected, Delivery, Sessions};

/// The pages' worth that one client may have under way in a round, or leave unread.
const PAGES_AT_ONCE: usize = 8;

pub struct Replay<'a> {
    pub retained: &'a mut RetainedSet,
    pub deferred: &'a Deferred,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}

impl Replay<'_> {
    /// Begins the next round, if the client has room for it. If not, a SUBACK need not wait for it.
    pub fn ask_for_pages(&mut self, id: SessionId) {
        let (page_bytes, context) = (self.context.page_bytes(), &mut *self.context);
        let Some(Connected { session, connection }) = self.sessions.connected(id) else { return };
        // Retained messages follow their SUBACK.
        if connection.unfinished_filters.is_some() || session.scans.is_asking() {
            return;
        }
        let has_room = match connection.awaits_pages() {
            true => session.paced_bytes() < PAGES_AT_ONCE * page_bytes,
            false => session.is_nearly_drained(context),
        };
        if session.scans.is_empty() || !has_room {
            return connection.release_from_pages(context);
        }
        // An old value that is still being handed out must not follow a newer one from a page.
        if self.deferred.has_retained() {
            context.yielded.push(connection.key);
            return connection.release_from_pages(context);
        }
        // Once every shard routes to a subscription, each update is either in a page or delivered.
        let visible_by = session.scans.visible_by();
        if !context.fences.has_passed(visible_by) {
            connection.wake_at(visible_by.needs, context);
            return;
        }
        connection.note_round();
        let round = RoundKey { session: id, serial: context.fresh_serial() };
        let (searches, homes) = session.scans.begin_round(round.serial);
        let bytes_max = page_bytes.min(PAGES_AT_ONCE * page_bytes / homes.len());
        for (index, home) in homes.iter().enumerate() {
            let (searches, must_progress) = (searches.clone(), index == 0);
            let cursor = self.sessions[id].scans.cursor(home, &searches);
            let request = PageRequest { round, searches, cursor, bytes_max, must_progress };
            self.retained.recent[home.index()].note_request();
            if self.context.is_alone() {
                let page = self.retained.read_page(request, self.context);
                self.deliver_page(home, page);
            } else {
                self.context.links.use_common_order();
                self.tell(home, RetainedMessage::Search(request));
            }
        }
    }

    fn tell(&mut self, shard: ShardId, message: RetainedMessage) {
        self.context.links.send(shard, LinkMessage::Retained(message));
    }

    pub fn handle_message(&mut self, from: ShardId, message: RetainedMessage, bytes: &[u8]) {
        match message {
            RetainedMessage::Keep(keep) => {
                let (packed, author) = *keep;
                let mut routed = packed.unpack(bytes);
                self.retained.retain(routed.id, routed.owned().clone(), author, self.context);
            }
            RetainedMessage::Search(request) => {
                let page = self.retained.read_page(request, self.context);
                if !page.messages.is_empty() {
                    self.context.links.use_common_order();
                }
                self.tell(from, RetainedMessage::Page(Box::new(page)));
            }
            RetainedMessage::Page(page) => self.deliver_page(from, *page),
            RetainedMessage::Full(is_full) => self.retained.set_full(from, is_full),
            RetainedMessage::AskToReplace(key, topic, size) => {
                let may =
                    self.context.state.has_room(true) || self.retained.may_replace(&topic, size);
                self.tell(from, RetainedMessage::MayReplace(key, may));
            }
            RetainedMessage::MayReplace(key, may) => {
                if let Some(client) = self.sessions.still_connected(key) {
                    client.connection.handle_retained_room(may, self.context);
                }
            }
        }
    }

    fn deliver_page(&mut self, home: ShardId, mut page: RetainedPage) {
        self.retained.recent[home.index()].correct(&mut page.messages);
        let (RetainedPage { round, messages, next }, context) = (page, &mut *self.context);
        let Some(client) = self.sessions.get_mut(round.session) else { return };
        // A client that has left asks for the page again when it is back.
        if !client.session.scans.note_answer(round.serial, home) || client.connection().is_none() {
            return;
        }
        for (serial, message, author) in &messages {
            let Some(record) = client.session.scans.get(*serial) else { continue };
            let (options, identifier, view) = (record.options, record.identifier, message.view());
            let is_own = options.no_local && author.is(client.session.client_hash);
            if is_own || view.payload.is_empty() || view.has_expired(context.now()) {
                continue;
            }
            // They ignore the subscription's expression, and always have the flag set [MQTT-3.3.1-9].
            let (qos, subscription_ids) = (view.qos.min(options.qos), identifier.as_slice());
            let delivery =
                Delivery { qos, retain: true, subscription_ids, group: None, is_paced: true };
            let id = context.commit.fresh_message_id();
            client.deliver(
                &mut RoutedMessage::of_owned(message, id, Publisher::UNKNOWN),
                delivery,
                context,
            );
        }
        client.session.scans.advance(home, next);
        if let Some(Connected { session, connection }) = client.connected()
            && !session.scans.is_asking()
        {
            if session.scans.is_empty() {
                return connection.release_from_pages(context);
            }
            connection.end_round(context);
            context.yielded.push(connection.key);
        }
    }
}
