//! Sends a new subscription its retained messages, a page at a time, as fast as its client reads.

use ringmq_model::ShardId;

use super::RetainedSet;
use crate::context::ShardContext;
use crate::ids::{Publisher, SessionId};
use crate::link::{LinkMessage, RetainedPage, ScanKey};
use crate::message::RoutedMessage;
use crate::session::{Connected, Delivery, Sessions};

/// The pages that one client may have under way, get in one turn, or leave unread. Without this
/// bound a flood of SUBSCRIBE packets would cost a page of work and of memory each.
const PAGES_AT_ONCE: u8 = 8;

pub struct Replay<'a> {
    pub retained: &'a RetainedSet,
    pub sessions: &'a mut Sessions,
    pub context: &'a mut ShardContext,
}

impl Replay<'_> {
    pub fn ask_for_pages(&mut self, id: SessionId) {
        let Some(Connected { session, connection }) = self.sessions.connected(id) else { return };
        let (bytes_max, mut pages) = (self.context.page_bytes(), Vec::new());
        // Retained messages follow their SUBACK.
        if session.paced_bytes() >= usize::from(PAGES_AT_ONCE) * bytes_max
            || connection.unfinished_filters.is_some()
        {
            return;
        }
        let due =
            session.scans.iter_mut().take(PAGES_AT_ONCE.into()).filter(|(_, it)| !it.is_asked);
        for (&serial, scan) in due.take((PAGES_AT_ONCE - connection.pages_asked).into()) {
            connection.pages_asked += 1;
            scan.is_asked = true;
            let filter = Box::<[u8]>::from(scan.subscription.split().0.as_bytes());
            pages.push((ScanKey { session: id, serial }, filter, scan.after.clone()));
        }
        for (scan, filter, after) in pages {
            if self.context.is_retained_shard() {
                let page =
                    self.retained.read_page(&filter, after.as_deref(), bytes_max, self.context);
                self.deliver_page(scan, &page);
            } else {
                let request = LinkMessage::Scan { scan, filter, after, bytes_max };
                self.context.links.send(ShardId::RETAINED_SHARD, request);
            }
        }
    }

    pub fn deliver_page(&mut self, key: ScanKey, page: &RetainedPage) {
        let Some(client) = self.sessions.get_mut(key.session) else { return };
        // A client that has left asks for the page again when it is back.
        client.session.scans.get_mut(key.serial).into_iter().for_each(|scan| scan.is_asked = false);
        let Some(Connected { session, connection }) = client.connected() else { return };
        connection.pages_served = connection.pages_served.saturating_add(1);
        self.context.yielded.push(connection.key);
        let Some(scan) = session.scans.get_mut(key.serial) else { return };
        let record = scan.subscription.clone();
        match &page.next {
            Some(next) => scan.after = Some(next.clone()),
            None => session.scans.end(&record.filter),
        }
        // They ignore the subscription's expression, and always have the flag set [MQTT-3.3.1-9].
        for (message, author) in &page.messages {
            if record.options.no_local && *author == client.session.client_id {
                continue;
            }
            let (qos, subscription_ids) =
                (message.view().qos.min(record.options.qos), record.identifier.as_slice());
            let delivery =
                Delivery { qos, retain: true, subscription_ids, group: None, is_paced: true };
            let id = self.context.commit.fresh_message_id();
            let mut routed = RoutedMessage::of_owned(message, id, Publisher::UNKNOWN);
            client.deliver(&mut routed, delivery, self.context);
        }
    }
}
