//! SUBSCRIBE and UNSUBSCRIBE (3.8, 3.10), entry by entry. A long one is spread over several turns.

use ringmq_codec::ReasonCode;
use ringmq_model::Counter;

use super::Shard;
use crate::fence::Needs;
use crate::ids::SessionId;
use crate::session::{FilterAction, FilterList};
use crate::sync_request::Awaited;

impl Shard {
    /// Goes as far as the work budget allows, and leaves the rest with the connection.
    pub(super) fn work_on_filters(&mut self, id: SessionId, mut list: FilterList) {
        while let Some((text, options)) =
            list.next_entry().filter(|_| !self.context.work.is_read_spent())
        {
            self.context.work.spend_on_filter(text, self.context.links.peers);
            let result = match list.action {
                FilterAction::Unsubscribe => match self.subscribing().unsubscribe(id, text) {
                    Some(code) => Ok(code),
                    None => break,
                },
                FilterAction::Subscribe { identifier } => {
                    self.subscribing().subscribe(id, text, options, identifier).map(|new| {
                        if let Some(topic) = new {
                            self.sync_requests()
                                .offer_to_awaiting(Awaited::Topic(topic.as_bytes()));
                        }
                        ReasonCode(options.qos as u8)
                    })
                }
            };
            if let Err((_, fault)) = &result {
                let refused = self.sessions[id].refused(Some(text.as_bytes()));
                let cause = format_args!("refused a subscription: {fault}");
                self.context.note_refusal(Counter::SubscriptionsRefused, refused, &cause);
            }
            list.note_result(result);
        }

        let Some(client) = self.sessions.connected(id) else { return };
        if list.next_entry().is_some() {
            client.connection.unfinished_filters = Some(Box::new(list));
            // No page is asked for until this packet is done, so an earlier SUBACK cannot wait for one.
            client.connection.release_from_pages(&mut self.context);
            let commit = client.session.queue.is_some();
            let needs = Needs { commit, ..self.routes.unannounced(&self.context) };
            return client.connection.wait_for(needs, &mut self.context);
        }
        list.confirm(client.connection, &mut self.context);
        // A stored session's changes must be synced. The other shards need not have heard of an
        // UNSUBSCRIBE: a message that they still send finds no subscriber.
        let is_unsynced = client.session.queue.is_some() && !self.context.commit.is_all_synced();
        let mut needs = Needs { commit: is_unsynced, ..Needs::NOTHING };
        if matches!(list.action, FilterAction::Subscribe { .. }) {
            // What it relies on may have been announced for another subscriber.
            needs |= self.routes.unannounced(&self.context);
            if !client.session.scans.is_empty() {
                client.connection.await_pages(&mut self.context);
            }
            let client_id = client.session.client_id.clone();
            self.sync_requests().offer_to_awaiting(Awaited::Client(&client_id));
            // Among several shards, this turn's SUBSCRIBE packets share the round that its flush begins.
            if self.context.is_alone() {
                self.replay().ask_for_pages(id);
            }
        }
        if let Some(client) = self.sessions.connected(id) {
            client.connection.hold_confirmation(needs, &mut self.context);
        }
    }
}
