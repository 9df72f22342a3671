//! SUBSCRIBE and UNSUBSCRIBE (3.8, 3.10), entry by entry. A long one is spread over several turns.

use ringmq_codec::ReasonCode;
use ringmq_model::Counter;

use super::Shard;
use crate::ids::{SessionId, Stage};
use crate::session::{FilterAction, FilterList};
use crate::sync_request::Awaited;

impl Shard {
    /// Goes as far as the work budget allows, and leaves the rest with the connection.
    pub(super) fn work_on_filters(&mut self, id: SessionId, mut list: FilterList) {
        while let Some((text, options)) =
            list.next_entry().filter(|_| !self.context.work.is_spent())
        {
            self.context.work.spend_on_filter(text);
            let result = match list.action {
                FilterAction::Unsubscribe => Ok(self.subscribing().unsubscribe(id, text)),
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
        // A stored session's changes must be synced; another's need only reach the other shards.
        let is_stored = client.session.queue.is_some();
        let stage = if is_stored { Stage::Synced } else { Stage::Handled };
        if list.next_entry().is_some() {
            client.connection.unfinished_filters = Some(Box::new(list));
            return client.connection.wait_for_fence(stage, &mut self.context);
        }
        list.confirm(client.connection, &mut self.context);
        let is_subscribe = matches!(list.action, FilterAction::Subscribe { .. });
        if is_subscribe {
            let client_id = client.session.client_id.clone();
            self.sync_requests().offer_to_awaiting(Awaited::Client(&client_id));
            // Asked for now, the first page arrives ahead of anything published after the SUBACK.
            self.replay().ask_for_pages(id);
        }
        // The confirmation waits until every shard has handled all that this one has announced,
        // also for other subscribers. They need not have heard of an UNSUBSCRIBE: a message that
        // they still send finds no subscriber.
        if (is_subscribe || is_stored)
            && !self.context.is_caught_up(stage)
            && let Some(client) = self.sessions.connected(id)
        {
            client.connection.hold_confirmation(stage, &mut self.context);
        }
    }
}
